import os
import random
import signal
import subprocess
import sys
import time

import duckdb
import pytest
import shop
from hypothesis import given, settings
from hypothesis import strategies as st
from providers import Provider, ask, say

from runback import replay, tracer
from runback.runs.assemble import from_records
from runback.store import Store
from runback.store.ingest import journals
from runback.store.ingest.rows import derive
from runback.tracer.journal import codec, writer
from runback.wire.errors import RunbackError

ONE_CALL = """
from providers import Provider, ask, say
from runback import tracer
client = tracer.record(Provider(lambda _: say("Hi.")).client("anthropic"))
"""

# Each process writes a line once a call has returned. Half of them are forked from a parent with an open journal.
WRITERS = (
    ONE_CALL
    + """
import itertools, os, sys, time
from runback.tracer.journal import writer
writer.SEGMENT_BYTES = 40_000
with tracer.run("before the fork"):
    pass
os.fork()
with open(f"returned-{os.getpid()}", "a", buffering=1) as returned:
    for turn in range(2000):
        with tracer.run("writer") as run:
            if turn % 4 == 0:  # four runs are one chat, and all chats have one prompt
                messages = []
            for step in range(1, 6):
                messages.append({"role": "user", "content": f"{run.id} {step}"})
                reply = ask(client, system="Be brief. " * 50, messages=messages)
                messages.append({"role": "assistant", "content": reply.content})
                returned.write(f"{run.id} {step}\\n")
                time.sleep(0.01)
"""
)


def journal_of(store):
    [path] = (store.folder / "journals").glob("*.journal")
    return path


def test_after_kill_9_of_writers_and_folds_every_returned_call_is_there_once(store, tmp_path, caplog):
    chance = random.Random(3)
    parents = [subprocess.Popen([sys.executable, "-c", WRITERS], start_new_session=True) for _ in range(4)]
    folding = "from runback.store import Store\nprint(flush=True)\nfor _ in range(1000): Store().database.fold()"
    try:
        deadline = time.monotonic() + 120
        while len(list(tmp_path.glob("returned-*"))) < 8:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        writers = [int(path.name.split("-")[1]) for path in tmp_path.glob("returned-*")]
        for pid in chance.sample(writers, 8):
            with subprocess.Popen([sys.executable, "-c", folding], stdout=subprocess.PIPE) as fold:
                fold.stdout.readline()
                time.sleep(chance.uniform(0, 0.7))
                fold.kill()
            os.kill(pid, signal.SIGKILL)
            assert store.sql("SELECT count(*) - count(DISTINCT (run_id, step)) AS twice FROM steps") == [{"twice": 0}]
    finally:
        for parent in parents:
            os.killpg(parent.pid, signal.SIGKILL)
            parent.wait()

    returned = {tuple(line.split()) for path in tmp_path.glob("returned-*") for line in path.read_text().splitlines()}
    stored = [(row["run_id"], str(row["step"])) for row in store.sql("FROM steps WHERE output_tokens = 10")]
    assert len(stored) == len(set(stored))
    assert returned <= set(stored)
    assert len(returned) > 100
    assert store.sql("FROM runs WHERE status = 'running'") == store.sql("FROM steps WHERE fidelity <> 'exact'") == []
    crashed = store.sql("FROM runs WHERE failure = 'crashed' AND steps > 0")
    assert 1 <= len(crashed) <= 8
    again = replay.replay(crashed[0]["run_id"], client=Provider(lambda _: say("Hi.")).client("anthropic"))
    assert again.outcome == "finished"


def test_a_short_script_is_stored_and_folded_without_a_flush(python, store):
    python(ONE_CALL + "ask(client)", RUNBACK_AUTO_FOLD="1")

    deadline = time.monotonic() + 60
    while os.listdir(store.folder / "journals"):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert store.load("last").text == "Hi."


@pytest.mark.parametrize("code", ["ask(client); 1 / 0", "with tracer.run():\n    ask(client); 1 / 0"])
def test_an_uncaught_exception_leaves_a_failed_run(code, python, store):
    done = python(ONE_CALL + code, status=1)

    run = store.load("last")
    assert (run.text, run.failure, run.detail) == ("Hi.", "exception", "ZeroDivisionError: division by zero")
    assert done.stderr.count("Traceback") == 1


def test_a_fork_inside_a_run_makes_a_sub_run(python, store):
    python(ONE_CALL + "import os\nwith tracer.run('parent'):\n    if os.fork():\n        os.wait()\n    ask(client)")

    parent, child = sorted(store.load_all(), key=lambda run: run.name != "parent")
    assert (len(parent.steps), len(child.steps), child.parent_id, parent.status) == (1, 1, parent.run_id, "ok")


def test_an_open_run_is_running_and_grows_across_folds(store):
    client = tracer.record(Provider(lambda _: say("Hi.")).client("anthropic"))
    with tracer.run():
        for expected in (1, 2):
            ask(client)
            assert store.sql("SELECT status, steps FROM runs") == [{"status": "running", "steps": expected}]

    assert store.sql("SELECT status, steps FROM runs") == [{"status": "ok", "steps": 2}]


@pytest.mark.parametrize("seed", range(12))
def test_a_corrupt_byte_costs_one_record_and_is_reported_once(seed, store, caplog):
    for _ in range(3):
        shop.recorded()
    writer.journal_for(store.folder).close()
    data, chance = bytearray(journal_of(store).read_bytes()), random.Random(seed)
    records = data.count(b"\x1e")
    frame_edges = [at for at, byte in enumerate(data) if byte in b"\n\x1e"]
    data[chance.choice(frame_edges) if seed < 4 else chance.randrange(len(data))] ^= 0x41
    journal_of(store).write_bytes(data)

    runs = list(store.load_all())

    [stored] = store.sql("SELECT count(*) FILTER (body NOT LIKE '%crashed%') AS n FROM events")
    assert (len(runs), [len(run.steps) for run in runs], stored["n"]) == (3, [3, 3, 3], records - 1)
    assert ["corrupt record" in record.message for record in caplog.records] == [True]


def test_a_torn_last_record_waits_for_a_live_writer_and_is_reported_for_a_dead_one(store, caplog):
    shop.recorded()
    with open(journal_of(store), "ab") as file:
        file.write(b'\x1e12345678 {"kind":"sen')

    assert (len(store.select()), caplog.records) == (1, [])
    writer.journal_for(store.folder).close()
    assert (len(store.select()), len(caplog.records)) == (1, 1)


def test_small_batches_give_the_same_rows(store, tmp_path, monkeypatch):
    import shutil

    for api in ("anthropic", "cohere-v1", "openai-responses"):
        shop.recorded(api=api)
    writer.journal_for(store.folder).close()
    other = Store(shutil.copytree(store.folder, tmp_path / "other"))
    queries = [f"FROM {view} ORDER BY ALL" for view in ("runs", "steps", "tool_calls", "messages")]
    at_once = [store.sql(query) for query in queries]

    monkeypatch.setattr(journals, "BATCH_BYTES", 1500)

    assert [other.sql(query) for query in queries] == at_once


@settings(max_examples=25)
@given(st.randoms())
def test_records_give_one_run_in_any_order_and_however_often(store, chance):
    if not store.folder.exists():
        shop.recorded()
    records = [codec.unpack(line[1:]) for line in journal_of(store).read_bytes().split(b"\n")[:-1]]
    mixed = records + chance.sample(records, 4)
    chance.shuffle(mixed)

    assert derive(from_records(mixed)) == derive(from_records(records))


@pytest.fixture
def holder(store):
    started = []

    def hold(read_only):
        code = f"import duckdb; c = duckdb.connect({str(store.database.path)!r}, read_only={read_only})"
        code += "; print(flush=True); input()"
        started.append(subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        started[0].stdout.readline()
        return started[0]

    yield hold
    started[0].communicate(b"\n")


def test_reads_and_marks_go_on_beside_someone_elses_reader(store, holder):
    first, _ = shop.recorded()
    store.select()
    holder(read_only=True)

    second, requests = shop.recorded()
    store.mark(first, "failed")

    assert store.sql("SELECT run_id, status FROM runs ORDER BY 1") == [
        {"run_id": first, "status": "failed"},
        {"run_id": second, "status": "ok"},
    ]
    assert store.load(second).steps[-1].request == requests[-1]
    assert store.sql("SELECT count(body) n FROM messages") == [{"n": 12}]


def test_someone_elses_writer_is_named(store, holder):
    shop.recorded()
    store.select()
    process = holder(read_only=False)
    shop.recorded()

    with pytest.raises(RunbackError, match=f"PID {process.pid}"):
        store.select()


@pytest.mark.parametrize("read_only", [True, False])
def test_reads_go_on_beside_a_connection_in_the_same_process(read_only, store):
    shop.recorded()
    store.select()
    with duckdb.connect(store.database.path, read_only=read_only) as theirs:
        shop.recorded()

        assert len(store.select()) == 2
        assert theirs.execute("SELECT tags FROM duckdb_databases() WHERE database_name = 'runs'").fetchone() == (
            {"storage_version": "v1.4.0+"},
        )


@pytest.mark.parametrize("where", ["folder", "database", "journal"])
def test_a_newer_format_is_refused_by_name_and_left_untouched(where, store, cli):
    shop.recorded()
    store.select()
    shop.recorded()
    writer.journal_for(store.folder).close()
    if where == "folder":
        (store.folder / "format").write_text("99\n")
    elif where == "journal":
        journal_of(store).rename(str(journal_of(store)).replace(".v2.", ".v99."))
    else:
        with duckdb.connect(store.database.path) as connection:
            connection.execute("UPDATE meta SET format = 99")
    before = {path: path.read_bytes() for path in store.folder.rglob("*") if path.is_file()}

    assert "has format 99, from a newer Runback" in cli("runs", status=2).stderr
    assert {path: path.read_bytes() for path in store.folder.rglob("*") if path.is_file()} == before


def test_trimming_the_cache_leaves_room_for_a_large_batch(store):
    shop.recorded()
    with store.database.writing() as session, session.in_bulk():
        session.trim_cache()
        session.define(
            "large", "SELECT repeat(range::VARCHAR, 20000) AS text FROM range(1000, 2200)", materialized=True
        )

        assert session.rows("SELECT count(*) FROM large") == [(1200,)]
