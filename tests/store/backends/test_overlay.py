"""Reads beside someone else's reader keep what they have folded, and give what a real fold gives."""

import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import duckdb
import pytest
import shop
from providers import Provider, ask, say

from runback import tracer
from runback.store import Store, schema
from runback.store.backends.duckdb import database, fold, overlay_file

SEEDS = int(os.environ.get("RUNBACK_SEEDS", "1"))


@pytest.fixture
def reader(store, monkeypatch):
    """Someone else's read-only connection to a store with one run."""
    monkeypatch.setattr(database, "_WORTH_KEEPING_BYTES", 0)
    shop.recorded()
    store.select()
    with duckdb.connect(store.database.path, read_only=True) as connection:
        yield connection


def views_of(store):
    with store.database.reading() as session:
        return {name: session.rows(f"FROM {name} ORDER BY {view.order}") for name, view in schema.VIEWS.items()}


def kept_files(store):
    return list(store.folder.glob("overlay-*"))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_rows_equal_those_of_a_real_fold(store, reader, tmp_path, seed):
    chance = random.Random(seed)
    client = tracer.record(Provider(lambda _: say(f"Reply {chance.random()}")).client("anthropic"))
    run_ids = [row["run_id"] for row in store.sql("SELECT run_id FROM runs")]
    with ExitStack() as open_run:
        for _ in range(8):
            open_run.close()
            keep = chance.choice(["all", "failed"])
            tracer.configure(keep=keep)
            run = open_run.enter_context(tracer.run("chat"))
            for _ in range(chance.randint(1, 3)):
                ask(client, f"Question {chance.random()}")
                if chance.random() < 0.6:
                    store.select()
            if chance.random() < 0.5:
                run.fail()
            if chance.random() < 0.5:
                store.mark(chance.choice(run_ids), chance.choice(["ok", "failed"]))
            if keep == "all":  # otherwise a mark decides what is kept, if it is folded together with the run's end
                run_ids.append(run.id)

    overlaid = views_of(store)
    assert len(kept_files(store)) == 1
    assert overlaid == views_of(Store(shutil.copytree(store.folder, tmp_path / "copy")))


def test_a_repeated_read_folds_only_what_is_new(store, reader, monkeypatch):
    shop.recorded()
    store.select()
    folded, fold_batch = [], fold.fold_batch
    monkeypatch.setattr(fold, "fold_batch", lambda *given: folded.extend(given[1]) or fold_batch(*given))
    newest, _ = shop.recorded()

    assert len(Store().select()) == 3
    assert len(Store().select()) == 3
    assert folded == [newest]
    assert [name for (name,) in reader.execute("SHOW DATABASES").fetchall()] == ["runs"]


def test_forgotten_text_is_in_no_file(store, reader, files_holding):
    with tracer.run("private") as run:
        ask(tracer.record(Provider(say("Noted.")).client("anthropic")), "My code word is marmalade.")
    store.select()
    [kept] = kept_files(store)
    assert kept.name in files_holding("marmalade")
    assert kept.stat().st_mode & 0o077 == 0

    reader.close()
    store.forget([run.id])

    assert files_holding("marmalade") == []


def test_a_damaged_file_is_made_again(store, reader):
    shop.recorded()
    before = views_of(store)
    kept_files(store)[0].write_bytes(b"half a file")

    assert views_of(store) == before
    assert views_of(store) == before
    assert kept_files(store)[0].stat().st_size > 100


def test_two_reads_at_once_both_see_everything(store, reader, monkeypatch):
    monkeypatch.setattr(overlay_file, "_WAIT_SECONDS", 0.01)
    shop.recorded()
    with store.database.reading(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(views_of, store).result() == views_of(store)
        assert len(store.select()) == 2
