import base64
import gzip
import json
import random
import signal

import httpx2
import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from providers import Provider, ask, call, say

from runback import replay, tracer
from runback.runs.records import Record, now
from runback.store import Store, import_files
from runback.store.ingest import erasure

SOURCES = ["anthropic-sdk", "logfire", "mlflow", "openinference", "openinference-cohere", "openllmetry", "otel"]
PROTOBUF = {"content-type": "application/x-protobuf"}
TRACE = "ab" * 16
KEY = "sk-ant-api03-" + "x1" * 20


def span(number, attributes, trace=TRACE, **more):
    values = [
        {"key": key, "value": {"stringValue": value if isinstance(value, str) else json.dumps(value)}}
        for key, value in attributes.items()
    ]
    times = {"startTimeUnixNano": str(number * 10**9), "endTimeUnixNano": str(number * 10**9 + 10**6)}
    return {"traceId": trace, "spanId": f"{number:016x}", "name": "work", "attributes": values, **times, **more}


def chat(number, *said, answer="Hi.", **more):
    messages = [
        {"role": "assistant" if n % 2 else "user", "parts": [{"type": "text", "content": text}]}
        for n, text in enumerate(said)
    ]
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.input.messages": messages,
        "gen_ai.output.messages": [{"role": "assistant", "parts": [{"type": "text", "content": answer}]}],
    }
    return span(number, attributes | more)


def export(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def one_by_one(whole):
    return [
        {"resourceSpans": [resource | {"scopeSpans": [scoped | {"spans": [one]}]}]}
        for resource in whole["resourceSpans"]
        for scoped in resource["scopeSpans"]
        for one in scoped["spans"]
    ]


def as_protobuf(whole):
    def with_base64_ids(fields):
        ids = {key for key in ("traceId", "spanId", "parentSpanId") if len(fields.get(key, "")) in (16, 32)}
        return fields | {key: base64.b64encode(bytes.fromhex(fields[key])).decode() for key in ids}

    parsed = json.loads(json.dumps(whole), object_hook=with_base64_ids)
    return json_format.ParseDict(parsed, ExportTraceServiceRequest(), ignore_unknown_fields=True).SerializeToString()


def everything(store):
    rows = [store.sql(f"FROM {view} ORDER BY ALL") for view in ("runs", "steps", "tool_calls")]
    return rows, [[step.request for step in run.steps] for run in store.load_all()]


@pytest.mark.parametrize("name", SOURCES)
def test_spans_in_any_order_split_and_repeated_give_the_runs_of_an_import(name, web, store, corpus, tmp_path):
    path = corpus / f"otlp/{name}.json"
    import_files(path, store=tmp_path / "imported")
    chance, requests = random.Random(name), one_by_one(json.loads(path.read_text())) * 2
    chance.shuffle(requests)

    for third in (requests[start::3] for start in range(3)):
        client = web()  # as after a restart
        for request in third:
            body = (
                {"json": request} if chance.random() < 0.5 else {"content": as_protobuf(request), "headers": PROTOBUF}
            )
            assert client.post("/v1/traces", **body).status_code == 200
        store.database.fold()

    assert store.select()
    assert everything(store) == everything(Store(tmp_path / "imported"))


def test_the_real_exporter_delivers_a_run_that_survives_a_crash_and_replays(served, python, store):
    server = served()
    program = """
import anthropic
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from providers import Provider, ask, call, say
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
client = Provider(call("look", order="A-1"), say("No idea.")).client("anthropic")
client = anthropic.Anthropic(api_key="none", http_client=client._client, open_telemetry={"traces": {"content_mode": "content"}})
messages = [{"role": "user", "content": "Where is A-1?"}]
with trace.get_tracer("app").start_as_current_span("support"):
    reply = ask(client, messages=messages)
    result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": "In Utrecht."}
    ask(client, messages=[*messages, {"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}])
"""
    python(program, OTEL_EXPORTER_OTLP_ENDPOINT=server.url, OTEL_EXPORTER_OTLP_COMPRESSION="gzip")
    server.send_signal(signal.SIGKILL)
    server.wait()

    [run] = store.load_all()
    provider = Provider(call("look", order="A-1"), say("It is in Utrecht."))

    def look(order: str) -> str:
        """Finds an order."""

    again = replay.replay(run, client=provider.client("anthropic"), tools=[look], expect_text="Utrecht")
    assert (run.name, len(run.steps), again.outcome) == ("support", 2, "passed")
    assert "In Utrecht." in json.dumps(provider.requests[1])


def test_a_late_span_completes_its_run_and_keeps_its_mark(web, store):
    client = web()
    client.post("/v1/traces", json=export(chat(2, "One?")))
    marked = store.mark("last", note="odd")

    root = span(1, {}, name="support", status={"code": 2, "message": "boom"})
    client.post("/v1/traces", json=export(chat(3, "One?", "Hi.", "Two?"), root))

    [run] = store.load_all()
    assert (run.run_id, run.name, run.note, run.detail, len(run.branch())) == (
        marked.run_id,
        "support",
        "odd",
        "boom",
        2,
    )


@pytest.mark.parametrize("spans_first", [True, False])
def test_a_recorded_run_outranks_its_own_spans(spans_first, web, store, spans, tmp_path):
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

    tracer.configure(store=(elsewhere := tmp_path / "elsewhere"))
    with tracer.run("support") as run:
        ask(tracer.record(Provider(say("Hi.")).client("anthropic")))
    [(_, contents)] = Store(elsewhere).records([run.id])

    arrivals = [
        lambda: web().post("/v1/traces", content=encode_spans(spans()).SerializeToString(), headers=PROTOBUF),
        lambda: store.add([[Record(event, contents.pieces) for event in contents.events.values()]]),
    ]
    for arrive in arrivals if spans_first else arrivals[::-1]:
        arrive()
        assert store.select() == [run.id]

    assert everything(store) == everything(Store(elsewhere))


def test_secrets_in_spans_reach_no_file_and_signatures_stay_whole(web, store, files_holding):
    signature = f"abc/{KEY}"
    flat = {"llm.output_messages.0.message.signature": signature, "http.request.header.authorization": "hunter2"}
    web().post("/v1/traces", json=export(chat(1, f"My key is {KEY}.", answer=f"{'So. ' * 200}{KEY}", note=KEY)))

    assert files_holding(KEY) == []
    assert store.load("last").transcript[0].text == "My key is [masked]."
    flat["llm.invocation_parameters"] = {"tools": [{"type": "mcp", "headers": {"x-own": "hunter2"}}]}
    web().post("/v1/traces", json=export(chat(2, "Hm.", **flat)))
    assert (len(files_holding(signature)), files_holding("hunter2")) == (1, [])


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.arguments": {"name": KEY}},
        {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.arguments": {KEY: "revoked"}},
        {"gen_ai.operation.name": "invoke_agent", "system_prompt": {"signature": KEY}},
        {"ai.operationId": "ai.generateObject.doGenerate", "ai.response.object": {"id": KEY}},
        {
            "openinference.span.kind": "LLM",
            "llm.invocation_parameters": {"tools": [{"type": "mcp", "headers": {"x-own": "hunter2"}}]},
        },
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": [
                {"role": "tool", "parts": [{"type": "tool_call_response", "id": "1", "result": {"status": KEY}}]}
            ],
        },
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.tool.definitions": [{"name": "run", "env": [{"name": "DB_PASSWORD", "value": "hunter2"}]}],
        },
    ],
    ids=["argument", "argument's name", "prompt", "object", "header", "result", "named value"],
)
def test_a_secret_that_only_its_place_shows_is_masked_when_it_is_the_spans_only_one(
    attributes, web, store, files_holding
):
    web().post("/v1/traces", json=export(span(1, attributes)))

    assert files_holding(KEY) == []
    assert files_holding("hunter2") == []
    assert files_holding("[masked]") != []


@pytest.mark.parametrize("erase", ["forget", "prune"])
def test_erasure_covers_the_spans_and_those_that_come_later(erase, web, store, files_holding):
    client = web()
    client.post("/v1/traces", json=export(chat(1, "Private words")))
    getattr(store, erase)("last")

    web().post("/v1/traces", json=export(chat(2, "Private words", "Hi.", "More")))
    store.database.fold()

    assert files_holding("Private words") == []


def test_a_history_is_stored_once_however_many_spans_repeat_it(web, store):
    said = [f"{n} " * 300 for n in range(40)]
    for step in range(1, 21):
        web().post("/v1/traces", json=export(chat(step, *said[: 2 * step - 1], answer=said[2 * step - 1])))

    assert len(store.load("last").branch()) == 20
    assert store.sql("SELECT sum(length(body)) AS size FROM pieces")[0]["size"] < 4 * len("".join(said))


def test_traces_without_a_model_call_keep_no_content_and_expire(web, store, files_holding):
    web().post("/v1/traces", json=export(span(1, {"db.statement": "SELECT private"}, "cd" * 16), chat(1, "Hello")))

    with store.database.writing() as session:
        erasure.drop_stray_spans(session, 10**6)
        assert session.rows("SELECT count(DISTINCT run_id) FROM events") == [(3,)]
        erasure.drop_stray_spans(session, now())
        assert session.rows("SELECT count(DISTINCT run_id) FROM events") == [(2,)]
    assert (len(store.select()), files_holding("SELECT private")) == (1, [])


def test_a_span_that_cannot_be_read_costs_only_itself(web, store, caplog):
    broken = chat(2, "Hello", **{"gen_ai.input.messages": [7]})

    reply = web().post("/v1/traces", json=export(chat(1, "Hello"), broken, span(3, {}, "not an id")))

    assert (reply.status_code, reply.json()["partialSuccess"]["rejectedSpans"]) == (200, "1")
    assert (len(store.load("last").steps), "could not be read as a model call" in caplog.text) == (1, True)


def test_numbers_out_of_range_stop_no_fold(web, store, caplog):
    huge = chat(2, "Hello", **{"gen_ai.input.messages": '[{"role": "user", "n": %s}]' % ("9" * 5000)})

    reply = web().post("/v1/traces", json=export(chat(1, "Hello"), huge, chat(10**12, "Hello")))

    assert (reply.json()["partialSuccess"]["rejectedSpans"], len(store.load("last").steps)) == ("1", 1)


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"", PROTOBUF, 200),
        (b"{}", {}, 200),
        (b"\xff\xff", PROTOBUF, 400),
        (b"[1]", {}, 400),
        (b'{"resourceSpans": [1]}', {}, 400),
        (b"[" * 100_000, {}, 400),
        (b"{}", {"content-encoding": "gzip"}, 400),
        (gzip.compress(b"{}", mtime=0)[:-4], {"content-encoding": "gzip"}, 400),
        (gzip.compress(b" " * 65 * 2**20, 1, mtime=0), {"content-encoding": "gzip"}, 413),
        (b"{}", {"content-length": str(2**30)}, 413),
        (b"{}", {"content-type": "text/plain"}, 415),
    ],
    ids=lambda given: str(given)[:30],
)
def test_each_body_gets_the_status_that_otlp_asks_for(body, headers, status, web):
    headers = {"content-type": "application/json"} | headers

    reply = web().post("/v1/traces", content=body, headers=headers)

    assert (reply.status_code, reply.headers["content-type"] == headers["content-type"]) == (status, status != 415)


def test_a_store_that_cannot_be_written_asks_for_a_retry_and_loses_nothing(served, store):
    server = served()
    store.folder.write_text("in the way")
    assert httpx2.post(f"{server.url}/v1/traces", json=export(chat(1, "Hello"))).status_code == 503

    store.folder.unlink()
    assert httpx2.post(f"{server.url}/v1/traces", json=export(chat(1, "Hello"))).status_code == 200
    assert store.load("last").transcript[0].text == "Hello"


@pytest.mark.parametrize("email", ["Jane Roe", "Jane Roe " + "and more " * 100])
def test_forget_finds_text_that_only_a_kept_span_holds(email, web, store, cli, files_holding):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find", "gen_ai.tool.call.result": email}
    other = span(3, {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}, trace="ef" * 16)
    web().post("/v1/traces", json=export(chat(1, "Hello.", **{"user.email": email}), span(2, tool, "cd" * 16), other))

    cli("forget", "--containing", "jane roe", "--yes")

    assert files_holding("Jane Roe") == []
    assert [run["trace_id"] for run in store.list_runs()] == ["ef" * 16]
