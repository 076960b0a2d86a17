"""Fields of a request by dotted path, such as `reasoning.effort`."""

from collections.abc import Iterator
from typing import Any

from .jsontext import Json, as_object, without


def value_at(body: Json, path: str) -> Any:
    found: Any = body
    for key in path.split("."):
        found = as_object(found).get(key)
    return found


def with_value(body: Json, path: str, value: Any) -> Json:
    """A copy with the field set. `None` removes it."""
    key, _, rest = path.partition(".")
    if not rest:
        return without(body, key) if value is None else body | {key: value}
    if value is None and key not in body:
        return body
    return body | {key: with_value(as_object(body.get(key)), rest, value)}


def without_path(body: Json, path: str) -> Json:
    """A copy without the field, and without an object that held nothing else."""
    if value_at(body, path) is None:
        return body
    body = with_value(body, path, None)
    parent = path.rpartition(".")[0]
    if parent and not value_at(body, parent):
        return without_path(body, parent)
    return body


def paths_in(body: Json, depth: int) -> Iterator[str]:
    for key, value in body.items():
        yield key
        if depth > 1:
            yield from (f"{key}.{inner}" for inner in paths_in(as_object(value), depth - 1))
