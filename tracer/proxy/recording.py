"""The handler that records."""

import httpx2

from ..capture import entry, proxied
from ..capture.transport import decompress
from ..never_raise import harmless
from .messages import Forward, Request


def recorded(request: Request) -> Forward:
    """Forwards a request, and records it if it is a model call that the program has not recorded itself."""
    exchange = None
    if not request.is_recorded:
        exchange = entry.begin(request.method, request.url, request.headers, plain_body(request) or b"")
    if exchange or request.is_recorded:  # the upstream may be another of Runback's proxies
        marks = [(name.encode(), value.encode()) for name, value in proxied.recorded_headers(request.url).items()]
        request = request._replace(headers=[*request.headers, *marks])
    return Forward(request, exchange)


@harmless
def plain_body(request: Request) -> bytes:
    """Some programs compress what they send."""
    return decompress(httpx2, request.headers, request.body) if request.header(b"content-encoding") else request.body
