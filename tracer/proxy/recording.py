"""The proxy of `runback exec`, which records what it forwards."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import httpx2

from ..capture import entry, off_loop, program, proxied
from ..capture.transport import decompress
from ..never_raise import harmless
from .messages import Forward, Request
from .server import Proxy


@contextmanager
def recording_proxy(launched: program.Launched, environment: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Gives the variables that send a program's calls through a proxy that records them."""
    program.behind_proxy = launched
    try:
        with Proxy() as proxy, proxy.child(recorded, environment) as child:
            yield child.environment
    finally:
        program.behind_proxy = None


async def recorded(request: Request) -> Forward:
    """Forwards a request, and records it if it is a model call that the program has not recorded itself."""
    exchange = None
    if not request.is_recorded:
        body = plain_body(request) or b""
        exchange = await off_loop.begin(partial(entry.begin, request.method, request.url, request.headers, body), body)
    if exchange or request.is_recorded:  # the upstream may be another of Runback's proxies
        marks = [(name.encode(), value.encode()) for name, value in proxied.recorded_headers(request.url).items()]
        request = request._replace(headers=[*request.headers, *marks])
    return Forward(request, exchange)


@harmless
def plain_body(request: Request) -> bytes:
    """Some programs compress what they send."""
    return decompress(httpx2, request.headers, request.body) if request.header(b"content-encoding") else request.body
