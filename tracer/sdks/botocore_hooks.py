"""Recording and answering the calls of botocore and aiobotocore, which do not send with httpx.

Calls are recorded at the endpoint and answered below it, at its session, so that an answered call is recorded too.
"""

import sys
from collections.abc import AsyncIterator, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from ...wire.dialects import DIALECTS
from ..capture import bodies, off_loop
from ..capture.answering import Respond
from ..capture.exchange import Exchange
from ..never_raise import harmless
from .patching import Moved, Undo, hook_object, patch_classes

OPERATIONS = ("Converse", "ConverseStream")

_LAST_WORDS = b"\x00\x0bmessageStop"  # as a frame's header has them; JSON holds no such bytes
_ANSWERED = "x-runback-answered"
# Bedrock names an error in a header, which is not stored.
_ERRORS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}


def _package_of(client_module: ModuleType) -> tuple[ModuleType, bool]:
    """The package, and whether it is aiobotocore. Its `client` has imported all the modules that are patched here."""
    name = client_module.__name__.partition(".")[0]
    return sys.modules[name], name == "aiobotocore"


# Recording


def hook(client: Any, *, is_async: bool, always: bool) -> None:
    endpoint = getattr(client, "_endpoint", None)
    if is_async and not _sends_with_aiohttp(endpoint):
        raise Moved
    hook_object(endpoint, "_send", _asend if is_async else _send, always=always)


def record_all(client_module: ModuleType) -> Undo:
    package, is_async = _package_of(client_module)
    if is_async:
        return patch_classes(package, {"endpoint.AioEndpoint._send": _asend})
    return patch_classes(package, {"endpoint.Endpoint._send": _send})


def _sends_with_aiohttp(endpoint: Any) -> bool:
    """aiobotocore can also send with httpx, which has hooks of its own."""
    return type(getattr(endpoint, "http_session", None)).__name__ != "HttpxSession"


def _is_converse(request: Any) -> bool:
    """A quick test, since every AWS service's calls come this way."""
    return request.url.endswith(("/converse", "/converse-stream"))


@harmless
def _begin(request: Any) -> Exchange | None:
    if not _is_converse(request) or hasattr(request, "runback_seen"):  # by both its client's hook and its class's
        return None
    request.runback_seen = True
    return bodies.begin(request.method, request.url, request.headers, request.body)


def _send(send: Any, endpoint: Any, request: Any) -> Any:
    if (exchange := _begin(request)) is None:
        return send(endpoint, request)
    try:
        response = send(endpoint, request)
        exchange.respond(response.status_code, response.headers.get("content-type", ""))
        if _is_stream(request, response):
            response.raw = bodies.Urllib3Copier(response.raw, exchange, _LAST_WORDS)
            return response
        exchange.chunks.append(response.content)
    except BaseException as error:
        exchange.finish(error)
        raise
    exchange.finish()
    return response


async def _asend(send: Any, endpoint: Any, request: Any) -> Any:
    is_wanted = _sends_with_aiohttp(endpoint) and _is_converse(request)
    exchange = await off_loop.begin(partial(_begin, request), request.body) if is_wanted else None
    if exchange is None:
        return await send(endpoint, request)
    try:
        response = await send(endpoint, request)
        exchange.respond(response.status_code, response.headers.get("content-type", ""))
        if _is_stream(request, response):
            response.raw.content = bodies.AiohttpCopier(response.raw.content, exchange)
            return response
        exchange.chunks.append(await response.content)
    except BaseException as error:
        exchange.finish(error)
        raise
    exchange.finish()
    return response


def _is_stream(request: Any, response: Any) -> bool:
    return request.stream_output and response.status_code < 300


# Answering


def intercept(client_module: ModuleType, respond: Respond) -> Undo:
    package, is_async = _package_of(client_module)
    if is_async:
        answer = partial(_answer, respond, package.awsrequest.AioAWSResponse, _AsyncBody)
        stand_ins = {
            "httpsession.AIOHTTPSession.send": partial(_asend_unless, answer),
            "endpoint.AioEndpoint._needs_retry": _aneeds_retry,
        }
    else:
        answer = partial(_answer, respond, package.awsrequest.AWSResponse, _Body)
        stand_ins = {
            "httpsession.URLLib3Session.send": partial(_send_unless, answer),
            "endpoint.Endpoint._needs_retry": _needs_retry,
        }
    return patch_classes(package, stand_ins)


def _answer(respond: Respond, response_type: type, body_type: type, request: Any) -> Any:
    if not _is_converse(request):
        return None
    served = respond(request.method, request.url, bodies.text_headers(request.headers), request.body)
    if served is None:
        return None
    status, content_type, content = served
    if content_type.startswith("text/event-stream"):
        content_type, content = DIALECTS["bedrock"].stream_response(content.decode())
    headers = {"content-type": content_type, _ANSWERED: "true"}
    if status in _ERRORS:
        headers["x-amzn-errortype"] = _ERRORS[status]
    return response_type(request.url, status, headers, body_type(content, headers))


def _send_unless(answer: Any, send: Any, session: Any, request: Any) -> Any:
    return answer(request) or send(session, request)


async def _asend_unless(answer: Any, send: Any, session: Any, request: Any) -> Any:
    import asyncio

    # A rerun's answer can take as long as a model does.
    answered = await asyncio.to_thread(answer, request) if _is_converse(request) else None
    return answered or await send(session, request)


def _was_answered(response: Any = None, *_: Any, **__: Any) -> bool:
    """Only a step's last attempt is served, so there is nothing to wait for and retry."""
    return response is not None and _ANSWERED in response[0].headers


def _needs_retry(decide: Any, *args: Any, **kwargs: Any) -> bool:
    return not _was_answered(*args[4:], **kwargs) and decide(*args, **kwargs)


async def _aneeds_retry(decide: Any, *args: Any, **kwargs: Any) -> bool:
    return not _was_answered(*args[4:], **kwargs) and await decide(*args, **kwargs)


class _Body:
    """As much of a urllib3 response as botocore reads."""

    def __init__(self, content: bytes, headers: dict[str, str]) -> None:
        self._unread = content
        self.raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]

    def stream(self) -> Iterator[bytes]:
        yield self._take()

    def close(self) -> None:
        self._unread = b""

    def _take(self) -> bytes:
        taken, self._unread = self._unread, b""
        return taken


class _AsyncBody(_Body):
    """As much of an aiohttp response, and of its `content`, as aiobotocore reads."""

    def __init__(self, content: bytes, headers: dict[str, str]) -> None:
        super().__init__(content, headers)
        self.content = self

    async def read(self, size: int = -1) -> bytes:
        return self._take()

    readany = read

    async def iter_chunks(self) -> AsyncIterator[tuple[bytes, bool]]:
        yield self._take(), True

    def at_eof(self) -> bool:
        return not self._unread


def go_without_credentials(client_module: ModuleType) -> Undo:
    """Converse is not signed, and other services are as they were."""

    def sign(sign_it: Any, signer: Any, operation_name: str, *args: Any, **kwargs: Any) -> Any:
        return None if operation_name in OPERATIONS else sign_it(signer, operation_name, *args, **kwargs)

    async def asign(*args: Any, **kwargs: Any) -> Any:
        signing = sign(*args, **kwargs)
        return signing and await signing

    package, is_async = _package_of(client_module)
    if is_async:
        return patch_classes(package, {"signers.AioRequestSigner.sign": asign})
    return patch_classes(package, {"signers.RequestSigner.sign": sign})
