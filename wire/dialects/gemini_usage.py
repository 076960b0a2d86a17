"""Gemini's token counts."""

from ..jsontext import Json, as_count, as_list, as_object, as_text
from ..reply import Usage


def read_usage(body: Json, grounding: Json) -> Usage:
    counts = as_object(body.get("usageMetadata"))
    prompt = as_count(counts.get("promptTokenCount"))
    if prompt is None:
        return Usage()
    thoughts = as_count(counts.get("thoughtsTokenCount"))
    tier = as_text(counts.get("serviceTier") or counts.get("trafficType")).lower().removeprefix("on_demand_")

    def of_kind(modality: str, *fields: str) -> int | None:
        details = (as_object(detail) for field in fields for detail in as_list(counts.get(field)))
        return sum(as_count(one.get("tokenCount")) or 0 for one in details if one.get("modality") == modality) or None

    # A count of zero is left out. What built-in tools read, and thoughts, are billed but counted apart.
    return Usage(
        input=prompt + (as_count(counts.get("toolUsePromptTokenCount")) or 0),
        output=(as_count(counts.get("candidatesTokenCount")) or 0) + (thoughts or 0),
        context=prompt,
        cache_read=as_count(counts.get("cachedContentTokenCount")),
        reasoning=thoughts,
        input_audio=of_kind("AUDIO", "promptTokensDetails", "toolUsePromptTokensDetails"),
        output_audio=of_kind("AUDIO", "candidatesTokensDetails"),
        output_image=of_kind("IMAGE", "candidatesTokensDetails"),
        web_searches=_billed_searches(as_text(body.get("modelVersion")), grounding) or None,
        tier={"service_tier": tier} if tier in ("flex", "priority") else None,
    )


def _billed_searches(model: str, grounding: Json) -> int:
    """Before Gemini 3, a prompt that found something is billed once, however many searches it took."""
    queries = set(filter(None, map(as_text, as_list(grounding.get("webSearchQueries")))))
    if not model.removeprefix("models/").startswith(("gemini-1", "gemini-2")):
        return len(queries)
    has_found = any("web" in as_object(chunk) for chunk in as_list(grounding.get("groundingChunks")))
    return 1 if queries and has_found else 0


def write_usage(usage: Usage) -> Json:
    counts = {
        "promptTokenCount": usage.input,
        "candidatesTokenCount": None if usage.output is None else max(usage.output - (usage.reasoning or 0), 0),
        "thoughtsTokenCount": usage.reasoning,
        "cachedContentTokenCount": usage.cache_read,
    }
    return {name: count for name, count in counts.items() if count is not None}
