"""The logs that coding agents keep, in which a whole file is one session."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ....wire.jsontext import Json
from ..drafts import Draft, Supplied
from . import claude_code, codex
from .threads import Claim

__all__ = ["LOG_FORMATS", "Claim", "LogFormat"]


class LogFormat(NamedTuple):
    recognises: Callable[[Any], bool]  # a line
    read: Callable[[Iterable[Json], Supplied, Claim], Iterator[Draft]]
    can_join: bool  # each line names the one before, so a session may be split over files that overlap


LOG_FORMATS = [
    LogFormat(claude_code.recognises, claude_code.read, can_join=True),
    LogFormat(codex.recognises, codex.read, can_join=False),
]
