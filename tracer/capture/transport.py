"""Recording at a transport of `httpx` or `httpx2`: the request's bytes as sent, the response's as the caller reads them."""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from types import ModuleType
from typing import Any

from ..never_raise import harmless
from . import entry, off_loop, proxied
from .exchange import Exchange

# True while Runback's own loop sends, which is recorded even through a client that was never passed to `record`.
own_call: ContextVar[bool] = ContextVar("runback_own_call", default=False)

_REDIRECTED = "runback.redirected"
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
        exchange = await off_loop.begin(partial(_begin, request), body_of(request))
        if exchange is None:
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


def body_of(request: Any) -> bytes:
    try:
        return request.content
    except RuntimeError:  # the library's RequestNotRead: an upload that is still a stream is no model call
        return b""


@harmless
def _begin(request: Any) -> Exchange | None:
    earlier = request.extensions.get(_REDIRECTED)
    url = str(request.url)
    exchange = entry.begin(request.method, url, request.headers.raw, body_of(request), after=earlier)
    if exchange and (marks := proxied.recorded_headers(url)):
        request.headers.update(marks)
    return exchange


@harmless
def _follow(exchange: Exchange, request: Any, response: Any) -> None:
    # Reading the raw pairs once costs less than one of the library's lookups.
    headers = {name.lower(): value for name, value in response.headers.raw}
    status = response.status_code
    exchange.respond(status, headers.get(b"content-type", b"").decode("latin-1"))
    if b"location" in headers and response.has_redirect_location:
        request.extensions = {**request.extensions, _REDIRECTED: exchange}  # which the library copies to the next hop
    if response.is_stream_consumed:  # already read and decoded, as an in-process transport's can be
        exchange.chunks.append(response.content)
        exchange.finish()
        return
    library = _library_of(type(response))
    if b"content-encoding" in headers:
        exchange.decompress = partial(decompress, library, response.headers)
    is_short_error = status >= 400 and 0 < int(headers.get(b"content-length", 0)) < _SHORT_ERROR_BYTES
    response.stream = _copier(library)(response.stream, exchange, drain=is_short_error)


@cache
def _library_of(response_type: type) -> ModuleType:
    return sys.modules[response_type.__module__.partition(".")[0]]


def decompress(library: ModuleType, headers: Any, raw: bytes) -> bytes:
    decoded: list[bytes] = []
    with suppress(library.DecodingError):  # a compressed stream that was left early has no proper end
        decoded.extend(library.Response(200, headers=headers, stream=library.ByteStream(raw)).iter_bytes())
    return b"".join(decoded)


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
                await off_loop.finish(self._exchange)
            finally:
                await self._inner.aclose()

        def __del__(self) -> None:
            self._exchange.finish()

    return Copier
