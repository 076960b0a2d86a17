"""The list of runs, and what an open page asks the server in the background."""

from collections import Counter

from starlette.datastructures import QueryParams
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from ...runs.display.json_text import json_text
from ...store import Selection, Store
from ...store.selection import NEWEST_FIRST
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from .editing import whole_number
from .hits import Hit, first_hit
from .rendering import link, page
from .routing import route
from .searching import Searches
from .selecting import filters_of, listed_runs, scope_of

_PAGE = 50
_SCREENFUL = 15  # so many failures push every other run out of sight
_NEWEST_SHOWN = 5
_OFFERED = 200
_READ_FOR_TAGS = 2000


class Listing:
    def __init__(self, store: Store) -> None:
        self._store, self._searches = store, Searches(store)

    def routes(self) -> list[Route]:
        return [
            route("GET", "/", self.runs),
            route("GET", "/offered", self.offered),
            route("GET", "/revision", self.revision),
            route("GET", "/alive", self.alive),
        ]

    def alive(self, query: QueryParams) -> Response:
        return PlainTextResponse("yes")

    def revision(self, query: QueryParams) -> Response:
        return PlainTextResponse(self._store.revision())

    def offered(self, query: QueryParams) -> Response:
        """The commonest names and tags, for the filters' fields."""
        own = "FROM runs WHERE origin <> 'replay'"
        named = self._store.portable_query(
            f"SELECT name {own} AND name IS NOT NULL GROUP BY name ORDER BY count(*) DESC, name LIMIT {_OFFERED}"
        )
        tagged = self._store.portable_query(f"SELECT tags {own} {NEWEST_FIRST} LIMIT {_READ_FOR_TAGS}")
        tags = Counter(f"{key}={value}" for row in tagged for key, value in row["tags"].items())
        offered = {"names": [row["name"] for row in named], "tags": [tag for tag, _ in tags.most_common(_OFFERED)]}
        return Response(json_text(offered), media_type="application/json")

    def runs(self, query: QueryParams) -> Response:
        filters, scope = filters_of(query), scope_of(query)
        order = "newest" if query.get("order") == "newest" else ""
        shown = {"filters": filters, "scope": scope, "order": order, "size": _PAGE, "store": self._store}
        try:
            number = whole_number("The page", query.get("page")) or 1
            chosen, failures = listed_runs(self._store, filters, scope)
            with self._store.database.reading():
                revision = self._store.revision()
                chosen = self._searches.answered(chosen, revision)
                rows, counts = self._store.page(chosen, (number - 1) * _PAGE, _PAGE, failures_first=not order)
                hides_new_runs = number == 1 and not order and _SCREENFUL <= counts["failed"] < counts["runs"]
                newest = self._newest_but_failed(chosen) if hides_new_runs else []
                hits = self._hits([*newest, *rows], filters["q"]) if filters["q"] else {}
        except RunbackError as error:
            return page("runs.html", 400, problem=error, **shown)
        if not rows and number > 1:
            return RedirectResponse(link("/", filters | scope, order=order), 303)
        shown |= {"rows": rows, "newest": newest, "hits": hits, "counts": counts, "number": number}
        return page("runs.html", problem=None, revision=revision, failures=failures, **shown)

    def _newest_but_failed(self, chosen: Selection) -> list[Json]:
        """A new run that failed is at the top of the list already."""
        rows, _ = self._store.page(chosen, 0, _NEWEST_SHOWN, failures_first=False)
        return [row for row in rows if row["status"] != "failed"]

    def _hits(self, rows: list[Json], text: str) -> dict[str, Hit]:
        runs = self._store.load_all({row["run_id"] for row in rows})
        return {run.run_id: first_hit(run, text) for run in runs}
