"""A page is a plain function of its query or form, run off the event loop."""

from collections.abc import Callable

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from .bodies import read_form


def route(method: str, path: str, answer: Callable[..., Response]) -> Route:
    async def endpoint(request: Request) -> Response:
        given = await read_form(request) if method == "POST" else request.query_params
        return await run_in_threadpool(answer, given, **request.path_params)

    return Route(path, endpoint, methods=[method])
