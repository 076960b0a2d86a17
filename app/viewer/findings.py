"""The page on failures: what sets them apart, and what they show."""

from starlette.datastructures import QueryParams
from starlette.responses import Response
from starlette.routing import Route

from ... import analysis
from ...analysis.findings.contrast import MOST_OTHERS
from ...runs.display.wording import percent
from ...store import Selection, Store
from ...wire.errors import RunbackError
from .advice import for_page
from .rendering import page
from .routing import route
from .selecting import FAILURES_READ, Failures, count_runs, filters_of, scope_of, selection_of


class Findings:
    def __init__(self, store: Store) -> None:
        self._store = store

    def routes(self) -> list[Route]:
        return [route("GET", "/failures", self.failures)]

    def failures(self, query: QueryParams) -> Response:
        filters, scope = filters_of(query) | {"status": ""}, scope_of(query) | {"finding": "", "subject": ""}
        try:
            contrast, failures = self._read(selection_of(filters, scope), reads_all=scope["read"] == "all")
        except RunbackError as error:
            return page("failures.html", 400, filters=filters, scope=scope, problem=for_page(error))
        stored = count_runs(self._store, Selection(failed=True, replays=bool(filters["replays"])))
        shown = {"contrast": contrast, "failures": failures, "stored": stored, "percent": percent}
        return page("failures.html", filters=filters, scope=scope, problem=None, **shown)

    def _read(self, selection: Selection, *, reads_all: bool) -> tuple[analysis.Contrast, Failures]:
        """With `reads_all`, it is the very contrast that `why` gives."""
        failed = Selection.of(selection, failed=True, ok=False)
        limit = selection.limit or (None if reads_all else FAILURES_READ)
        others = MOST_OTHERS if reads_all else FAILURES_READ
        contrast = analysis.contrast(Selection.of(failed, limit=limit), store=self._store, most_others=others)
        total = count_runs(self._store, Selection.of(failed, limit=None))
        return contrast, Failures(contrast.to_json()["groups"], contrast.failed, total)
