"""A store beside slow readers, on a full disk, and renamed under its agent."""

import os
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
import shop
from providers import Provider, ask, say

from runback import tracer
from runback.store import Store
from runback.store.ingest import erasure
from runback.tracer.journal import writer
from runback.wire.errors import RunbackError

resource = pytest.importorskip("resource")


@contextmanager
def slow_reader(store, seconds=8):
    """It ends with the block. Gives an event that is set if the block outlasted it."""
    started, released, gave_up = threading.Event(), threading.Event(), threading.Event()

    def read():
        with store.database.reading():
            started.set()
            if not released.wait(seconds):
                gave_up.set()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(read)
        started.wait()
        try:
            yield gave_up
        finally:
            released.set()


@contextmanager
def full_disk():
    """No file of this process can grow past a few bytes. Python ignores the signal, so the write fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def client():
    return tracer.record(Provider(lambda _: say("Hi.")).client("anthropic"))


def test_reads_and_marks_go_on_beside_a_slow_reader(store):
    first, _ = shop.recorded()
    with slow_reader(store) as gave_up:
        second, _ = shop.recorded()

        assert store.select() == [first, second]
        assert store.mark(first, "failed").status == "failed"
        assert not gave_up.is_set()


def test_an_erasure_says_that_it_waits_and_keeps_no_reader_out(store, caplog):
    first, second = shop.recorded()[0], shop.recorded()[0]
    with ThreadPoolExecutor(1) as pool, slow_reader(store) as gave_up:
        erasure = pool.submit(store.forget, first)
        while "waiting up to" not in caplog.text and not gave_up.is_set():
            time.sleep(0.05)

        assert store.select() == [first, second]
        assert not gave_up.is_set()
    assert erasure.result() == [first]


def test_a_wait_for_the_store_has_an_end(store, cli, monkeypatch):
    run_id, _ = shop.recorded()
    monkeypatch.setattr("runback.store.backends.locking.LONGEST_WAIT_SECONDS", 0)
    with slow_reader(store):
        assert "still in use" in cli("forget", run_id, "--yes", status=2).stderr
    assert store.select() == [run_id]


def test_waiting_folds_do_not_pile_up_and_leave_no_zombie(store, client, monkeypatch):
    started = []

    class Noted(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self)

    ask(client)
    monkeypatch.setattr(subprocess, "Popen", Noted)
    monkeypatch.setattr(writer.journal_for(store.folder), "segment_bytes", 1)
    tracer.configure(auto_fold=True)
    with slow_reader(store, seconds=60):
        for _ in range(3):
            ask(client)

        assert 1 <= len(started) <= 2
    deadline = time.monotonic() + 60
    while any(fold.returncode is None for fold in started):  # which is set only when the agent reaps it
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert {fold.returncode for fold in started} == {0}
    assert len(list(store.folder.glob("journals/*.journal"))) == 1


@pytest.mark.parametrize("command", [("forget", "last", "--yes"), ("mark", "last", "--failed")])
def test_a_full_disk_is_named_and_loses_nothing(command, store, cli):
    first, _ = shop.recorded()
    store.select()
    second, _ = shop.recorded()

    with full_disk():
        said = cli(*command, status=2).stderr
        readable = store.select()

    assert "cannot be written: File too large" in said
    assert readable == [first, second]
    assert [(run.status, len(run.steps)) for run in store.load_all()] == [("ok", 3), ("ok", 3)]


def test_an_erasure_that_has_no_room_says_so_and_is_finished_later(store, files_holding):
    kept, _ = shop.recorded()
    erased, _ = shop.recorded(question="Where is Zebulon's parcel?")
    store.select()
    with ExitStack() as disk, pytest.raises(RunbackError, match="still in the file"):  # noqa: SIM117
        with store.database.writing() as session:
            erasure.forget(session, [erased])
            disk.enter_context(full_disk())

    assert list(store.folder.glob("*.new*")) == []
    assert store.select() == [kept]
    assert files_holding("Zebulon") == []


@pytest.mark.parametrize("is_replaced", [False, True])
def test_open_runs_end_in_a_renamed_store_and_new_ones_go_to_its_path(
    is_replaced, store, client, tmp_path, monkeypatch
):
    with tracer.run("open"):
        ask(client)
        monkeypatch.setattr(writer.journal_for(store.folder), "segment_bytes", 1)
        store.folder.rename(tmp_path / "renamed")
        if is_replaced:
            (store.folder / "journals").mkdir(parents=True)
        ask(client)
    with tracer.run("new"):
        ask(client)

    query = "SELECT name, status, steps, detail FROM runs"
    assert Store(tmp_path / "renamed").sql(query) == [{"name": "open", "status": "ok", "steps": 2, "detail": None}]
    assert store.sql(query) == [{"name": "new", "status": "ok", "steps": 1, "detail": None}]


def test_a_run_goes_on_whole_in_a_copy_that_takes_the_stores_place(store, client, tmp_path):
    with tracer.run("open"):
        ask(client)
        shutil.copytree(store.folder, tmp_path / "copy")
        shutil.rmtree(store.folder)
        os.rename(tmp_path / "copy", store.folder)
        ask(client)

    assert store.sql("SELECT status, steps, detail FROM runs") == [{"status": "ok", "steps": 2, "detail": None}]
    assert store.sql("SELECT DISTINCT fidelity FROM steps") == [{"fidelity": "exact"}]
