"""The proxy's server.

with Proxy() as proxy, proxy.child(handler) as child:
    subprocess.run(command, env=os.environ | child.environment)
"""

import asyncio
import os
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import Any, Self, cast

import uvicorn

from ...wire.errors import RunbackError
from ..capture import proxied
from ..capture.error_text import error_text
from ..sdks.origins import same_origin
from . import tunnel, upstreams
from .connections import UpstreamConnections
from .forwarding import Send, end_to_end, forward, send_answer, until_first_ends
from .messages import Answer, Forward, Handler, Headers, Request, refusal

Receive = Callable[[], Awaitable[Any]]  # ASGI's

_OWN = "runback"  # in place of a scheme, for requests to the handler itself
_RECORDED = proxied.RECORDED_HEADER.encode()
_SET_AGAIN = (b"host", b"content-length", b"expect", _RECORDED)
_NOT_GIVEN = refusal(403, "this is not an address that it gave to its program.")
_TURNS_TO_SEE_A_HANG_UP = 4  # of the event loop
_MOST_THREADS = 1024
_KEEP_ALIVE_SECONDS = 3600  # the program closes first, and so never sends on a connection that is being closed


class HungUp(Exception):
    def __init__(self) -> None:
        super().__init__("the program closed its connection before the response came")


class Child:
    """One program's share of the proxy. Only who knows its secret address is answered."""

    def __init__(self, url: str, handler: Handler, environment: Mapping[str, str], redirect: bool) -> None:
        self.url, self._handler = url, handler
        self._environment_before = dict(environment)
        self.forwarding = 0  # how many of its requests are with the upstream
        self.own_url = f"{url}/{_OWN}"  # a request to `own_url + "/x"` reaches the handler with the URL `/x`
        self.environment = upstreams.direct_to_loopback(environment)  # the variables to set for the program
        self._upstreams = upstreams.upstreams(environment) if redirect else {}
        if redirect:
            self.environment |= upstreams.redirected(self._upstreams, environment, url)

    def target(self, rest: str) -> str | None:
        """What the part of an address after the secret stands for, if this child may ask for it."""
        if rest.startswith(f"{_OWN}/"):
            return rest.removeprefix(_OWN)
        url = upstreams.as_meant(proxied.behind(rest))
        return url if any(same_origin(url, upstream) for upstream in self._upstreams.values()) else None

    async def decide(self, method: str, url: str, headers: Headers, body: bytes) -> Answer | Forward:
        passed_on = [(name, value) for name, value in end_to_end(headers) if name not in _SET_AGAIN]
        is_recorded = any(name == _RECORDED for name, _ in headers)
        try:
            decided = await self._handler(Request(method, url, passed_on, body, is_recorded))
        except Exception as error:
            return refusal(500, error_text(error))
        if isinstance(decided, Forward) and (
            reason := upstreams.why_not_send(url, passed_on, self._environment_before)
        ):
            if decided.exchange:
                decided.exchange.finish(RunbackError(reason))
            return refusal(403, reason)
        return decided


class _Server(uvicorn.Server):
    """Sleeps until it is stopped, where uvicorn's own wakes ten times a second to look."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stopped: Future[None] = Future()

    async def main_loop(self) -> None:
        await asyncio.wrap_future(self.stopped)


class Proxy:
    """Listens on a free loopback port, in a thread of its own, for as long as the block lasts."""

    def __init__(self) -> None:
        self._children: dict[str, Child] = {}
        self._connections = UpstreamConnections()
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            lifespan="off",
            http="h11",  # the other parser drops the body of a request that offers HTTP/2, as Java's do
            ws=cast(Any, lambda **_: asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._serve_websocket)),
            log_config=None,
            log_level="critical",  # the terminal is the program's, and a logged path would hold the secret
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=0,
        )
        self._server = _Server(config)

    def __enter__(self) -> Self:
        # asyncio turns off Nagle's algorithm only where the protocol is named, and it would hold events back.
        self._listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        self._listener.bind((upstreams.LOOPBACK, 0))
        self._listener.listen()
        self._url = f"http://{upstreams.LOOPBACK}:{self._listener.getsockname()[1]}"
        self._thread = threading.Thread(target=asyncio.run, args=[self._run()], name="runback-proxy", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stopped.set_result(None)
        self._thread.join()
        self._listener.close()

    @contextmanager
    def child(
        self, handler: Handler, environment: Mapping[str, str] = os.environ, *, redirect: bool = True
    ) -> Iterator[Child]:
        """Hands one program's requests to a handler. Without `redirect`, only `own_url` leads here."""
        secret = secrets.token_hex(16)
        self._children[secret] = Child(f"{self._url}/{secret}", handler, environment, redirect)
        try:
            yield self._children[secret]
        finally:
            del self._children[secret]

    async def _run(self) -> None:
        # Handlers wait in threads for as long as a model takes, so the usual few would hold other requests up.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MOST_THREADS))
        try:
            await self._server.serve([self._listener])
        finally:
            await self._connections.close()

    async def _serve(self, scope: Any, receive: Receive, send: Send) -> None:
        target = b"?".join(filter(None, (scope["raw_path"], scope["query_string"]))).decode("latin-1")
        if (found := self._find(target)) is None:
            return await send_answer(_NOT_GIVEN, send)
        if (body := await _read_body(receive)) is None:
            return
        child, url = found
        # An SDK hangs up at a stream's last event and calls again at once. The hang-up must be seen first.
        for _ in range(_TURNS_TO_SEE_A_HANG_UP if child.forwarding else 0):
            await asyncio.sleep(0)
        decided = await child.decide(scope["method"], url, scope["headers"], body)
        if isinstance(decided, Answer):
            return await send_answer(decided, send)
        child.forwarding += 1
        try:
            # When the program hangs up, the upstream is left too, so that the model stops.
            await until_first_ends(forward(decided, self._connections, send, child.url), _hang_up(receive, decided))
        finally:
            child.forwarding -= 1

    async def _serve_websocket(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # If either side breaks off, or the proxy stops, closing the connection says all that there is to say.
        with closing(writer), suppress(Exception, asyncio.CancelledError):
            method, target, headers = await tunnel.read_head(reader)
            decided = _NOT_GIVEN
            if found := self._find(target):
                child, url = found
                decided = await child.decide(method, url, headers, b"")
            if isinstance(decided, Answer):
                tunnel.write_answer(decided, writer)
            else:
                await tunnel.tunnel(decided.request, self._connections, reader, writer)

    def _find(self, target: str) -> tuple[Child, str] | None:
        """The child that a request's target belongs to, and the URL that it stands for."""
        secret, _, rest = target.removeprefix("/").partition("/")
        child = self._children.get(secret)
        url = child and child.target(rest)
        return (child, url) if child and url else None


async def _read_body(receive: Receive) -> bytes | None:
    """`None` if the program hung up before it had sent it all."""
    parts: list[bytes] = []
    while (message := await receive())["type"] == "http.request":
        parts.append(message["body"])
        if not message["more_body"]:
            return b"".join(parts)
    return None


async def _hang_up(receive: Receive, decided: Forward) -> None:
    """Waits for the program to hang up. A stream that it left early counts as far as it came."""
    try:
        await receive()
    finally:
        if exchange := decided.exchange:
            exchange.finish(None if exchange.status else HungUp())
