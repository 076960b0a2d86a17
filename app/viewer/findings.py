"""The page on failures: what sets them apart, and what they show."""

from starlette.datastructures import QueryParams
from starlette.responses import Response
from starlette.routing import Route

from ...runs.display.wording import percent
from ...store import Selection, Store
from ...wire.errors import RunbackError
from .advice import for_page
from .rendering import page
from .routing import route
from .selecting import count_runs, failures_among, filters_of, scope_of, selection_of


class Findings:
    def __init__(self, store: Store) -> None:
        self._store = store

    def routes(self) -> list[Route]:
        return [route("GET", "/failures", self.failures)]

    def failures(self, query: QueryParams) -> Response:
        filters, scope = filters_of(query) | {"status": ""}, scope_of(query) | {"finding": "", "subject": ""}
        try:
            failures = failures_among(self._store, selection_of(filters, scope), scope)
        except RunbackError as error:
            return page("failures.html", 400, filters=filters, scope=scope, problem=for_page(error))
        stored = count_runs(self._store, Selection(failed=True, replays=bool(filters["replays"])))
        shown = {"contrast": failures.contrast, "failures": failures, "stored": stored, "percent": percent}
        return page("failures.html", filters=filters, scope=scope, problem=None, **shown)
