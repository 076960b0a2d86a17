"""Tokens and costs are right or unknown, however a server counts. No client here connects: the transport is in process."""

import random

import pytest
from genai_prices.data_snapshot import get_snapshot
from providers import Provider, Raw, call, say, spell, sse

from runback import tracer
from runback.wire.dialects import DIALECTS

LOCAL, XAI, OPENAI = "http://localhost:11434/v1", "https://api.x.ai/v1", "https://api.openai.com/v1"
OPENROUTER, GEMINI = "https://openrouter.ai/api/v1", "https://generativelanguage.googleapis.com/v1beta/openai"
GROQ, AZURE = "https://api.groq.com/openai/v1", "https://shop.openai.azure.com/openai/v1"
PLAIN = {"prompt_tokens": 1000, "completion_tokens": 30, "total_tokens": 1030}
GROK = PLAIN | {"completion_tokens": 20, "total_tokens": 3020, "completion_tokens_details": {"reasoning_tokens": 2000}}
AUDIO = {
    "prompt_tokens": 1100,
    "completion_tokens": 600,
    "prompt_tokens_details": {"audio_tokens": 1000},
    "completion_tokens_details": {"audio_tokens": 500},
}


def client_at(base_url, *bodies):
    remaining = list(bodies)
    return Provider(lambda _: Raw(remaining.pop(0))).client("openai").with_options(base_url=base_url)


@pytest.fixture
def step(store):
    """Records one call, and gives its row."""

    def record(base_url, model, usage, requested=None, body=None):
        body = body or spell("openai", say("Hi."), model) | {"usage": usage}
        client = tracer.record(client_at(base_url, body))
        asked = {"model": requested or model, "messages": [{"role": "user", "content": "Hi"}]}
        list(client.chat.completions.create(**asked, stream=isinstance(body, str)))
        [row] = store.sql("SELECT * FROM steps")
        assert store.load("last").steps[0].cost_usd == row["cost_usd"]
        return row

    return record


@pytest.mark.parametrize(
    ("base_url", "model", "usage", "output", "cost"),
    [
        (XAI, "grok-4", GROK, 2020, 0.0333),
        (XAI, "grok-4", GROK | {"total_tokens": None}, 2020, 0.0333),
        (LOCAL, "grok-4", GROK | {"completion_tokens": 2020}, 2020, 0.0333),
        (GEMINI, "gemini-2.5-flash", PLAIN | {"total_tokens": 1500}, 500, 0.0003 + 0.00125),
        (GEMINI, "models/gemini-2.5-flash", {"prompt_tokens": 1000, "total_tokens": 1500}, 500, 0.0003 + 0.00125),
    ],
)
def test_reasoning_is_output_once_wherever_it_is_counted(base_url, model, usage, output, cost, step):
    row = step(base_url, model, usage)

    assert row["output_tokens"] == output
    assert row["cost_usd"] == pytest.approx(cost)


def test_a_cache_that_is_counted_apart_is_input_and_not_thinking(step):
    row = step(LOCAL, "claude-sonnet-4-6", PLAIN | {"cache_read_input_tokens": 9000, "total_tokens": 10030})

    assert row["input_tokens"] == 10_000
    assert row["output_tokens"] == 30
    assert row["cost_usd"] == pytest.approx((1000 * 3 + 9000 * 0.3 + 30 * 15) / 1e6)


@pytest.mark.parametrize("field", ["prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens"])
def test_cache_hits_are_read_under_each_servers_name(field, step):
    row = step(LOCAL, "gpt-4o", PLAIN | {field: 800})

    assert row["cache_read_tokens"] == 800
    assert row["cost_usd"] == pytest.approx((200 * 2.5 + 800 * 1.25 + 30 * 10) / 1e6)


def test_audio_has_its_own_rates(step):
    assert step(OPENAI, "gpt-audio", AUDIO)["cost_usd"] == pytest.approx(0.06525)


def test_more_audio_than_tokens_has_no_price(step):
    assert step(OPENAI, "gpt-audio", AUDIO | {"prompt_tokens": 10})["cost_usd"] is None


def test_audio_without_a_rate_is_not_priced_as_text(step):
    assert step(OPENAI, "gpt-4o-audio-preview", AUDIO)["cost_usd"] is None


@pytest.mark.parametrize(
    ("stated", "cost"),
    [
        ({"cost": 0.0228}, 0.0228),
        ({"cost": 0}, 0),
        ({"cost": {"total_cost": 0.0228}}, 0.0228),
        ({"cost_in_usd_ticks": 228_000_000}, 0.0228),
        ({"cost": 0.02, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.02}}, 0.02),
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, 0.021),
        ({"cost": 0, "is_byok": True}, 0.0028),
        ({"cost": -1}, 0.0028),
        ({"cost": "a lot"}, 0.0028),
    ],
)
def test_a_stated_cost_goes_before_the_list_price(stated, cost, step):
    assert step(LOCAL, "gpt-4o", PLAIN | stated)["cost_usd"] == pytest.approx(cost)


@pytest.mark.parametrize(
    "model", ["deepseek-r1:8b", "deepseek-r1", "gpt-oss-120b", "mistral-small", "kimi-k2.5", "glm-4.5", "command-r"]
)
@pytest.mark.parametrize("base_url", [LOCAL, "https://shop--vllm-serve.modal.run/v1"])
def test_open_weights_on_a_private_host_are_unpriced(base_url, model, step):
    row = step(base_url, model, PLAIN)

    assert row["input_tokens"] == 1000
    assert row["cost_usd"] is None


@pytest.mark.parametrize(
    ("base_url", "model"),
    [
        (LOCAL, "gpt-4o"),
        (LOCAL, "anthropic/claude-sonnet-4-6"),
        (LOCAL, "deepseek-chat"),
        (LOCAL, "mistral-large-latest"),
        (GROQ, "openai/gpt-oss-120b"),
        (OPENROUTER, "deepseek/deepseek-r1"),
    ],
)
def test_a_gateway_to_a_closed_model_and_a_known_seller_are_priced(base_url, model, step):
    assert step(base_url, model, PLAIN)["cost_usd"] > 0


def test_a_seller_does_not_charge_the_makers_price_for_open_weights(step):
    assert step(GROQ, "deepseek-r1", PLAIN)["cost_usd"] is None


@pytest.mark.parametrize(("answered", "cost"), [("gpt-4o-mini-2024-07-18", 0.000168), ("gpt-4o-prod", None)])
def test_an_azure_deployment_is_priced_only_by_the_model_behind_it(answered, cost, step):
    assert step(AZURE, answered, PLAIN, requested="gpt-4o-prod")["cost_usd"] == pytest.approx(cost)


def test_zeros_from_a_server_that_does_not_count_are_unknown(step):
    row = step(LOCAL, "gpt-4o", dict.fromkeys(PLAIN, 0))

    assert row["input_tokens"] is None
    assert row["cost_usd"] is None


LAST = {"index": 0, "delta": {"content": "Hi."}, "finish_reason": "stop"}


@pytest.mark.parametrize(
    "chunk", [{"choices": [LAST], "x_groq": {"usage": PLAIN}}, {"choices": [LAST | {"usage": PLAIN}]}]
)
def test_a_streams_counts_are_found_where_groq_and_moonshot_put_them(chunk, step):
    assert step(LOCAL, "gpt-4o", None, body=sse(chunk))["cost_usd"] == pytest.approx(0.0028)


def test_a_running_count_is_not_the_output_of_a_stream_that_broke_off(step):
    row = step(LOCAL, "gpt-4o", None, body=sse({"choices": [LAST | {"finish_reason": None}], "usage": PLAIN}))

    assert row["input_tokens"] == 1000
    assert row["output_tokens"] is None


def test_counts_agree_with_every_chat_extractor_of_genai_prices():
    chance, compared = random.Random(0), 0
    for seller in get_snapshot().providers:
        for extractor in (found for found in seller.extractors or () if found.api_flavor == "chat"):
            usage = {}
            for mapping in extractor.mappings:
                *outer, field = [mapping.path] if isinstance(mapping.path, str) else mapping.path
                holder = usage.setdefault(outer[0], {}) if outer else usage
                holder[field] = chance.randrange(1, 99) + (1000 if field in PLAIN else 0)
            body = spell("openai", say("Hi."), "m") | {"usage": usage}
            _, theirs = extractor.extract(body)
            usage["total_tokens"] = theirs.input_tokens + theirs.output_tokens

            ours = DIALECTS["openai"].read_reply(body).usage

            assert ours.input == theirs.input_tokens, seller.id
            assert ours.output == theirs.output_tokens, seller.id
            assert (ours.cache_read or 0) == theirs.reported_value("cache_read_tokens"), seller.id
            assert (ours.cache_write or 0) == theirs.reported_value("cache_write_tokens"), seller.id
            compared += 1
    assert compared > 20


def agent_at(base_url, model, usage, **limits):
    bodies = [spell("openai", turn, model) | {"usage": usage} for turn in (call("look"), say("Done."))]
    tools = [tracer.Tool(lambda: "ok", name="look")]
    return tracer.Agent(client_at(base_url, *bodies), model=model, tools=tools, **limits)


@pytest.mark.parametrize(
    ("base_url", "model", "usage", "said"),
    [
        (XAI, "grok-4", GROK, r"\$0.0333 was spent"),
        (LOCAL, "gpt-4o", PLAIN | {"cost": 0.0228}, r"\$0.0228 was spent"),
        (LOCAL, "gpt-4o-audio-preview", AUDIO, "could not be priced"),
    ],
)
def test_a_budget_is_kept_at_the_price_that_is_stored(base_url, model, usage, said):
    with pytest.raises(tracer.RunFailed, match=said):
        agent_at(base_url, model, usage, max_cost=0.02).run("Look.")


def test_a_budget_needs_a_price_at_the_clients_own_endpoint():
    assert agent_at(GROQ, "llama-3.3-70b-versatile", PLAIN, max_cost=1).run("Look.").text == "Done."
    with pytest.raises(ValueError, match="no known price"):
        agent_at(LOCAL, "deepseek-r1:8b", PLAIN, max_cost=1)
