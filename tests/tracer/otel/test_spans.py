import json

import anthropic
import pytest
import shop
from opentelemetry import trace
from providers import Provider, Raw, ask, call, error, say, spell

from runback import tracer


def test_a_run_holds_a_span_for_each_step_and_each_call(spans, store):
    run_id, _ = shop.recorded(api="cohere", name="support")

    [root], chats, tools = spans("invoke_agent"), spans("chat"), spans("execute_tool")
    assert (root.name, len(chats), [tool.name.split()[1] for tool in tools]) == (
        "invoke_agent support",
        3,
        ["get_customer", "warehouse_status"],
    )
    assert {span.parent.span_id for span in (*chats, *tools)} == {root.context.span_id}
    assert store.load(run_id).trace_id == f"{root.context.trace_id:032x}"
    assert (chats[0].name, chats[0].kind) == ("chat command-a-03-2025", trace.SpanKind.CLIENT)
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "cohere",
        "gen_ai.response.finish_reasons": ("TOOL_CALL",),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 10,
        "runback.run_id": run_id,
        "runback.step": 1,
        "runback.plan": "I will find the customer.",
        "runback.tool_calls": '[{"name":"get_customer","arguments":{"order_id":"A-1204"}}]',
    }.items() <= chats[0].attributes.items()


def test_each_steps_span_has_that_steps_own_settings(spans):
    client, messages = tracer.record(Provider(lambda _: say("Hi.")).client("anthropic")), []
    with tracer.run():
        for limit in (10, 10, 20):
            messages.append({"role": "user", "content": "Hello."})
            reply = client.messages.create(model="m", max_tokens=limit, messages=messages)
            messages.append({"role": "assistant", "content": reply.content})

    chats = [span.attributes for span in spans("chat")]
    assert [chat["runback.step"] for chat in chats] == [1, 2, 3]
    assert [chat["gen_ai.request.max_tokens"] for chat in chats] == [10, 10, 20]


@pytest.mark.parametrize(
    ("setting", "present"),
    [
        ("none", set()),
        ("steps", {"find the customer", "A-1204"}),
        ("full", {"find the customer", "A-1204", "is late", "delay_days", "Be brief"}),
    ],
)
def test_span_content_decides_what_leaves(setting, present, spans):
    tracer.configure(span_content=setting)

    shop.recorded()

    exported = json.dumps([dict(span.attributes) for span in spans()])
    assert {
        text for text in ("find the customer", "A-1204", "is late", "delay_days", "Be brief") if text in exported
    } == present
    assert exported.count("is late") <= 1  # each message once, not once a step


def test_the_conventions_no_content_implies_none(spans, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "NO_CONTENT")

    shop.recorded()

    assert not any("A-1204" in str(dict(span.attributes)) for span in spans())


def test_spans_mask_personal_details_that_the_store_keeps(spans, store):
    shop.recorded(
        call("get_customer", plan="Card 4111 1111 1111 1111, order 1234567890123.", order_id="ann@example.com"),
        say("ok"),
    )

    assert spans("chat")[0].attributes["runback.plan"] == "Card [card], order 1234567890123."
    assert not any("ann@" in str(dict(span.attributes)) for span in spans())
    assert store.load("last").tool_calls[0].call.arguments == {"order_id": "ann@example.com"}


def test_cached_tokens_are_counted_once_on_one_span(spans, store):
    reply = spell("anthropic", say("Hi."), "claude-sonnet-4-6")
    reply["usage"] = {
        "input_tokens": 5,
        "cache_read_input_tokens": 128955,
        "cache_creation_input_tokens": 1253,
        "output_tokens": 1,
    }

    ask(tracer.record(Provider(Raw(reply)).client("anthropic")).with_options(timeout=5))

    assert [span.attributes.get("gen_ai.usage.input_tokens") for span in spans()] == [130213]
    assert store.sql("SELECT input_tokens - cache_read_tokens - cache_write_tokens AS fresh FROM steps") == [
        {"fresh": 5}
    ]


def test_a_retried_step_has_one_span_and_one_that_gives_up_still_ends(spans):
    client = tracer.record(Provider(error(529), say("Hi."), error(500), error(500)).client("anthropic", max_retries=1))

    with tracer.run():
        ask(client)
        with pytest.raises(anthropic.InternalServerError):
            ask(client, "Again")

    assert [(span.attributes["runback.step"], span.attributes.get("error.type")) for span in spans("chat")] == [
        (1, None),
        (2, "500"),
    ]


def test_in_an_own_loop_each_call_has_one_span_timed_where_it_can_be(spans, store):
    client = tracer.record(Provider(*shop.usual_turns()).client("anthropic"))
    messages = [{"role": "user", "content": "Late?"}]

    with tracer.run():
        for function in (shop.get_customer, shop.warehouse_status.__wrapped__):
            reply = ask(client, messages=messages)
            result = {
                "type": "tool_result",
                "tool_use_id": reply.content[1].id,
                "content": str(function(**reply.content[1].input)),
            }
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
        ask(client, messages=messages)

    assert [span.end_time > span.start_time for span in spans("execute_tool")] == [True, False]
    assert [row["duration_ms"] is None for row in store.sql("FROM tool_calls ORDER BY step")] == [False, True]


def test_a_long_request_drops_no_attribute(spans, store):
    tracer.configure(span_content="full")
    messages = [{"role": ("assistant", "user")[n % 2], "content": f"message {n}"} for n in range(70)]
    tools = [{"name": f"tool_{n}", "input_schema": {"type": "object"}} for n in range(100)]

    ask(tracer.record(Provider(say("Hi.")).client("anthropic")), messages=messages, tools=tools)

    [span] = spans("chat")
    assert (span.dropped_attributes, span.attributes["gen_ai.usage.output_tokens"]) == (0, 10)
    assert len(json.loads(span.attributes["gen_ai.input.messages"])) == 70
    assert store.load("last").steps[0].request["messages"] == messages


def test_without_a_provider_the_otlp_variables_start_one(python):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    class Collector(Provider):
        def answer(self, path, content, headers):
            self.requests.append(ExportTraceServiceRequest.FromString(content))
            return 200, {}, b""

    with (collector := Collector()).listening() as url:
        python("import shop; shop.recorded()", OTEL_EXPORTER_OTLP_ENDPOINT=url)

    names = [
        span.name.split()[0] for sent in collector.requests for span in sent.resource_spans[0].scope_spans[0].spans
    ]
    assert sorted(names) == ["chat"] * 3 + ["execute_tool"] * 2 + ["invoke_agent"]


def test_metrics_reach_the_applications_meter_and_sampling_spares_the_store(python, store):
    done = python("""
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider, export
from opentelemetry.sdk.trace import TracerProvider, sampling
import shop

trace.set_tracer_provider(TracerProvider(sampler=sampling.ALWAYS_OFF))
metrics.set_meter_provider(MeterProvider([reader := export.InMemoryMetricReader()]))
shop.recorded()
for scope in reader.get_metrics_data().resource_metrics[0].scope_metrics:
    for metric in scope.metrics if scope.scope.name == "runback" else ():
        for point in metric.data.data_points:
            kind = point.attributes.get("gen_ai.token.type")
            print(metric.name, kind, point.sum if kind else point.count)
""")

    assert sorted(done.stdout.splitlines()) == [
        "gen_ai.client.operation.duration None 3",
        "gen_ai.client.token.usage input 300",
        "gen_ai.client.token.usage output 30",
    ]
    assert len(store.load("last").steps) == 3
