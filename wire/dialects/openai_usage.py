"""Token counts and stated costs, as OpenAI and the servers that copy it report them.

The recorder reads these on every call and cannot wait for genai-prices to load, so its extractors are not used here.
A test holds this reader to all of them.
"""

from typing import Any

from msgspec.structs import replace

from ..jsontext import Json, as_count, as_list, as_number, as_object
from ..reply import Usage

_TICKS_PER_DOLLAR = 10**10  # xAI's unit


def read_usage(body: Json, given: str, made: str, *, has_output: bool = False) -> Usage:
    """Both OpenAI APIs count alike, under other names. Cached tokens are part of the input."""
    usage = as_object(body.get("usage")) or as_object(as_object(body.get("x_groq")).get("usage"))
    read, written = as_count(usage.get(f"{given}_tokens")), as_count(usage.get(f"{made}_tokens"))
    if read == 0 and not written:  # a server that does not count fills in zeros
        return Usage(cost=stated_cost(usage))
    if read == 0:  # and some fill in only the count that they lack
        read = None
    if written == 0 and has_output:
        written = None
    of_input = as_object(usage.get(f"{given}_tokens_details"))
    of_output = as_object(usage.get(f"{made}_tokens_details"))
    tier = body.get("service_tier")
    counted = Usage(
        input=read,
        output=written,
        context=read,
        cache_read=_count(
            of_input.get("cached_tokens"),
            of_input.get("cache_read_input_tokens"),  # Perplexity
            usage.get("prompt_cache_hit_tokens"),  # DeepSeek
            usage.get("cache_read_input_tokens"),  # gateways in front of Claude
            usage.get("num_cached_tokens"),  # Mistral
            usage.get("cached_tokens"),  # Moonshot, Together
        ),
        cache_write=_count(of_input.get("cache_write_tokens"), usage.get("cache_creation_input_tokens")),
        reasoning=_count(of_output.get("reasoning_tokens"), usage.get("reasoning_tokens")),
        input_audio=as_count(of_input.get("audio_tokens")) or None,
        output_audio=as_count(of_output.get("audio_tokens")) or None,
        output_image=as_count(of_output.get("image_tokens")) or None,
        web_searches=sum(as_object(item).get("type") == "web_search_call" for item in as_list(body.get("output")))
        or None,
        tier={"service_tier": tier} if isinstance(tier, str) and tier not in ("default", "auto") else None,
        cost=stated_cost(usage),
    )
    return reconciled(counted, as_count(usage.get("total_tokens")))


def reconciled(usage: Usage, total: int | None) -> Usage:
    """Puts back what a server counts in its total, but in neither its input nor its output."""
    if usage.input is None:
        return usage
    output, reasoning = usage.output or 0, usage.reasoning or 0
    if not total:
        is_apart = usage.output is not None and reasoning > output
        return replace(usage, output=output + reasoning) if is_apart else usage
    missing = total - usage.input - output
    if missing <= 0:
        return usage
    cached = (usage.cache_read or 0) + (usage.cache_write or 0)
    if missing == cached and missing != reasoning:  # the cache is counted apart, as Anthropic's own API does
        thought = 0
    elif reasoning:  # xAI's is counted apart. Any more is input, such as what Gemini's built-in tools read.
        thought = reasoning if missing >= reasoning else 0
    elif usage.output is None:
        return replace(usage, output=missing)
    else:  # Gemini's thinking is only in the total
        thought = missing
    read = usage.input + missing - thought
    return replace(usage, input=read, context=read, output=output + thought, reasoning=thought or usage.reasoning)


def stated_cost(usage: Json) -> float | None:
    """The dollars that the server says the call cost."""
    ticks = _amount(usage.get("cost_in_usd_ticks"))
    if ticks is not None:
        return ticks / _TICKS_PER_DOLLAR
    cost = usage.get("cost")
    if isinstance(cost, dict):  # Perplexity
        return _amount(cost.get("total_cost"))
    if usage.get("is_byok") is not True:
        return _amount(cost)
    # With the customer's own key, OpenRouter's `cost` is only its fee, and the provider bills the rest.
    upstream = _amount(as_object(usage.get("cost_details")).get("upstream_inference_cost"))
    return upstream + (_amount(cost) or 0) if upstream else None


def write_usage(usage: Usage, given: str, made: str) -> Json | None:
    if usage.input is None and usage.output is None:
        return None
    return {
        f"{given}_tokens": usage.input,
        f"{made}_tokens": usage.output,
        f"{given}_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
    }


def _count(*spellings: Any) -> int | None:
    """One count that has several names. A gateway can leave OpenAI's at zero and fill in another."""
    found = None
    for value in spellings:
        if value is not None and not found:
            found = as_count(value)
    return found


def _amount(value: Any) -> float | None:
    number = as_number(value)
    return number if number is not None and number >= 0 else None
