"""One bad record costs that record alone."""

import copy
import json
import random
import zlib

import duckdb
import pytest
import shop
from collector import SENDER, requests_of
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from runback.store import Store
from runback.tracer.journal.otlp_logs import Parcel

OTHER_ID = "a" * 18
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    2**31,
    2**62,
    2**63 - 1,
    10**30,
    1e308,
    "",
    "+x",
    "\ud800",
    "9999-12-31",
    [],
    [1],
    {},
]


@pytest.fixture
def exported(cli):
    """A good run that stays in the store, in any export format. A bundle is given an id of its own."""
    run_id, _ = shop.recorded()

    def export(kind):
        return json.loads(cli("export", run_id, "--as", kind).stdout.replace(run_id, OTHER_ID))

    export.run_id = run_id
    return export


def write(path, *documents):
    path.write_text("\n".join(map(json.dumps, documents)))
    return path


def line_of(event, pieces):
    payload = "\t".join([json.dumps(event), *(f"{number}:{text}" for number, text in pieces.items())])
    return f"{zlib.crc32(payload.encode()):08x} {payload}"


def ship(client, run_id, lines):
    """How many of them are refused."""
    [body] = requests_of([Parcel(SENDER, run_id, line) for line in lines])
    reply = client.post("/v1/logs", content=body, headers={"content-type": "application/x-protobuf"})
    assert reply.status_code == 200
    return ExportLogsServiceResponse.FromString(reply.content).partial_success.rejected_log_records


def use_every_run(cli, store, good_id):
    """The main commands work on all that is stored, and all but the good run can be forgotten."""
    run_ids = store.select()
    cli("runs")
    cli("costs")
    cli("sql", "FROM steps")
    cli("export", *run_ids, "--as", "bundle")
    others = [run_id for run_id in run_ids if run_id != good_id]
    for run_id in others[:2]:
        cli("show", run_id)
    if others:
        cli("mark", others[0], "--failed")
        cli("why")
        cli("forget", *others, "--yes")
    assert store.select() == [good_id]


def test_a_bundle_with_an_impossible_time_is_refused_and_the_next_is_imported(exported, cli, store, tmp_path):
    bad = json.loads(json.dumps(exported("bundle")).replace(OTHER_ID, "b" * 18))
    bad["events"][0]["at"] = 2**63 - 1

    done = cli("import", write(tmp_path / "b.jsonl", bad, exported("bundle")), status=2)

    assert "b.jsonl, line 1" in done.stderr
    assert "event 1 is damaged" in done.stderr
    assert "$.at" in done.stderr
    assert set(store.select()) == {exported.run_id, OTHER_ID}


def test_a_trajectory_whose_session_is_the_number_zero_keeps_it(exported, cli, store, tmp_path):
    [run_id] = cli("import", write(tmp_path / "t.json", exported("atif") | {"session_id": 0}), "--json").json["added"]

    assert store.load(run_id).conversation_id == "0"


def test_a_trajectorys_counts_in_quotes_are_read(exported, cli, store, tmp_path):
    trajectory = exported("atif")
    trajectory["steps"][-1]["metrics"] = {"prompt_tokens": "123", "cost_usd": "0.5"}

    [run_id] = cli("import", write(tmp_path / "t.json", trajectory), "--json").json["added"]

    last = store.load(run_id).steps[-1]
    assert last.usage.input == 123
    assert last.cost_usd == 0.5


def test_a_trajectory_step_of_an_unknown_source_is_not_taken_for_the_users(exported, cli, tmp_path):
    trajectory = exported("atif")
    trajectory["steps"][-1]["source"] = "assistant"

    assert "has the source 'assistant'" in cli("import", write(tmp_path / "t.json", trajectory), status=2).stderr


def test_a_wire_file_whose_status_is_no_number_is_refused(exported, cli, store, tmp_path):
    exchanges = exported("wire")
    exchanges[0]["status"] = True

    assert "$.status" in cli("import", write(tmp_path / "w.json", exchanges), status=2).stderr
    assert store.select() == [exported.run_id]


def test_a_status_in_quotes_is_not_taken_for_a_success(exported, cli, store, tmp_path):
    exchange = exported("wire")[0] | {"status": "500"}

    [run_id] = cli("import", write(tmp_path / "w.json", [exchange]), "--json").json["added"]

    assert store.load(run_id).failure == "provider_error"


def test_a_shipped_piece_that_is_no_patch_costs_its_record_alone(exported, web, cli, store):
    started = {"kind": "start", "run": OTHER_ID, "at": 1}
    sent = {"kind": "sent", "run": OTHER_ID, "step": 1, "at": 1, "api": "openai", "body": {"messages": [1, 1]}}

    assert ship(web(), OTHER_ID, [line_of(started, {}), line_of(sent, {1: "+x"})]) == 1
    use_every_run(cli, store, exported.run_id)


def test_a_span_that_cannot_be_stored_costs_that_span_alone(web, store):
    def span(number, key):
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o", key: "x" * 600}
        listed = [{"key": name, "value": {"stringValue": text}} for name, text in attributes.items()]
        return {"traceId": f"{number:032x}", "spanId": f"{number:016x}", "attributes": listed}

    spans = [span(1, 5), span(2, "note")]
    reply = web().post("/v1/traces", json={"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})

    assert reply.json()["partialSuccess"]["rejectedSpans"] == "1"
    assert [row["trace_id"] for row in store.list_runs()] == [f"{2:032x}"]


# What a store that validated nothing can hold.
STORED_FAULTS = {
    "time": f"""
        UPDATE events SET body = regexp_replace(body, '"at":\\d+', '"at":{2**63 - 1}') WHERE run_id = '{OTHER_ID}';
        UPDATE run_rows SET started_at = 'infinity', updated_at = 'infinity' WHERE run_id = '{OTHER_ID}';
        UPDATE step_rows SET started_at = 'infinity' WHERE run_id = '{OTHER_ID}'""",
    "session": f"""UPDATE events SET body = replace(body, '"start",', '"start","conversation":0,') WHERE run_id = '{OTHER_ID}'""",
    "status": f"""UPDATE events SET body = replace(body, '"status":200', '"status":true') WHERE run_id = '{OTHER_ID}'""",
    "piece": f"UPDATE piece_rows SET body = '+x', holder = NULL WHERE run_id = '{OTHER_ID}' AND piece = 1",
    "event": f'INSERT INTO events VALUES (\'{OTHER_ID}\', \'{{"kind":"sent","step":[]}}\')',
}


@pytest.mark.parametrize("fault", STORED_FAULTS)
def test_a_bad_record_that_is_stored_already_stops_no_command(fault, exported, cli, store, tmp_path, caplog):
    cli("import", write(tmp_path / "b.json", exported("bundle")))
    with duckdb.connect(store.database.path) as connection:
        connection.execute(STORED_FAULTS[fault])
    if fault == "time":  # its rows are spoilt as well as its records
        store.rebuild()

    assert len(store.load(OTHER_ID).steps) == 3
    use_every_run(cli, store, exported.run_id)
    assert not any(record.exc_info for record in caplog.records)


def test_a_bad_record_in_a_journal_costs_only_its_bad_parts(exported, cli, store, caplog):
    started = {"kind": "start", "run": OTHER_ID, "at": 2**63 - 1, "name": "kept", "conversation": 0}
    sent = {"kind": "sent", "run": OTHER_ID, "step": 1, "at": 1, "api": "openai", "body": {"messages": [1, 2]}}
    lines = [line_of(started, {}), line_of(sent, {1: "+x", 2: '{"role":"user","content":"Hello"}'})]
    (store.folder / f"journals/{SENDER}.000001.v1.journal").write_text("".join(f"\x1e{line}\n" for line in lines))

    run = store.load(OTHER_ID)

    assert run.name == "kept"
    assert run.transcript[-1].text == "Hello"
    use_every_run(cli, store, exported.run_id)


def test_an_unexpected_error_is_one_message_with_its_traceback_on_request(cli, monkeypatch):
    monkeypatch.setattr(Store, "list_runs", lambda *_, **__: 1 / 0)

    plain = cli("runs", status=2).stderr
    monkeypatch.setenv("RUNBACK_TRACEBACK", "1")

    assert "ZeroDivisionError: division by zero" in plain
    assert "Traceback" not in plain
    assert "Traceback" in cli("runs", status=2).stderr


def places(value, depth):
    """Each container in a document with each of its keys, down to a depth."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys if depth else ():
        yield value, key
        yield from places(value[key], depth - 1)


def mutated(document, chance):
    document = copy.deepcopy(document)
    found = list(places(document, chance.choice([1, 3, 3, 4, 9])))
    numbers = [(holder, key) for holder, key in found if type(holder[key]) in (int, float)]
    holder, key = chance.choice(chance.choice([numbers or found, found]))
    if chance.random() < 0.1:
        del holder[key]
    else:  # a value of the field's own type gets further in
        alike = [value for value in ODD_VALUES if type(value) is type(holder[key])]
        holder[key] = chance.choice(chance.choice([alike, ODD_VALUES]))
    return document


def renamed(bundle, number):
    return json.loads(json.dumps(bundle).replace(OTHER_ID, f"{number:018}"))


@pytest.mark.parametrize("kind", ["bundle", "figures", "atif", "wire", "shipped"])
def test_no_mutated_record_breaks_a_later_command(kind, exported, cli, web, store, tmp_path, caplog):
    chance = random.Random(kind)
    if kind == "figures":
        store.prune(exported.run_id)
    document = exported(kind if kind in ("atif", "wire") else "bundle")
    copies = [renamed(document, number) for number in range(40 if kind == "shipped" else 120)]

    if kind == "shipped":
        client = web()
        for bundle in copies:
            events = mutated(bundle["events"], chance)
            pieces = {number: json.dumps(value) for number, value in mutated(bundle["pieces"], chance).items()}
            pieces[chance.choice(list(pieces))] = chance.choice(["{}", "null", "not JSON", "+x", "+1,5,"])
            ship(client, bundle["run_id"], [line_of(event, pieces) for event in events])
    else:
        documents = [mutated(each, chance) for each in copies]
        result = cli("import", write(tmp_path / "many.jsonl", *documents, "no run"), "--json", status=2).json
        assert result["added"]

    use_every_run(cli, store, exported.run_id)
    assert not any(record.exc_info for record in caplog.records)
