"""JSON that survives what models really write, such as half of a surrogate pair."""

import json
from typing import Any

import msgspec

from .errors import RunbackError

Json = dict[str, Any]

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_encode_spaced = json.JSONEncoder(ensure_ascii=False).encode


def loads(text: bytes | str) -> Any:
    try:
        return _decode(text)
    except ValueError:  # msgspec refuses lone surrogates
        return json.loads(text)


def dumps(value: Any, *, sort: bool = False) -> bytes:
    try:
        return _encode_sorted(value) if sort else _encode(value)
    except UnicodeEncodeError:  # Python's escape for a lone surrogate is also JSON's
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort, default=msgspec.to_builtins)
        return text.encode("utf-8", "backslashreplace")


def json_or_text(given: str, what: str) -> Any:
    """What someone typed: JSON if it is that, else text, unless it begins like JSON."""
    try:
        return loads(given)
    except (ValueError, RecursionError) as error:
        if given.lstrip().startswith(("{", "[", '"')):
            raise RunbackError(f"{what} is not valid JSON: {error}") from None
        return given


def readable(value: Any) -> str:
    """A value as a model or a person reads it: text as it is, anything else as JSON."""
    return value if isinstance(value, str) else _encode_spaced(value)


def parse_object(text: str) -> Json | None:
    if not text.lstrip().startswith("{"):
        return None
    try:
        return loads(text)
    except (ValueError, RecursionError):
        return None


def canonical(value: Any) -> str:
    """Equal for equal JSON values: key order is ignored, 1 equals 1.0, and `true` does not equal 1."""
    return json.dumps(_whole_floats_as_ints(value), sort_keys=True, separators=(",", ":"))


def _whole_floats_as_ints(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_floats_as_ints(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_floats_as_ints(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int | None:
    """A token count, which Cohere sends as a float."""
    return int(value) if type(value) in (int, float) and 0 <= value < 2**53 else None


def as_number(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and abs(value) < 2**53 else None


def without(body: Json, *keys: str) -> Json:
    return {key: value for key, value in body.items() if key not in keys}
