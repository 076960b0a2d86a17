"""The viewer's addresses. A page is a plain function of its query or form, run off the event loop."""

from collections.abc import Callable
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from ...store import Store
from ...store.backends.duckdb.database import InUse
from ...wire.errors import NotFound, RunbackError
from .bodies import TooLarge, read_form
from .browsing import Browsing
from .rendering import STATIC, page
from .replaying import Replaying


def routes(store: Store, base_url: str | None, key_env: str | None) -> list[BaseRoute]:
    browsing, replaying = Browsing(store), Replaying(store, base_url, key_env)
    return [
        _route("GET", "/", browsing.runs),
        _route("GET", "/revision", browsing.revision),
        _route("GET", "/runs/{run_id}", browsing.run),
        _route("POST", "/runs/{run_id}/mark", browsing.mark),
        _route("GET", "/runs/{run_id}/replay", replaying.form),
        _route("POST", "/runs/{run_id}/replay", replaying.submit),
        _route("POST", "/runs/{run_id}/form", replaying.redraw),
        _route("POST", "/runs/{run_id}/preview", replaying.preview),
        _route("GET", "/runs/{run_id}/diff/{other_id}", replaying.diff),
        _route("GET", "/failures", browsing.failures),
        _route("GET", "/costs", browsing.costs),
        _route("GET", "/comparisons", browsing.comparisons),
        _route("GET", "/comparisons/{name}", browsing.comparison),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]


def _route(method: str, path: str, answer: Callable[..., Response]) -> Route:
    async def endpoint(request: Request) -> Response:
        given = await read_form(request) if method == "POST" else request.query_params
        return await run_in_threadpool(answer, given, **request.path_params)

    return Route(path, endpoint, methods=[method])


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        said = "There is no such page." if error.status_code == 404 else error.detail
        return page("error.html", error.status_code, problem=said)
    statuses = {NotFound: 404, TooLarge: 413, InUse: 503, RunbackError: 400, OSError: 503}
    return page("error.html", next(code for kind, code in statuses.items() if isinstance(error, kind)), problem=error)


ERROR_PAGES: dict[Any, Any] = dict.fromkeys((HTTPException, RunbackError, OSError), _error_page)
