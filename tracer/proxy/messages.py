"""What a proxy's handler is given, and what it can answer."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from ...wire.jsontext import dumps
from ..capture.exchange import Exchange

Headers = Sequence[tuple[bytes, bytes]]  # with names in lower case


class Request(NamedTuple):
    """A request as the program would have sent it without the proxy."""

    method: str
    url: str  # the upstream's; or only a path, for a request to `Child.own_url`
    headers: Headers  # without those of the connection, such as `host` and `content-length`
    body: bytes
    is_recorded: bool = False  # by Runback's hook in the program itself

    def header(self, name: bytes) -> str:
        return next((value.decode("latin-1") for key, value in self.headers if key == name), "")


class Answer(NamedTuple):
    """The handler's own response. Nothing is sent upstream."""

    status: int
    content_type: str
    body: bytes
    headers: Headers = ()

    @property
    def all_headers(self) -> Headers:
        return [
            (b"content-type", self.content_type.encode()),
            (b"content-length", b"%d" % len(self.body)),
            *self.headers,
        ]


class Forward(NamedTuple):
    """Sends a request upstream, and its response back as it comes."""

    request: Request  # the one that came, or a changed copy
    exchange: Exchange | None = None  # from `entry.begin`; the proxy gives it the response and finishes it


# It runs on the proxy's event loop, so anything slow belongs in `asyncio.to_thread`.
Handler = Callable[[Request], Awaitable[Answer | Forward]]


def refusal(status: int, reason: str) -> Answer:
    """An error in the shape that the SDKs quote in their exceptions."""
    message = f"Runback's proxy: {reason}"
    body = {"type": "error", "message": message, "error": {"type": "proxy_error", "message": message}}
    return Answer(status, "application/json", dumps(body))
