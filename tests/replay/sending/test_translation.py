import itertools
import json
import re

import pytest
import shop
from hypothesis import given
from hypothesis import strategies as st
from providers import APIS, MODELS, Provider, Raw, call, say, spell

from runback import replay, tracer
from runback.store import import_files
from runback.wire.changes import Changes
from runback.wire.dialects import DIALECTS
from runback.wire.errors import RunbackError
from runback.wire.messages import Message, Plan, Text, ToolCall, ToolResult, pair
from runback.wire.rules import problems
from runback.wire.translate import Translator, complete

PNG = "iVBORw0KGgo="
USER = {"role": "user", "content": "Go."}


def translated(source, target, body, model=None):
    changes = Changes()
    written = Translator(DIALECTS[source], DIALECTS[target], changes).request(body, model or MODELS[target])
    written = DIALECTS[target].fit(complete(DIALECTS[target], written, changes), changes)
    assert problems(DIALECTS[target], written) == []
    return written, list(changes)


def essence(api, body):
    """What was said, called and answered, in order."""
    dialect = DIALECTS[api]
    messages = [dialect.read_message(raw) for raw in dialect.history(body)]
    found, calls = [dialect.system(body) or ""], []
    for from_model, group in itertools.groupby(messages, lambda message: message.role == "assistant"):
        group = list(group)
        results = pair(calls, [result for message in group for result in message.results])
        found += [result.text for result in results if result]
        found += [part.text for message in group for part in message.parts if isinstance(part, Text | Plan)]
        calls = Message.joined(group).calls if from_model else []
        found += [made.key for made in calls]
    return [item for item in found if item and item != "(start)"]


def openai_turn(*ids, name="tool", content=None, **extra):
    calls = [{"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}, **extra} for id in ids]
    results = [{"role": "tool", "tool_call_id": id, "name": name, "content": f"for {id}"} for id in ids]
    return [{"role": "assistant", "content": content, "tool_calls": calls}, *results]


WORDS = st.text(min_size=1, max_size=15).filter(str.strip)
ARGUMENTS = st.dictionaries(WORDS, st.none() | st.integers() | WORDS | st.lists(WORDS, max_size=2), max_size=3)
RESULTS = WORDS | ARGUMENTS.map(json.dumps) | st.sampled_from(['{"result": "x"}', '{"a":1}', "[1, 2]", "{}"])
CALLS = st.lists(
    st.tuples(st.sampled_from(["a", "a.b", "a_b", "x" * 70]), ARGUMENTS, RESULTS),
    max_size=3,
    unique_by=lambda c: str(c[:2]),
)


@given(st.lists(st.tuples(WORDS, CALLS, WORDS), max_size=4), st.sampled_from(APIS), st.sampled_from(APIS))
def test_a_round_trip_keeps_text_calls_arguments_and_results(turns, source, target):
    dialect = DIALECTS[source]
    history = dialect.write_text("Hello.")
    for said, made, next_question in turns:
        answers = [(ToolCall(id, "tool", arguments), ToolResult.of(id, result)) for id, arguments, result in made]
        history += dialect.write_message(Message("assistant", (Text(said), *(call for call, _ in answers))))
        history += dialect.write_answers(answers) if answers else dialect.write_text(next_question)
    body = dialect.with_system(dialect.with_history({"model": "m"}, history), "Be brief.")

    there, _ = translated(source, target, body)
    back, _ = translated(target, source, there)

    assert essence(source, body) == essence(target, there) == essence(source, back)


PAIRS = [*itertools.permutations(APIS[:5], 2), *itertools.permutations(["openai", "gemini", "bedrock"], 2)]


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_a_run_replays_on_every_other_api_from_any_step(source, target):
    run_id, _ = shop.recorded(api=source)

    for step in (1, 2, 3):
        provider = Provider(*shop.usual_turns()[step - 1 :])
        result = replay.replay(
            run_id,
            model=f"{target}:{MODELS[target]}",
            from_step=step,
            client=provider.client(target),
            expect_text="3 days",
        )

        assert (result.outcome, shop.ran, result.difference.right) == ("passed", [], [])
        assert [problems(DIALECTS[target], request) for request in provider.requests] == [[]] * (4 - step)
        assert [tool.name for tool in DIALECTS[target].tools(provider.requests[0])] == [
            "get_customer",
            "warehouse_status",
            "refund",
        ]


@pytest.mark.parametrize("api", APIS)
def test_the_rules_accept_what_the_providers_did_and_refuse_the_bad_histories(api, cassettes):
    refused = {
        (number, e["status"])
        for number, exchanges in cassettes(api).items()
        for e in exchanges
        if problems(DIALECTS[api], e["request"])
    }

    assert refused == {"anthropic": {(348, 400)}, "openai-responses": {(277, 400)}}.get(api, set())


@pytest.mark.parametrize("source", sorted(set(APIS) - {"cohere-v1"}))
def test_every_real_request_translates_to_every_other_api(source, cassettes):
    dialect = DIALECTS[source]
    accepted = [e["request"] for exchanges in cassettes(source).values() for e in exchanges if e["status"] == 200]
    for body, target in itertools.product(accepted, set(APIS) - {source}):
        if dialect.history(body) and not dialect.continues(body) and not dialect.conversation(body):
            written, _ = translated(source, target, body)
            assert [item for item in essence(target, written) if isinstance(item, tuple)] == [
                item for item in essence(source, body) if isinstance(item, tuple)
            ] or "custom" in str(body)


def test_every_tau_bench_run_translates_whole_to_every_other_api(corpus, store):
    import_files(corpus / "runs/tau-bench/gpt-4o-airline.json", tools=corpus / "runs/tau-bench/airline-tools.json")

    for run, target in itertools.product(store.load_all(), set(APIS) - {"openai"}):
        request = replay.as_request(run, model=f"{target}:{MODELS[target]}").request
        assert problems(DIALECTS[target], request) == []
        assert essence(target, request) == essence("openai", {"messages": run.messages})
        assert len(DIALECTS[target].tools(request)) == 14


def test_an_unanswered_call_is_caught_before_sending(tmp_path, cli):
    unanswered = {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "look", "input": {}}]}
    tools = [{"name": "look", "input_schema": {"type": "object"}}]
    (tmp_path / "r.json").write_text(json.dumps({"model": "m", "tools": tools, "messages": [USER, unanswered, USER]}))
    cli("import", "r.json")

    for target in APIS:
        with pytest.raises(RunbackError, match="message 2: the call t1 to look has no result"):
            replay.dry_run("last", from_step="last", model=f"{target}:m")


def test_ids_are_rewritten_without_collisions():
    messages = [USER, *openai_turn("functions.Bash:0", "functions_Bash_0"), *openai_turn("functions_Bash_0")]

    written, changes = translated("openai", "anthropic", {"messages": messages})

    blocks = [block for message in written["messages"][1:] for block in message["content"]]
    ids = [block["id"] for block in blocks if "id" in block]
    assert (len(set(ids)), ids[1]) == (3, "functions_Bash_0")
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]+", id) for id in ids)
    assert [(b["tool_use_id"], b["content"]) for b in blocks if "tool_use_id" in b] == list(
        zip(ids, ["for functions.Bash:0", *["for functions_Bash_0"] * 2], strict=True)
    )
    assert [change.kind for change in changes].count("rewritten_id") == 2


def test_a_renamed_tool_still_meets_its_results_and_checks():
    tools = [tracer.Tool(lambda: "hyphen", name="get-x"), tracer.Tool(lambda: "underscore", name="get_x")]
    run_id, _ = shop.recorded(call("get-x"), say("Done."), tools=tools)
    provider = Provider(
        lambda body: say("Done.") if len(body["messages"]) > 2 else call(body["tools"][0]["function"]["name"])
    )

    result = replay.replay(
        run_id, model="cohere:m", client=provider.client("cohere"), expect_call="get-x", expect_text="Done"
    )

    names = [tool["function"]["name"] for tool in provider.requests[0]["tools"]]
    assert (re.fullmatch(r"get_x_\w+", names[0]) is not None, names[1]) == (True, "get_x")
    assert (result.outcome, [(made.call.name, made.result.text) for made in result.run.tool_calls]) == (
        "passed",
        [("get-x", "hyphen")],
    )


def thinking_run(**fields):
    turn = spell("anthropic", call("get_customer", order_id="1"), "m")
    turn["content"].insert(0, {"type": "thinking", "thinking": "Hmm.", "signature": "c2lnbmVk+/="})
    return shop.recorded(Raw(turn), say("Done."), model="claude-sonnet-5-6", **fields)


def test_thinking_keeps_its_signature_until_an_edit_would_break_it():
    run_id, recorded = thinking_run()

    assert replay.dry_run(run_id, from_step=2).request == recorded[1]
    for edit in (
        {"describe": {"refund": "New."}},
        {"system": "New."},
        {"result": {"1.1": "New."}},
        {"model": "openai:gpt-4o"},
    ):
        planned = replay.dry_run(run_id, from_step=2, **edit)
        assert "Hmm." not in json.dumps(planned.request)
        assert "dropped_thinking" in [change.kind for change in planned.changes]


def test_thinking_on_a_manual_budget_is_dropped_by_the_provider():
    run_id, _ = thinking_run(thinking={"type": "enabled", "budget_tokens": 1024})
    provider = Provider(say("Done."))

    replay.replay(run_id, from_step=2, system="New.", client=provider.client("anthropic"))

    assert provider.requests[0]["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert provider.headers[0]["anthropic-beta"] == "thinking-binding-controls-2026-08-01"


def test_reasoning_goes_with_its_item_or_not_at_all():
    turn = spell("openai-responses", call("get_customer", order_id="1"), "m")
    turn["output"] = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        turn["output"][0] | {"id": "fc_1"},
    ]
    run_id, recorded = shop.recorded(Raw(turn), say("Done."), api="openai-responses", model="gpt-5")

    assert replay.dry_run(run_id, from_step=2, result={"1.1": "New."}).request["input"][:3] == recorded[1]["input"][:3]
    for model in ("openai-responses:gpt-4o", "anthropic:claude-sonnet-5-6"):
        planned = replay.dry_run(run_id, from_step=2, model=model)
        assert not re.search("rs_1|fc_1|sealed|thinking", json.dumps(planned.request))
        assert "dropped_thinking" in [change.kind for change in planned.changes]


def test_empty_text_beside_a_call_is_not_sent_to_anthropic():
    written, _ = translated("openai", "anthropic", {"messages": [USER, *openai_turn("a", content="")]})

    assert written["messages"][1]["content"] == [{"type": "tool_use", "id": "a", "name": "tool", "input": {}}]


def test_cohere_gets_a_plan_and_no_field_that_it_does_not_know():
    tools = [
        {
            "type": "function",
            "function": {"name": "tool", "description": "", "parameters": {"type": "object"}, "strict": True},
        }
    ]
    body = {"messages": [USER, *openai_turn("a", content="I'll add them", index=0)], "tools": tools}

    for source, sent in (("openai", body), ("anthropic", translated("openai", "anthropic", body)[0])):
        written, _ = translated(source, "cohere", sent)
        assert (written["messages"][1]["tool_plan"], "content" in written["messages"][1]) == ("I'll add them", False)
        assert written["messages"][2].keys() == {"role", "tool_call_id", "content"}
        assert not re.search('"index"|"strict"', json.dumps(written))
    assert "tool_plan" not in translated("openai", "cohere", body, "command-a-plus-05-2026")[0]["messages"][1]


@pytest.mark.parametrize(
    ("target", "images"), [("openai", 2), ("openai-responses", 2), ("cohere", 2), ("cohere-v1", 0)]
)
def test_images_documents_and_errors_arrive_or_are_listed(target, images):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "The terms."}}
    result = {
        "type": "tool_result",
        "tool_use_id": "a",
        "is_error": True,
        "content": [{"type": "text", "text": "Blurred."}, image],
    }
    turn = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "scan", "input": {}}]}

    written, changes = translated(
        "anthropic",
        target,
        {"messages": [{"role": "user", "content": [image, document]}, turn, {"role": "user", "content": [result]}]},
    )

    text = json.dumps(written)
    assert (text.count(PNG), "The terms." in text, "Error: Blurred." in text) == (images, True, True)
    assert ("dropped_content" in [change.kind for change in changes]) == (images == 0)


@pytest.mark.parametrize(
    ("target", "model", "present", "absent"),
    [
        (
            "anthropic",
            "claude-sonnet-4-6",
            {"max_tokens": 8, "stop_sequences": ["END"], "tool_choice": {"type": "tool", "name": "tool"}},
            ["temperature"],
        ),
        ("anthropic", "claude-opus-5-5", {}, ["tool_choice"]),
        ("cohere", "command-a-03-2025", {"p": 0.99, "temperature": 0.5, "tool_choice": "REQUIRED"}, ["top_p"]),
        ("cohere-v1", "command-a-03-2025", {"p": 0.99}, ["tool_choice"]),
        ("openai-responses", "gpt-6-sol", {"max_output_tokens": 16}, ["temperature", "top_p", "stop"]),
        ("openai", "gpt-6-sol", {"max_completion_tokens": 8, "reasoning_effort": "none"}, ["max_tokens"]),
    ],
)
def test_parameters_are_fitted_to_the_model_and_each_loss_is_listed(target, model, present, absent):
    body = {
        "messages": [USER],
        "tools": [
            {"type": "function", "function": {"name": "tool", "parameters": {"anyOf": [{"properties": {"a": {}}}]}}}
        ],
        "tool_choice": {"type": "function", "function": {"name": "tool"}},
    } | {"max_tokens": 8, "temperature": 0.5, "top_p": 1, "stop": "END", "logit_bias": {"1": 1}}

    written, changes = translated("openai", target, body, model)

    assert {key: written.get(key) for key in present} == present
    assert not written.keys() & {*absent, "logit_bias"}
    assert list(DIALECTS[target].tools(written)[0].schema["properties"]) == ["a"]
    assert all(f"`{name}`" in str(changes) for name in {*absent, "logit_bias"} - {"top_p"})
