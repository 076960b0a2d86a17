import duckdb
import shop

from runback.store import Store, schema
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
