"""Recording at the HTTP transport: the request's bytes as sent, the response's as the caller reads them."""

import base64
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from types import ModuleType
from typing import Any

from ...wire.jsontext import loads
from ..endpoints import KEPT_HEADERS, endpoint_at
from ..masking.redactor import note_credentials
from ..never_raise import harmless
from ..outgoing import Outgoing
from . import background, current, joining, scope
from .exchange import Exchange
from .recorder import Recorder

# True while Runback's own loop sends, which is recorded even through a client that was never passed to `record`.
own_call: ContextVar[bool] = ContextVar("runback_own_call", default=False)

at_first_call: list[Callable[[], object]] = []
_REDIRECTED = "runback.redirected"
_KEPT_HEADERS = frozenset(name.encode() for name in KEPT_HEADERS)
_SHORT_ERROR_BYTES = 65536


class RecordingTransport:
    """Stands in front of a transport of either HTTP library, sync or async."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def handle_request(self, request: Any) -> Any:
        if (exchange := _begin(request)) is None:
            return self._inner.handle_request(request)
        try:
            response = self._inner.handle_request(request)
        except BaseException as error:
            exchange.finish(error)
            raise
        _follow(exchange, request, response)
        return response

    async def handle_async_request(self, request: Any) -> Any:
        if (exchange := _begin(request)) is None:
            return await self._inner.handle_async_request(request)
        try:
            response = await self._inner.handle_async_request(request)
        except BaseException as error:
            exchange.finish(error)
            raise
        _follow(exchange, request, response)
        return response


def recording(transport: Any) -> RecordingTransport:
    return transport if isinstance(transport, RecordingTransport) else RecordingTransport(transport)


@harmless
def _begin(request: Any) -> Exchange | None:
    if current.is_paused():
        return None
    if redirected := request.extensions.get(_REDIRECTED):  # wherever it leads, it is the same step
        return redirected.recorder.begin(redirected.request, after=redirected)
    url = request.url
    if request.method != "POST" or not (endpoint := endpoint_at(url.scheme, url.netloc, url.raw_path)):
        return background.begin_fetch(url.raw_path)
    body = getattr(request, "_content", b"")  # an upload that is still a stream is no model call
    if not body.startswith(b"{"):
        return None
    raw_headers = request.headers.raw
    note_credentials(raw_headers)
    headers = {key.decode(): value.decode() for name, value in raw_headers if (key := name.lower()) in _KEPT_HEADERS}
    if recorder := current.recorder():
        exchange = _begin_in_run(recorder, Outgoing(endpoint, headers, body, recorder.last_request))
    else:
        exchange = joining.begin(endpoint, headers, body, scope.enclosing_id())
    while exchange and at_first_call:
        at_first_call.pop()()
    return exchange


def _begin_in_run(recorder: Recorder, request: Outgoing) -> Exchange | None:
    if not request.is_model_call:
        return None
    recorder.last_request = request
    return recorder.begin(request)


@harmless
def _follow(exchange: Exchange, request: Any, response: Any) -> None:
    exchange.status = response.status_code
    if response.has_redirect_location:
        request.extensions = {**request.extensions, _REDIRECTED: exchange}  # which the library copies to the next hop
    library = sys.modules[type(response).__module__.partition(".")[0]]
    if hasattr(response, "_content"):  # already read and decoded, as an in-process transport's can be
        exchange.chunks.append(response.content)
        exchange.decode = partial(readable_body, headers=response.headers)
        exchange.finish()
    else:
        # Reading the raw pairs once costs less than one of the library's lookups.
        headers = {name.lower(): value for name, value in response.headers.raw}
        if b"content-encoding" in headers or headers.get(b"content-type") != b"application/json":
            exchange.decode = partial(_decode, library, response.headers)
        if exchange.request.fields.get("stream") or exchange.request.endpoint.model:
            exchange.finish_by_exit()
        is_short_error = response.status_code >= 400 and 0 < int(headers.get(b"content-length", 0)) < _SHORT_ERROR_BYTES
        response.stream = _copier(library)(response.stream, exchange, drain=is_short_error)


def _decode(library: ModuleType, headers: Any, raw: bytes) -> bytes | str:
    if "content-encoding" in headers:
        decoded: list[bytes] = []
        with suppress(library.DecodingError):  # a compressed stream that was left early has no proper end
            decoded.extend(library.Response(200, headers=headers, stream=library.ByteStream(raw)).iter_bytes())
        raw = b"".join(decoded)
    return readable_body(raw, headers)


def readable_body(body: bytes, headers: Any) -> bytes | str:
    """Bedrock wraps Anthropic's events in binary frames; they are kept as the server-sent events that they hold."""
    if not body.startswith(b"\0") or "vnd.amazon.eventstream" not in headers.get("content-type", ""):
        return body
    from botocore.eventstream import EventStreamBuffer  # pyright: ignore[reportMissingImports]

    frames = EventStreamBuffer()
    frames.add_data(body)
    events = (
        base64.b64decode(payload["bytes"]) if "bytes" in payload else b'{"type":"error","error":%b}' % frame.payload
        for frame in frames
        if (payload := loads(frame.payload))
    )
    return "".join(f"event: {loads(event).get('type')}\ndata: {event.decode()}\n\n" for event in events)


@cache
def _copier(library: ModuleType) -> type:
    class Copier(library.SyncByteStream, library.AsyncByteStream):
        """Hands each chunk on at once. Finishes on close, since SDKs stop at a stream's last event, not its end."""

        def __init__(self, inner: Any, exchange: Exchange, drain: bool) -> None:
            self._inner, self._exchange = inner, exchange
            self._unread_error = drain  # an SDK that retries closes the response without reading why it failed

        def __iter__(self) -> Iterator[bytes]:
            self._unread_error = False
            keep = self._exchange.chunks.append
            try:
                for chunk in self._inner:
                    keep(chunk)
                    yield chunk
            except Exception as error:
                self._exchange.finish(error)
                raise

        async def __aiter__(self) -> AsyncIterator[bytes]:
            self._unread_error = False
            keep = self._exchange.chunks.append
            try:
                async for chunk in self._inner:
                    keep(chunk)
                    yield chunk
            except Exception as error:
                self._exchange.finish(error)
                raise

        def close(self) -> None:
            try:
                if self._unread_error:
                    with suppress(Exception):
                        self._exchange.chunks.extend(self._inner)
                self._exchange.finish()
            finally:
                self._inner.close()

        async def aclose(self) -> None:
            try:
                if self._unread_error:
                    with suppress(Exception):
                        self._exchange.chunks.extend([chunk async for chunk in self._inner])
                self._exchange.finish()
            finally:
                await self._inner.aclose()

        def __del__(self) -> None:
            self._exchange.finish()

    return Copier
