"""The pages that read the store, and marking a run."""

from collections.abc import Mapping
from typing import Any

from starlette.datastructures import QueryParams
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from ... import analysis
from ...analysis.dataframes import plain
from ...replay.spec import Spec
from ...store import Selection, Store
from ...wire.errors import RunbackError
from .editing import CHECKS, whole_number
from .rendering import link, page
from .routing import route
from .selecting import count_runs, filters_of, listed_runs, scope_of, selection_of
from .story import story

_PAGE = 50


class Browsing:
    def __init__(self, store: Store) -> None:
        self._store = store

    def routes(self) -> list[Route]:
        return [
            route("GET", "/", self.runs),
            route("GET", "/revision", self.revision),
            route("GET", "/runs/{run_id}", self.run),
            route("POST", "/runs/{run_id}/mark", self.mark),
            route("GET", "/costs", self.costs),
        ]

    def revision(self, query: QueryParams) -> Response:
        return PlainTextResponse(self._store.revision())

    def runs(self, query: QueryParams) -> Response:
        filters, scope = filters_of(query), scope_of(query)
        order = "newest" if query.get("order") == "newest" else ""
        shown = {"filters": filters, "scope": scope, "order": order, "size": _PAGE, "store": self._store}
        try:
            number = whole_number("The page", query.get("page")) or 1
            chosen, failures = listed_runs(self._store, filters, scope)
            with self._store.database.reading():
                revision = self._store.revision()
                rows, counts = self._store.page(chosen, (number - 1) * _PAGE, _PAGE, failures_first=not order)
        except RunbackError as error:
            return page("runs.html", 400, problem=error, **shown)
        if not rows and number > 1:
            return RedirectResponse(link("/", filters | scope, order=order), 303)
        shown |= {"rows": rows, "counts": counts, "number": number, "revision": revision, "failures": failures}
        return page("runs.html", problem=None, **shown)

    def run(self, query: QueryParams, run_id: str) -> Response:
        return self._run_page(run_id, whole="whole" in query, typed={}, problem=None)

    def mark(self, form: Mapping[str, str], run_id: str) -> Response:
        given = {key: text.strip() for key, text in form.items() if text.strip()}
        try:
            if (status := given.get("status")) not in (None, "ok", "failed"):
                raise RunbackError(f"A run is marked failed or ok, not {status!r}.")
            if not given:
                raise RunbackError("Fill in at least one field.")
            step, wanted = (
                whole_number("The step", given.get("step")),
                {key: [given[key]] for key in CHECKS if key in given},
            )
            checks = Spec.of(wanted).checks.expectations or None
            marked = self._store.mark(
                run_id, status, step=step, note=given.get("note"), checks=checks, clear="clear" in given
            )
        except RunbackError as error:
            return self._run_page(run_id, typed=form, problem=error)
        place = f"#step-{step}" if step else ""
        return RedirectResponse(f"/runs/{marked.run_id}{place}", 303)

    def _run_page(self, run_id: str, **shown: Any) -> Response:
        with self._store.database.reading():
            if (run := self._store.load(run_id)).run_id != run_id:  # `last` and prefixes are no address to share
                return RedirectResponse(f"/runs/{run.run_id}", 303)
            shown |= story(self._store, run) | {"revision": self._store.revision() if run.is_open else ""}
        return page("run.html", 400 if shown["problem"] else 200, **shown)

    def costs(self, query: QueryParams) -> Response:
        filters, scope = filters_of(query), {"run": scope_of(query)["run"]}
        try:
            chosen = selection_of(filters, scope)
            report = analysis.costs(chosen, store=self._store)
        except RunbackError as error:
            return page("costs.html", 400, filters=filters, scope=scope, problem=error)
        stored = count_runs(self._store, Selection(replays=chosen.replays))
        return page("costs.html", filters=filters, scope=scope, problem=None, report=report, stored=stored, plain=plain)
