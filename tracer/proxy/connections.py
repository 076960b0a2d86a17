"""Connections to the upstreams. They are `httpcore2`'s, since a client would add headers and cookies, or be hooked."""

import asyncio
import urllib.request
from functools import cached_property
from ssl import SSLContext
from typing import Any, Self
from urllib.parse import urlsplit

import httpcore2
import httpx2

from .messages import Request

_KEEP_ALIVE_SECONDS = 5  # servers close idle connections, and a request must not cross with that
_NEXT_ADDRESS_SECONDS = 0.25
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


class UpstreamConnections:
    """They have no timeout and no limit, since the program has its own."""

    def __init__(self) -> None:
        self._pools: dict[str, httpcore2.AsyncConnectionPool] = {}

    async def send(self, request: Request) -> httpcore2.Response:
        """The response, with its body still to be read."""
        parts = urlsplit(request.url)
        origin = f"{parts.scheme}://{parts.netloc}"
        target = "/" + request.url.removeprefix(origin).removeprefix("/")
        url = httpcore2.URL(scheme=parts.scheme, host=parts.hostname or "", port=parts.port, target=target)
        headers = [(b"host", parts.netloc.encode()), *request.headers]
        if request.body or request.method in ("POST", "PUT", "PATCH"):
            headers.append((b"content-length", b"%d" % len(request.body)))
        if origin not in self._pools:
            self._pools[origin] = httpcore2.AsyncConnectionPool(
                ssl_context=self._certificates if parts.scheme == "https" else None,
                proxy=_network_proxy_for(origin),
                max_connections=None,
                keepalive_expiry=_KEEP_ALIVE_SECONDS,
                network_backend=_Backend(),
            )
        outgoing = httpcore2.Request(request.method, url, headers=headers, content=request.body)
        return await self._pools[origin].handle_async_request(outgoing)

    @cached_property
    def _certificates(self) -> SSLContext:
        return httpx2.create_ssl_context()

    async def close(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()


def _network_proxy_for(origin: str) -> httpcore2.Proxy | None:
    """The HTTP proxy that `HTTPS_PROXY` and the like name for this origin."""
    parts, proxies = urlsplit(origin), urllib.request.getproxies()
    address = proxies.get(parts.scheme) or proxies.get("all")
    if not address or parts.hostname in LOOPBACK_HOSTS or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxy = httpx2.Proxy(address if "://" in address else f"http://{address}")
    return httpcore2.Proxy(str(proxy.url), auth=proxy.raw_auth)


class _Stream(httpcore2.AsyncNetworkStream):
    """On asyncio's own streams. The default goes through anyio, which costs much more CPU for each event."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return await self._reader.read(max_bytes)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._writer.write(buffer)  # without waiting, since a server may answer before it has read all

    async def aclose(self) -> None:
        self._writer.transport.abort()

    async def start_tls(
        self, ssl_context: SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> Self:
        await self._writer.start_tls(ssl_context, server_hostname=server_hostname)
        return self

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":  # asked of an idle connection, to learn whether the server has closed it
            return self._reader.at_eof() or self._writer.is_closing()
        return self._writer.get_extra_info(info)


class _Backend(httpcore2.AsyncNetworkBackend):
    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> _Stream:
        return _Stream(*await asyncio.open_connection(host, port, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS))
