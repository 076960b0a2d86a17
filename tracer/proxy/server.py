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
from contextlib import contextmanager
from typing import Any, Self

import uvicorn

from ..capture import proxied
from ..capture.error_text import error_text
from ..sdks.origins import same_origin
from . import upstreams
from .forwarding import Forwarder, Send, end_to_end, send_answer
from .messages import Answer, Handler, Request, refusal

Receive = Callable[[], Awaitable[Any]]  # ASGI's

_OWN = "runback"  # in place of a scheme, for requests to the handler itself
_RECORDED = proxied.RECORDED_HEADER.encode()
_SET_AGAIN = (b"host", b"content-length", b"expect", _RECORDED)
_KEEP_ALIVE_SECONDS = 3600  # the program closes first, and so never sends on a connection that is being closed


class HungUp(Exception):
    def __init__(self) -> None:
        super().__init__("the program closed its connection before the response came")


class Child:
    """One program's share of the proxy. Only who knows its secret address is answered."""

    def __init__(self, url: str, handler: Handler, environment: Mapping[str, str], redirect: bool) -> None:
        self.url, self.handler = url, handler
        self.own_url = f"{url}/{_OWN}"  # a request to `own_url + "/x"` reaches the handler with the URL `/x`
        self.environment = upstreams.direct_to_loopback(environment)  # the variables to set for the program
        self._upstreams: list[str] = []
        if redirect:
            self.environment |= upstreams.redirected(environment, url)
            self._upstreams = list(upstreams.upstreams(environment).values())

    def target(self, rest: str) -> str | None:
        """What the part of an address after the secret stands for, if this child may ask for it."""
        if rest.startswith(f"{_OWN}/"):
            return rest.removeprefix(_OWN)
        url = proxied.behind(rest)
        return url if any(same_origin(url, upstream) for upstream in self._upstreams) else None


class Proxy:
    """Listens on a free loopback port, in a thread of its own, for as long as the block lasts."""

    def __init__(self) -> None:
        self._children: dict[str, Child] = {}
        self._forwarder = Forwarder()
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="critical",  # the terminal is the program's, and a logged path would hold the secret
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=0,
        )
        self._server = uvicorn.Server(config)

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
        self._server.should_exit = True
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
        try:
            await self._server.serve([self._listener])
        finally:
            await self._forwarder.close()

    async def _serve(self, scope: Any, receive: Receive, send: Send) -> None:
        secret, _, rest = scope["raw_path"].decode("latin-1").removeprefix("/").partition("/")
        child = self._children.get(secret)
        if child is None or (url := child.target(rest)) is None:
            return await send_answer(refusal(403, "this is not an address that it gave to its program."), send)
        if (body := await _read_body(receive)) is None:
            return
        if query := scope["query_string"]:
            url += f"?{query.decode('latin-1')}"
        headers = [(name, value) for name, value in end_to_end(scope["headers"]) if name not in _SET_AGAIN]
        is_recorded = any(name == _RECORDED for name, _ in scope["headers"])
        try:
            decided = await child.handler(Request(scope["method"], url, headers, body, is_recorded))
        except Exception as error:
            decided = refusal(500, error_text(error))
        if isinstance(decided, Answer):
            return await send_answer(decided, send)
        try:
            await _until_hang_up(self._forwarder.forward(decided, send, child.url), receive)
        finally:
            if exchange := decided.exchange:  # a stream that was left early counts as far as it came
                exchange.finish(None if exchange.status else HungUp())


async def _read_body(receive: Receive) -> bytes | None:
    """`None` if the program hung up before it had sent it all."""
    parts: list[bytes] = []
    while (message := await receive())["type"] == "http.request":
        parts.append(message["body"])
        if not message["more_body"]:
            return b"".join(parts)
    return None


async def _until_hang_up(work: Awaitable[None], receive: Receive) -> None:
    """Stops the work when the program hangs up, so that the model stops too."""
    working, listening = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, listening], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        listening.cancel()
    if working.done() and not working.cancelled():
        working.result()
