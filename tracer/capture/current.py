"""Which run is in progress in this thread or task."""

import contextvars
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import Struct
from opentelemetry import context, trace

from .recorder import Recorder


class _Active(Struct, frozen=True):
    run: Recorder | None
    # For a pool's task: the outermost run that had begun last when the task was submitted.
    newest_then: str | None = None


_current: contextvars.ContextVar[_Active | None] = contextvars.ContextVar("runback_run", default=None)
# The address of the Runback that is rerunning this program. That one records the calls, so this one does not.
RERUN_VARIABLE = "RUNBACK_RERUN"
_pauses: list[None] = [None] if os.environ.get(RERUN_VARIABLE) else []
_newest = ""


def recorder() -> Recorder | None:
    """The run in progress. A forked child inherits its parent's, and may not write to it."""
    found = enclosing()
    return found if found and found.pid == os.getpid() else None


def enclosing() -> Recorder | None:
    """The run that a new one would be part of, even if it is another process's."""
    if (found := _current.get()) is None or found.run is None:
        return None
    # A task that outlives its run may be a worker, which serves whichever run comes next.
    has_lapsed = found.newest_then is not None and found.run.has_ended and found.newest_then != _newest
    return None if has_lapsed else found.run


def newest() -> str:
    return _newest


def activate(run: Recorder | None, newest_then: str | None = None) -> list[Any]:
    """Returns what `deactivate` needs."""
    global _newest
    if run and newest_then is None and _current.get() is None:
        _newest = run.run_id
    root = run and run.spans and run.spans.root
    return [_current.set(_Active(run, newest_then)), root and context.attach(trace.set_span_in_context(root))]


def deactivate(tokens: list[Any]) -> None:
    # A generator that holds a scope open can be resumed in another context, where there is nothing to undo.
    with suppress(ValueError):
        _current.reset(tokens[0])
        if tokens[1]:
            context.detach(tokens[1])


@contextmanager
def active(run: Recorder | None, newest_then: str | None = None) -> Iterator[None]:
    tokens = activate(run, newest_then)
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
    if forking := enclosing():  # its child's calls become sub-runs, of which it never hears
        forking.has_sub_runs = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_expect_sub_runs)
