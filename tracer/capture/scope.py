"""`tracer.run`: the scope that makes the calls inside it one run."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar, cast

from ...runs.records import ReplayNote, new_run_id, now
from ...wire.reply import Failure
from .. import settings
from ..never_raise import harmless
from . import current, joining, propagation
from .identity import Conclusion, Identity
from .recorder import Recorder

_P = ParamSpec("_P")
_T = TypeVar("_T")


def enclosing_id() -> str | None:
    return outer.run_id if (outer := current.enclosing()) else None


class Scope:
    """What `tracer.run` returns: one run.

    Use it as a context manager, sync or async, or as a decorator that makes each call of a function a run. Its `id` is
    the run's.
    """

    def __init__(self, configured: settings.Settings | None = None, identity: Identity | None = None) -> None:
        self._settings, self._identity = configured, identity or Identity()
        self._conclusion: Conclusion | None = None
        self._tokens: list[Any] = []
        self.recorder: Recorder | None = None
        self.id = ""

    def fail(self, reason: str | None = None, *, failure: Failure = "check") -> None:
        """Fails the run without raising, for a wrong answer that no exception shows."""
        self.conclude(status="failed", failure=failure, detail=None if reason is None else str(reason))

    def conclude(
        self,
        *,
        status: str,
        failure: Failure | None = None,
        detail: str | None = None,
        replay: ReplayNote | None = None,
    ) -> None:
        """Says how the run ended. This still counts when it comes after the block."""
        self._conclusion = Conclusion(status=status, failure=failure, detail=detail, replay=replay)
        if self.recorder and self.recorder.has_ended and self.recorder.pid == os.getpid():
            harmless(self.recorder.end)(self._conclusion)

    def bind(self, function: Callable[_P, _T]) -> Callable[_P, _T]:
        """Carries the run into a thread of your own, which Python starts with an empty context."""

        @functools.wraps(function)
        def bound(*args: _P.args, **kwargs: _P.kwargs) -> _T:
            with current.active(self.recorder):
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def bound_coroutine(*args: _P.args, **kwargs: _P.kwargs) -> Any:
            with current.active(self.recorder):
                return await cast(Any, function)(*args, **kwargs)

        return cast(Any, bound_coroutine) if inspect.iscoroutinefunction(function) else bound

    def __enter__(self) -> Self:
        if self._tokens:
            raise RuntimeError("This run is already open. Call tracer.run() again for another.")
        self._open()
        self._tokens = current.activate(self.recorder)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        current.deactivate(self._tokens)
        self._tokens = []
        self._close(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: Callable[_P, _T]) -> Callable[_P, _T]:
        identity = replace(self._identity, name=self._identity.name or getattr(function, "__name__", None))
        fresh = functools.partial(Scope, self._settings, identity)
        called: Any = function

        def plain(*args: Any, **kwargs: Any) -> Any:
            with fresh():
                return called(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with fresh():
                return await called(*args, **kwargs)

        # A generator's run is current only while the generator itself runs, not while its consumer does.
        def generator(*args: Any, **kwargs: Any) -> Any:
            with fresh()._lifetime() as scope:
                inner = called(*args, **kwargs)
                resume, given = inner.send, None
                while True:
                    try:
                        with current.active(scope.recorder):
                            item = resume(given)
                    except StopIteration as stop:
                        return stop.value
                    try:
                        resume, given = inner.send, (yield item)
                    except BaseException as thrown:
                        resume, given = inner.throw, thrown

        async def async_generator(*args: Any, **kwargs: Any) -> Any:
            with fresh()._lifetime() as scope:
                inner = called(*args, **kwargs)
                resume, given = inner.asend, None
                while True:
                    try:
                        with current.active(scope.recorder):
                            item = await resume(given)
                    except StopAsyncIteration:
                        return
                    try:
                        resume, given = inner.asend, (yield item)
                    except BaseException as thrown:
                        resume, given = inner.athrow, thrown

        kinds = (
            (inspect.isasyncgenfunction, async_generator),
            (inspect.isgeneratorfunction, generator),
            (inspect.iscoroutinefunction, coroutine),
        )
        return functools.wraps(function)(next((wrapper for fits, wrapper in kinds if fits(function)), plain))  # type: ignore[return-value]

    def _open(self) -> None:
        self._conclusion = None
        self.recorder = self._start()
        self.id = self.recorder.run_id if self.recorder else new_run_id(now())

    @harmless
    def _start(self) -> Recorder | None:
        identity, outer = self._identity, current.enclosing()
        is_replay = bool(identity.replay_of)
        if current.is_paused() and not is_replay:
            return None
        propagation.install()
        if outer and not is_replay:
            outer.has_sub_runs = True
            identity = replace(identity, parent=outer.run_id, conversation=identity.conversation or outer.conversation)
        recorder = Recorder(self._settings or settings.current(), identity, outer)
        if not is_replay:
            recorder.on_finish = joining.await_results
        recorder.start()
        return recorder

    @harmless
    def _close(self, error: BaseException | None) -> None:
        if self.recorder and self.recorder.pid == os.getpid():
            if error is None or (isinstance(error, SystemExit) and not error.code) or self._conclusion:
                self.recorder.end(self._conclusion)
            else:
                self.recorder.end_with(error)

    @contextmanager
    def _lifetime(self) -> Iterator[Self]:
        self._open()
        try:
            yield self
        except BaseException as error:
            self._close(error)
            raise
        self._close(None)


def run(name: str | None = None, *, conversation: object = None, tags: Mapping[str, object] | None = None) -> Scope:
    """Makes the model calls inside a block, or inside each call of a function, one run.

    An exception fails the run, and is raised as usual. A run inside another is a run of its own, with the outer one as
    its parent. Give the turns of one conversation the same `conversation`. `tags` are for selecting runs later.
    """
    if callable(name):  # used as a decorator without parentheses
        return cast(Any, Scope()(name))
    return named(name, conversation, tags)


def named(
    name: object,
    conversation: object,
    tags: Mapping[str, object] | None,
    *,
    writes: Sequence[str] = (),
    span_default: settings.SpanContent = "names",
) -> Scope:
    identity = Identity(
        name=None if name is None else str(name),
        conversation=None if conversation is None else str(conversation),
        tags={str(key): str(value) for key, value in (tags or {}).items()},
        writes=writes,
        span_default=span_default,
    )
    return Scope(identity=identity)
