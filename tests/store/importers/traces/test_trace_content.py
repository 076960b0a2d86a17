"""Each instrumentation's spelling gives the request that was sent. tests/slow runs the real ones."""

import json

import pytest
from spanning import agent, calling, chat, export, log_export, saved, span, text, tool

from runback import replay, tracer
from runback.store import import_files

SCHEMA = {"type": "object", "properties": {"region": {"type": "string"}}}
FUNCTION = {"name": "delay", "description": "Gives it.", "parameters": SCHEMA}
CALL = {"id": "c1", "type": "function", "function": {"name": "delay", "arguments": '{"region": "UTR"}'}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Where is it?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "3 days"},
]
LOGGED = [
    (1, 0, "gen_ai.system.message", {"content": "Be brief."}),
    (1, 0, "gen_ai.user.message", {"content": "Where is it?"}),
    (1, 0, "gen_ai.assistant.message", {"tool_calls": [CALL]}),
    (1, 1, "gen_ai.tool.message", {"content": "3 days", "id": "c1"}),
    (1, 9, "gen_ai.choice", {"finish_reason": "length", "message": {"content": "Late."}}),
]
CONTENTS = [
    {"role": "user", "parts": [{"text": "Where is it?"}]},
    {"role": "model", "parts": [{"function_call": {"id": "c1", "name": "delay", "args": {"region": "UTR"}}}]},
    {"role": "user", "parts": [{"function_response": {"id": "c1", "name": "delay", "response": {"days": 3}}}]},
]


def said_in(step):
    """The request's messages, without the differences of spelling that mean nothing."""
    return [step.read(message) for message in step.dialect.history(step.request)]


def expected_in(step, result="3 days"):
    return [step.read(message) for message in [*MESSAGES[:3], MESSAGES[3] | {"content": result}]]


def vercel(result="3 days"):
    called = {"toolCallId": "c1", "toolName": "delay"}
    output = {"type": "text" if isinstance(result, str) else "json", "value": result}
    messages = [
        MESSAGES[0],
        {"role": "user", "content": [{"type": "text", "text": "Where is it?"}]},
        {"role": "assistant", "content": [{"type": "tool-call", "input": {"region": "UTR"}} | called]},
        {"role": "tool", "content": [{"type": "tool-result", "output": output} | called]},
    ]
    tools = [{"type": "function", "name": "delay", "description": "Gives it.", "inputSchema": SCHEMA}]
    tools.append({"type": "provider", "name": "web_search", "id": "openai.web_search"})
    return {
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.model.id": "gpt-4o",
        "ai.prompt.messages": json.dumps(messages),
        "ai.prompt.tools": list(map(json.dumps, tools)),
        "ai.prompt.toolChoice": '{"type": "required"}',
        "ai.response.toolCalls": json.dumps([{"toolCallId": "c2", "toolName": "delay", "input": '{"region": "AMS"}'}]),
        "ai.usage.inputTokens": 100,
        "ai.usage.outputTokens": 10,
    }


def strands(model, result=({"text": "3 days"},)):
    blocks = [
        ("system", [{"text": "Be brief."}]),
        ("user", [{"text": "Where is it?"}]),
        ("assistant", [{"toolUse": {"toolUseId": "c1", "name": "delay", "input": {"region": "UTR"}}}]),
        ("tool", [{"toolResult": {"toolUseId": "c1", "status": "success", "content": result}}]),
    ]
    events = [(f"gen_ai.{role}.message", {"content": json.dumps(content)}) for role, content in blocks]
    events.append(("gen_ai.choice", {"finish_reason": "end_turn", "message": '[{"text": "Late."}]'}))
    return span(2, 1, 5, chat(model=model) | {"gen_ai.system": "strands-agents"}, parent=1, events=events)


def test_the_vercel_ai_sdks_own_attributes(bring):
    outer = {"ai.operationId": "ai.generateText", "ai.telemetry.functionId": "parcels", "ai.usage.inputTokens": 100}
    ran = {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "delay", "ai.toolCall.id": "c2"}
    ran["ai.toolCall.result"] = '{"days":1}'

    runs = bring(
        export(span(1, 0, 9, outer), span(2, 1, 5, vercel({"days": 3}), parent=1), span(3, 6, 8, ran, parent=1))
    )

    [step] = runs["parcels"].steps
    assert said_in(step) == expected_in(step, '{"days":3}')
    assert step.request["tools"] == [{"type": "function", "function": FUNCTION}]
    assert step.request["tool_choice"] == "required"
    assert [(str(made.call), made.result.text) for made in step.calls] == [('delay(region="AMS")', '{"days":1}')]
    assert step.usage.input == 100


def test_tools_with_an_input_schema_as_the_vercel_ai_sdk_7_defines_them(bring):
    defined = [{"type": "function", "name": "delay", "description": "Gives it.", "inputSchema": SCHEMA}]

    runs = bring(export(span(1, 0, 5, chat([text("user", "Hi")]) | {"gen_ai.tool.definitions": json.dumps(defined)})))

    assert runs["desk"].steps[0].request["tools"] == [{"type": "function", "function": FUNCTION}]


def test_strands_converse_blocks(bring):
    [step] = bring(export(strands("gpt-4o")))["desk"].steps

    assert said_in(step) == expected_in(step)
    assert step.reply.message.text == "Late."


def test_a_model_on_bedrock_is_read_as_converse(bring):
    [step] = bring(export(strands("us.anthropic.claude-sonnet-4-6")))["desk"].steps

    assert step.api == "bedrock"
    assert step.request["messages"][2]["content"][0]["toolResult"]["content"] == [{"text": "3 days"}]


@pytest.mark.parametrize(("offered", "expected"), [(["delay"], ["delay"]), (["delay", "refund"], [])])
def test_strands_tools_come_from_their_spans_only_if_all_of_them_do(offered, expected, bring):
    defined = tool("delay", "c1") | {
        "gen_ai.tool.description": "Gives it.",
        "gen_ai.tool.json_schema": json.dumps(SCHEMA),
    }
    whole = span(1, 0, 9, agent("desk") | {"gen_ai.agent.tools": json.dumps(offered)})

    [step] = bring(export(whole, span(3, 0, 1, defined, parent=1), strands("gpt-4o")))["desk"].steps

    assert [offer.name for offer in step.dialect.tools(step.request)] == expected


@pytest.mark.parametrize("logs_first", [True, False])
def test_log_events_complete_their_span_whichever_comes_first_and_however_often(logs_first, bring):
    exports = [log_export(*LOGGED[3:]), log_export(*LOGGED[:3]), log_export(*LOGGED[:3]), export(span(1, 0, 5, chat()))]

    [step] = bring(*exports if logs_first else exports[::-1])["desk"].steps

    assert said_in(step) == expected_in(step)
    assert (step.reply.message.text, step.reply.stop) == ("Late.", "truncated")


@pytest.mark.parametrize(("has_earlier_call", "expected"), [(True, ["0", "1", "2", "3", "4"]), (False, [])])
def test_a_history_that_the_limit_on_events_cut_is_mended_or_unknown(has_earlier_call, expected, bring):
    events = [(f"gen_ai.{'assistant' if n % 2 else 'user'}.message", {"content": str(n)}) for n in range(5)]
    cut = span(2, 6, 9, chat(), events=events[2:])
    cut["spans"][0]["droppedEventsCount"] = 2
    earlier = [span(1, 0, 5, chat(), events=events[:3])] if has_earlier_call else []

    last = bring(export(*earlier, cut))["desk"].steps[-1]

    assert [message.text for message in said_in(last)] == expected


def test_log_events_without_content_give_no_messages(bring):
    empty = [(1, at, name, {}) for _, at, name, _ in LOGGED[:2]]
    elided = (1, 2, "gen_ai.user.message", {"content": "<elided>"})

    [step] = bring(export(span(1, 0, 5, chat())), log_export(*empty, elided))["desk"].steps

    assert step.request["messages"] == []


def test_a_details_event_gives_the_messages_and_the_fuller_tools(bring):
    named = chat(model="gemini-2.5-flash") | {"gen_ai.tool.definitions": '[{"name": "delay", "type": "function"}]'}
    details = {"gen_ai.input.messages": [text("user", "Hi")], "gen_ai.tool.definitions": [FUNCTION]}
    details["gen_ai.output.messages"] = [calling("delay_0", "delay", region="UTR")]
    logged = log_export((1, 0, "gen_ai.client.inference.operation.details", details))

    [step] = bring(export(span(1, 0, 5, named)), logged)["desk"].steps

    assert step.dialect.tools(step.request)[0].schema == SCHEMA
    assert step.reply.echo[0]["parts"] == [{"functionCall": {"name": "delay", "args": {"region": "UTR"}}}]


@pytest.mark.parametrize("form", ["attribute", "events"])
def test_google_adk_1_keeps_geminis_form_for_every_model(form, bring):
    attributes = {"gen_ai.request.model": "gpt-4o", "gcp.vertex.agent.llm_request": "{}"}
    config = {"system_instruction": "Be brief.", "labels": {"adk_agent_name": "desk"}}
    logged = [(1, n, "gen_ai.user.message", {"content": content}) for n, content in enumerate(CONTENTS, 1)]
    if form == "attribute":
        attributes["gcp.vertex.agent.llm_request"] = json.dumps({"config": config, "contents": CONTENTS})

    exports = [export(span(1, 0, 5, attributes))] + [log_export(LOGGED[0], *logged)] * (form == "events")
    [step] = bring(*exports)["desk"].steps

    assert said_in(step) == expected_in(step, '{"days": 3}')
    assert step.request.keys() == {"model", "messages"}


@pytest.mark.parametrize("has_bodies", [True, False])
def test_gemini_through_openinference_keeps_its_calls(has_bodies, bring):
    call = "message.tool_calls.0.tool_call.function"
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.model_name": "gemini-2.5-flash",
        "llm.finish_reason": "STOP",
        "llm.input_messages.0.message.content": "Where is it?",
        "llm.input_messages.1.message.role": "model",
        f"llm.input_messages.1.{call}.name": "delay",
        "llm.input_messages.2.message.role": "tool",
        "llm.input_messages.2.message.name": "delay",
        "llm.input_messages.2.message.content": '{"days": 3}',
        f"llm.output_messages.0.{call}.name": "delay",
        f"llm.output_messages.0.{call}.arguments": '{"region": "UTR"}',
    }
    if has_bodies:
        attributes["input.value"] = json.dumps({"contents": CONTENTS})
        attributes["output.value"] = json.dumps({"candidates": [{"content": CONTENTS[1], "finish_reason": "STOP"}]})

    [step] = bring(export(span(1, 0, 5, attributes)))["desk"].steps

    _, asked, answered = said_in(step)
    assert (asked.calls[0].name, answered.results[0].call_id) == ("delay", "delay")
    assert (str(step.calls[0].call), step.reply.stop) == ('delay(region="UTR")', "calls")
    assert step.request["model"] == "gemini-2.5-flash"


def test_a_users_json_that_looks_like_blocks_stays_text(bring):
    typed = '[{"type": "order", "text": "A-1"}]'

    runs = bring(export(span(1, 0, 5, chat())), log_export((1, 0, "gen_ai.user.message", {"content": typed})))

    assert runs["desk"].transcript[0].text == typed


def test_a_librarys_own_arguments_are_never_sent(store):
    sent = {"model": "gpt-4o", "messages": MESSAGES[:2], "litellm_call_id": "7", "metadata": {"answer": "3 days"}}
    attributes = {"openinference.span.kind": "LLM", "input.value": json.dumps(sent)}

    imported = import_files(saved(export(span(1, 0, 5, attributes))))

    assert "3 days" not in json.dumps(replay.dry_run("last").request)
    assert "litellm_call_id, metadata" in imported.notes[0]


def test_a_tool_that_no_reply_called_is_mentioned_and_changes_no_reply(store):
    answered = span(1, 0, 5, chat([text("user", "Hi")], text("assistant", "Hello.")))

    imported = import_files(saved(export(answered, span(2, 6, 7, tool("save"), parent=9))))

    assert store.load("last").tool_calls == []
    assert imported.notes == ["Some tools ran that no model's reply had called. They are not among the runs' calls."]


@pytest.mark.parametrize("key", ["gen_ai.usage.cost", "llm.cost.total", "operation.cost"])
def test_a_stated_cost_is_kept_once(key, bring):
    wrapper = span(1, 0, 9, chat(tokens=(100, 10)) | {key: 0.25})
    attempts = span(2, 1, 2, chat(), parent=1, error="busy"), span(3, 3, 8, chat(tokens=(100, 10)), parent=1)

    assert [step.cost_usd for step in bring(export(wrapper, *attempts))["desk"].steps] == [0.25]


def test_evaluations_become_labels_of_the_run_and_step_that_they_are_about(bring):
    def judged(name, **more):
        return {"gen_ai.evaluation.name": name} | {f"gen_ai.evaluation.{key}": value for key, value in more.items()}

    event = "gen_ai.evaluation.result"
    polite = judged("polite", **{"score.label": "fail", "explanation": "Curt."}) | {"gen_ai.response.id": "r"}
    runs = bring(
        export(span(1, 0, 9, name="desk", events=[(event, polite)]), span(2, 1, 2, chat(reply_id="r"), parent=1)),
        export(span(3, 3, 8, tool("ask"), parent=1), span(4, 4, 7, chat(), parent=3)),
        log_export((3, 0, event, judged("useful", **{"score.value": 0.5}))),
    )

    labels = [(label.name, label.passed, label.score, label.step, label.reason) for label in runs["desk"].labels]
    assert sorted(labels) == [("polite", False, None, 1, "Curt."), ("useful", None, 0.5, None, None)]


def test_a_label_moves_with_its_call_when_that_turns_out_to_be_a_sub_agents(web, store):
    judged = [("gen_ai.evaluation.result", {"gen_ai.evaluation.name": "polite"})]
    web().post("/v1/traces", json=export(span(4, 4, 7, chat(), parent=3, events=judged)))
    store.database.fold()

    web().post("/v1/traces", json=export(span(3, 3, 8, tool("ask"), parent=1), span(2, 1, 2, chat(), parent=1)))

    assert {run.name: len(run.labels) for run in store.load_all()} == {"desk": 0, "ask": 1}


def holding(words, explanation):
    """These words, in every place that content can come from."""
    record = {"name": words}
    logged = [
        (4, 0, "gen_ai.user.message", {"content": words}),
        (4, 1, "gen_ai.choice", {"message": {"content": words}}),
    ]
    logged.append((4, 2, "gen_ai.evaluation.result", {"gen_ai.evaluation.explanation": explanation}))
    logged.append((99, 0, "gen_ai.user.message", {"content": words * 50}))  # its span never comes
    spans = [span(1, 0, 20, agent("desk") | {"system_prompt": words}), strands("gpt-4o", [{"json": record}])]
    spans += [span(3, 6, 7, vercel(record), parent=1), span(4, 8, 9, chat(), parent=1)]
    spans.append(span(5, 10, 11, tool("find", "c9", record, json.dumps(record)), parent=1))
    return log_export(*logged), export(*spans)


@pytest.mark.parametrize("private", ["sk-ant-api03-" + "x1" * 20, "Marieke"])
def test_content_from_any_place_is_masked_before_it_reaches_a_file(private, bring, files_holding):
    tracer.configure(redact_store=lambda said: said.replace("Marieke", "[name]"))

    runs = bring(*holding(f"Ask {private}", private))

    assert files_holding(private) == []
    assert runs["desk"].tool_calls[-1].arguments["name"].startswith("Ask [")


@pytest.mark.parametrize("erase", ["forget", "prune"])
def test_erasure_covers_log_events_and_tools_spans_even_late_ones(erase, web, store, files_holding):
    logs, spans = holding("Private words", "Private words" if erase == "forget" else "A label outlasts pruning.")
    web().post("/v1/logs", json=logs)
    web().post("/v1/traces", json=spans)

    getattr(store, erase)("last")
    web().post("/v1/logs", json=logs)
    store.database.fold()

    assert files_holding("Private words") == []
