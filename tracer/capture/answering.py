"""Answering a program's requests at a transport of `httpx` or `httpx2`, before they reach the network."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from .transport import body_of


class Served(NamedTuple):
    status: int
    content_type: str
    content: bytes


# Given a method, a URL, headers and a body. `None` lets the request go out.
Respond = Callable[[str, str, Mapping[str, str], bytes], Served | None]

# Only a step's last attempt is served, so there is nothing for the SDK to wait for and retry.
NO_RETRY = {"x-should-retry": "false"}


class AnsweringTransport:
    """Stands in front of a transport of either HTTP library, sync or async."""

    def __init__(self, respond: Respond, library: ModuleType, inner: Any, *, is_slow: bool = False) -> None:
        """A `respond` that `is_slow` is kept off an async program's event loop."""
        self._respond, self._library, self._inner, self._is_slow = respond, library, inner, is_slow

    def handle_request(self, request: Any) -> Any:
        return self._answer(request) or self._inner.handle_request(request)

    async def handle_async_request(self, request: Any) -> Any:
        import asyncio

        answer = await asyncio.to_thread(self._answer, request) if self._is_slow else self._answer(request)
        return answer or await self._inner.handle_async_request(request)

    def _answer(self, request: Any) -> Any:
        served = self._respond(request.method, str(request.url), request.headers, body_of(request))
        if served is None:
            return None
        headers = {"content-type": served.content_type, **NO_RETRY}
        return self._library.Response(served.status, headers=headers, content=served.content)
