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


LOG_FORMATS = [LogFormat(module.recognises, module.read) for module in (claude_code, codex)]
