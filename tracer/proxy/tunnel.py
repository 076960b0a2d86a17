"""WebSockets, which pass through byte for byte and are not recorded."""

import asyncio
from http.client import responses

from .connections import UpstreamConnections
from .forwarding import end_to_end, no_answer, until_first_ends
from .messages import Answer, Headers, Request

_UPGRADE = [(b"connection", b"Upgrade"), (b"upgrade", b"websocket")]
_SWITCHING_PROTOCOLS = 101
_READ_BYTES = 65536


async def read_head(reader: asyncio.StreamReader) -> tuple[str, str, Headers]:
    """The method, target and headers. Uvicorn has checked the request, and written it out again in this plain form."""
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).removesuffix(b"\r\n\r\n").split(b"\r\n")
    method, target, _ = first.decode("latin-1").split(" ")
    return method, target, [(name, value) for name, _, value in (line.partition(b": ") for line in lines)]


async def tunnel(
    request: Request, connections: UpstreamConnections, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    try:
        response = await connections.send(request._replace(headers=[*request.headers, *_UPGRADE]))
    except Exception as error:
        return write_answer(no_answer(request, error), writer)
    try:
        if response.status != _SWITCHING_PROTOCOLS:
            _write_head(response.status, [*end_to_end(response.headers), (b"connection", b"close")], writer)
            async for chunk in response.aiter_stream():
                writer.write(chunk)
            return
        _write_head(_SWITCHING_PROTOCOLS, response.headers, writer)
        upstream = response.extensions["network_stream"]

        async def upwards() -> None:
            while data := await reader.read(_READ_BYTES):
                await upstream.write(data)

        async def downwards() -> None:
            while data := await upstream.read(_READ_BYTES):
                writer.write(data)
                await writer.drain()

        await until_first_ends(upwards(), downwards())
    finally:
        await response.aclose()


def write_answer(answer: Answer, writer: asyncio.StreamWriter) -> None:
    _write_head(answer.status, answer.all_headers, writer)
    writer.write(answer.body)


def _write_head(status: int, headers: Headers, writer: asyncio.StreamWriter) -> None:
    lines = [f"HTTP/1.1 {status} {responses.get(status, '')}".encode(), *map(b": ".join, headers)]
    writer.write(b"\r\n".join(lines) + b"\r\n\r\n")
