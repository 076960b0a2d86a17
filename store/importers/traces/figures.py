"""The tokens, cost, model and reply id that a span states."""

from msgspec.structs import replace

from ....wire.dialects.openai_usage import reconciled
from ....wire.jsontext import Json, as_count, as_number, as_object
from ....wire.reply import Usage
from ..drafts import bare_model
from .attributes import first, first_text, parsed

_COUNTS = {
    "input": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "input_tokens",
    ),
    "output": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
        "output_tokens",
    ),
    "reasoning": (
        "gen_ai.usage.reasoning.output_tokens",
        "gen_ai.usage.reasoning_tokens",
        "llm.usage.reasoning_tokens",
        "llm.token_count.completion_details.reasoning",
        "ai.usage.reasoningTokens",
        "ai.usage.outputTokenDetails.reasoningTokens",
    ),
    "total": (
        "gen_ai.usage.total_tokens",
        "llm.usage.total_tokens",
        "llm.token_count.total",
        "ai.usage.totalTokens",
        "total_tokens",
    ),
    "context": ("runback.context_tokens",),
    "cache_read": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.cachedInputTokens",
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "cache_read_input_tokens",
    ),
    "cache_write": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
        "cache_creation_input_tokens",
    ),
}
_COSTS = ("gen_ai.usage.cost", "gen_ai.usage.total_cost", "gen_ai.cost.total_cost", "llm.cost.total", "operation.cost")
_MODELS = ("gen_ai.request.model", "llm.request.model_name", "llm.model_name", "mlflow.llm.model", "ai.model.id")
# MLflow has its counts, under the names without a prefix, in one attribute.
_MLFLOW_COUNTS, _MLFLOW_COST = "mlflow.chat.tokenUsage", "mlflow.llm.cost"
# Backwards, so that of two attributes for one count the first has the last word.
_COUNT_NAMES = {key: name for name, keys in _COUNTS.items() for key in reversed(keys)}
FIGURE_ATTRIBUTES = (*_COUNT_NAMES, *_COSTS, _MLFLOW_COUNTS, _MLFLOW_COST)


def usage_of(attributes: Json) -> Usage:
    known = attributes | as_object(parsed(attributes.get(_MLFLOW_COUNTS)))
    counts = {name: as_count(parsed(known[key])) for key, name in _COUNT_NAMES.items() if known.get(key) is not None}
    total = counts.pop("total", None)
    usage = reconciled(Usage(**counts), total)  # type: ignore[arg-type]
    cached = (usage.cache_read or 0) + (usage.cache_write or 0)
    # The conventions count the cache as input. A smaller count can only be Anthropic's own, which does not.
    return replace(usage, input=usage.input + cached) if usage.input is not None and usage.input < cached else usage


def cost_of(attributes: Json) -> float | None:
    """In dollars."""
    stated = first(attributes, *_COSTS)
    if stated is None:
        stated = as_object(parsed(attributes.get(_MLFLOW_COST))).get("total_cost")
    cost = as_number(parsed(stated))
    return cost if cost is not None and cost >= 0 else None


def model_of(attributes: Json) -> str | None:
    return bare_model(first_text(attributes, *_MODELS, "gen_ai.response.model"))


def response_id(attributes: Json) -> str | None:
    return first_text(attributes, "gen_ai.response.id", "ai.response.id") or None
