"""The forms in which a trace is saved all give the same runs."""

import base64
import json
import random
import re
from pathlib import Path

import pytest
from google.protobuf import json_format
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from spanning import EPOCH, TRACE, any_value, chat, export, log_export, saved, span, text

from runback.store import Store, import_files
from runback.store.importers.traces import otlp
from runback.store.importers.traces.otlp_json import JsonMessage

ASKED = chat([text("user", "Where is it?")], None, (100, 10))
ANSWER = ("gen_ai.choice", {"message": "Late."})
OTLP = export(span(1, 0, 9, name="support", error="boom"), span(2, 1, 5, ASKED, parent=1, events=[ANSWER]))


def tags(attributes):
    return [{"key": key, "value": value} for key, value in attributes.items() if value is not None]


def jaeger_span(number, start, end, name, attributes, **more):
    times = {"startTime": EPOCH // 1000 + start * 10**4, "duration": (end - start) * 10**4}
    known = {"traceID": TRACE, "spanID": f"{number:x}", "operationName": name, "processID": "p1"}
    return known | times | {"tags": tags(attributes)} | more


JAEGER = {
    "traceID": TRACE,
    "processes": {"p1": {"serviceName": "desk"}},
    "spans": [
        jaeger_span(1, 0, 9, "support", {"error": True, "otel.status_description": "boom"}),
        jaeger_span(
            *(2, 1, 5, "work", ASKED),
            references=[{"refType": "CHILD_OF", "traceID": TRACE, "spanID": "1"}],
            logs=[{"fields": tags({"event": ANSWER[0]} | ANSWER[1])}],
        ),
    ],
}


def respelled(document, spell):
    return json.loads(json.dumps(document), object_hook=lambda fields: dict(spell(*item) for item in fields.items()))


def with_base64_ids(key, value):
    return key, base64.b64encode(bytes.fromhex(value)).decode() if key.endswith("Id") else value


def as_tempo(key, value):
    names = {"resourceSpans": "batches", "scopeSpans": "instrumentationLibrarySpans", "scope": "instrumentationLibrary"}
    return with_base64_ids(names.get(key, key), "STATUS_CODE_ERROR" if key == "code" else value)


FORMS = {
    "Jaeger's download": [{"data": [JAEGER], "total": 0, "errors": None}],
    "one Jaeger trace": [JAEGER],
    "an array of Jaeger traces": [[JAEGER]],
    "Jaeger's API v3": [{"result": OTLP}],
    "Tempo's download": [respelled(OTLP, as_tempo)],
    "Tempo's API v2": [{"trace": respelled(OTLP, with_base64_ids), "metrics": {}}],
    "snake case": [respelled(OTLP, lambda key, value: (re.sub("([A-Z])", r"_\1", key).lower(), value))],
    "two tools' halves": [JAEGER | {"spans": JAEGER["spans"][:1]}, export(OTLP["resourceSpans"][0]["scopeSpans"][1])],
}


def held(store):
    [run] = store.load_all()
    steps = [(step.request, step.reply, step.duration_ms) for step in run.steps]
    return run.run_id, run.name, run.tags, run.detail, run.started_at, steps


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_run_that_otlp_does(form, store, tmp_path):
    import_files(saved(OTLP), store=tmp_path / "plain")

    assert import_files(saved(*FORMS[form])).problems == []

    assert held(store) == held(Store(tmp_path / "plain"))
    assert store.load("last").text == "Late."


def test_what_the_console_exporter_prints(spans, store):
    tracer = trace.get_tracer("app")
    attributes = {key: value for key, value in ASKED.items() if value}
    with tracer.start_as_current_span("support"), tracer.start_as_current_span("chat", attributes=attributes) as call:
        call.add_event(*ANSWER)
    Path("out.json").write_text("\n".join(finished.to_json() for finished in spans()))

    assert import_files("out.json").problems == []

    run = store.load("last")
    assert (run.name, run.text, run.steps[0].usage.input) == ("support", "Late.", 100)


@pytest.mark.parametrize("form", ["otlp", "jaeger"])
@pytest.mark.parametrize("bad", [7, {}, {"traceId": "no", "traceID": "no"}])
def test_one_bad_span_costs_only_itself(form, bad, store):
    with_bad = {
        "otlp": export({"spans": [bad]}, span(2, 1, 5, ASKED)),
        "jaeger": JAEGER | {"spans": [bad, *JAEGER["spans"]]},
    }

    [problem] = import_files(saved(with_bad[form])).problems

    assert "span 1 cannot be read" in problem
    assert len(store.load("last").steps) == 1


def test_log_events_without_their_spans_say_what_is_missing():
    [problem] = import_files(saved(log_export((1, 0, "gen_ai.user.message", {"content": "Hi"})))).problems

    assert "log events but no spans" in problem


def test_json_and_protobuf_give_the_same_values():
    chance = random.Random(1)

    def value(depth):
        plain = [chance.randint(-(2**63), 2**63 - 1), chance.random(), "é\n", "", 0, False, True, [], {}]
        if depth and chance.random() < 0.5:
            return chance.choice([[value(depth - 1), value(depth - 1)], {"key": value(depth - 1)}])
        return chance.choice(plain)

    attributes = {f"key {n}": value(3) for n in range(200)}
    whole = export(span(2, 1, 5, attributes, parent=1, error="boom", events=[ANSWER]))
    message = json_format.ParseDict(respelled(whole, with_base64_ids), ExportTraceServiceRequest())

    [from_json], [from_protobuf] = otlp.read_spans(JsonMessage(whole)), otlp.read_spans(message)

    assert from_json == from_protobuf
    assert any_value(from_json.attributes) == any_value(attributes)


def test_other_log_records_are_counted_and_not_stored(web, store, files_holding):
    logs = log_export((1, 0, "", "SELECT private"), (1, 0, "gen_ai.user.message", {"content": "Hi"}))

    answer = web().post("/v1/logs", json=logs).json()

    assert answer["partialSuccess"]["rejectedLogRecords"] == "1"
    assert files_holding("SELECT private") == []


def test_numbers_that_came_as_text_are_read_as_numbers(store):
    as_text = {"gen_ai.request.temperature": "0.5", "gen_ai.request.max_tokens": "64"}
    refused = span(2, 1, 5, chat([text("user", "Hi.")]) | as_text | {"http.response.status_code": "429"}, error="busy")

    import_files(saved(export(refused)))

    [step] = store.load("last").steps
    assert step.request["temperature"] == 0.5
    assert 64 in step.request.values()
    assert step.attempts[0].received.status == 429


@pytest.mark.parametrize("field", ["startTime", "duration"])
def test_a_jaeger_span_with_a_bad_time_names_the_field(field):
    first, second = JAEGER["spans"]

    [problem] = import_files(saved(JAEGER | {"spans": [first | {field: "n/a"}, second]})).problems

    assert f"its {field} is 'n/a'" in problem
