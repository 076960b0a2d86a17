"""Token counts, as OpenAI and the servers that copy it report them."""

from ..jsontext import Json, as_count, as_list, as_object
from ..reply import Usage


def read_usage(body: Json, given: str, made: str) -> Usage:
    """Both OpenAI APIs count alike, under other names. Cached tokens are part of the input."""
    usage = as_object(body.get("usage"))
    cache = as_object(usage.get(f"{given}_tokens_details"))
    tier = body.get("service_tier")
    return Usage(
        input=as_count(usage.get(f"{given}_tokens")),
        output=as_count(usage.get(f"{made}_tokens")),
        context=as_count(usage.get(f"{given}_tokens")),
        cache_read=as_count(cache.get("cached_tokens")),
        cache_write=as_count(cache.get("cache_write_tokens")),
        reasoning=as_count(as_object(usage.get(f"{made}_tokens_details")).get("reasoning_tokens")),
        web_searches=sum(item.get("type") == "web_search_call" for item in as_list(body.get("output"))) or None,
        tier={"service_tier": tier} if isinstance(tier, str) and tier not in ("default", "auto") else None,
    )


def write_usage(usage: Usage, given: str, made: str) -> Json | None:
    if usage.input is None and usage.output is None:
        return None
    return {
        f"{given}_tokens": usage.input,
        f"{made}_tokens": usage.output,
        f"{given}_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
    }
