"""What spans say of the people in a run."""

import json

import personal_data
import pytest
from providers import MODELS, Provider, ask, call, say

from runback import tracer

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def exported(spans):
    return json.dumps([dict(span.attributes) for span in spans()], ensure_ascii=False)


def own_loop():
    client = tracer.record(Provider(call("find", plan="I look in Leeds.", city="Leeds")).client("anthropic"))
    with tracer.run():
        reply = ask(client)
        tracer.tool(name="find")(lambda city: "found")(**reply.content[1].input)


def agent_run(*turns, result="done", question="Help me."):
    names = {name for turn in turns for name, _ in turn.calls}
    tools = [tracer.Tool(lambda **_: result, name=name, schema={"type": "object"}) for name in names]
    client = Provider(*turns, say("Done.")).client("anthropic")
    return tracer.Agent(client, model=MODELS["anthropic"], tools=tools).run(question)


def last_arguments(spans):
    return json.loads(spans("execute_tool")[-1].attributes["gen_ai.tool.call.arguments"])


def test_a_recorded_client_exports_names_and_no_value(spans):
    own_loop()

    assert json.loads(spans("chat")[0].attributes["runback.tool_calls"]) == [
        {"name": "find", "argument_names": ["city"]}
    ]
    assert "Leeds" not in exported(spans)


@pytest.mark.parametrize(("variable", "value"), [("RUNBACK_SPAN_CONTENT", "steps"), (CAPTURE, "span_only")])
def test_values_are_exported_when_asked_for(variable, value, spans, monkeypatch):
    monkeypatch.setenv(variable, value)

    own_loop()

    assert last_arguments(spans) == {"city": "Leeds"}


def test_capture_in_events_alone_keeps_an_agents_values_off_spans(spans, monkeypatch):
    monkeypatch.setenv(CAPTURE, "EVENT_ONLY")

    agent_run(call("find", plan="I look in Leeds.", city="Leeds"))

    assert "Leeds" not in exported(spans)


@pytest.mark.parametrize(
    ("given", "masked"),
    [
        ({"firstName": "Zoë", "surname": "Brandt"}, {"firstName": "[name]", "surname": "[name]"}),
        ({"guests": [{"name": "zoë", "dob": "1961-02-03"}]}, {"guests": [{"name": "[name]", "dob": "[birth date]"}]}),
        ({"passengers": ["Zoë Brandt"]}, {"passengers": ["[name]"]}),
        ({"name": "Zoë Brandt"}, {"name": "[name]"}),
        ({"date_of_birth": "3 Feb 61"}, {"date_of_birth": "[birth date]"}),
        ({"address": {"line1": "4 Elm Row", "country": "NL"}}, {"address": {"line1": "[address]", "country": "NL"}}),
        ({"ship_to": "4 Elm Row", "pin": "4821"}, {"ship_to": "[address]", "pin": "[id]"}),
        ({"contactPhone": 31612345678}, {"contactPhone": "[phone]"}),
        ({"customer": {"id": 7}, "count": 7}, {"customer": {"id": "[id]"}, "count": 7}),
        ({"payment_method_id": "pm_81", "userId": "u-1"}, {"payment_method_id": "[id]", "userId": "[id]"}),
        ({"filter": '{"last_name": "Brandt"}'}, {"filter": '{"last_name": "[name]"}'}),
    ],
)
def test_a_field_that_identifies_a_person_is_masked_on_spans_and_kept_in_the_store(given, masked, spans, store):
    agent_run(call("act", **given))

    assert last_arguments(spans) == masked
    assert store.load("last").tool_calls[0].call.arguments == given


def test_other_fields_are_kept(spans):
    given = {
        "order_id": "A-1204",
        "region": "UTR",
        "passengers": 2,
        "file_name": "notes.txt",
        "name": "retry_count",
        "address_type": "home",
        "email_subject": "Late order",
        "date": "2026-05-20",
    }

    agent_run(call("act", **given))

    assert last_arguments(spans) == given


@pytest.mark.parametrize(
    "result",
    [
        {"first_name": "Mia", "last_name": "Will", "dob": "1961-02-03", "user_id": "kq_5512"},
        str({"first_name": "Mia", "last_name": "Will", "dob": "1961-02-03", "user_id": "kq_5512"}),
        "first_name: Mia\nlast_name: Will\ndob: 1961-02-03\nuser_id: kq_5512",
    ],
)
def test_values_from_a_result_are_masked_where_they_recur(result, spans):
    said = "Ask Mia Will (kq_5512, February 3, 1961) if she will fly to MIA on A-1204."

    agent_run(call("look_up"), call("note", plan=said, text=said), result=result)

    expected = "Ask [name] ([id], [birth date]) if she will fly to MIA on A-1204."
    assert spans("chat")[1].attributes["runback.plan"] == expected
    assert last_arguments(spans) == {"text": expected}


def test_what_a_user_says_of_themselves_is_masked_before_any_field_holds_it(spans):
    plan = "Looking for Zoë Brandt, zb_7781, 03/02/1961."

    agent_run(call("search", plan=plan), question="I'm Zoë Brandt, born 03/02/1961. My user ID is zb_7781.")

    assert spans("chat")[0].attributes["runback.plan"] == "Looking for [name], [id], [birth date]."


def test_full_content_masks_results_and_messages_too(spans):
    tracer.configure(span_content="full")

    agent_run(call("get_user"), result={"name": "Zoë Brandt", "id": 81, "tier": "gold"})

    result = spans("execute_tool")[0].attributes["gen_ai.tool.call.result"]
    assert json.loads(result) == {"name": "[name]", "id": "[id]", "tier": "gold"}
    assert "Brandt" not in exported(spans)


def test_a_sub_run_masks_what_its_parent_learnt_and_another_run_does_not(spans):
    with tracer.run():
        agent_run(call("find", last_name="Rhone"))
        agent_run(call("note", text="Rhone called"))
    agent_run(call("note", text="Rhone flooded"))

    notes = [span.attributes["gen_ai.tool.call.arguments"] for span in spans("execute_tool note")]
    assert notes == ['{"text":"[name] called"}', '{"text":"Rhone flooded"}']


@pytest.mark.parametrize("play", [personal_data.through_record, personal_data.through_agent])
def test_tau_bench_exports_nobodys_data(play, corpus, spans):
    for messages, people in list(personal_data.tau_bench(corpus))[::8]:
        before = len(spans())
        play(messages)

        assert personal_data.leaks(spans()[before:], people) == set()
