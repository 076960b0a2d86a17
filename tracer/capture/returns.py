"""What a function under `@tracer.tool` returned, where the program gave the model something else.

A program may reword a result, cut it or keep a part for itself. A rerun that handed it the model's text in place of the
function's value would make it crash, or reword the text a second time.
"""

from contextlib import suppress
from typing import Any

from ...runs.steps import as_value
from ...wire.jsontext import Json
from ...wire.messages import Text, ToolResult
from .code_calls import as_json

_SCALARS = (str, int, float, bool, type(None))


def may_be_kept(value: object) -> bool:
    return type(value) in (*_SCALARS, list, dict, tuple)


def unless_shown(value: Any, result: ToolResult) -> Json | None:
    """The value as it is stored. `None` if the result shows it, or if JSON could not give it back as it was."""
    if not all(isinstance(part, Text) for part in result.content) or _shows(result, value):
        return None
    with suppress(TypeError, RecursionError):
        if type(value) is not tuple:
            return {"result": value} if _is_json(value) else None
        # With LangChain's content and artifact, only the first goes to the model, so only it must be exact.
        if _is_json(list(value)) or (_is_json(value[0]) and _shows(result, value[0])):
            return {"result": as_json(value), "is_tuple": True}
    return None


def _shows(result: ToolResult, value: Any) -> bool:
    return value == (result.text if isinstance(value, str) else as_value(result.text))


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    return all(map(_is_json, value)) if type(value) is list else type(value) in _SCALARS
