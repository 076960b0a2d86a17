"""The forms that compare an edit on a selection of runs, look for a fix, or scan it."""

from collections.abc import Sequence
from functools import partial

from starlette.datastructures import QueryParams
from starlette.responses import Response
from starlette.routing import Route

from ...store import Selection
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from . import editing
from .actions import ACTIONS, Action
from .advice import for_page
from .background import Background
from .editing import Form
from .refilling import as_json, filters_for, refill
from .rendering import link, page
from .routing import route
from .selecting import count_runs, filters_of, listed_runs, scope_of

_RUNS_READ_FOR_TOOLS = 20
_OPTIONS = ("trials", "expect_own_calls", "proposer", "margin", "label", "sample")  # each has a field of its name


class Starting:
    def __init__(self, background: Background) -> None:
        self._background, self._store = background, background.store

    def routes(self) -> list[Route]:
        routes = []
        for name in ACTIONS:
            routes.append(route("GET", f"/{name}", partial(self.form, name)))
            routes.append(route("POST", f"/{name}", partial(self.submit, name)))
            routes.append(route("POST", f"/{name}/preview", partial(self.preview, name)))
        return routes

    def form(self, name: str, query: QueryParams) -> Response:
        return self._page(name, {"selection": str(query)}, is_blank=True)

    def refilled(self, name: str, selection: Selection, asked: Json, *, is_posted: bool = False) -> Response:
        """The form with the keywords of earlier work in it."""
        stored = refill(asked.get("spec", {}), self._editable(selection), has_edit_fields=name == "compare")
        form = stored.form | {"selection": link("", filters_for(selection)).removeprefix("?")}
        for option in _OPTIONS:
            if asked.get(option) is not None and asked[option] is not False:
                form[option] = str(asked[option])
        if asked.get("candidates"):
            form["candidates"] = as_json(asked["candidates"])
        return self._page(name, form, stored.notices, is_posted=is_posted)

    def preview(self, name: str, form: Form) -> Response:
        shown, action = self._read(name, form)
        return page(f"{name}_preview.html", **shown | self._estimate(action, shown, is_asked=False))

    def submit(self, name: str, form: Form) -> Response:
        if form.get("action") != "start":
            return self._page(name, form, is_posted=True)
        shown, action = self._read(name, form)
        try:
            if action:
                return self._background.start((name, *form.items()), action.run)
        except RunbackError as error:
            shown["problem"] = for_page(error)
        return page(f"{name}_form.html", 400, **shown | {"is_posted": True})

    def _page(self, name: str, form: Form, notices: Sequence[str] = (), **known: bool) -> Response:
        shown, action = self._read(name, form)
        shown |= self._estimate(action, shown, is_asked=form.get("action") == "estimate")
        shown |= {"notices": notices, **known}
        return page(f"{name}_form.html", **shown)

    def _read(self, name: str, given: Form) -> tuple[Json, Action | None]:
        """What the page shows apart from the estimate, and the action unless there is a problem."""
        form = editing.without_untouched(given)
        query = QueryParams(form.get("selection", ""))
        filters, scope = filters_of(query), scope_of(query)
        shown: Json = {"name": name, "form": form, "filters": filters, "scope": scope, "notices": []}
        shown |= {"is_posted": False, "is_blank": False, "is_large": False, "problem": None, "estimate": None}
        shown |= {"selected": 0, "recorded": editing.editable_in_all([]), "command": None, "for_page": for_page}
        try:
            selection, _ = listed_runs(self._store, filters, scope)
            shown["selected"], shown["recorded"] = count_runs(self._store, selection), self._editable(selection)
            shown["is_large"] = shown["selected"] > ACTIONS[name].most_runs_as_you_type
            if not shown["selected"]:
                raise RunbackError("No run is selected. Change the filters above.")
            action = ACTIONS[name](self._background, selection, form, shown["recorded"])
        except RunbackError as error:
            return shown | {"problem": for_page(error)}, None
        return shown | {"command": action.command()}, action

    def _estimate(self, action: Action | None, shown: Json, *, is_asked: bool) -> Json:
        if action is None or (shown["is_large"] and not is_asked):
            return {}
        try:
            return {"estimate": action.estimate()}
        except RunbackError as error:
            return {"problem": for_page(error)}

    def _editable(self, selection: Selection) -> editing.Editable:
        limit = min(selection.limit or _RUNS_READ_FOR_TOOLS, _RUNS_READ_FOR_TOOLS)
        return editing.editable_in_all(self._store.load_all(selection, limit=limit))
