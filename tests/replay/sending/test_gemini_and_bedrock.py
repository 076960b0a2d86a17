"""What is particular to Gemini and to Converse, in a stored run, a replay and a translation."""

import base64
import json
import re
from itertools import pairwise

import pytest
import shop
from providers import Provider, Raw, Turn, say, spell

from runback import replay, tracer
from runback.store import Store, import_files
from runback.tracer.sdks.clients import Sender
from runback.wire.changes import Changes
from runback.wire.dialects import DIALECTS
from runback.wire.rules import problems
from runback.wire.translate import Translator, complete

GEMINI, BEDROCK = DIALECTS["gemini"], DIALECTS["bedrock"]
PLACEHOLDER = base64.b64encode(b"skip_thought_signature_validator").decode()
ASKED = {"role": "user", "parts": [{"text": "Go."}]}
FIND = {
    "name": "find",
    "description": "Finds.",
    "parameters": {"type": "OBJECT", "properties": {"q": {"type": "STRING"}}},
}
SPEC = {
    "toolSpec": {"name": "find", "inputSchema": {"json": {"type": "object", "properties": {"q": {"type": "string"}}}}}
}


def called(q, id=None, **part):
    return {"functionCall": {"name": "find", "args": {"q": q}} | ({"id": id} if id else {}), **part}


def answered(response, id=None):
    return {"functionResponse": {"name": "find", "response": response} | ({"id": id} if id else {})}


def gemini_reply(*parts):
    return Raw({"candidates": [{"content": {"role": "model", "parts": list(parts)}, "finishReason": "STOP"}]})


def gemini_request(calls=(), results=(), **more):
    turns = [{"role": "model", "parts": list(calls)}, {"role": "user", "parts": list(results)}] if calls else []
    return {"model": "gemini-3-flash", "contents": [ASKED, *turns], "tools": [{"functionDeclarations": [FIND]}]} | more


def converse_request(*said, **more):
    use = {"toolUse": {"toolUseId": "t1", "name": "find", "input": {"q": "a"}}}
    messages = [
        {"role": "user", "content": [{"text": "Go."}]},
        {"role": "assistant", "content": [*said, use]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "t1", "content": [{"json": {"n": 1}}]}}]},
    ]
    return {"model": "us.anthropic.claude-sonnet-4-6", "messages": messages, "toolConfig": {"tools": [SPEC]}} | more


def record(api, *exchanges):
    """Each exchange is a request, or a request and its reply."""
    pairs = [each if isinstance(each, tuple) else (each, say("Done.")) for each in exchanges]
    sender = Sender(Provider(*(reply for _, reply in pairs)).client(api))
    with tracer.run() as run:
        for request, _ in pairs:
            sender.send(request, {})
    return run.id


def translated(source, target, body):
    changes = Changes()
    written = Translator(DIALECTS[source], DIALECTS[target], changes).request(body, "m")
    return complete(DIALECTS[target], written, changes), "\n".join(change.detail for change in changes)


def listed(planned):
    return "\n".join(change.detail for change in planned.changes)


# Gemini's calls and results

A, B = {"result": "for a"}, {"result": "for b"}
ID_HABITS = {
    "no ids": ([None, None], [None, None], [answered(A), answered(B)]),
    "the client drops the model's": (["1", "2"], [None, None], [answered(A), answered(B)]),
    "only the calls have them": (["1", "2"], ["1", "2"], [answered(A), answered(B)]),
    "the model's, out of order": (["1", "2"], ["1", "2"], [answered(B, "2"), answered(A, "1")]),
    "the client's, out of order": ([None, None], ["x", "y"], [answered(B, "y"), answered(A, "x")]),
}


@pytest.mark.parametrize("habit", ID_HABITS)
def test_each_result_finds_its_call_whoever_gives_the_ids(habit, store):
    given, resent, results = ID_HABITS[habit]
    first = (gemini_request(), gemini_reply(*map(called, "ab", given)))
    run_id = record("gemini", first, gemini_request(list(map(called, "ab", resent)), results))

    edited = replay.as_request(run_id, "openai", result={"1.2": "edited"}).request

    assert [(made.arguments["q"], made.result.text) for made in store.load(run_id).tool_calls] == [
        ("a", "for a"),
        ("b", "for b"),
    ]
    _, turn, *answers = edited["messages"]
    assert [answer["tool_call_id"] for answer in answers] == [made["id"] for made in turn["tool_calls"]]
    assert [answer["content"] for answer in answers] == ["for a", "edited"]


def test_a_replay_sends_a_recorded_result_in_its_own_wrapper_under_the_live_calls_id():
    result = {"return_value": {"n": 1}}
    first = (gemini_request(), gemini_reply(called("a"), called("b")))
    run_id = record("gemini", first, gemini_request([called("a"), called("b")], [answered(A), answered(result)]))
    provider = Provider(gemini_reply(called("b", "live", thoughtSignature="c2ln")), say("Done."))

    replay.replay(run_id, from_step=1, client=provider.client("gemini"))

    assert provider.requests[1]["contents"][1:] == [
        {"role": "model", "parts": [called("b", "live", thoughtSignature="c2ln")]},
        {"role": "user", "parts": [answered(result, "live")]},
    ]


def test_conversations_that_call_the_same_tool_without_ids_stay_apart(store):
    provider = Provider(*[gemini_reply(called("a")), say("Done.")] * 2, say("Done."))
    client = tracer.record(provider.client("gemini"))
    _, *turns = gemini_request([called("a")], [answered(A)])["contents"]
    begun_elsewhere = [{"role": "user", "parts": [{"text": "Another question."}]}, *turns]

    for contents in ([ASKED], [ASKED, *turns], [ASKED], [ASKED, *turns], begun_elsewhere):
        client.models.generate_content(model="m", contents=contents)

    assert sorted(len(run.steps) for run in store.load_all()) == [1, 2, 2]


@pytest.mark.parametrize("api", ["gemini", "bedrock"])
def test_every_real_loop_imports_with_each_call_answered(api, cassettes, corpus, store, tmp_path):
    name = {"gemini": "gemini", "bedrock": "bedrock-converse"}[api]
    lines = (corpus / f"wire/{name}.jsonl").read_text().splitlines()
    dialect, answered_calls = DIALECTS[api], 0
    for number in cassettes(api, "loop"):
        (tmp_path / f"{number}.json").write_text(json.dumps(json.loads(lines[number - 1])["exchanges"]))
    import_files([tmp_path / f"{number}.json" for number in cassettes(api, "loop")])

    for run in store.load_all():
        assert all(step.requested_model and (step.reply or step.error) for step in run.steps)
        for before, after in pairwise(run.steps):
            *_, turn, answers = map(dialect.read_message, [{}, *dialect.history(after.request)])
            if before.calls and [made.call.key for made in before.calls] == [call.key for call in turn.calls]:
                assert [made.result.call_id for made in before.calls] == [made.call.id for made in before.calls]
                assert sorted(made.result.text for made in before.calls) == sorted(one.text for one in answers.results)
                answered_calls += len(before.calls)
    assert answered_calls >= {"gemini": 176, "bedrock": 30}[api]


# Signatures

THOUGHT = {"text": "Hm.", "thought": True}
SIGNED = gemini_request([THOUGHT, called("a", thoughtSignature="c2ln"), called("b")], [answered(A), answered(B)])


def test_a_signature_goes_back_to_its_own_model_after_an_edit():
    planned = replay.as_request(record("gemini", SIGNED), system="Be exact.", describe={"find": "Better."})

    assert planned.request["contents"] == SIGNED["contents"]
    assert planned.changes == []


@pytest.mark.parametrize(("model", "signature"), [("gemini-3.5-pro", PLACEHOLDER), ("gemini-2.5-flash", None)])
def test_another_gemini_gets_no_signature_or_googles_placeholder(model, signature):
    planned = replay.as_request(record("gemini", SIGNED), model=model)

    first, second = planned.request["contents"][1]["parts"]
    assert first.get("thoughtSignature") == signature
    assert second == called("b")
    assert "signatures were left out" in listed(planned)


def test_a_signature_does_not_go_from_the_gemini_api_to_vertex(monkeypatch):
    run_id = record("gemini", SIGNED)
    same_service = replay.as_request(run_id, model="gemini:gemini-3-flash").request
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")

    on_vertex = replay.as_request(run_id, model="gemini:gemini-3-flash").request

    assert same_service == SIGNED
    assert on_vertex["contents"][1]["parts"][0]["thoughtSignature"] == PLACEHOLDER


def test_another_apis_calls_get_the_placeholder_on_gemini_3():
    planned = replay.as_request(shop.recorded()[0], model="gemini:gemini-3-flash")

    calls = [part for turn in planned.request["contents"] for part in turn["parts"] if "functionCall" in part]
    assert [part["thoughtSignature"] for part in calls] == [PLACEHOLDER] * 2
    assert "Google's placeholder" in listed(planned)


def test_converse_reasoning_stays_unless_what_it_is_bound_to_changes():
    reasoning = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "c2ln"}}}
    request = converse_request(reasoning)
    run_id = record("bedrock", request)

    assert replay.as_request(run_id).request == request
    for edit in ({"system": "Be exact."}, {"model": "us.amazon.nova-pro-v1:0"}):
        planned = replay.as_request(run_id, **edit)
        assert planned.request["messages"] == converse_request()["messages"]
        assert "reasoning was left out" in listed(planned)


# Translation and edits


def test_each_thing_that_a_gemini_request_loses_is_listed():
    video = {"fileData": {"mimeType": "video/mp4", "fileUri": "gs://b/v.mp4"}}
    body = SIGNED | {
        "contents": [{"role": "user", "parts": [{"text": "Go."}, video]}, *SIGNED["contents"][1:]],
        "tools": [{"function_declarations": [FIND | {"behavior": "BLOCKING"}], "googleSearch": {}}],
        "tool_config": {"function_calling_config": {"mode": "ANY", "allowed_function_names": ["find", "other"]}},
        "generation_config": {
            "max_output_tokens": 7,
            "thinkingConfig": {"thinkingBudget": 0},
            "responseSchema": FIND["parameters"],
        },
        "cachedContent": "cachedContents/1",
    }

    written, losses = translated("gemini", "openai", body)

    assert (written["max_tokens"], written["tool_choice"]) == (7, "required")
    assert written["response_format"]["json_schema"]["schema"]["properties"] == {"q": {"type": "string"}}
    for lost in (
        "thinking was",
        "`video`",
        "googleSearch",
        "`behavior`",
        "allowed_function_names",
        "thinkingConfig",
        "cachedContent",
    ):
        assert lost in losses
    assert len(losses.splitlines()) == 7


def test_each_thing_that_a_converse_request_loses_is_listed():
    body = converse_request(
        system=[{"text": "Be brief."}, {"cachePoint": {"type": "default"}}],
        toolConfig={"tools": [SPEC, {"systemTool": {"name": "nova_grounding"}}]},
        additionalModelRequestFields={"top_k": 5},
        guardrailConfig={"guardrailIdentifier": "g"},
    )

    written, losses = translated("bedrock", "gemini", body)

    assert GEMINI.system(written) == "Be brief."
    assert written["contents"][2]["parts"] == [answered({"n": 1}, "t1")]
    for lost in ("cachePoint", "nova_grounding", "additionalModelRequestFields.top_k", "guardrailConfig"):
        assert lost in losses
    assert len(losses.splitlines()) == 4


def test_an_openapi_schema_becomes_json_schema():
    properties = {
        "type": {"type": "STRING", "enum": ["A"], "nullable": True},
        "stops": {"type": "ARRAY", "min_items": "1", "items": {"any_of": [{"type": "INTEGER"}]}},
    }
    declared = {"name": "f", "parameters": {"type": "OBJECT", "properties": properties, "property_ordering": ["type"]}}

    [tool] = GEMINI.tools({"tools": {"function_declarations": [declared]}})

    assert tool.schema == {
        "type": "object",
        "properties": {
            "type": {"type": ["string", "null"], "enum": ["A", None]},
            "stops": {"type": "array", "minItems": 1, "items": {"anyOf": [{"type": "integer"}]}},
        },
    }


def test_media_from_the_sdk_reach_other_apis_in_plain_base64():
    parts = [{"inline_data": {"mime_type": kind, "data": "-_8="}} for kind in ("image/png", "application/pdf")]

    written, changes = translated("gemini", "bedrock", {"contents": [{"parts": parts}]})

    image, document, text = written["messages"][0]["content"]
    assert image == {"image": {"format": "png", "source": {"bytes": "+/8="}}}
    assert document["document"]["format"] == "pdf"
    assert text["text"] in changes


def test_a_built_in_tool_goes_without_the_functions_that_share_its_entry():
    servers = [{"name": "erp", "streamableHttpTransport": {"url": "https://erp.example"}}]
    tools = [{"functionDeclarations": [FIND], "googleSearch": {}, "mcpServers": servers}]
    run_id = record("gemini", gemini_request(tools=tools))

    planned = replay.as_request(run_id, drop_tool="googleSearch")

    assert planned.request["tools"] == [{"functionDeclarations": [FIND]}]
    assert "--live erp" in listed(planned)
    assert replay.as_request(run_id, drop_tool="find").request["tools"] == [{"googleSearch": {}}]


def test_a_schema_edit_replaces_geminis_older_form():
    request = replay.as_request(record("gemini", gemini_request()), schema={"find.q": {"enum": ["a"]}}).request

    [declared] = request["tools"][0]["functionDeclarations"]
    assert declared.keys() == {"name", "description", "parametersJsonSchema"}
    assert declared["parametersJsonSchema"]["properties"] == {"q": {"type": "string", "enum": ["a"]}}


def test_converse_gets_a_tool_where_its_history_has_calls_and_an_edit_leaves_none():
    planned = replay.as_request(record("bedrock", converse_request()), drop_tool="find")

    assert [tool.name for tool in BEDROCK.tools(planned.request)] == ["no_tool"]
    assert "no_tool was added" in listed(planned)


def test_a_common_parameter_goes_where_the_api_nests_it():
    run_id, [sent, *_] = shop.recorded(
        api="bedrock", max_tokens=50, temperature=1, toolConfig={"toolChoice": {"any": {}}}
    )

    edited = replay.as_request(run_id, set={"temperature": None, "top_p": 0.5}).request

    assert sent["inferenceConfig"] == {"maxTokens": 50, "temperature": 1}
    assert sent["toolConfig"].keys() == {"toolChoice", "tools"}
    assert edited["inferenceConfig"] == {"maxTokens": 50, "topP": 0.5}


def test_a_masking_function_sees_all_of_a_result_and_leaves_a_schema_whole(store):
    tracer.configure(redact_store=lambda text: text.replace("Ann", "X").replace("required", "X"))
    request = converse_request()
    request["messages"][2]["content"][0]["toolResult"]["content"] = [{"json": {"name": "Ann", "bytes": "Ann"}}]
    request["toolConfig"] = {"tools": [{"toolSpec": {"name": "find", "inputSchema": {"json": {"required": ["q"]}}}}]}
    on_gemini = gemini_request([called("Ann")], [answered({"id": "Ann"})])

    stored = [store.load(record(*each)).steps[0].request for each in (("bedrock", request), ("gemini", on_gemini))]

    assert "Ann" not in json.dumps(stored)
    assert stored[0]["toolConfig"] == request["toolConfig"]


# Replies and prices


@pytest.mark.parametrize(
    ("api", "finish", "stop"),
    [
        ("gemini", "MAX_TOKENS", "truncated"),
        ("gemini", "SAFETY", "refused"),
        ("gemini", "MALFORMED_FUNCTION_CALL", "provider_error"),
        ("gemini", "OTHER", "unfinished"),
        ("bedrock", "max_tokens", "truncated"),
        ("bedrock", "guardrail_intervened", "refused"),
        ("bedrock", "malformed_tool_use", "provider_error"),
    ],
)
def test_calls_in_a_reply_that_stopped_uncleanly_are_not_run(api, finish, stop):
    assert DIALECTS[api].read_reply(spell(api, Turn("", [("refund", {})], finish), "m")).stop == stop


def test_a_blocked_prompt_is_a_refusal():
    reply = GEMINI.read_reply({"promptFeedback": {"blockReason": "SPII"}, "usageMetadata": {"promptTokenCount": 9}})

    assert (reply.stop, reply.finish_reason, reply.usage.input) == ("refused", "SPII", 9)


@pytest.mark.parametrize("api", ["gemini", "bedrock"])
def test_real_replies_cost_what_the_price_lists_own_reader_says(api, cassettes):
    import genai_prices

    from runback.runs.prices import cost_usd

    dialect, compared = DIALECTS[api], 0
    for exchange in (each for exchanges in cassettes(api).values() for each in exchanges):
        body, model = exchange["response"], exchange["request"]["model"]
        reply = dialect.read_reply(body) if exchange["status"] == 200 and isinstance(body, dict) else None
        if reply is None or reply.usage.web_searches or reply.usage.tier:  # which that reader leaves out
            continue
        if (ours := cost_usd(reply.usage, model, dialect.provider)) is not None:
            usage = genai_prices.extract_usage(body | {"modelVersion": model}, provider_id=dialect.provider).usage
            theirs = genai_prices.calc_price(usage, model, provider_id=dialect.provider).total_price
            assert ours == pytest.approx(float(theirs)), model
            compared += 1
    assert compared > {"gemini": 400, "bedrock": 140}[api]


@pytest.mark.parametrize(
    "arguments",
    [
        {"model": "gemini-3-flash", "contents": "Go.", "config": {"system_instruction": "Be brief.", "temperature": 0}},
        {
            "modelId": "gemini-3-flash",
            "messages": converse_request()["messages"][:1],
            "system": [{"text": "Be brief."}],
            "inferenceConfig": {"temperature": 0},
        },
    ],
)
def test_the_arguments_of_an_sdks_method_import_as_its_request(arguments, tmp_path):
    (tmp_path / "call.json").write_text(json.dumps(arguments))

    [run_id] = import_files("call.json").added

    assert replay.as_request(run_id, "openai").request == {
        "model": "gemini-3-flash",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go."}],
        "temperature": 0,
    }


def test_other_tools_traces_of_a_gemini_model_import_with_the_same_calls(corpus, tmp_path):
    api, model = "gemini", "gemini-3-flash"

    def imported(text, name):
        (tmp_path / f"{name}.json").write_text(text)
        store = Store(tmp_path / name)
        import_files(tmp_path / f"{name}.json", store=store)
        return list(store.load_all())

    def calls_of(runs):
        return [(str(made.call), made.result and made.result.text) for run in runs for made in run.tool_calls]

    traces = [path for path in sorted((corpus / "otlp").glob("*.json")) if ".requests" not in path.name]
    renamed = 0
    for path in (*traces, *sorted((corpus / "runs/harbor-atif").glob("*.json"))[:3]):
        text = path.read_text()
        runs = imported(
            re.sub(r"claude-[\w.-]+|gpt-[\w.-]+", model, text).replace("anthropic", "x"), f"new-{path.stem}"
        )
        if runs and runs[0].steps and runs[0].steps[-1].api == api:
            assert calls_of(runs) == calls_of(imported(text, f"old-{path.stem}")), path.name
            assert problems(DIALECTS[api], runs[0].steps[-1].request) == [], path.name
            renamed += 1
    assert renamed >= 4
