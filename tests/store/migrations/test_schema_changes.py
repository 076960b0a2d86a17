import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
import shop

from runback.store import Store, schema
from runback.store.backends import locking, rebuilding
from runback.store.ingest import rows


def test_a_declared_column_reaches_the_runs_that_are_already_stored(store, monkeypatch):
    run_id, _ = shop.recorded()
    store.select()
    wider = schema.RUN_ROWS._replace(columns=(*schema.RUN_ROWS.columns, schema.Column("last_word")))
    monkeypatch.setattr(schema, "DERIVED", (wider, *schema.DERIVED[1:]))
    monkeypatch.setitem(schema.VIEWS, "runs", schema._view_of(wider))
    derive = rows.derive

    def derive_more(run, *rest):
        derived = derive(run, *rest)
        return derived._replace(run=derived.run | {"last_word": run.text.split()[-1]})

    monkeypatch.setattr(rows, "derive", derive_more)

    assert Store().sql("SELECT run_id, last_word FROM runs") == [{"run_id": run_id, "last_word": "days."}]


def test_rebuild_derives_every_row_from_the_records_alone(store, cli):
    pruned, marked = shop.recorded()[0], shop.recorded()[0]
    store.prune(pruned)
    store.mark(marked, "failed", note="wrong region")
    before = {view: store.sql(f"FROM {view} ORDER BY ALL") for view in schema.VIEWS}
    with duckdb.connect(store.database.path) as connection:
        for table in schema.DERIVED:
            connection.execute(f"DELETE FROM {table.name}")

    assert cli("rebuild", "--json").json == {"runs": 2}
    assert {view: store.sql(f"FROM {view} ORDER BY ALL") for view in schema.VIEWS} == before


def test_rebuild_reports_its_progress(store):
    shop.recorded()
    shop.recorded()
    store.select()
    reports = []

    store.rebuild(lambda done, total: reports.append((done, total)))

    assert reports == [(0, 2), (2, 2)]


def test_a_raised_version_derives_rows_again_and_an_older_reader_leaves_them_alone(store, cli, monkeypatch, caplog):
    first, _ = shop.recorded()
    store.select()
    with duckdb.connect(store.database.path) as connection:
        connection.execute("UPDATE run_rows SET steps = 0")
    with monkeypatch.context() as newer:
        newer.setattr(schema, "ROWS_VERSION", schema.ROWS_VERSION + 1)
        assert store.sql("SELECT steps FROM runs") == [{"steps": 3}]
    with duckdb.connect(store.database.path) as connection:
        connection.execute("ALTER TABLE run_rows ADD COLUMN newer INTEGER")
    second, _ = shop.recorded()
    before = store.database.path.read_bytes()

    assert store.select() == [first, second]
    for command in ("migrate", "rebuild"):
        assert "from a newer Runback" in cli(command, status=2).stderr
    assert store.database.path.read_bytes() == before


@pytest.mark.parametrize("rewriting", ["rebuild", "forget"])
def test_a_users_own_tables_and_views_outlast_a_new_file(rewriting, store):
    kept, other = shop.recorded()[0], shop.recorded()[0]
    store.select()
    with duckdb.connect(store.database.path) as connection:
        connection.execute(f"""
            CREATE SCHEMA team;
            CREATE TABLE team.owners (run_id VARCHAR PRIMARY KEY, owner VARCHAR, loud AS (upper(owner)));
            INSERT INTO team.owners VALUES ('{kept}', 'billing');
            CREATE VIEW owned AS SELECT loud, steps FROM runs JOIN team.owners USING (run_id);
            CREATE TABLE gone (n INTEGER); CREATE VIEW broken AS FROM gone; DROP TABLE gone""")

    if rewriting == "rebuild":
        store.rebuild()
    else:
        store.forget(other)

    with duckdb.connect(store.database.path) as connection:
        assert connection.execute("FROM owned").fetchall() == [("BILLING", 3)]


def test_a_command_waits_for_a_rebuild_that_makes_progress_and_says_so(store, monkeypatch, caplog):
    run_id, _ = shop.recorded()
    monkeypatch.setattr(locking, "LONGEST_WAIT_SECONDS", 1.3)  # three tries, since one can find the note half written
    with ThreadPoolExecutor(1) as pool:
        with locking.locked(store.folder, "write"), rebuilding.noted_in(store.folder, lambda *_: None) as report:
            report(0, 100)
            waiting = pool.submit(store.forget, run_id)
            for done in range(1, 45):
                time.sleep(0.05)
                report(done, 100)
        assert waiting.result() == [run_id]
    assert "of 100 runs" in caplog.text


def test_a_store_that_a_newer_runback_migrated_is_refused_and_left_untouched(store, cli):
    shop.recorded()
    store.select()
    with duckdb.connect(store.database.path) as connection:
        connection.execute("INSERT INTO migrations VALUES ('0099_from_the_future')")
    shop.recorded()
    before = store.database.path.read_bytes()

    for command in ("runs", "migrate", "rebuild"):
        assert "0099_from_the_future, from a newer Runback" in cli(command, status=2).stderr
    assert store.database.path.read_bytes() == before
