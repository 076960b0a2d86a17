"""Recording in front of urllib3 and aiohttp, which boto3 and google-genai send with, as the caller reads a response."""

from collections.abc import AsyncIterator, Iterator, Mapping, MutableMapping
from typing import Any

from ..never_raise import harmless
from . import entry, proxied
from .exchange import Exchange


@harmless
def begin(method: str, url: str, headers: MutableMapping[str, Any], body: object) -> Exchange | None:
    """As `entry.begin`, for headers and a body that may be text. It may add a header."""
    if not isinstance(body, str | bytes):  # an upload
        return None
    pairs = [(_as_bytes(name), _as_bytes(value)) for name, value in headers.items()]
    exchange = entry.begin(method.upper(), url, pairs, _as_bytes(body))
    if exchange:
        headers.update(proxied.recorded_headers(url))
    return exchange


def text_headers(headers: Mapping[str, Any]) -> dict[str, str]:
    return {name: _as_bytes(value).decode("latin-1") for name, value in headers.items()}


def _as_bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()


class _Copier:
    def __init__(self, inner: Any, exchange: Exchange) -> None:
        self._inner, self._exchange = inner, exchange

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __del__(self) -> None:
        self._exchange.finish()


class Urllib3Copier(_Copier):
    """Stands in for a urllib3 response."""

    def __init__(self, inner: Any, exchange: Exchange, ending: bytes) -> None:
        super().__init__(inner, exchange)
        self._ending = ending

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        """Hands each chunk on at once, but for the one with `ending`, which waits for the few bytes that follow it.

        Programs stop reading there, before the token counts, and leave the stream open.
        """
        chunks, keep = self._inner.stream(*args, **kwargs), self._exchange.chunks.append
        held: list[bytes] = []
        tail = b""
        try:
            for chunk in chunks:
                keep(chunk)
                if held or self._ending in tail + chunk:
                    held.append(chunk)
                else:
                    tail = (tail + chunk)[-len(self._ending) :]
                    yield chunk
        except Exception as error:
            self._exchange.finish(error)
            yield from held
            raise
        self._exchange.finish()
        yield from held

    def close(self) -> None:
        self._exchange.finish()
        self._inner.close()


class AiohttpCopier(_Copier):
    """Stands in for the `content` of an aiohttp response, which is already decompressed."""

    async def read(self, size: int = -1) -> bytes:
        return await self._copy(self._inner.read(size))

    async def readline(self, **options: Any) -> bytes:
        return await self._copy(self._inner.readline(**options))

    async def readany(self) -> bytes:
        return await self._copy(self._inner.readany())

    async def iter_any(self) -> AsyncIterator[bytes]:
        while chunk := await self.readany():
            yield chunk

    async def iter_chunks(self) -> AsyncIterator[tuple[bytes, bool]]:
        async for chunk in self.iter_any():
            yield chunk, False

    def set_exception(self, *args: Any) -> None:
        """aiohttp calls this when the response is released or closed."""
        self._exchange.finish()
        self._inner.set_exception(*args)

    async def _copy(self, reading: Any) -> bytes:
        try:
            chunk = await reading
        except BaseException as error:
            self._exchange.finish(error)
            raise
        self._exchange.chunks.append(chunk)
        if self._inner.at_eof():
            self._exchange.finish()
        return chunk


@harmless
def follow_aiohttp(exchange: Exchange, response: Any) -> None:
    exchange.respond(response.status, response.headers.get("content-type", ""))
    response.content = AiohttpCopier(response.content, exchange)
