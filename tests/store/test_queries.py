"""Which runs a selection picks, and what a user's SQL may do."""

import threading

import duckdb
import pytest
import shop

from runback import analysis, replay
from runback.store import Selection
from runback.wire.errors import RunbackError

NO_RUNS = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "generator": lambda: (run for run in ()),
    "column": lambda: analysis.runs(failed=True).run_id,
    "selection": lambda: Selection(runs=()),
    "selection of a generator": lambda: Selection(runs=iter(())),
}


@pytest.mark.parametrize("nothing", NO_RUNS.values(), ids=NO_RUNS)
def test_no_runs_select_no_runs(nothing, store):
    run_id, _ = shop.recorded()

    assert store.select(nothing()) == []
    assert store.list_runs(nothing(), ok=True) == []
    assert list(store.load_all(nothing())) == []
    assert store.forget(nothing(), ok=True) == []
    assert store.prune(nothing(), ok=True) == []
    assert store.load(run_id).text == "The delay is 3 days."


@pytest.mark.parametrize("table", ["runs", "steps", "tool_calls", "messages", "run_costs", "models", "findings"])
def test_an_analysis_of_no_runs_is_empty(table):
    shop.recorded()

    assert getattr(analysis, table)([]).empty


@pytest.mark.parametrize("nothing", NO_RUNS.values(), ids=NO_RUNS)
def test_a_comparison_of_no_runs_is_refused(nothing, store):
    run_id, _ = shop.recorded()
    provider = shop.Provider(lambda request: shop.say("Done."))

    with pytest.raises(RunbackError, match="No run"):
        replay.compare(nothing(), system="Try.", trials=1, client=provider.client("anthropic"))

    assert provider.requests == []
    assert store.select(replays=True) == [run_id]


def test_ids_from_a_generator_are_all_used(store):
    run_id, _ = shop.recorded()
    other, _ = shop.recorded()

    assert store.forget(Selection(runs=iter([run_id]))) == [run_id]
    assert store.select() == [other]


@pytest.mark.parametrize("command", ["forget", "prune"])
def test_an_unset_shell_variable_erases_nothing(command, cli, store):
    run_id, _ = shop.recorded()

    for flags in ([""], ["--containing", ""], ["--before", ""], ["--since", ""], ["--store", ""]):
        cli(command, "--ok", "--yes", *flags, status=2)
    for flag in ("--name", "--conversation", "--trace", "--tag"):
        cli(command, "--ok", "--yes", flag, "", status=1 if command == "forget" else 0)

    assert store.load(run_id).text == "The delay is 3 days."


@pytest.mark.parametrize(
    "query",
    [
        "COPY messages TO 'notes.csv'",
        "WITH written AS (COPY messages TO 'notes.csv') SELECT 1",
        "EXPLAIN ANALYZE COPY messages TO 'notes.csv'",
        "SELECT 1; COPY messages TO 'notes.csv'",
        "EXPORT DATABASE 'dump'",
        "ATTACH 'other.duckdb' (READ_WRITE)",
        "FROM 'notes.csv'",
        "FROM notes.csv",
        "PIVOT 'notes.csv' ON secret",
        "FROM read_text('notes.csv')",
        "SELECT 'é' FROM \"read_csv\" /* why not */ ('notes.csv')",
        "FROM glob('*')",
        "FROM query('FROM notes.csv')",
        "FROM histogram('notes.csv', secret)",
        "LOAD json",
        "SET threads = 1",
        "PRAGMA enable_profiling",
        "FROM enable_logging()",
        "CREATE TEMP TABLE runs AS SELECT 1",
        "",
    ],
)
def test_a_query_touches_no_file_extension_or_setting(query, cli, store, tmp_path):
    shop.recorded()
    (tmp_path / "notes.csv").write_text("secret\n7\n")

    cli("sql", query, status=2)
    with pytest.raises(RunbackError):
        store.sql(query)
    with pytest.raises(RunbackError):
        analysis.sql(query)

    assert (tmp_path / "notes.csv").read_text() == "secret\n7\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.csv", "store"]


@pytest.mark.parametrize(
    "query",
    [
        "FROM runs;  -- all of them",
        "SELECT 'copy; read_csv(x)' AS \"update\" FROM runs",
        "PIVOT steps ON finish_reason USING count(*) GROUP BY model",
        "SELECT histogram(step) FROM steps",
        "FROM tool_calls, json_each(arguments)",
        "SELECT now() - started_at, now() FROM runs, range(2)",
        "DESCRIBE runs",
        "SUMMARIZE tool_calls",
        "SHOW TABLES",
        "EXPLAIN ANALYZE FROM messages",
    ],
)
def test_a_query_that_only_reads_is_answered(query, store):
    shop.recorded()

    rows = store.sql(query)

    assert rows
    assert len(analysis.sql(query)) == len(rows)


def test_a_query_leaves_other_connections_exports_and_folds_as_they_were(cli, store, tmp_path):
    shop.recorded()
    store.select()
    counted = []
    reader = threading.Thread(target=lambda: counted.extend(store.sql("SELECT count(*) AS n FROM runs")))

    with duckdb.connect(store.folder / "runs.duckdb", read_only=True) as own:
        reader.start()
        cli("sql", "FROM 'notes.csv'", status=2)
        reader.join()
        own.execute("COPY runs TO 'mine.csv'")
        cli("export", "--as", "parquet", "-o", "runs.parquet")
    shop.recorded()

    assert counted == [{"n": 1}]
    assert (tmp_path / "mine.csv").exists()
    assert duckdb.sql("SELECT count(*) FROM 'runs.parquet'").fetchall() == [(1,)]
    assert store.sql("SELECT count(*) AS n FROM runs WHERE steps = ?", [3]) == [{"n": 2}]
