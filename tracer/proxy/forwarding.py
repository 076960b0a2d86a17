"""Sends a request upstream, and hands each part of the response on as it comes."""

import asyncio
import urllib.request
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from ssl import SSLContext
from typing import Any
from urllib.parse import urljoin

import httpx2

from ..capture import proxied
from ..capture.error_text import error_text
from ..capture.transport import decompress
from ..sdks.origins import host_of, same_origin
from .messages import Answer, Forward, Headers, Request, refusal

Send = Callable[[Any], Awaitable[None]]  # ASGI's

_OF_ONE_CONNECTION = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding upgrade".split()
)
_READABLE_ENCODINGS = (b"gzip", b"deflate")


def end_to_end(headers: Headers) -> Headers:
    """Without those that are about one connection, which include any that `connection` names."""
    headers = [(name.lower(), value) for name, value in headers]
    named = {one.strip() for name, value in headers if name == b"connection" for one in value.lower().split(b",")}
    return [(name, value) for name, value in headers if name not in _OF_ONE_CONNECTION and name not in named]


def no_answer(request: Request, error: Exception) -> Answer:
    return refusal(502, f"no answer from {host_of(request.url)}: {error_text(error)}")


async def until_first_ends(*work: Awaitable[object]) -> None:
    """However it ends. The others are cancelled."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def send_answer(answer: Answer, send: Send) -> None:
    await send({"type": "http.response.start", "status": answer.status, "headers": answer.all_headers})
    await send({"type": "http.response.body", "body": answer.body})


class Forwarder:
    """Uses bare transports, since a client would add headers and cookies, and may itself be recorded."""

    def __init__(self) -> None:
        self._transports: dict[tuple[str, bytes], httpx2.AsyncHTTPTransport] = {}

    async def forward(self, forward: Forward, send: Send, proxy: str) -> None:
        """If the upstream breaks off, the response is left unfinished, so that the program sees that too."""
        request, exchange = forward
        try:
            response = await self.open(_asking_for_readable(request) if exchange else request)
        except Exception as error:
            if exchange:
                exchange.finish(error)
            return await send_answer(no_answer(request, error), send)
        try:
            if exchange:
                exchange.respond(response.status_code, response.headers.get("content-type", ""))
                if "content-encoding" in response.headers:
                    exchange.decompress = partial(decompress, httpx2, response.headers)
            if response.has_redirect_location:
                response.headers["location"] = _redirect(request.url, response.headers["location"], proxy)
            headers = end_to_end(response.headers.raw)
            await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
            # A reply is recorded before the program has all of it, since its next call is joined to this one by it.
            length, last = response.headers.get("content-length"), b""
            async for chunk in response.aiter_raw():
                if exchange:
                    exchange.chunks.append(chunk)
                if length and str(response.num_bytes_downloaded) == length:
                    last += chunk
                else:
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
            if exchange:
                exchange.finish()
            await send({"type": "http.response.body", "body": last})
        except httpx2.TransportError as error:
            if exchange:
                exchange.finish(error)
        finally:
            await response.aclose()

    async def open(self, request: Request) -> httpx2.Response:
        """The response, with its body still to be read."""
        outgoing = httpx2.Request(request.method, request.url, headers=request.headers, content=request.body)
        return await self._transport_for(outgoing.url).handle_async_request(outgoing)

    def _transport_for(self, url: httpx2.URL) -> httpx2.AsyncHTTPTransport:
        key = (url.scheme, url.netloc)
        if key not in self._transports:
            self._transports[key] = httpx2.AsyncHTTPTransport(
                verify=self._certificates,
                proxy=_network_proxy_for(url),
                limits=httpx2.Limits(max_connections=None),  # the program sets its own limits and timeouts
            )
        return self._transports[key]

    @cached_property
    def _certificates(self) -> SSLContext:
        return httpx2.create_ssl_context()

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


def _network_proxy_for(url: httpx2.URL) -> str | None:
    """The HTTP proxy that `HTTPS_PROXY` and the like name for this URL."""
    if url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{address}" if address and "://" not in address else address


def _asking_for_readable(request: Request) -> Request:
    """The program may accept an encoding, such as Brotli, that the recording could not read."""

    def readable(accepted: bytes) -> bytes:
        kept = [one.strip() for one in accepted.split(b",") if one.strip().startswith(_READABLE_ENCODINGS)]
        return b", ".join(kept) or b"identity"

    headers = [(name, readable(value) if name == b"accept-encoding" else value) for name, value in request.headers]
    return request._replace(headers=headers)


def _redirect(url: str, location: str, proxy: str) -> str:
    """A redirect within the upstream stays within the proxy, since a client drops its key when the origin changes."""
    target = urljoin(url, location)
    return proxied.through(proxy, target) if same_origin(url, target) else target
