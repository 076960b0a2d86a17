"""One HTTP attempt at a model call, from its request until the caller has read the response."""

import os
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry.trace import Span

from ...wire.jsontext import loads
from ..journal import writer
from ..never_raise import harmless
from ..outgoing import Outgoing
from .error_text import error_text

if TYPE_CHECKING:
    from .recorder import Recorder


class Exchange:
    """One HTTP attempt in flight. It collects the response as the caller reads it, and finishes once."""

    def __init__(self, recorder: "Recorder", request: Outgoing, step: int, attempt: int, span: Span | None) -> None:
        self.recorder, self.request, self.step, self.attempt, self.span = recorder, request, step, attempt, span
        self.started = time.perf_counter()
        self.status: int | None = None
        self.chunks: list[bytes] = []
        self.decode: Callable[[bytes], bytes | str] = bytes
        self._unfinished = {"it": True}

    def finish_by_exit(self) -> None:
        """A stream that the program neither finishes nor closes still counts, as far as it was read."""
        _streams.add(self)

    def finish(self, error: BaseException | None = None) -> None:
        if self._unfinished.pop("it", False):  # atomic, unlike testing and setting a flag
            writer.outside_writes(self._finish, error)

    @harmless
    def _finish(self, error: BaseException | None) -> None:
        if self.recorder.pid == os.getpid():
            body, self.chunks = self.decode(b"".join(self.chunks)) if self.chunks else None, []
            self.deliver(body, error and error_text(error))

    def deliver(self, body: bytes | str | None, error: str | None) -> None:
        self.recorder.finish(self, self.status, body, error)


def read_response(body: bytes | str | None) -> Any:
    """JSON as its value; a stream, or an error page, as text."""
    if not isinstance(body, bytes):
        return body
    try:
        value = loads(body)
    except (ValueError, RecursionError):
        value = None
    is_document = isinstance(value, dict | list) and "event_type" not in value  # one JSON line of a stream is not
    return value if is_document else body.decode("utf-8", "replace")


_streams: weakref.WeakSet[Exchange] = weakref.WeakSet()
writer.before_exit.append(lambda: [exchange.finish() for exchange in list(_streams)])
