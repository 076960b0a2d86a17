"""Tracing never harms the agent: a failure inside Runback is logged once and goes no further."""

import functools
import logging
from collections.abc import Callable
from typing import ParamSpec, TypeVar

log = logging.getLogger("runback")

_P = ParamSpec("_P")
_T = TypeVar("_T")
_reported: set[object] = set()


def report_once(kind: object, message: str, *, traceback: bool = False) -> None:
    if kind not in _reported:
        _reported.add(kind)
        log.error("Runback: %s", message, exc_info=traceback)


def harmless(function: Callable[_P, _T]) -> Callable[_P, _T | None]:
    @functools.wraps(function)
    def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _T | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            message = f"{function.__qualname__} failed; the agent goes on, and this is not logged again."
            report_once((function, type(error)), message, traceback=True)
            return None

    return guarded
