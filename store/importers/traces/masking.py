"""Masking a span's attributes, each as the field of a request that it stands for."""

from typing import Any

from ....tracer.masking.redactor import Redactor
from ....wire.jsontext import Json, dumps, loads, readable
from .attributes import parsed
from .tools import ARGUMENTS, RESULT

# These hold the application's own data, in which `name` or `id` is no part of a message's structure.
_OWN_DATA = {ARGUMENTS: "input", RESULT: "input", "ai.response.object": "arguments"}
# What these hold is text, even where it is JSON.
_TEXT_FIELDS = ("content", "text", "arguments", "description", "system_prompt")


def masked_attributes(mask: Redactor, attributes: Json) -> Json:
    """Where nothing had to change, the very object that was given."""
    text = dumps([_as_field(key, value) for key, value in attributes.items()])
    masked = mask.piece(text)
    if masked is text:
        return attributes
    found: Json = {}
    for (key, given), before, after in zip(attributes.items(), loads(text), loads(masked), strict=True):
        [value] = after.values()
        found[key] = given if after == before else _spelled_like(given, value)
    return found


def _as_field(key: str, value: Any) -> Json:
    """A flattened attribute is the field that its name ends in, which keeps a signature whole."""
    field = _OWN_DATA.get(key) or key.rpartition(".")[2]
    if field == "tools" and isinstance(value, list):  # the Vercel AI SDK has each one's JSON in a string
        return {field: list(map(_opened, value))}
    is_text = field in _TEXT_FIELDS or key in _OWN_DATA
    return {field: value if is_text else _opened(value)}


def _opened(value: Any) -> Any:
    """JSON in a string is masked by its structure, as a recorded body is."""
    return parsed(value) if isinstance(value, str) and value.startswith(("{", "[")) else value


def _spelled_like(given: Any, masked: Any) -> Any:
    """With JSON in strings again, where `given` has it so."""
    if isinstance(given, list) and isinstance(masked, list):
        return list(map(_spelled_like, given, masked))
    return readable(masked) if isinstance(given, str) else masked
