"""What an earlier Runback stored opens whole. The samples are described in `fixtures/format1/make.py`."""

import json

import duckdb
import pytest
from fixtures.format1 import samples

from runback import replay
from runback.store.migrations.for_duckdb import MIGRATIONS

EXPECTED = json.loads((samples.HERE / "expected.json").read_text())


# Kills a migration at its first write, a second one at its second write, and so on until one ends by itself.
KILLED_AT_EACH_WRITE = """
import itertools, os, signal, sys
from runback.store import Store

def migrate(writes_left):
    def watch(frame, event, _):
        nonlocal writes_left
        name = frame.f_code.co_qualname
        if event == "return" and name in ("DuckDBSession.insert", "Path.unlink", "Path.replace"):
            writes_left -= 1
            if writes_left < 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(watch)
    Store().migrate()

for writes in itertools.count():
    if os.fork() == 0:
        migrate(writes)
        os._exit(0)
    if os.waitstatus_to_exitcode(os.wait()[1]) != -signal.SIGKILL:
        break
print(writes)
"""


def assert_whole(store, name):
    found = samples.read(store)

    assert found["runs"]
    for part, rows in EXPECTED[name].items():
        assert len(found[part]) == len(rows), part
        for row, expected in zip(found[part], rows, strict=True):
            for column, value in expected.items():  # a view may gain columns
                wanted = pytest.approx(value) if isinstance(value, float) else value
                assert row[column] == wanted, (part, row.get("run_id"), column)


@pytest.mark.parametrize("name", samples.NAMES)
def test_a_sample_reads_as_it_did_when_it_was_written(name, tmp_path):
    assert_whole(samples.opened(name, tmp_path), name)


def test_a_migration_that_is_killed_at_any_write_is_finished_by_the_next(tmp_path, python):
    store = samples.opened("store", tmp_path)

    kills = int(python(KILLED_AT_EACH_WRITE, RUNBACK_STORE=str(store.folder)).stdout)

    assert kills > 10
    assert_whole(store, "store")
    assert [row["name"] for row in store.portable_query("FROM migrations")] == [each.name for each in MIGRATIONS]
    assert list(store.folder.glob("*.new*")) == []


@pytest.mark.parametrize("name", ["store", "held"])
def test_an_old_store_that_cannot_be_written_is_read_as_it_is(name, tmp_path, caplog):
    store = samples.opened(name, tmp_path)
    before = store.database.path.read_bytes()

    with duckdb.connect(store.database.path, read_only=True), store.database.reading():
        assert_whole(store, name)
        labels = store.sql("FROM labels ORDER BY ALL")

    assert store.database.path.read_bytes() == before
    assert "cannot be written now" in caplog.text
    assert store.sql("FROM labels ORDER BY ALL") == labels


def test_old_rows_are_derived_again_and_a_pruned_run_keeps_its_figures(tmp_path):
    store = samples.opened("store", tmp_path)
    with duckdb.connect(store.database.path) as connection:
        connection.execute(
            "UPDATE run_rows SET cost_usd = 99, status = 'running'; UPDATE step_rows SET duration_ms = -5"
        )

    assert_whole(store, "store")


def test_an_old_store_can_be_replayed_marked_and_erased(tmp_path):
    store = samples.opened("store", tmp_path)
    first, second, third = store.select(conversation="c7")
    [request] = [row["request"] for row in EXPECTED["store"]["exchanges"] if row["run_id"] == third]

    assert store.forget(first) == [first]
    assert store.prune(second) == [second]
    assert store.mark(third, "failed").status == "failed"
    assert replay.as_request(third, "anthropic", store=store).request == request
