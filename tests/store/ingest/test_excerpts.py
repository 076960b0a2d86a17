"""A long run that is folded a few steps at a time has the rows that deriving it whole gives."""

import os
import random
from contextlib import nullcontext

import pytest
from providers import MODELS, Provider, Turn, error

from runback import tracer
from runback.store import schema
from runback.store.backends.duckdb import extending, file
from runback.store.backends.duckdb.session import DuckDBSession
from runback.store.ingest import journals
from runback.store.ingest.folding import by_table, fold_batch
from runback.store.ingest.rows import derive_stored
from runback.wire.dialects import DIALECTS
from runback.wire.messages import Message, Text, ToolResult

SEEDS = int(os.environ.get("RUNBACK_SEEDS", "1"))
APIS = ("anthropic", "openai", "openai-responses")
SURPRISES = ("side call", "error", "new prompt", "edit", "step back", "same words", "no counts", "shrinks")


class Program:
    """An agent that mostly goes on, and now and then does something that an excerpt cannot tell."""

    def __init__(self, api, chance, surprise_rate):
        self.api, self.chance, self.surprise_rate = api, chance, surprise_rate
        self.dialect, self.provider = DIALECTS[api], Provider()
        self.client = tracer.record(self.provider.client(api))
        self.marks_cache = api == "anthropic" and chance.random() < 0.6
        self.history, self.earlier = self.said("Where is my order?"), []
        self.prompt, self.tokens = "Be brief.", 100

    def said(self, text):
        return self.dialect.write_message(Message("user", (Text(text),)))

    def ask(self, history, turn):
        self.provider.script = [turn]
        body = self.dialect.with_system(self.dialect.with_history({"model": MODELS[self.api]}, history), self.prompt)
        if self.api == "anthropic":
            reply = self.client.messages.with_raw_response.create(**body, max_tokens=9)
        elif self.api == "openai":
            reply = self.client.chat.completions.with_raw_response.create(**body)
        else:
            reply = self.client.responses.with_raw_response.create(**body)
        return self.dialect.read_reply(reply.http_response.json())

    def step(self):
        chance = self.chance
        surprise = chance.choice(SURPRISES) if chance.random() < self.surprise_rate else None
        if surprise == "side call":
            self.ask(self.said("Give this a title."), Turn("Orders"))
        elif surprise == "error":
            with pytest.raises(Exception, match="no"):
                self.ask(self.history, error(400))
        elif surprise == "new prompt":
            self.prompt = f"You are the {chance.choice(['billing', 'shipping'])} agent."
        elif surprise == "edit":
            self.history = self.said(f"Where is order {chance.random()}?") + self.history[1:]
        elif surprise == "step back" and self.earlier:
            self.history = chance.choice(self.earlier[-4:])
        self.tokens += -30 if surprise == "shrinks" else chance.randrange(1, 60)
        calls = [("look", {"n": chance.random()})] * chance.choice([0, 1, 1, 2])
        turn = Turn(f"Thought {chance.random()}", calls, tokens=(-1 if surprise == "no counts" else self.tokens, 7))
        sent = self.history
        if self.marks_cache and isinstance(blocks := sent[-1]["content"], list):
            marked = [*blocks[:-1], blocks[-1] | {"cache_control": {"type": "ephemeral"}}]
            sent = [*sent[:-1], sent[-1] | {"content": marked}]
        reply = self.ask(sent, Turn("Done.") if surprise == "same words" else turn)
        answers = [(call, ToolResult.of(call.id, "x" * chance.randrange(200))) for call in reply.message.calls]
        self.earlier.append(self.history)
        self.history = self.history + reply.echo
        self.history += self.dialect.write_answers(answers) if answers else self.said("Go on.")


def recorded(store, program, steps, *, scoped):
    with tracer.run("long") if scoped else nullcontext():
        for _ in range(steps):
            program.step()
    segments, _ = journals.scan(store.folder)
    return [record for segment in segments for chunk in journals.read(segment, 0) for record in chunk.records]


def rows_in(session, run_id):
    order = {table.name: ", ".join(table.key) for table in schema.DERIVED}
    query = "FROM {} WHERE run_id = ? ORDER BY {}"
    return {name: session.rows(query.format(name, key), [run_id]) for name, key in order.items()}


@pytest.fixture
def extended(monkeypatch):
    """Whether each attempt to extend a run succeeded."""
    outcomes, extend = [], extending.extend

    def watched(*arguments):
        run = extend(*arguments)
        outcomes.append(run is not None)
        return run

    monkeypatch.setattr(extending, "LONG_FROM_STEPS", 3)
    monkeypatch.setattr(extending, "extend", watched)
    return outcomes


def fold_in_parts(store, records, chance):
    """Compares the stored rows with those of the whole run after each part."""
    session, afresh = (DuckDBSession(file.in_memory(), store.folder) for _ in range(2))
    start = 0
    while start < len(records):
        end = max(start + chance.randint(1, 8), 26)
        by_run = {}
        for record in records[start:end]:
            by_run.setdefault(record.event.run, []).append(record)
        fold_batch(session, by_run, dict.fromkeys(by_run, "writer"))
        for run_id, stored in session.read_contents(by_run).items():
            run, rows = derive_stored(run_id, stored)
            afresh.connection.begin()
            afresh.insert_rows(by_table([rows]))
            assert rows_in(session, run_id) == rows_in(afresh, run_id)
            assert (run_id in session.open_runs()) == run.is_open
            afresh.connection.rollback()
        start = end


@pytest.mark.parametrize("scoped", [True, False])
def test_a_run_that_only_goes_on_is_extended(store, extended, scoped):
    chance = random.Random(1)
    fold_in_parts(store, recorded(store, Program("anthropic", chance, 0), 36, scoped=scoped), chance)

    assert extended.count(True) >= 7


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_rows_equal_those_of_the_whole_run_whatever_the_agent_does(store, extended, api, seed):
    chance = random.Random(f"{api}{seed}")
    records = recorded(store, Program(api, chance, 0.15), 60, scoped=chance.random() < 0.7)
    for _ in range(chance.choice([0, 2])):  # some arrive late, and some twice
        at = chance.randrange(len(records) - 6)
        records.insert(at + 5, records.pop(at) if chance.random() < 0.5 else records[at])
    fold_in_parts(store, records, chance)

    assert extended
