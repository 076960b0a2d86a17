"""One HTTP attempt at a model call, from its request until the caller has read the response."""

import os
import threading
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
        self.decompress: Callable[[bytes], bytes] = bytes  # for chunks that still have a content encoding
        self._content_type = ""
        self._finished = threading.Lock()  # held from the first `finish` on

    def respond(self, status: int, content_type: str) -> None:
        """The response has begun. A stream that the program never finishes or closes counts as far as it was read."""
        self.status, self._content_type = status, content_type
        if self.request.is_streamed:
            _streams.add(self)

    def finish(self, error: BaseException | None = None) -> None:
        if self._finished.acquire(blocking=False):
            writer.outside_writes(self._finish, error)

    @harmless
    def _finish(self, error: BaseException | None) -> None:
        if self.recorder.pid != os.getpid():
            return
        chunks, self.chunks = self.chunks, []
        body = None
        if chunks:
            body = self.request.dialect.readable_response(self.decompress(b"".join(chunks)), self._content_type)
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
    is_document = isinstance(value, (dict, list)) and "event_type" not in value  # one JSON line of a stream is not
    return value if is_document else body.decode("utf-8", "replace")


def _finish_streams() -> None:
    for exchange in list(_streams):
        exchange.finish()


_streams: weakref.WeakSet[Exchange] = weakref.WeakSet()
writer.before_exit.append(_finish_streams)
