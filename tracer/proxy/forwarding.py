"""Sends a request upstream, and hands each part of the response on as it comes."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable
from functools import partial
from typing import Any, cast
from urllib.parse import urljoin

import httpx2

from ..capture import proxied
from ..capture.error_text import error_text
from ..capture.transport import decompress
from ..sdks.origins import host_of, same_origin
from .connections import UpstreamConnections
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


async def forward(decided: Forward, connections: UpstreamConnections, send: Send, proxy: str) -> None:
    """If the upstream breaks off, the response is left unfinished, so that the program sees that too."""
    request, exchange = decided
    try:
        response = await connections.send(_asking_for_readable(request) if exchange else request)
    except Exception as error:
        if exchange:
            exchange.finish(error)
        return await send_answer(no_answer(request, error), send)
    try:
        headers = [
            (name, _redirect(request.url, value, proxy) if name == b"location" else value)
            for name, value in end_to_end(response.headers)
        ]
        by_name = dict(headers)
        if exchange:
            exchange.respond(response.status, by_name.get(b"content-type", b"").decode("latin-1"))
            if b"content-encoding" in by_name:
                exchange.decompress = partial(decompress, httpx2, headers)
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        # A reply is recorded before the program has all of it, since its next call is joined to this one by it.
        to_come, last = int(by_name.get(b"content-length", -1)), b""
        async for chunk in cast(AsyncIterable[bytes], response.stream):
            if exchange:
                exchange.chunks.append(chunk)
            to_come -= len(chunk)
            if to_come == 0:
                last = chunk
            else:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        if exchange:
            exchange.finish()
        await send({"type": "http.response.body", "body": last})
    except Exception as error:
        if exchange:
            exchange.finish(error)
    finally:
        await response.aclose()


def _asking_for_readable(request: Request) -> Request:
    """The program may accept an encoding, such as Brotli, that the recording could not read."""

    def readable(accepted: bytes) -> bytes:
        kept = [one.strip() for one in accepted.split(b",") if one.strip().startswith(_READABLE_ENCODINGS)]
        return b", ".join(kept) or b"identity"

    headers = [(name, readable(value) if name == b"accept-encoding" else value) for name, value in request.headers]
    return request._replace(headers=headers)


def _redirect(url: str, location: bytes, proxy: str) -> bytes:
    """A redirect within the upstream stays within the proxy, since a client drops its key when the origin changes."""
    target = urljoin(url, location.decode("latin-1"))
    return proxied.through(proxy, target).encode("latin-1") if same_origin(url, target) else location
