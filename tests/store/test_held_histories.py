"""Chats whose history the provider holds, with a run for each turn."""

import json
import random

import pytest
from providers import Provider, say

from runback import tracer
from runback.store import Store, import_files
from runback.store.backends.duckdb.session import DuckDBSession


@pytest.fixture
def chats():
    """Three that take turns at random. Each is a list of its runs' ids and questions."""
    client = tracer.record(Provider(lambda _: say("Yes.")).client("openai-responses"))
    chance, turns, previous = random.Random(2), [[], [], []], [{}, {}, {}]
    for number in range(150):
        chat = chance.randrange(3)
        with tracer.run("chat") as run:
            reply = client.responses.create(model="gpt-4o", input=f"Question {number}?", **previous[chat])
        previous[chat] = {"previous_response_id": reply.id}
        turns[chat].append((run.id, f"Question {number}?"))
    return turns


def questions_in(run):
    return [message.text for message in run.transcript if message.role == "user"]


def test_every_turn_has_its_own_chats_history_in_few_queries(chats, store, monkeypatch):
    expected = {
        run_id: [asked for _, asked in turns[: n + 1]] for turns in chats for n, (run_id, _) in enumerate(turns)
    }
    assert {run.run_id: questions_in(run) for run in store.load_all()} == expected

    queries, rows = [], DuckDBSession.rows
    monkeypatch.setattr(DuckDBSession, "rows", lambda *given: queries.append(given[1]) or rows(*given))
    last, _ = chats[0][-1]
    assert questions_in(store.load(last)) == expected[last]
    assert sum("response_id" in query for query in queries) <= 8


def test_a_bundle_has_each_run_once_and_a_case_of_its_own_has_all_its_history(chats, cli, tmp_path):
    turns = chats[1]
    (middle, _), (last, _) = turns[5], turns[-1]

    cli("export", middle, last, "--as", "bundle", "-o", "both.json")
    cli("export", middle, last, "--as", "bundle", "-o", "cases/")

    written = [json.loads(line)["run_id"] for line in (tmp_path / "both.json").read_text().splitlines()]
    assert sorted(written) == sorted(run_id for run_id, _ in turns)
    import_files(tmp_path / f"cases/{last}.json", store=tmp_path / "other")
    assert questions_in(Store(tmp_path / "other").load(last)) == [asked for _, asked in turns]


def test_show_says_when_earlier_turns_are_gone(chats, cli, store):
    (second, _), (last, _) = chats[2][1], chats[2][-1]
    assert "not in the store" not in cli("show", last).stdout

    store.forget(second)

    assert "earlier turns for this step that are not in the store" in cli("show", last).stdout
