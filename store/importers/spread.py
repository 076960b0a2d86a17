"""Formats in which a run is spread over many records, and so over lines and files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ...wire.errors import BadRecord
from .drafts import Draft, Supplied

Part = TypeVar("Part")


@dataclass(frozen=True)
class SpreadFormat(Generic[Part]):
    """`import` gathers the parts of all its files by their trace, and reads each trace at the end."""

    recognises: Callable[[Any], bool]  # a file's document, or an item of a file's array
    parts: Callable[[Any], Iterable[tuple[str, Part] | BadRecord]]  # each with its trace's id
    read: Callable[[list[Part], Supplied], list[Draft]]  # none, for a trace that holds no model call
