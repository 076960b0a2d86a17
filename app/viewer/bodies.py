"""Request bodies, within a limit that also holds after decompression."""

import zlib
from urllib.parse import parse_qsl

from starlette.datastructures import QueryParams
from starlette.requests import Request

from ...wire.errors import RunbackError


class TooLarge(RunbackError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"The body is larger than {limit:,} bytes, as sent or once decompressed.")


async def read_body(request: Request, limit: int) -> bytes:
    if int(request.headers.get("content-length", 0)) > limit:
        raise TooLarge(limit)
    chunks, size = list[bytes](), 0
    async for chunk in request.stream():
        chunks.append(chunk)
        size += len(chunk)
        if size > limit:
            raise TooLarge(limit)
    body = b"".join(chunks)
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise ValueError(f"its encoding is {encoding}, and only gzip and deflate are read")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    try:
        inflated = inflater.decompress(body, limit + 1)
    except zlib.error as error:
        raise ValueError(error) from None
    if len(inflated) > limit:
        raise TooLarge(limit)
    if not inflater.eof or inflater.unused_data:
        raise ValueError("it is not one whole compressed stream")
    return inflated


async def read_form(request: Request, limit: int = 8 * 2**20) -> QueryParams:
    """It reads like a query, so `getlist` gives a repeated field. A browser sends every line end as CRLF."""
    try:
        text = (await read_body(request, limit)).decode("utf-8", "replace")
    except ValueError:
        return QueryParams()
    return QueryParams([(name, value.replace("\r\n", "\n")) for name, value in parse_qsl(text, keep_blank_values=True)])
