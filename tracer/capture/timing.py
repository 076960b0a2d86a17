"""One tool call's span and its record."""

import time
from types import TracebackType
from typing import Self

from opentelemetry import context, trace

from ...runs.records import Source, ToolRan
from ...wire.jsontext import dumps
from ..never_raise import harmless
from .raised import as_data
from .recorder import Recorder, WaitingCall


class ToolTiming:
    """As a context manager it times a block, whose own spans nest under the call's. With no call it does nothing."""

    def __init__(
        self, recorder: Recorder | None = None, waiting: WaitingCall | None = None, *, writes: bool = False
    ) -> None:
        self._writes = writes
        self._recorder, self._waiting = recorder, waiting
        self._started = time.perf_counter()
        self._token = None
        self._is_text = False
        self._raised: bytes | None = None
        self.span = recorder and waiting and recorder.spans and recorder.spans.start_tool(waiting.step, waiting.call)

    def __enter__(self) -> Self:
        self.activate()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._token:
            context.detach(self._token)
        if isinstance(error, Exception):
            self.raised(error)
        self.finish(kind.__name__ if kind else None)

    def activate(self) -> None:
        if self.span:
            self._token = context.attach(trace.set_span_in_context(self.span))

    def returned(self, value: object) -> None:
        self._is_text = isinstance(value, str)
        if self._recorder and self._waiting:
            self._recorder.hold_returned(self._waiting, value)

    @harmless
    def raised(self, error: Exception) -> None:
        self._raised = dumps(as_data(error)) if self._waiting else None

    @property
    def elapsed_ms(self) -> float:
        return round((time.perf_counter() - self._started) * 1000, 2)

    @harmless
    def finish(
        self, error: str | None, result: str | None = None, source: Source | None = None, lender: str | None = None
    ) -> None:
        recorder, waiting, self._waiting = self._recorder, self._waiting, None
        if recorder is None or waiting is None:
            return
        ran = ToolRan(
            run=recorder.run_id,
            step=waiting.step,
            position=waiting.position,
            ms=self.elapsed_ms if source in (None, "live") else None,
            is_error=True if error else None,  # a tool that returned may still have reported an error in its result
            writes=self._writes,
            source=source,
            lender=lender,
            is_text=self._is_text,
        )
        recorder.add_tool_call(ran, self._raised)
        if self.span and recorder.spans:
            recorder.spans.end_tool(self.span, waiting.call, result, error)
