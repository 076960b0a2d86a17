"""A replay changes only what it lists, and sends nothing that the target is known to refuse."""

import json
import re

import pytest
import shop
from hypothesis import given
from hypothesis import strategies as st
from providers import APIS, Provider, Raw, call, error, http_library, say, spell

from runback import replay, tracer
from runback.store import import_files
from runback.wire.changes import Changes
from runback.wire.dialects import DIALECTS, parse_model
from runback.wire.errors import RunbackError

USER = {"role": "user", "content": "Where is parcel 7?"}
OLD_VERSION = {"anthropic-version": "2023-06-01"}
SCHEMA = {"type": "object", "properties": {"days": {"type": "integer", "minimum": 1}}, "required": ["days"]}
TRACK = {"name": "track", "description": "Finds a parcel.", "parameters": {"type": "object", "properties": {}}}
CHAT_TOOLS = [{"type": "function", "function": TRACK}]
CLAUDE_TOOLS = [{"name": "track", "input_schema": TRACK["parameters"]}]
OPENINGS = {
    "anthropic": {"model": "claude-opus-4-8", "max_tokens": 2000, "messages": [USER]},
    "openai": {"model": "local-model", "messages": [USER]},
    "openai-responses": {"model": "local-model", "input": [USER]},
}


def record(api, *requests, turns=(), headers=None):
    """A run of someone's own loop, which sent these fields."""
    client = tracer.record(Provider(*(turns or [say("In Leeds.")] * len(requests))).client(api))
    with tracer.run("parcels"):
        for fields in requests:
            body = OPENINGS[api] | fields
            client.post(
                DIALECTS[api].path, body=body, cast_to=http_library(api).Response, options={"headers": headers or {}}
            )
    return "last"


def listed(planned):
    return "\n".join(change.detail for change in planned.changes)


def sent(run, api, **options):
    provider = Provider(say("In Leeds."))
    result = replay.replay(run, client=provider.client(api), **options)
    return provider.requests[0], provider.headers[0], result


@pytest.mark.parametrize(
    ("api", "model", "fields"),
    [
        ("anthropic", "claude-haiku-5-5", {"tools": CLAUDE_TOOLS, "tool_choice": {"type": "any"}}),
        ("anthropic", "claude-haiku-5-5", {"thinking": {"type": "disabled"}}),
        ("anthropic", "claude-opus-5", {"messages": [USER, {"role": "system", "content": "Be brief."}]}),
        ("anthropic", "claude-lyric-9", {"thinking": {"type": "disabled"}, "max_tokens": 900_000}),
        ("openai", "gpt-5.2", {"temperature": 0.2}),
        ("openai-responses", "gpt-5.2", {"temperature": 0.2}),
        ("openai", "gpt-41-mini", {"temperature": 0.2, "max_tokens": 50, "tools": CHAT_TOOLS}),
        ("openai", "qwen3:8b", {"stop": list("abcdef")}),
    ],
)
def test_what_a_model_takes_or_may_take_is_left_alone(api, model, fields):
    planned = replay.dry_run(record(api, fields), model=f"{api}:{model}")

    assert planned.request == OPENINGS[api] | fields | {"model": model}
    assert planned.changes == []


@pytest.mark.parametrize(
    ("api", "model", "field", "recorded", "fitted"),
    [
        ("anthropic", "claude-sonnet-5-5", "thinking", {"type": "disabled"}, {"type": "between_tools"}),
        ("anthropic", "claude-fable-5", "thinking", {"type": "disabled"}, None),
        ("anthropic", "claude-opus-5-5", "thinking", {"type": "between_tools"}, None),
        ("anthropic", "claude-opus-4-6", "output_config", {"effort": "xhigh"}, {"effort": "high"}),
        ("anthropic", "claude-haiku-4-5-20251001", "output_config", {"effort": "low"}, None),
        ("anthropic", "eu.anthropic.claude-haiku-4-5-20251001-v1:0", "max_tokens", 100_000, 64_000),
        ("openai-responses", "gpt-4.1", "include", ["reasoning.encrypted_content"], None),
        ("openai-responses", "gpt-6-astra", "reasoning", {"effort": "none"}, {"effort": "low"}),
        ("openai", "gpt-4o", "max_tokens", 64_000, 16_384),
        ("openai", "ft:gpt-4o-2024-08-06:shop::a1", "max_tokens", 64_000, 16_384),
        ("openai", "gemini-2.5-flash", "store", False, None),
    ],
)
def test_what_a_model_refuses_is_fitted_and_listed(api, model, field, recorded, fitted):
    planned = replay.dry_run(record(api, {field: recorded}), model=f"{api}:{model}")

    assert planned.request.get(field) == fitted
    assert f"`{field}" in listed(planned)


def test_a_system_message_in_the_history_moves_for_a_model_without_that_role():
    run = record("anthropic", {"messages": [USER, {"role": "system", "content": "Answer in Dutch."}]})

    planned = replay.dry_run(run, model="claude-haiku-4-5")

    assert planned.request["messages"] == [USER, {"role": "user", "content": "Answer in Dutch."}]
    assert [change.kind for change in planned.changes] == ["moved_content"]


def test_tools_for_a_model_that_takes_none_on_chat_are_refused_before_sending():
    run = record("openai", {"tools": CHAT_TOOLS})
    provider = Provider(say("In Leeds."))

    with pytest.raises(RunbackError, match="--model openai-responses:gpt-6-astra"):
        replay.replay(run, model="gpt-6-astra", client=provider.client("openai"))

    assert provider.requests == []


def test_a_field_that_is_set_is_never_overruled_and_the_rest_is_fitted_to_it():
    run = record("openai", {"model": "gpt-5.2", "temperature": 0.2})

    reasoning = replay.dry_run(run, set={"reasoning_effort": "high"})
    insisting = replay.dry_run(run, set={"reasoning_effort": "high", "temperature": 0.5})

    assert "temperature" not in reasoning.request
    assert "`temperature` was left out" in listed(reasoning)
    assert insisting.request["temperature"] == 0.5
    assert insisting.changes == []


def test_a_request_that_its_own_server_took_is_replayed_as_it_was():
    fields = {"model": "gpt-5", "temperature": 0.2, "tools": [{"type": "function", "function": {"name": "a.b"}}]}

    planned = replay.dry_run(record("openai", fields))

    assert planned.request == OPENINGS["openai"] | fields
    assert planned.changes == []


def test_a_fault_that_a_lenient_server_took_is_not_sent_to_a_strict_one():
    run = record("openai", {"tools": [{"type": "function", "function": {"name": "parcels.track"}}]})

    with pytest.raises(RunbackError, match=r"step 1, tool 'parcels\.track': its name does not match"):
        replay.dry_run(run, model="gpt-4o")
    assert "may refuse tool 'parcels.track'" in listed(replay.dry_run(run, model="other-local-model"))


def test_a_providers_refusal_is_shown_with_the_flag_that_removes_the_field():
    run = record("openai", {"top_p": 0.9})
    provider = Provider(error(400, "Unsupported parameter: 'top_p'"))

    result = replay.replay(run, model="new-model", client=provider.client("openai"))

    assert "Unsupported parameter: 'top_p'" in result.detail
    assert "--set top_p=null" in result.detail


def test_a_compaction_is_not_sent_as_a_turn():
    compacted = {"object": "response.compaction", "output": [USER, {"type": "compaction", "encrypted_content": "x"}]}
    client = tracer.record(Provider(Raw(compacted)).client("openai-responses"))
    with tracer.run("parcels"):
        client.post("/responses/compact", body={"model": "gpt-5.2", "input": [USER]}, cast_to=object)

    with pytest.raises(RunbackError, match="compacts the history"):
        replay.dry_run("last", from_step=1)


def test_a_comparison_lists_every_setting_that_only_one_arm_lost():
    run = record("openai", {"model": "gpt-4o", "temperature": 0, "top_p": 0.9})
    client = Provider(lambda request: say("In Leeds.")).client("openai")

    verdict = replay.compare(run, model="gpt-5", client=client, expect_text="Leeds", trials=2)

    assert "`temperature` was left out" in "\n".join(verdict.notes)
    assert "`top_p` was left out" in "\n".join(verdict.notes)


# Anthropic's headers


@pytest.mark.parametrize("model", [None, "claude-haiku-4-5"])
def test_sampling_stays_with_the_api_version_that_takes_it(model):
    run = record("anthropic", {"model": "claude-sonnet-4-6", "temperature": 0}, headers=OLD_VERSION)

    request, headers, result = sent(run, "anthropic", model=model)

    assert request["temperature"] == 0
    assert headers["anthropic-version"] == "2023-06-01"
    assert result.changes == []


def test_a_run_stored_without_headers_gets_the_version_that_its_fields_imply(tmp_path):
    request = OPENINGS["anthropic"] | {"model": "claude-sonnet-4-6", "temperature": 0}
    exchange = {"request": request, "status": 200, "response": spell("anthropic", say("In Leeds."), "m")}
    (tmp_path / "wire.jsonl").write_text(json.dumps(exchange))
    import_files(tmp_path / "wire.jsonl")

    replayed, headers, _ = sent("last", "anthropic")

    assert replayed == request
    assert headers["anthropic-version"] == "2023-06-01"


def test_setting_a_temperature_moves_to_the_version_that_takes_it():
    run = record("anthropic", {"model": "claude-sonnet-4-6"}, headers={"anthropic-version": "2026-10-21"})

    _, headers, result = sent(run, "anthropic", set={"temperature": 0})

    assert headers["anthropic-version"] == "2023-06-01"
    assert "anthropic-version: 2023-06-01" in listed(result)


def test_bedrocks_beta_field_becomes_the_header():
    run = record("anthropic", {"anthropic_beta": ["context-1m-2025-08-07"]}, headers={"anthropic-beta": "other"})

    request, headers, result = sent(run, "anthropic")

    assert "anthropic_beta" not in request
    assert headers["anthropic-beta"] == "other,context-1m-2025-08-07"
    assert "`anthropic_beta`" in listed(result)


# Between APIs


def test_storage_effort_and_their_like_cross_between_openais_apis():
    shared = {"store": False, "service_tier": "flex", "prompt_cache_key": "parcels"}
    on_chat = shared | {"reasoning_effort": "high", "verbosity": "low"}
    on_responses = shared | {"reasoning": {"effort": "high"}, "text": {"verbosity": "low"}}

    there = replay.dry_run(record("openai", on_chat), model="openai-responses:gpt-5")
    back = replay.dry_run(record("openai-responses", on_responses), model="openai:gpt-5")

    assert there.request == {"model": "gpt-5", "input": [USER]} | on_responses
    assert back.request == {"model": "gpt-5", "messages": [USER]} | on_chat
    assert there.changes + back.changes == []


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_transcript_that_was_not_kept_is_not_kept_by_the_responses_api(api):
    planned = replay.dry_run(record(api, {}), model="openai-responses:gpt-4o")

    assert planned.request["store"] is False
    assert "`store`" in listed(planned)


def test_one_call_at_a_time_is_carried_or_listed():
    choice = {"type": "auto", "disable_parallel_tool_use": True}
    run = record("anthropic", {"tools": CLAUDE_TOOLS, "tool_choice": choice})

    assert replay.dry_run(run, model="openai:gpt-4o").request["parallel_tool_calls"] is False
    assert "disable_parallel_tool_use" in listed(replay.dry_run(run, model="cohere:command-a-03-2025"))


def test_an_output_schema_is_fitted_for_anthropic_and_lost_beside_tools_on_cohere():
    wanted = {"type": "json_schema", "json_schema": {"name": "delay", "schema": SCHEMA}}
    run = record("openai", {"response_format": wanted, "tools": CHAT_TOOLS})

    claude = replay.dry_run(run, model="anthropic:claude-sonnet-4-6")
    command = replay.dry_run(run, model="cohere:command-a-03-2025")

    schema = claude.request["output_config"]["format"]["schema"]
    assert schema["properties"]["days"] == {"type": "integer", "description": "{minimum: 1}"}
    assert schema["additionalProperties"] is False
    assert "output schema" in listed(claude)
    assert "response_format" not in command.request
    assert "`response_format` was left out" in listed(command)


@pytest.mark.parametrize("api", ["cohere", "cohere-v1"])
def test_a_result_with_a_numeric_id_is_wrapped_for_cohere(api):
    run_id, _ = shop.recorded(call("track"), say("Found."), tools=[tracer.Tool(lambda: {"id": 1204}, name="track")])

    request = replay.dry_run(run_id, from_step=2, model=f"{api}:command-a-03-2025").request

    assert json.dumps({"result": '{"id": 1204}'}) in json.dumps(request)


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_gemini_gets_a_placeholder_for_other_models_calls_and_keeps_its_own_signatures(api):
    run_id, _ = shop.recorded(api=api)
    signed = spell("openai", call("warehouse_status", region="UTR"), "m")
    signed["choices"][0]["message"]["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "own"}}
    provider = Provider(Raw(signed), say("3 days."))

    replay.replay(run_id, from_step=2, model="openai:gemini-3-pro-preview", client=provider.client("openai"))

    calls = [made for message in provider.requests[1]["messages"] for made in message.get("tool_calls", [])]
    signatures = [made["extra_content"]["google"]["thought_signature"] for made in calls]
    assert signatures == ["skip_thought_signature_validator", "own"]


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_mistral_gets_call_ids_of_nine_letters_or_digits(api):
    run_id, _ = shop.recorded(api=api)

    messages = replay.dry_run(run_id, from_step=3, model="openai:mistral-large-latest").request["messages"]

    ids = [made["id"] for message in messages for made in message.get("tool_calls", [])]
    assert len(set(ids)) == 2
    assert all(re.fullmatch(r"[a-zA-Z0-9]{9}", call_id) for call_id in ids)
    assert [message["tool_call_id"] for message in messages if message["role"] == "tool"] == ids


# Edits


def test_a_new_system_prompt_leaves_the_other_agents_prompt_alone():
    hand_off = spell("anthropic", call("track"), "m")
    result = {"type": "tool_result", "tool_use_id": hand_off["content"][0]["id"], "content": "Leeds"}
    history = [USER, {"role": "assistant", "content": hand_off["content"]}, {"role": "user", "content": [result]}]
    run = record(
        "anthropic",
        {"system": "You route questions.", "tools": CLAUDE_TOOLS},
        {"system": "You track parcels.", "tools": CLAUDE_TOOLS, "messages": history},
        turns=[Raw(hand_off), say("In Leeds.")],
    )
    provider = Provider(call("track"), say("In Leeds."))

    replayed = replay.replay(run, system="Route at once.", client=provider.client("anthropic"))

    assert [request["system"] for request in provider.requests] == ["Route at once.", "You track parcels."]
    assert "--system did not apply to step 2" in listed(replayed)
    assert replay.dry_run(replayed.original, from_step=2, system="Be exact.").request["system"] == "Be exact."


@pytest.mark.parametrize("api", APIS)
def test_the_system_prompt_that_is_shown_is_the_one_that_is_replaced(api):
    dialect = DIALECTS[api]
    _, [request, *_] = shop.recorded(api=api)

    assert dialect.system_prompt(request) == "Be brief."
    assert dialect.system_prompt(dialect.with_system(request, "Be exact.")) == "Be exact."
    assert dialect.system_prompt(dialect.with_system(request, "")) == ""


def test_one_tool_to_drop_needs_no_list():
    run_id, _ = shop.recorded()

    request = replay.as_request(run_id, drop_tool="refund").request

    assert [tool["name"] for tool in request["tools"]] == ["get_customer", "warehouse_status"]


@pytest.mark.parametrize(
    "model", ["ft:gpt-4o:shop::a1", "deepseek-r1:8b", "mistral:latest", "openchat:7b", "openai/gpt-oss-20b:free"]
)
def test_a_models_name_may_hold_colons(model):
    assert replay.dry_run(record("openai", {}), model=model).request["model"] == model


@pytest.mark.parametrize("model", ["antropic:x", "OpenAI:local", "responses:gpt-5", "azure:gpt-4o", "cohere-v2:x"])
def test_a_mistaken_api_is_not_taken_for_a_models_name(model):
    with pytest.raises(RunbackError, match=r"no API named .* one of anthropic, cohere"):
        parse_model(model)


# The table as a whole


@pytest.mark.parametrize("api", APIS)
def test_no_request_that_a_provider_accepted_is_changed_for_its_own_model(api, cassettes):
    dialect = DIALECTS[api]
    accepted = [e["request"] for exchanges in cassettes(api).values() for e in exchanges if e["status"] == 200]
    changes = Changes()

    for request in accepted:
        dialect.fit(request, changes, dialect.implied_headers(request))

    assert accepted
    assert list(changes) == []


@pytest.mark.parametrize(("api", "line"), [("anthropic", 450), ("openai", 340), ("openai", 341)])
def test_requests_that_a_provider_refused_for_their_model_are_fitted(api, line, cassettes):
    [refused] = [exchange["request"] for exchange in cassettes(api)[line] if exchange["status"] == 400]

    assert DIALECTS[api].fit(refused, Changes()) != refused


EFFORTS = st.sampled_from(["none", "minimal", "low", "medium", "high", "xhigh", "max"])
SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "temperature": st.sampled_from([0, 0.7]),
        "top_p": st.just(0.9),
        "max_tokens": st.sampled_from([8, 5000, 200_000]),
        "reasoning_effort": EFFORTS,
        "output_config": st.fixed_dictionaries({"effort": EFFORTS}),
        "thinking": st.sampled_from(["enabled", "adaptive", "disabled", "between_tools"]).map(lambda t: {"type": t}),
        "tool_choice": st.just({"type": "any"}),
        "tools": st.just(CHAT_TOOLS),
    },
)
CLAUDES = ["haiku-4-5", "opus-4-6", "opus-4-8", "opus-5", "sonnet-5-5", "haiku-5-5", "fable-5-1", "sonnet-5-6"]
GPTS = ["gpt-4o", "o3", "gpt-5", "gpt-5.2", "gpt-5.4", "gpt-5.5-pro", "gpt-6-sol"]


@given(SETTINGS)
def test_fitting_lists_whatever_it_changes_and_leaves_nothing_to_fit(settings):
    for api, model in [*(("anthropic", f"claude-{name}") for name in CLAUDES), *(("openai", name) for name in GPTS)]:
        request = OPENINGS[api] | settings | {"model": model}
        changes = Changes()

        fitted = DIALECTS[api].fit(request, changes, OLD_VERSION)

        assert (fitted != request) == bool(list(changes))
        assert DIALECTS[api].fit(fitted, Changes(), OLD_VERSION) == fitted
