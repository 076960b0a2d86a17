"""The pages on failures, and on the experiments that were run on them."""

from starlette.datastructures import QueryParams
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ... import replay
from ...replay.experiments.verdicts import ARM_HEADERS
from ...store import Selection, Store
from ...wire.errors import RunbackError
from .editing import whole_number
from .rendering import page
from .routing import route
from .selecting import count_runs, failures_among, filters_of, scope_of, selection_of

_PAGE = 50


class Findings:
    def __init__(self, store: Store) -> None:
        self._store = store

    def routes(self) -> list[Route]:
        return [
            route("GET", "/failures", self.failures),
            route("GET", "/comparisons", self.comparisons),
            route("GET", "/comparisons/{name}", self.comparison),
        ]

    def failures(self, query: QueryParams) -> Response:
        filters, scope = filters_of(query) | {"status": ""}, scope_of(query) | {"finding": "", "subject": ""}
        try:
            failures = failures_among(self._store, selection_of(filters, scope), scope)
        except RunbackError as error:
            return page("failures.html", 400, filters=filters, scope=scope, problem=error)
        stored = count_runs(self._store, Selection(failed=True, replays=bool(filters["replays"])))
        return page("failures.html", filters=filters, scope=scope, problem=None, failures=failures, stored=stored)

    def comparisons(self, query: QueryParams) -> Response:
        number = whole_number("The page", query.get("page")) or 1
        start, end = (number - 1) * _PAGE, number * _PAGE
        with self._store.database.reading():
            found = replay.comparisons(self._store, limit=end + 1)
            listed = [(item, replay.comparison(item.id, self._store)) for item in found[start:end]]
        if not listed and number > 1:
            return RedirectResponse("/comparisons", 303)
        return page("comparisons.html", experiments=listed, number=number, has_more=len(found) > end)

    def comparison(self, query: QueryParams, name: str) -> Response:
        return page("comparison.html", result=replay.comparison(name, store=self._store), headers=ARM_HEADERS)
