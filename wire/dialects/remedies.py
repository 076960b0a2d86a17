"""Ways to change a request that a model would refuse. `refusals.py` says which model needs which."""

import hashlib
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import RunbackError
from ..jsontext import Json, as_list, as_number, as_object, as_text, readable, without
from ..messages import Text
from ..paths import value_at, with_value, without_path
from . import gemini_parts

if TYPE_CHECKING:
    from .base import Dialect


class Remedied(NamedTuple):
    body: Json
    kind: str
    detail: str


# Gives `None` for a request that does not need it.
Remedy = Callable[["Dialect", Json], Remedied | None]

_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_SCHEMA_CHILDREN = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "contains")
_SCHEMA_KEYWORDS = {
    *_SCHEMA_MAPS,
    *_SCHEMA_CHILDREN,
    *"""$schema $id $ref $anchor $comment $dynamicRef $dynamicAnchor type enum const title description default
    examples deprecated readOnly writeOnly format pattern minLength maxLength minimum maximum multipleOf
    exclusiveMinimum exclusiveMaximum minItems maxItems uniqueItems minContains maxContains required
    minProperties maxProperties propertyNames dependentRequired if then else unevaluatedItems
    unevaluatedProperties contentEncoding contentMediaType contentSchema""".split(),
}
_GEMINI_PLACEHOLDER = {"google": {"thought_signature": gemini_parts.PLACEHOLDER}}


# Fields


def drop(path: str) -> Remedy:
    def remedy(dialect: "Dialect", body: Json) -> Remedied | None:
        if value_at(body, path) is None:
            return None
        return Remedied(without_path(body, path), "dropped_parameter", f"`{path}` was left out")

    return remedy


def drop_item(path: str, item: str) -> Remedy:
    def remedy(dialect: "Dialect", body: Json) -> Remedied | None:
        items = as_list(value_at(body, path))
        if item not in items:
            return None
        kept = [other for other in items if other != item]
        return Remedied(with_value(body, path, kept or None), "dropped_parameter", f"{item} was left out of `{path}`")

    return remedy


def swap(path: str, **replacements: str) -> Remedy:
    def remedy(dialect: "Dialect", body: Json) -> Remedied | None:
        old = as_text(value_at(body, path))
        if old not in replacements:
            return None
        new = replacements[old]
        return Remedied(with_value(body, path, new), "adapted_parameter", f"`{path}` went from {old} to {new}")

    return remedy


def limit(path: str, least: float, most: float) -> Remedy:
    def remedy(dialect: "Dialect", body: Json) -> Remedied | None:
        old = value_at(body, path)
        if as_number(old) is None or least <= old <= most:
            return None
        new = min(max(old, least), most)
        return Remedied(with_value(body, path, new), "adapted_parameter", f"`{path}` went from {old} to {new}")

    return remedy


def shorten(path: str, most: int) -> Remedy:
    def remedy(dialect: "Dialect", body: Json) -> Remedied | None:
        items = as_list(value_at(body, path))
        if len(items) <= most:
            return None
        detail = f"only the first {most} entries of `{path}` were kept"
        return Remedied(with_value(body, path, items[:most]), "adapted_parameter", detail)

    return remedy


def rename(old: str, new: str) -> Remedy:
    def remedy(dialect: "Dialect", body: Json) -> Remedied | None:
        if body.get(old) is None:
            return None
        renamed = without(body, old) | {new: body.get(new) or body[old]}
        return Remedied(renamed, "adapted_parameter", f"`{old}` became `{new}`")

    return remedy


def unforce_tools(dialect: "Dialect", body: Json) -> Remedied | None:
    if dialect.tool_choice(body).mode != "required":
        return None
    return Remedied(dialect.unforced(body), "adapted_parameter", "the forced `tool_choice` became automatic")


# Reasoning


def think_adaptively(dialect: "Dialect", body: Json) -> Remedied:
    thinking = without(body["thinking"], "budget_tokens") | {"type": "adaptive"}
    return Remedied(body | {"thinking": thinking}, "adapted_parameter", "`thinking` on a token budget became adaptive")


def keep_budget_below_limit(dialect: "Dialect", body: Json) -> Remedied | None:
    most = as_number(body.get("max_tokens"))
    if most is None or most <= 1024:  # the least budget that Anthropic takes
        return None
    return limit("thinking.budget_tokens", 0, int(most) - 1)(dialect, body)


def think_adaptively_on_bedrock(dialect: "Dialect", body: Json) -> Remedied | None:
    fields = as_object(body.get("additionalModelRequestFields"))
    if value_at(fields, "thinking.type") != "enabled":
        return None
    remedied = think_adaptively(dialect, fields)
    return remedied._replace(body=body | {"additionalModelRequestFields": remedied.body})


def turn_reasoning_off(dialect: "Dialect", body: Json) -> Remedied:
    detail = f"`reasoning_effort` became none (--model openai-responses:{body['model']} keeps reasoning on)"
    return Remedied(body | {"reasoning_effort": "none"}, "adapted_parameter", detail)


def point_to_responses(dialect: "Dialect", body: Json) -> Remedied:
    raise RunbackError(
        f"{body['model']} takes no tools on Chat Completions, so nothing was sent.\n"
        f"Use the Responses API: --model openai-responses:{body['model']}"
    )


# Histories and tools


def drop_prefill(dialect: "Dialect", body: Json) -> Remedied | None:
    history = dialect.history(body)
    if not history:
        return None
    last = dialect.read_message(history[-1])
    is_paused = any(not hasattr(part, "text") for part in last.parts)  # a paused turn is sent back as it came
    if last.role != "assistant" or is_paused:
        return None
    detail = "the prefilled start of the answer was left out"
    return Remedied(dialect.with_history(body, history[:-1]), "dropped_content", detail)


def say_system_as_user(dialect: "Dialect", body: Json) -> Remedied | None:
    history: list[Any] = []
    for raw in dialect.history(body):
        message = dialect.read_message(raw)
        if message.role != "system":
            history.append(raw)
        elif text := "\n\n".join(part.text for part in message.parts if isinstance(part, Text)):
            history += dialect.write_text(text)
    if history == dialect.history(body):
        return None
    detail = "system messages in the history became user messages, with their text alone"
    return Remedied(dialect.with_history(body, history), "moved_content", detail)


def drop_plans(dialect: "Dialect", body: Json) -> Remedied | None:
    history = dialect.history(body)
    if not any(as_object(message).get("tool_plan") for message in history):
        return None
    body = dialect.with_history(body, [without(message, "tool_plan") for message in history])
    return Remedied(body, "dropped_content", "`tool_plan` was left out of the history")


def sign_calls(dialect: "Dialect", body: Json) -> Remedied | None:
    """Gemini signs only the first call of a turn."""
    history = [_with_signed_part(_with_signed_call(message)) for message in dialect.history(body)]
    if history == dialect.history(body):
        return None
    detail = "calls without a thought signature were given Google's placeholder"
    return Remedied(dialect.with_history(body, history), "adapted_content", detail)


def _with_signed_call(message: Any) -> Any:
    """On Chat Completions."""
    calls = as_list(as_object(message).get("tool_calls"))
    if not calls or value_at(calls[0], "extra_content.google.thought_signature"):
        return message
    return message | {"tool_calls": [calls[0] | {"extra_content": _GEMINI_PLACEHOLDER}, *calls[1:]]}


def _with_signed_part(message: Any) -> Any:
    """On Gemini's own API."""
    parts = list(gemini_parts.listed(gemini_parts.field(message, "parts")))
    first = next((index for index, part in enumerate(parts) if gemini_parts.field(part, "functionCall")), None)
    if first is None or gemini_parts.field(parts[first], "thoughtSignature"):
        return message
    parts[first] = parts[first] | {"thoughtSignature": gemini_parts.PLACEHOLDER_SIGNATURE}
    return message | {"parts": parts}


def shorten_call_ids(dialect: "Dialect", body: Json) -> Remedied | None:
    history: list[Any] = []
    for message in dialect.history(body):
        if calls := as_list(as_object(message).get("tool_calls")):
            message = message | {"tool_calls": [call | {"id": _nine_characters(call.get("id"))} for call in calls]}
        if "tool_call_id" in as_object(message):
            message = message | {"tool_call_id": _nine_characters(message["tool_call_id"])}
        history.append(message)
    if history == dialect.history(body):
        return None
    return Remedied(dialect.with_history(body, history), "rewritten_id", "call ids became nine letters or digits")


def _nine_characters(call_id: Any) -> str:
    if re.fullmatch(r"[a-zA-Z0-9]{9}", as_text(call_id)):
        return call_id
    return hashlib.sha256(readable(call_id).encode("utf-8", "replace")).hexdigest()[:9]


def drop_unknown_keywords(dialect: "Dialect", body: Json) -> Remedied | None:
    body = dialect.with_own_tools(body)
    losses: list[str] = []
    for slot in dialect.tool_slots(body):
        if removed := _remove_unknown_keywords(dialect.schema_of(slot.definition)):
            losses.append(f"{slot.definition.get('name')} lost the schema keywords {', '.join(sorted(removed))}")
    return Remedied(body, "adapted_schema", "; ".join(losses)) if losses else None


def _remove_unknown_keywords(schema: Any) -> set[str]:
    if isinstance(schema, list):
        return set().union(*map(_remove_unknown_keywords, schema))
    if not isinstance(schema, dict):
        return set()
    removed = schema.keys() - _SCHEMA_KEYWORDS
    for keyword in removed:
        del schema[keyword]
    children = [schema.get(keyword) for keyword in _SCHEMA_CHILDREN]
    children += [child for keyword in _SCHEMA_MAPS for child in as_object(schema.get(keyword)).values()]
    return removed | _remove_unknown_keywords(children)
