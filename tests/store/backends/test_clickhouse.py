"""One suite for both databases. Runs get there as they would from a fleet: shipped, and each record delivered twice."""

import base64
import json
import random
import re
import tarfile
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import chdb
import duckdb
import pytest
import shop
from collector import OTEL_LOGS, SENDER, insert_logs, listening, parcels_of, requests_of
from fixtures.format1 import samples
from providers import Provider, call, say
from starlette.testclient import TestClient

from runback import analysis, replay, tracer
from runback.analysis.dataframes import plain
from runback.app.server import create_app
from runback.runs.records import Expectations, Label, Record
from runback.store import Selection, Store, import_files, schema
from runback.store.backends.clickhouse import connection, database, erasing, fold, texts
from runback.store.contents import Contents
from runback.store.ingest import journals, rows, shipped
from runback.tracer.journal import otlp_logs
from runback.wire.errors import RunbackError

PROTOBUF = {"content-type": "application/x-protobuf"}


class Fleet(NamedTuple):
    store: Store
    address: str
    deliver: object  # takes request bodies
    holds: object  # takes a text

    def ship(self, records):
        self.deliver(requests_of(parcels_of(records)) * 2)


@pytest.fixture(scope="session")
def chdb_address(tmp_path_factory):
    return f"chdb://{tmp_path_factory.mktemp('chdb')}"


def drop_tables(address):
    client = database.client_for(address)
    for (name,) in client.query("SHOW TABLES").result_rows:
        client.command(f"DROP TABLE {name} SYNC")
    database._checked_at.clear()


def fleet_at(chdb_address):
    client = database.client_for(chdb_address)

    def holds(text):
        Store(chdb_address).database.fold()
        while client.command("SELECT count() FROM system.mutations WHERE NOT is_done AND latest_fail_reason = ''"):
            time.sleep(0.05)
        names = client.query(
            "SELECT name FROM system.tables WHERE database = 'default' AND engine LIKE '%MergeTree'"
        ).result_rows
        return [
            name
            for (name,) in names
            if text in repr(client.query(f"SELECT * FROM {name}", settings={"apply_deleted_mask": 0}).result_rows)
        ]

    return Fleet(Store(chdb_address), chdb_address, lambda bodies: insert_logs(client, bodies), holds)


@pytest.fixture
def unmigrated(chdb_address):
    """An empty database, without even the Collector's table."""
    drop_tables(chdb_address)
    yield fleet_at(chdb_address)
    drop_tables(chdb_address)


@pytest.fixture
def clickhouse(chdb_address):
    """Emptying the tables of the last test is quicker than making them."""
    client = database.client_for(chdb_address)
    if client.query("SHOW TABLES").result_rows:
        filled = client.query("SELECT DISTINCT table FROM system.parts WHERE active AND database = 'default'")
        for (name,) in filled.result_rows:
            if name not in ("runback_migrations", "runback_fingerprints"):
                client.command(f"TRUNCATE TABLE {name}")
    else:
        client.command(OTEL_LOGS)
        Store(chdb_address).migrate()
    return fleet_at(chdb_address)


@pytest.fixture
def duck(store, web, files_holding):
    def deliver(bodies):
        assert {web().post("/v1/logs", content=body, headers=PROTOBUF).content for body in bodies} == {b""}

    return Fleet(store, str(store), deliver, files_holding)


@pytest.fixture(params=["duck", "clickhouse"])
def fleet(request):
    return request.getfixturevalue(request.param)


def on_a_pod(*turns, keep=None, **options):
    """A run's id, its records, and the store that has it as it was recorded."""
    tracer.configure(store=(folder := tempfile.mkdtemp(dir=".")), keep=keep)
    run_id, _ = shop.recorded(*turns, **options)
    tracer.configure(store=None, keep=None)
    [segment], _ = journals.scan(Store(folder).folder)
    return run_id, [record for chunk in journals.read(segment, 0) for record in chunk.records], Store(folder)


def comparable(value):
    value = plain(value.to_json() if isinstance(value, analysis.Costs | replay.Comparison) else value)
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(comparable, value))
    return pytest.approx(value) if isinstance(value, float) else value


def views(store):
    return [
        plain(view(store=store)) for view in (analysis.runs, analysis.steps, analysis.tool_calls, analysis.messages)
    ]


def test_tau2_bench_gives_the_figures_of_an_import(fleet, corpus, tmp_path):
    imported = Store(tmp_path / "imported")
    run_ids = import_files(corpus / "runs/tau2-bench", store=imported).added
    fleet.ship(
        Record(event, {} if index else contents.pieces)
        for _, contents in imported.records(run_ids)
        for index, event in enumerate(contents.events.values())
    )
    middle = sorted(row["started_at"] for row in imported.list_runs())[100].isoformat() + "Z"
    what_ifs = {"if_model": "claude-haiku-4-5", "if_cached": True, "if_capped": {"get_user_details": 100}, "cap": 9}
    questions = [
        lambda store: analysis.steps(store=store),
        lambda store: analysis.runs(store=store, failed=True, limit=20),
        lambda store: analysis.costs(store=store),
        lambda store: analysis.costs(store=store, failed=True, **what_ifs),
        lambda store: analysis.costs(run_ids[7], store=store, prices={"gpt-4.1": {"input": 1, "output": 2}}),
        lambda store: analysis.costs(store=store, name="no such run"),
        lambda store: analysis.run_costs(store=store),
        lambda store: analysis.models(store=store),
        lambda store: analysis.bill_change(store=store, since=middle, by="tag:domain"),
        lambda store: analysis.failures(store=store),
        lambda store: store.select(containing="i'd LIKE", tags={"trial": None}),
        lambda store: store.page(Selection(), 5, 3, failures_first=True),
    ]

    assert len(fleet.store.select()) == 200
    for number, question in enumerate(questions):
        assert comparable(question(fleet.store)) == comparable(question(imported)), number


@pytest.mark.parametrize("seed", range(2))
def test_any_order_repeats_and_long_records_give_the_run_as_it_was_recorded(seed, fleet):
    run_id, records, recorded = on_a_pod(question="Où est « A-1204 » ?\t\\ 😀 " * 300, model="unpriced")
    bodies = [otlp_logs.encode([part]) for whole in parcels_of(records) for part in otlp_logs.cut(whole, 3000)] * 2
    random.Random(seed).shuffle(bodies)

    for start in range(3):
        fleet.deliver(bodies[start::3])
        fleet.store.database.fold()

    assert views(fleet.store) == views(recorded)
    assert replay.as_wire(run_id, store=fleet.store) == replay.as_wire(run_id, store=recorded)
    assert comparable(analysis.costs(store=fleet.store)) == comparable(analysis.costs(store=recorded))


def test_a_run_lives_while_its_sender_is_heard_and_a_wrong_guess_is_taken_back(fleet, monkeypatch):
    _, records, recorded = on_a_pod()

    def state():
        return [(row["status"], row["failure"]) for row in fleet.store.list_runs()]

    fleet.ship(records[:2])
    assert state() == [("running", None)]
    with monkeypatch.context() as later:
        for module in (shipped, fold):
            later.setattr(module, "SILENCE_SECONDS", -5)
        assert state() == [("failed", "crashed")]
    fleet.ship(records[2:4])
    assert state() == [("running", None)]
    fleet.deliver([otlp_logs.encode([otlp_logs.Parcel(SENDER, presence=otlp_logs.GONE)])])
    assert state() == [("failed", "crashed")]
    fleet.ship(records[4:])
    assert views(fleet.store) == views(recorded)


@pytest.mark.parametrize("last_turn", [say("3 days."), say("Cut o", finish="max_tokens")], ids=["ok", "failed"])
def test_keep_failed_decides_alike_after_an_outage_an_early_end_and_partial_repeats(last_turn, fleet):
    _, records, recorded = on_a_pod(*shop.usual_turns()[:2], last_turn, keep="failed")

    fleet.ship(records[:4])
    fleet.deliver([otlp_logs.encode([otlp_logs.Parcel(SENDER, presence=otlp_logs.GONE)])])
    for some in ([], records[-1:], records[4:-1], records[:2], records[2:5]):
        if some:
            fleet.ship(some)
        fleet.store.database.fold()

    assert views(fleet.store) == views(recorded)
    assert fleet.store.list_runs()[0]["has_transcript"] == bool(last_turn.finish)


def test_a_run_that_cannot_be_read_stops_no_fold(fleet, monkeypatch, caplog):
    run_id, records, _ = on_a_pod(keep="failed")
    monkeypatch.setattr("runback.store.ingest.rows._step_row", lambda *_: 1 / 0)

    fleet.ship(records)

    assert fleet.store.select() == [run_id]
    assert "cannot be read" in caplog.text


@pytest.mark.parametrize(
    "expression",
    [
        "concat_ws('-', 'a', NULL, steps)",
        "regexp_extract('ab12', '([a-z]+)([0-9]+)', 2)",
        """[('{"a": 1, "b": "x"}' ->> 'a'), ('{"b": "x"}' ->> 'b'), ('{}' ->> 'c')]""",
        "lag(steps) OVER (ORDER BY run_id)",
        "[CAST(2.7::DOUBLE AS INTEGER), round(2.5::DOUBLE), round(-0.125::DOUBLE, 2), steps / 2]",
        "[substr('été', 2, 1), left('été', 2), right('été', 1), strpos('été', 't')::VARCHAR, upper('é')]",
        "[tags['who'], tags['none'], (tags ->> 'who'), (tags ->> 'none')]",
        "quantile_cont(steps, 0.95)",
        "sum(steps) FILTER (steps > 99)",
        "(SELECT max(steps) FROM runs WHERE steps > 99)",
        "(SELECT steps FROM (SELECT steps + 1 AS steps FROM runs WHERE steps = 3))",
        "(SELECT count(c.position) FROM steps s LEFT JOIN tool_calls c USING (run_id, step))",
    ],
)
def test_runbacks_own_queries_mean_the_same_in_clickhouse(expression, clickhouse):
    run_id, records, recorded = on_a_pod(tags={"who": "Sean O'Brien"})
    clickhouse.ship(records)

    for store in (clickhouse.store, recorded):
        assert store.select(containing="O'Brien") == [run_id]
    query = f"SELECT {expression} AS value FROM runs"
    assert clickhouse.store.portable_query(query) == recorded.portable_query(query)


def before_the_first(monkeypatch, method, table, act):
    """Runs `act` just before a write to ClickHouse, where another process's could fall."""
    real, done = getattr(connection.Connection, method), []

    def interrupted(self, first, *rest, **options):
        if table in first and not done:
            done.append(True)
            act()
        return real(self, first, *rest, **options)

    monkeypatch.setattr(connection.Connection, method, interrupted)


def test_a_fold_that_is_under_way_does_not_undo_forget(clickhouse, monkeypatch):
    run_id, records, _ = on_a_pod(question="Private words")
    clickhouse.ship(records[:4])
    clickhouse.store.select()
    clickhouse.ship(records[4:])
    before_the_first(monkeypatch, "insert", "piece_rows", lambda: clickhouse.store.forget(run_id))

    assert (clickhouse.store.select(), clickhouse.holds("Private words")) == ([], [])


def test_a_mark_that_is_made_during_a_prune_is_kept(clickhouse, monkeypatch):
    run_id, records, _ = on_a_pod()
    clickhouse.ship(records)
    clickhouse.store.select()
    mark = [[Record(Label(run=run_id, name="mark", given_by="person", at=1, passed=False))]]
    before_the_first(monkeypatch, "insert", "piece_rows", lambda: clickhouse.store.add(mark))

    clickhouse.store.prune(run_id)

    assert [(row["status"], row["has_transcript"]) for row in clickhouse.store.list_runs()] == [("failed", False)]


@pytest.mark.parametrize("erase", ["forget", "prune"])
@pytest.mark.parametrize("cut_at", ["FROM runback_piece_rows", "FROM runback_texts"])
def test_an_erasure_that_is_cut_short_is_finished_by_the_next_read(erase, cut_at, clickhouse, monkeypatch):
    run_id, records, _ = on_a_pod(question="Private words")
    clickhouse.ship(records)
    before_the_first(monkeypatch, "command", cut_at, lambda: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        getattr(clickhouse.store, erase)(run_id)

    assert clickhouse.holds("Private words") == []


def test_the_commands_and_pages_mark_replay_and_compare(fleet, cli, tmp_path):
    run_id, records, recorded = on_a_pod(say("No idea."), tags={"who": "o'brien\\"})
    fleet.ship(records)
    at = ("--store", fleet.address)

    cli("mark", run_id[:12], "--failed", "--note", "it's \\ 'wrong'", "--expect-text", "3 days", *at)
    [row] = cli("runs", "--failed", "--tag", "who=o'brien\\", "--containing", "'wrong'", "--json", *at).json
    assert (row["run_id"], row["note"]) == (run_id, "it's \\ 'wrong'")
    assert (
        cli("replay", "last", "--dry-run", "--model", "claude-sonnet-4-6", *at).json
        == recorded.load(run_id).steps[0].request
    )
    with Provider(lambda request: say("3 days" if request["system"] == "Try." else "No.")).listening() as url:
        compared = cli("compare", "--failed", "--system", "Try.", "--trials", 5, "--base-url", url, "--json", *at).json
    assert (compared["verdict"], replay.comparison(compared["id"], fleet.store).verdict) == ("better", "better")
    assert cli("sql", "SELECT count(*) AS n FROM runs WHERE replay_of = '" + run_id + "'", "--json", *at).json == [
        {"n": 10}
    ]
    cli("sql", "DELETE FROM events WHERE true", *at, status=2)
    cli("sql", "DROP TABLE otel_logs", *at, status=2)
    for command in (["show", "last"], ["why", "last"], ["why"], ["costs"], ["export", "--as", "csv"]):
        assert cli(*command, *at).stdout
    cli("export", "--as", "parquet", "-o", "runs.parquet", *at)
    assert duckdb.sql("SELECT tags FROM 'runs.parquet'").fetchall() == [({"who": "o'brien\\"},)]
    client = TestClient(create_app(fleet.store), "http://localhost")
    pages = [
        "/",
        "/?q=idea",
        f"/runs/{run_id}",
        f"/runs/{run_id}/replay",
        "/costs",
        "/failures",
        f"/comparisons/{compared['id']}",
    ]
    assert [client.get(path).status_code for path in pages] == [200] * len(pages)


@pytest.mark.parametrize("erase", ["forget", "prune"])
def test_erasure_leaves_no_text_and_a_late_repeat_brings_none_back(erase, fleet, monkeypatch):
    monkeypatch.setattr(erasing, "GATHERING_SECONDS", 0)
    run_id, records, _ = on_a_pod(question="Private words")
    other, more, _ = on_a_pod(question="Public words")
    fleet.ship(records + more)
    again = replay.replay(
        run_id, store=fleet.store, client=Provider(call("get_customer", order_id="B")).client("anthropic")
    )
    assert fleet.holds("Private words")

    assert getattr(fleet.store, erase)(containing="private", replays=True) == [run_id, again.run_id]
    assert fleet.holds("Private words") == []
    fleet.ship(records)

    assert fleet.store.select() == [run_id, other][erase == "forget" :]
    assert (fleet.holds("Private words"), fleet.store.load(other).transcript[0].text) == ([], "Public words")
    assert [row["steps"] for row in fleet.store.list_runs()] == [3] * (1 + (erase == "prune"))


def test_spans_that_come_late_complete_their_run(fleet, corpus, tmp_path):
    whole = json.loads((path := corpus / "otlp/otel.json").read_text())
    import_files(path, store=tmp_path / "imported")
    client = TestClient(create_app(fleet.store), "http://localhost")
    first = json.loads(path.read_text())
    for scoped in first["resourceSpans"][0]["scopeSpans"]:
        del scoped["spans"][1:]

    for export in (first, whole):
        client.post("/v1/traces", json=export)
        fleet.store.database.fold()

    assert views(fleet.store) == views(Store(tmp_path / "imported"))


def test_logs_from_before_the_migration_are_read_and_newer_ones_wait(unmigrated, caplog):
    clickhouse = unmigrated
    database.client_for(clickhouse.address).command(OTEL_LOGS)
    run_id, records, _ = on_a_pod()
    clickhouse.ship(records)
    clickhouse.store.migrate()
    assert clickhouse.store.select() == [run_id]

    clickhouse.deliver(requests_of([parcel._replace(format="99") for parcel in parcels_of(records)]))

    assert (clickhouse.store.select(), "format 99" in caplog.text) == ([run_id], True)
    assert database.client_for(clickhouse.address).command("SELECT count() FROM runback_inbox") == len(records)


@contextmanager
def over_http(fleet, *, readonly=False):
    """The engine behind ClickHouse's HTTP interface, in a session of its own. Gives its address, and who logged in."""
    seen = set()

    def as_a_server(handler, body):
        seen.add(base64.b64decode(handler.headers["authorization"].split()[1]))
        settings = dict(parse_qsl(urlsplit(handler.path).query))
        query = f"{settings.pop('query', '')}\n{body.decode()}"
        try:
            for name in settings.keys() - {"database", "wait_end_of_query", "query_id", "client_protocol_version"}:
                engine.query(f"SET {name} = '{settings[name]}'")
            return 200, engine.query(query, (re.findall(r"FORMAT (\w+)", query) or ["TSV"])[-1]).bytes()
        except RuntimeError as error:
            return 500, str(error).encode()

    with closing(chdb.connect(fleet.address.removeprefix("chdb://"))) as engine, listening(as_a_server) as url:
        if readonly:
            engine.query("SET readonly = 1")
        yield url.replace("http://", "clickhouse://ann:p%40ssword@") + "/default", seen


def test_an_address_reaches_the_engine_over_http_and_its_password_shows_nowhere(clickhouse, cli, tmp_path):
    run_id, records, _ = on_a_pod()
    clickhouse.ship(records)
    with over_http(clickhouse) as (address, seen):
        assert cli("show", "last", "--json", "--store", address).json["run_id"] == run_id
        said = cli("runs", "--name", "none", "--store", address).stderr
    said += cli("runs", "--store", f"{address}?mistyped=1", status=2).stderr + repr(Store(address))

    assert (seen, "ssword" in said + str(list(tmp_path.rglob("*")))) == ({b"ann:p@ssword"}, False)


def test_a_read_only_user_reads_the_same_figures_and_is_told_why_it_cannot_write(clickhouse, cli):
    run_id, records, recorded = on_a_pod()
    clickhouse.ship(records)
    clickhouse.store.select()
    clickhouse.store.mark(run_id, "failed")  # a second version of its row, which must not be counted
    recorded.mark(run_id, "failed")
    questions = [
        lambda store: store.select(containing="A-1204"),
        lambda store: store.sql("SELECT count(*) AS n FROM runs"),
        lambda store: analysis.messages(store=store),
        lambda store: analysis.costs(store=store, if_cached=True),
        lambda store: analysis.costs(store=store, name="no such run"),
        lambda store: analysis.failures(store=store),
        lambda store: replay.as_wire(run_id, store=store),
    ]

    with over_http(clickhouse, readonly=True) as (address, _):
        for number, question in enumerate(questions):
            assert comparable(question(Store(address))) == comparable(question(recorded)), number
        refused = cli("forget", run_id, "--yes", "--store", address, status=2)

    assert "read-only" in refused.stderr


def test_only_migrate_changes_the_schema(unmigrated, cli):
    client, at = database.client_for(unmigrated.address), ("--store", unmigrated.address)
    run_id, records, _ = on_a_pod()

    assert "runback migrate" in cli("runs", *at, status=2).stderr
    assert client.query("SHOW TABLES").result_rows == []
    assert "no otel_logs yet" in cli("migrate", *at).stdout

    client.command(OTEL_LOGS)
    unmigrated.ship(records)
    assert "runback migrate" in cli("runs", *at, status=2).stderr
    cli("migrate", *at)

    assert unmigrated.store.select() == [run_id]
    assert "up to date" in cli("migrate", *at).stdout
    assert "up to date" in cli("migrate").stdout


@pytest.mark.parametrize("erase", ["forget", "prune"])
def test_erasure_reaches_a_collector_table_with_json_columns(erase, unmigrated, cli):
    client = database.client_for(unmigrated.address)
    client.command(OTEL_LOGS.replace("Map(LowCardinality(String), String)", "JSON"))
    run_id, records, _ = on_a_pod(question="Private words")
    other, more, _ = on_a_pod(question="Public words")
    unmigrated.ship(records)
    unmigrated.store.migrate()
    unmigrated.ship(more)
    assert "otel_logs" in unmigrated.holds("Private words")

    cli(erase, run_id, "--yes", "--store", unmigrated.address)

    assert unmigrated.holds("Private words") == []
    assert "otel_logs" in unmigrated.holds("Public words")
    assert unmigrated.store.load(other).status == "ok"


def test_a_users_query_on_clickhouse_is_clickhouses_own_sql(clickhouse, cli):
    run_id, records, _ = on_a_pod(tags={"who": "Sean O'Brien"})
    clickhouse.ship(records)
    query = """
        WITH slow AS (SELECT run_id FROM steps WHERE step > 2)  -- a comment; with (brackets
        SELECT steps > 2 ? 'long' : 'short' AS size, tags['nobody'] AS nobody, round(log(100), 1) AS natural
        FROM runs WHERE run_id IN slow;"""

    answer = cli("sql", query, "--json", "--store", clickhouse.address).json
    frame = analysis.sql("SELECT run_id FROM runs WHERE tags['who'] = ?", "Sean O'Brien", store=clickhouse.store)

    assert answer == [{"size": "long", "nobody": "", "natural": 4.6}]
    assert list(frame.run_id) == [run_id]
    assert list(analysis.sql("SELECT name FROM runs WHERE steps > 9", store=clickhouse.store)) == ["name"]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM runs INTO OUTFILE '{folder}/out.csv'",
        "SELECT 1) INTO OUTFILE '{folder}/out.csv' --",
        "SELECT 1; SELECT 2 INTO OUTFILE '{folder}/out.csv'",
        "INSERT INTO FUNCTION file('{folder}/out.csv') SELECT 1",
        "SELECT * FROM file('{folder}/notes.csv')",
        "SELECT * FROM view(SELECT * FROM file('{folder}/notes.csv'))",
        "SELECT file('{folder}/notes.csv')",
        'SELECT * FROM "{folder}/notes.csv"',
        'SELECT 7 IN "{folder}/notes.csv"',
        "SELECT 1 SETTINGS readonly = 0",
        "SET max_threads = 1",
        "TRUNCATE TABLE runback_events",
    ],
)
def test_a_users_query_on_clickhouse_touches_no_file_or_setting(query, clickhouse, tmp_path):
    (tmp_path / "notes.csv").write_text("7\n")
    run_id, records, _ = on_a_pod()
    clickhouse.ship(records)

    with pytest.raises(RunbackError):
        clickhouse.store.sql(query.format(folder=tmp_path))

    assert not (tmp_path / "out.csv").exists()
    assert clickhouse.store.mark(run_id, "failed").status == "failed"


def test_an_empty_list_selects_no_run(fleet):
    run_id, records, _ = on_a_pod()
    fleet.ship(records)
    store = fleet.store

    assert store.forget([], ok=True) == []
    assert store.prune([], ok=True) == []
    assert analysis.costs([], store=store).runs == 0
    assert store.load(run_id).text == "The delay is 3 days."


def test_sub_runs_join_their_parent_in_either_database(fleet, tmp_path):
    tracer.configure(store=tmp_path / "pod")
    with tracer.run("support"):
        shop.recorded()
        with tracer.run("research"):
            shop.recorded(model="our-own-model")
    shop.recorded(max_steps=2, tags={"team": "a"})
    tracer.configure(store=None)
    pod = Store(tmp_path / "pod")
    [segment], _ = journals.scan(pod.folder)
    fleet.ship([record for chunk in journals.read(segment, 0) for record in chunk.records])

    assert analysis.costs(store=fleet.store, name="support").sub_runs == 3
    questions = [
        lambda store: analysis.costs(store=store, by="model"),
        lambda store: analysis.costs(store=store, by="tag:team"),
        lambda store: analysis.run_costs(store=store),
        lambda store: analysis.bill_change(store=store, since="1d", by="tools_version"),
    ]
    for question in questions:
        assert comparable(question(store=fleet.store)) == comparable(question(store=pod))


def test_one_runs_messages_are_found_by_key_and_not_by_a_scan(clickhouse, monkeypatch):
    run_id, records, recorded = on_a_pod()
    clickhouse.ship(records)
    clickhouse.store.select()
    client = database.client_for(clickhouse.address)
    others = "generateUUIDv4(number) FROM numbers(50000)"
    client.command(f"INSERT INTO runback_texts (body, digest) SELECT '', {others}")
    client.command(f"INSERT INTO runback_piece_rows (run_id, piece, digest) SELECT 'z', number, {others}")
    reader = f"{clickhouse.address}?fold=0"
    queries = []
    real = database.client_for(reader).query

    def noting(text, **options):
        queries.append(text)
        return real(text, **options)

    monkeypatch.setattr(database.client_for(reader), "query", noting)

    assert plain(analysis.messages(run_id, store=reader)) == plain(analysis.messages(run_id, store=recorded))
    assert Store(reader).load(run_id).text == recorded.load(run_id).text
    with closing(chdb.connect(clickhouse.address.removeprefix("chdb://"))) as engine:
        scanned = [engine.query(text).storage_rows_read() for text in queries if "runback_texts" in text]
    assert 0 < max(scanned) < 25_000


def test_a_scan_labels_each_run_once_and_can_be_taken_back(clickhouse):
    good, bad = on_a_pod(), on_a_pod(say("No idea."))
    clickhouse.ship(good[1] + bad[1])
    store = clickhouse.store
    scan = {"ok": True, "limit": 5, "expect_call": "get_customer", "label": "looks", "store": store}

    assert replay.scan(**scan).failed_ids == [bad[0]]
    again = replay.scan(**scan, sample=1)
    assert again.scanned == 0
    assert again.rate.estimate == 0.5
    assert store.select(failed=True) == [bad[0]]
    replay.remove_scan("looks", store=store)
    assert store.sql("SELECT name FROM labels") == []
    store.mark(good[0], checks=Expectations(expect_texts=["3 days"]))
    assert replay.scan(store=store).passed == 1


def test_labels_that_are_taken_back_leave_the_view(clickhouse):
    run_id, records, _ = on_a_pod()
    clickhouse.ship(records)
    store = clickhouse.store
    store.add([[Record(Label(run=run_id, name="polite", given_by="check", at=1, passed=False))]])
    store.mark(run_id, "ok")

    assert store.remove_labels("polite") == [run_id]
    assert store.sql("SELECT name FROM labels") == [{"name": "mark"}]
    store.mark(run_id, clear=True)
    assert store.sql("SELECT name FROM labels") == []


def test_runs_share_one_copy_of_a_text_until_the_last_of_them_goes(clickhouse):
    pods = [on_a_pod(question="Common words") for _ in range(3)]
    for _, records, _ in pods:
        clickhouse.ship(records)
        clickhouse.store.database.fold()
    first, second, third = (run_id for run_id, _, _ in pods)
    client = database.client_for(clickhouse.address)
    client.command("OPTIMIZE TABLE runback_texts FINAL")
    assert client.command("SELECT count() FROM runback_texts WHERE body LIKE '%Common words%'") == 1

    clickhouse.store.forget(first)
    clickhouse.store.prune(second)
    assert replay.as_wire(third, store=clickhouse.store) == replay.as_wire(third, store=pods[2][2])

    clickhouse.store.forget(third)
    assert clickhouse.holds("Common words") == []


def test_text_that_keep_failed_drops_is_swept_and_a_kept_run_loses_none(clickhouse, monkeypatch):
    monkeypatch.setattr(erasing, "GATHERING_SECONDS", 0)
    kept, records, recorded = on_a_pod()
    _, passing, _ = on_a_pod(question="Private words", keep="failed")
    found = "SELECT count() AS n FROM runback_texts WHERE body LIKE '%Private words%'"

    clickhouse.ship(records + passing[:4])
    assert clickhouse.store.sql(found) == [{"n": 1}]
    clickhouse.ship(passing[4:])

    assert clickhouse.store.sql(found) == [{"n": 0}]
    assert replay.as_wire(kept, store=clickhouse.store) == replay.as_wire(kept, store=recorded)


@pytest.mark.parametrize("is_killed_once", [False, True])
def test_a_sweep_spares_a_text_that_a_fold_names_meanwhile(is_killed_once, clickhouse, monkeypatch):
    run_id, records, recorded = on_a_pod()
    db = connection.Connection(database.client_for(clickhouse.address))
    texts.write(db, {"gone": Contents(pieces=dict(recorded.records([run_id]))[run_id].pieces)})
    db.delete("piece_rows", "true")

    def fold_the_run():
        clickhouse.ship(records)
        if is_killed_once:
            before_the_first(monkeypatch, "insert", "texts", lambda: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                clickhouse.store.database.fold()
        clickhouse.store.database.fold()

    before_the_first(monkeypatch, "command", "FROM runback_texts", fold_the_run)
    texts.sweep(db)

    assert replay.as_wire(run_id, store=clickhouse.store) == replay.as_wire(run_id, store=recorded)


def test_a_chat_keeps_its_history_when_the_turn_that_shipped_it_is_forgotten(clickhouse, tmp_path):
    tracer.configure(store=tmp_path / "pod")
    client = tracer.record(Provider(lambda request: say("Noted.")).client("anthropic"))
    history = []
    for turn in range(3):
        history.append({"role": "user", "content": f"Turn {turn}. " * 500})
        with tracer.run("chat"):
            client.messages.create(model="claude-haiku-4-5", max_tokens=9, messages=history)
        history.append({"role": "assistant", "content": "Noted."})
    tracer.configure(store=None)
    pod = Store(tmp_path / "pod")
    [segment], _ = journals.scan(pod.folder)
    records = [record for chunk in journals.read(segment, 0) for record in chunk.records]
    *earlier, last = pod.select()
    later = [record for record in records if record.event.run == last]
    assert "Turn 0" not in repr(later)

    clickhouse.ship([record for record in records if record.event.run != last])
    clickhouse.store.forget(earlier)
    clickhouse.ship(later)

    assert replay.as_wire(last, store=clickhouse.store) == replay.as_wire(last, store=pod)


def test_an_agent_of_format_1_ships_without_loss(clickhouse, tmp_path):
    with tarfile.open(samples.HERE / "spool.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    [journal] = tmp_path.glob("spool/spool/journals/*.journal")
    [segment], _ = journals.scan(journal.parents[1])
    records = [record for chunk in journals.read(segment, 0) for record in chunk.records]

    clickhouse.deliver(requests_of([parcel._replace(format="1") for parcel in parcels_of(records)]))

    found = [exchange for run in clickhouse.store.load_all() for exchange in replay.as_wire(run)]
    expected = json.loads((samples.HERE / "expected.json").read_text())["spool"]["exchanges"]
    for part in ("request", "response"):
        assert [row[part] for row in found] == [row[part] for row in expected]


def test_rebuild_derives_every_row_from_the_records_alone(clickhouse, cli, monkeypatch):
    monkeypatch.setattr(database, "_RUNS_AT_ONCE", 1)
    clickhouse.ship(on_a_pod()[1] + on_a_pod(keep="failed")[1])
    before = views(clickhouse.store)
    for table in schema.DERIVED:
        database.client_for(clickhouse.address).command(f"TRUNCATE TABLE runback_{table.name}")

    cli("rebuild", "--store", clickhouse.address)

    assert views(clickhouse.store) == before


def fill_as_format_1(client, scratch):
    """The tables as the first release made them, with the rows of its sample store."""
    client.command(OTEL_LOGS)
    statements = re.sub(r"--.*", "", Path(__file__).with_name("clickhouse_format1.sql").read_text())
    for statement in statements.split(";")[:-1]:
        client.command(statement)
    with tarfile.open(samples.HERE / "store.tar.xz") as archive:
        archive.extractall(scratch, filter="data")
    queries = {table: f"FROM {table}" for table in ("events", "pieces", "run_rows", "step_rows", "call_rows")}
    queries["message_rows"] = """
        SELECT run_id, list(role ORDER BY position) AS roles, list(piece ORDER BY position) AS pieces,
               list(body ORDER BY position) AS bodies
        FROM message_rows GROUP BY run_id"""
    with duckdb.connect(scratch / "store/runs.duckdb", read_only=True) as sample:
        for table, query in queries.items():
            lines = [line for (line,) in sample.execute(f"SELECT to_json(t) FROM ({query}) t").fetchall()]
            client.raw_insert(f"runback_{table}", None, "\n".join(lines).encode(), fmt="JSONEachRow")


class Killed(Exception):
    pass


@contextmanager
def killed_after_each_new_write(monkeypatch):
    """Of a rebuild's inserts, which are those of any fold, one is enough."""
    seen = set()

    def dying(real):
        def write(self, first, *rest, **options):
            real(self, first, *rest, **options)
            if first in ("migrations", "fingerprints"):
                what = (first, repr(rest))
            elif real.__name__ == "command":
                what = first[:80]
            else:
                what = "rows"
            if what not in seen:
                seen.add(what)
                raise Killed

        return write

    with monkeypatch.context() as patch:
        for method in ("command", "insert"):
            patch.setattr(connection.Connection, method, dying(getattr(connection.Connection, method)))
        yield seen


def test_a_database_of_format_1_opens_whole_though_its_migration_is_killed(unmigrated, cli, tmp_path, monkeypatch):
    store = unmigrated.store
    fill_as_format_1(database.client_for(unmigrated.address), tmp_path)
    assert "runback migrate" in cli("runs", "--store", unmigrated.address, status=2).stderr

    with killed_after_each_new_write(monkeypatch) as writes:
        while True:
            try:
                store.migrate()
                break
            except Killed:
                continue

    assert len(writes) > 15
    monkeypatch.setattr(Store, "sql", Store.portable_query)  # the sample is read in DuckDB's SQL
    found = samples.read(store)
    for part, expected_rows in json.loads((samples.HERE / "expected.json").read_text())["store"].items():
        for row, expected in zip(found[part], expected_rows, strict=True):
            assert {column: row[column] for column in expected} == comparable(expected), part
    assert store.portable_query("SELECT run_id FROM labels")


def test_a_declared_column_is_added_and_filled_by_migrate_alone(unmigrated, monkeypatch):
    client, store = database.client_for(unmigrated.address), unmigrated.store
    client.command(OTEL_LOGS)
    store.migrate()
    unmigrated.ship(on_a_pod()[1])
    store.select()
    wider = schema.STEP_ROWS._replace(columns=(*schema.STEP_ROWS.columns, schema.Column("mood")))
    declared = tuple(wider if table is schema.STEP_ROWS else table for table in schema.DERIVED)
    monkeypatch.setattr(schema, "DERIVED", declared)
    step_row = rows._step_row
    monkeypatch.setattr(rows, "_step_row", lambda *arguments: step_row(*arguments) | {"mood": "calm"})
    monkeypatch.setattr(database, "_CHECK_SECONDS", 0)

    with pytest.raises(RunbackError, match="runback migrate"):
        store.select()
    store.migrate()
    assert store.portable_query("SELECT mood FROM step_rows") == [{"mood": "calm"}] * 3

    client.command("INSERT INTO runback_migrations (name) VALUES ('9999_later')")
    for attempt in (store.select, store.migrate):
        with pytest.raises(RunbackError, match="newer Runback"):
            attempt()


def test_the_viewer_searches_threads_and_reviews(fleet):
    run_id, records, _ = on_a_pod(tags={"user": "u1"})
    fleet.ship(records)
    fleet.store.add_labels([Label(run=run_id, name="polite", given_by="model", author="openai:judge", passed=False)])
    client = TestClient(create_app(fleet.store), "http://localhost")

    assert "No run matches" in client.get("/?q=Refund an order").text
    assert "the definition of refund" in client.get("/?q=Refund an order&in_tools=1").text
    assert "Found in its id" in client.get(f"/?q={run_id}").text
    assert client.get("/offered").json() == {"names": ["agent"], "tags": ["user=u1"]}
    assert "There is no conversation" in client.get("/conversation?id=none").text
    assert "Run 1 of 1" in client.post("/review", data={"label": "polite", "size": "1"}).text
    assert (
        "You and the judge disagree" in client.post(f"/review/{run_id}", data={"label": "polite", "status": "ok"}).text
    )
