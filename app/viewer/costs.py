"""The Costs page."""

from starlette.datastructures import QueryParams
from starlette.responses import Response
from starlette.routing import Route

from ... import analysis
from ...analysis.dataframes import plain
from ...store import Selection, Store
from ...wire.errors import RunbackError
from .rendering import page
from .routing import route
from .selecting import count_runs, filters_of, scope_of, selection_of


class Costs:
    def __init__(self, store: Store) -> None:
        self._store = store

    def routes(self) -> list[Route]:
        return [route("GET", "/costs", self.costs)]

    def costs(self, query: QueryParams) -> Response:
        filters, scope = filters_of(query), {"run": scope_of(query)["run"]}
        try:
            chosen = selection_of(filters, scope)
            report = analysis.costs(chosen, store=self._store)
        except RunbackError as error:
            return page("costs.html", 400, filters=filters, scope=scope, problem=error)
        stored = count_runs(self._store, Selection(replays=chosen.replays))
        return page("costs.html", filters=filters, scope=scope, problem=None, report=report, stored=stored, plain=plain)
