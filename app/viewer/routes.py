"""The viewer's addresses, and its error pages."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from ...store.backends.duckdb.database import InUse
from ...wire.errors import NotFound, RunbackError
from .advice import for_page
from .background import Background
from .bodies import TooLarge
from .browsing import Browsing
from .findings import Findings
from .following import Following
from .rendering import STATIC, page
from .replaying import Replaying
from .starting import Starting


def routes(background: Background) -> list[BaseRoute]:
    store = background.store
    return [
        *Browsing(store).routes(),
        *Findings(store).routes(),
        *Replaying(background).routes(),
        *Starting(background).routes(),
        *Following(background).routes(),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        said = "There is no such page." if error.status_code == 404 else error.detail
        return page("error.html", error.status_code, problem=said)
    statuses = {NotFound: 404, TooLarge: 413, InUse: 503, RunbackError: 400, OSError: 503}
    return page(
        "error.html", next(code for kind, code in statuses.items() if isinstance(error, kind)), problem=for_page(error)
    )


ERROR_PAGES: dict[Any, Any] = dict.fromkeys((HTTPException, RunbackError, OSError), _error_page)
