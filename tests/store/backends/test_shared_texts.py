"""A text that several runs have is stored once, and each of them still has all of its own."""

import json
import random

import duckdb
import pytest
import shop
from providers import say

from runback.runs.records import Record, Replaced, Started
from runback.store import import_files
from runback.store.backends.duckdb import file
from runback.store.backends.duckdb.session import DuckDBSession
from runback.store.contents import Contents

PROMPT = "Never promise a refund to a customer in Zanzibar. " * 20


def copies(store, text):
    return store.portable_query("SELECT count(*) AS n FROM piece_rows WHERE contains(body, ?)", [text])[0]["n"]


def write_chat(path, *texts):
    roles = ("user", "assistant")
    messages = [{"role": roles[position % 2], "content": text} for position, text in enumerate(texts)]
    path.write_text(json.dumps({"model": "gpt-4o", "messages": [{"role": "system", "content": PROMPT}, *messages]}))
    return path


def test_recorded_and_imported_runs_each_share_one_copy(store, tmp_path):
    for number in range(3):
        shop.recorded(say("No."), system=PROMPT, question=f"Question {number}")
        import_files(write_chat(tmp_path / "chat.json", f"Question {number}", "No."))

    assert copies(store, "Zanzibar") == 2  # as Anthropic's field, and as OpenAI's message
    assert len(store.select(containing="zanzibar")) == 6
    assert len(store.sql("FROM messages WHERE contains(body, 'Zanzibar')")) == 3


@pytest.mark.parametrize("erase", ["prune", "forget"])
def test_a_shared_text_goes_with_the_last_run_that_has_it(erase, store, files_holding):
    (first, _), (second, requests), (third, _) = (
        shop.recorded(say("No."), system=PROMPT, question=f"Is parcel {name} lost? " * 9) for name in "ABC"
    )

    getattr(store, erase)(first)
    getattr(store, erase)(third)

    assert store.load(second).steps[0].request == requests[0]
    assert store.select(containing="zanzibar") == [second]
    assert files_holding("parcel A") == []
    getattr(store, erase)(second)
    assert files_holding("Zanzibar") == []


def test_a_reader_beside_another_client_finds_texts_that_stored_runs_hold(store):
    recorded = [shop.recorded(say("No."), system=PROMPT) for _ in range(2)]
    store.select()
    with duckdb.connect(store.database.path, read_only=True):
        recorded.append(shop.recorded(say("No."), system=PROMPT))

        assert [run.steps[0].request for run in store.load_all()] == [requests[0] for _, requests in recorded]
        assert len(store.select(containing="zanzibar")) == 3


def test_max_bytes_counts_a_shared_text_once(store):
    chance = random.Random(1)
    large = [shop.recorded(say("Yes."), question=chance.randbytes(300_000).hex())[0] for _ in range(6)]
    for _ in range(10):
        shop.recorded(say("Yes."), system="Be brief. " * 100_000)
    store.select()

    chosen = store.prune(max_bytes=int(0.98 * store.database.size), dry_run=True)

    assert chosen == large[:2]


def test_after_any_writes_and_deletions_each_key_has_its_pieces_and_each_text_one_copy(store):
    chance = random.Random(5)
    texts = [json.dumps(f"text {number} " * 20).encode() for number in range(12)]
    keys = [f"key-{number}" for number in range(8)]
    expected = {key: {} for key in keys}
    session = DuckDBSession(file.in_memory(), store.folder)
    event = Contents().add([Record(Started(run="any", at=None))]).events  # no key has pieces without one

    for _ in range(40):
        chosen = chance.sample(keys, chance.randint(1, 3))
        with session.transaction():
            if chance.random() < 0.4:
                session.delete_contents(chosen)
                expected |= {key: {} for key in chosen}
            else:
                added = {key: dict(enumerate(chance.choices(texts, k=3), len(expected[key]))) for key in chosen}
                session.write_contents({key: Contents(event, pieces) for key, pieces in added.items()})
                expected |= {key: expected[key] | pieces for key, pieces in added.items()}

        one = chance.choice(keys)
        rows = sorted((key, number, text.decode()) for key in keys for number, text in expected[key].items())
        held = session.rows("SELECT body FROM piece_rows WHERE body IS NOT NULL ORDER BY body")
        assert session.read_contents([one])[one].pieces == expected[one]
        assert session.rows("FROM pieces ORDER BY ALL") == rows
        assert [body for (body,) in held] == sorted({body for _, _, body in rows})


def test_a_run_that_is_imported_again_leaves_no_gap_and_none_of_its_old_text(store, tmp_path, files_holding):
    [first] = import_files(write_chat(tmp_path / "a.json", "Where is Zebulon?", "Away.")).added
    [second] = import_files(write_chat(tmp_path / "b.json", "Hello", "Hi.")).added
    [(_, stored)] = store.records([first])
    pieces = {
        number: text.replace(b"Zebulon", b"he").replace(b"Zanzibar", b"Oslo") for number, text in stored.pieces.items()
    }

    store.add([[Record(Replaced(run=first)), *(Record(event, pieces) for event in stored.events.values())]])

    assert store.load(second).messages[0]["content"] == PROMPT
    assert "Oslo" in store.load(first).messages[0]["content"]
    assert b"Zebulon" not in store.database.path.read_bytes()
    assert files_holding("Zebulon") == []
