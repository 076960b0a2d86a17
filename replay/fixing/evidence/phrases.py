"""Putting evidence into a sentence."""

from collections.abc import Iterable, Sequence
from typing import Any

from ....wire.jsontext import readable


def quoted(value: Any) -> str:
    """In single quotes where it can be, since a description reaches the model as JSON, with each `"` escaped."""
    if isinstance(value, str) and "'" not in value:
        return f"'{value}'"
    return readable([value])[1:-1]


def listed(items: Sequence[str], last: str = "or") -> str:
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else "".join(items)


def sentences(parts: Iterable[str | None]) -> str:
    """The first is often a description as it stands, which may lack its full stop."""
    given = [part for part in parts if part and part.strip()]
    ended = [f"{part}." if part[-1].isalnum() else part for part in given[:-1]]
    return " ".join([*ended, *given[-1:]])
