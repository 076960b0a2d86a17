"""Reading keywords whose types nobody has checked: those of a Python call, an edit file or a stored spec."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from ...wire.errors import RunbackError, unknown
from ...wire.jsontext import Json

MAX_DEPTH = 64

_T = TypeVar("_T")
Reader = Callable[[str, Any], _T]  # given a keyword's name and its value


class Keywords:
    """Hands out each keyword with its type checked. `None` counts as left out."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = given
        self._known: set[str] = set()

    def one(self, name: str, read: Reader[_T]) -> _T | None:
        self._known.add(name)
        value = self._given.get(name)
        return None if value is None else read(name, value)

    def many(self, name: str, read: Reader[_T]) -> tuple[_T, ...]:
        """A list, or one item that stands for a list of one."""
        items = self.one(name, _items) or ()
        return tuple(read(name, item) for item in items)

    def mapping(self, name: str, read: Reader[_T]) -> dict[str, _T]:
        given = self.one(name, _named_values) or {}
        return {key: read(f"{name}[{key[:80]!r}]", value) for key, value in given.items()}

    def refuse_others(self, kind: str = "option") -> None:
        for name in self._given:
            if name not in self._known:
                raise unknown(kind, str(name)[:80], self._known)


def wrong_type(name: str, expected: str, value: object) -> RunbackError:
    is_short = value is None or isinstance(value, bool | float) or (isinstance(value, str) and len(value) < 40)
    found = repr(value) if is_short else f"a value of type {type(value).__name__}"
    return RunbackError(f"{name} takes {expected}, not {found}.")


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, "text", value)
    return value


def switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(name, "True or False", value)
    return value


def json_value(name: str, value: object, depth: int = 0) -> Any:
    """A copy that holds only what JSON can."""
    if depth > MAX_DEPTH:
        raise RunbackError(f"{name} is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(value, Mapping):
        return {text(f"A key in {name}", key): json_value(name, item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(name, item, depth + 1) for item in value]
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise wrong_type(name, "JSON values", value)


def json_object(name: str, value: object) -> Json:
    if not isinstance(value, Mapping):
        raise wrong_type(name, "a JSON object", value)
    return json_value(name, value)


def without_unset(keywords: Json) -> Json:
    """Empty text stays, since it is an edit: no system prompt at all."""
    return {name: value for name, value in keywords.items() if value not in (None, [], {})}


def _items(name: str, value: object) -> list[Any]:
    is_call = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping)  # (tool, arguments)
    if is_call or isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return [value]
    return list(value)


def _named_values(name: str, value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise wrong_type(name, "a mapping", value)
    for key in value:
        if not text(f"A key of {name}", key):
            raise RunbackError(f"A key of {name} is empty.")
    return value
