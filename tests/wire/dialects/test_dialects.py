import httpx2
import pytest
from providers import Provider, Raw, Turn, spell

from runback.runs.prices import cost_usd
from runback.wire.dialects import DIALECTS, whole_body
from runback.wire.dialects.streams import read_events
from runback.wire.messages import ToolCall
from runback.wire.reply import Usage


def reply_of(api, response):
    return DIALECTS[api].read_reply(whole_body(DIALECTS[api], response))


def test_openai_cached_tokens_are_inside_the_input():
    body = spell("openai", Turn("Hi."), "m") | {
        "usage": {"prompt_tokens": 17903, "prompt_tokens_details": {"cached_tokens": 17817}}
    }

    usage = reply_of("openai", body).usage

    assert (usage.input, usage.input - usage.cache_read, usage.output) == (17903, 86, None)


def test_cache_reads_and_writes_have_their_own_prices():
    body = spell("anthropic", Turn("Hi."), "m")
    body["usage"] = {
        "input_tokens": 2500,
        "cache_read_input_tokens": 41000,
        "cache_creation_input_tokens": 785,
        "output_tokens": 0,
    }

    assert cost_usd(reply_of("anthropic", body).usage, "claude-sonnet-4-5", "anthropic") == pytest.approx(0.02274375)
    body["usage"]["cache_creation"] = {"ephemeral_1h_input_tokens": 785}
    assert cost_usd(reply_of("anthropic", body).usage, "claude-sonnet-4-5", "anthropic") == pytest.approx(0.02451)


def test_an_unknown_price_or_count_is_not_zero():
    assert cost_usd(Usage(input=10, output=1), "command-a-plus-05-2026", "cohere") is None
    assert cost_usd(Usage(input=10), "gpt-4o", "openai") is None


def test_a_streams_counts_are_totals_not_additions(cassettes):
    usage = reply_of("anthropic", cassettes("anthropic")[561][0]["response"]).usage

    assert (usage.input, usage.output) == (17, 171)


def test_cohere_is_priced_on_billed_units(cassettes):
    usage = reply_of("cohere", cassettes("cohere")[21][0]["response"]).usage

    assert (usage.input, usage.output, usage.context) == (70, 1, 1478)
    assert cost_usd(usage, "command-a-03-2025", "cohere") == pytest.approx((70 * 2.5 + 10) / 1e6)


def test_anthropic_streams_add_up_to_what_the_sdk_makes_of_them(cassettes):
    streams = [
        e["response"]
        for exchanges in cassettes("anthropic").values()
        for e in exchanges
        if isinstance(e["response"], str)
    ]
    client = Provider(*map(Raw, streams)).client("anthropic")
    for stream in streams:
        with client.beta.messages.stream(model="m", max_tokens=1, messages=[]) as events:
            theirs = events.get_final_message()
        ours = reply_of("anthropic", stream)
        assert ours.message.text == "".join(block.text for block in theirs.content if block.type == "text")
        assert ours.finish_reason == theirs.stop_reason
        if ours.stop == "calls":
            assert [made.arguments for made in ours.message.calls] == [
                b.input for b in theirs.content if b.type == "tool_use"
            ]
    assert len(streams) > 200


def test_openai_streams_add_up_to_what_the_sdk_makes_of_them(cassettes):
    from openai._streaming import SSEDecoder
    from openai.lib.streaming.chat import ChatCompletionStreamState
    from openai.types.chat import ChatCompletionChunk

    streams = [
        e["response"] for exchanges in cassettes("openai").values() for e in exchanges if isinstance(e["response"], str)
    ]
    for stream in streams:
        state = ChatCompletionStreamState()
        for event in SSEDecoder().iter_bytes(httpx2.Response(200, text=stream + "\n\n").iter_bytes()):
            if event.data.startswith("{"):
                state.handle_chunk(ChatCompletionChunk.construct(**event.json()))
        theirs, ours = state.current_completion_snapshot.choices[0].message, reply_of("openai", stream).message
        assert ours.text == (theirs.content or theirs.refusal or "")
        made = [made.arguments for made in ours.calls if made.kind == "function"]
        assert made == [
            ToolCall.from_text("", "", made.function.arguments).arguments for made in theirs.tool_calls or []
        ]
    assert len(streams) > 150


def test_a_cost_that_a_gateway_states_on_anthropics_api_is_read():
    body = {"content": [], "stop_reason": "end_turn", "usage": {"input_tokens": 9, "output_tokens": 2, "cost": 0.031}}

    assert DIALECTS["anthropic"].read_reply(body).usage.cost == 0.031


def test_the_messages_that_a_compaction_repeats_are_not_the_models_turn():
    kept = {"type": "message", "role": "user", "content": "Where is parcel 7?"}
    output = [kept, {"type": "compaction", "id": "cmp_1", "encrypted_content": "sealed"}]

    reply = DIALECTS["openai-responses"].read_reply({"object": "response.compaction", "output": output})

    assert reply.message.text == ""
    assert reply.echo == output


@pytest.mark.parametrize(
    ("reason", "stop"),
    [
        ("stop", "answer"),
        ("EOS_TOKEN", "answer"),
        ("abort", "unfinished"),
        ("model_length", "truncated"),
        ("insufficient_system_resource", "provider_error"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "provider_error"),
    ],
)
def test_only_a_finish_reason_that_is_known_to_be_clean_makes_an_answer(reason, stop):
    assert reply_of("openai", spell("openai", Turn("The delay is", finish=reason), "m")).stop == stop


def test_an_unknown_status_or_reason_is_unclean_on_the_other_apis_too():
    response = spell("openai-responses", Turn("The delay is"), "m") | {"status": "aborted"}
    calling = spell("cohere", Turn("", [("refund", {})], finish="ABORTED"), "m")

    assert reply_of("openai-responses", response).stop == "unfinished"
    assert reply_of("cohere", calling).stop == "unfinished"


@pytest.mark.parametrize("api", ["openai", "openai-responses"])
def test_a_zero_that_cannot_be_true_is_an_unknown_count(api):
    assert reply_of(api, spell(api, Turn("Late.", tokens=(0, 5)), "m")).usage.input is None
    assert reply_of(api, spell(api, Turn("Late.", tokens=(5, 0)), "m")).usage.output is None
    assert reply_of(api, spell(api, Turn("", tokens=(5, 0)), "m")).usage.output == 0


@pytest.mark.parametrize("noise", ["ping", '{"cut": "of'])
def test_a_line_that_is_no_event_costs_no_other_on_a_server_without_blank_lines(noise):
    assert list(read_events(f'data: {{"n": 1}}\ndata: {noise}\ndata: {{"n": 2}}\ndata: {{"n": 3}}\n')) == [
        {"n": 1},
        {"n": 2},
        {"n": 3},
    ]


def test_an_event_can_be_spread_over_lines():
    assert list(read_events('data: {"all": [\ndata: {"n": 1},\ndata: {"n": 2}\ndata: ]}\n\n')) == [
        {"all": [{"n": 1}, {"n": 2}]}
    ]
