"""A run's page, and marking the run from it."""

from starlette.datastructures import QueryParams
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...store import Store
from ...wire.errors import RunbackError
from .marking import MarkForm
from .rendering import page
from .routing import route
from .story import story


class RunPages:
    def __init__(self, store: Store) -> None:
        self._store = store

    def routes(self) -> list[Route]:
        return [
            route("GET", "/runs/{run_id}", self.run),
            route("POST", "/runs/{run_id}/mark", self.mark),
            route("GET", "/runs/{run_id}/mark", self.back_to_run),
        ]

    def run(self, query: QueryParams, run_id: str) -> Response:
        return self._page(run_id, query.getlist("whole"))

    def back_to_run(self, query: QueryParams, run_id: str) -> Response:
        """The address that the browser is left at when a mark is refused."""
        address = f"/runs/{self._store.load(run_id).run_id}"
        return RedirectResponse(f"{address}?{query}" if query else address, 303)

    def mark(self, form: QueryParams, run_id: str) -> Response:
        run, typed = self._store.load(run_id), MarkForm.posted(form)
        try:
            typed.save(self._store, run, form.get("seen"))
        except RunbackError as error:
            return self._page(run.run_id, [], typed, error)
        return RedirectResponse(f"/runs/{run.run_id}" + (f"#step-{int(typed.step)}" if typed.step else ""), 303)

    def _page(
        self, run_id: str, whole: list[str], typed: MarkForm | None = None, problem: RunbackError | None = None
    ) -> Response:
        with self._store.database.reading():
            if (run := self._store.load(run_id)).run_id != run_id:  # `last` and prefixes are no address to share
                return RedirectResponse(f"/runs/{run.run_id}", 303)
            shown = story(self._store, run) | {"revision": self._store.revision() if run.is_open else ""}
        stored = MarkForm.stored(run)
        shown |= {"mark_form": typed or stored, "mark_seen": stored.digest()}
        return page("run.html", 400 if problem else 200, whole=whole, problem=problem, **shown)
