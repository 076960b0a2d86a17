"""Which run is in progress in this thread or task."""

import contextvars
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from opentelemetry import context, trace

from .recorder import Recorder

_current: contextvars.ContextVar[Recorder | None] = contextvars.ContextVar("runback_run", default=None)
_pauses: list[None] = []


def recorder() -> Recorder | None:
    """The run in progress. A forked child inherits its parent's, and may not write to it."""
    found = _current.get()
    return found if found and found.pid == os.getpid() else None


def enclosing() -> Recorder | None:
    """The run that a new one would be part of, even if it is another process's."""
    return _current.get()


def activate(run: Recorder | None) -> list[Any]:
    """Returns what `deactivate` needs."""
    root = run and run.spans and run.spans.root
    return [_current.set(run), root and context.attach(trace.set_span_in_context(root))]


def deactivate(tokens: list[Any]) -> None:
    # A generator that holds a scope open can be resumed in another context, where there is nothing to undo.
    with suppress(ValueError):
        _current.reset(tokens[0])
        if tokens[1]:
            context.detach(tokens[1])


@contextmanager
def active(run: Recorder | None) -> Iterator[None]:
    tokens = activate(run)
    try:
        yield
    finally:
        deactivate(tokens)


@contextmanager
def paused() -> Iterator[None]:
    """Nothing is recorded meanwhile, in any thread: for calls that reach no model."""
    _pauses.append(None)
    try:
        yield
    finally:
        _pauses.pop()


def is_paused() -> bool:
    return bool(_pauses)


def _expect_sub_runs() -> None:
    if forking := _current.get():  # its child's calls become sub-runs, of which it never hears
        forking.has_sub_runs = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_expect_sub_runs)
