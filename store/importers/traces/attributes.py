"""The ways in which spans hold structured values."""

from typing import Any

from ....wire.jsontext import Json, as_list, as_object, as_text, loads


def parsed(value: Any) -> Any:
    """Structured values arrive as JSON text or as they are."""
    try:
        return loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def first(attributes: Json, *keys: str) -> Any:
    for key in keys:
        if (value := attributes.get(key)) is not None:
            return value
    return None


def first_text(attributes: Json, *keys: str) -> str:
    """MLflow writes even a name as JSON."""
    for key in keys:
        if key in attributes and (text := as_text(attributes[key]).strip('"')):
            return text
    return ""


def unflattened(attributes: Json, prefix: str) -> list[Json]:
    """The list that `prefix.0.key`, `prefix.1.key.inner` and so on spell out."""
    tree: Json = {}
    start = f"{prefix}."
    for key, value in attributes.items():
        if key.startswith(start):
            *path, last = key[len(start) :].split(".")
            holder = tree
            for name in path:
                holder = as_object(holder.setdefault(name, {}))
            holder[last] = value
    return [as_object(entry) for entry in numbered(tree)]


def numbered(value: Any) -> list[Any]:
    """A list, which may be JSON text or an object with numbers for keys."""
    if not isinstance(value, dict):
        return as_list(parsed(value))
    return [value[key] for key in sorted((key for key in value if key.isdecimal()), key=int)]
