"""The pages on work that was started, here or by a command: its progress, why it stopped, and its result."""

import time
from collections.abc import Sequence

from starlette.datastructures import QueryParams
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from ... import replay
from ...replay.experiments.tracking import Tracker
from ...replay.spec.edit_files import as_file
from ...replay.work import Work, find_work, go_on, list_work, result_of, run_ids_of, why_it_cannot_go_on
from ...store import Selection
from ...store.work_notes import WorkNotes
from ...wire.errors import NotFound, RunbackError
from ...wire.jsontext import Json, without
from . import editing, results
from .advice import for_page
from .background import Background
from .editing import CHECKS, Form
from .rendering import page
from .replaying import Replaying
from .routing import route
from .starting import Starting

_PAGE = 50
_SECONDS_TO_CANCEL = 3.0
_PASSING_RUNS = 100
_PASSING_TRIALS = 3


class Following:
    def __init__(self, background: Background) -> None:
        self._background, self._store = background, background.store
        self._notes = WorkNotes(self._store.folder)
        self._server = background.where["base_url"], background.where["key_env"]

    def routes(self) -> list[Route]:
        return [
            route("GET", "/comparisons", self.listed),
            route("GET", "/comparisons/activity", self.activity),
            route("GET", "/comparisons/{id}", self.one),
            route("GET", "/comparisons/{id}/progress", self.progress),
            route("GET", "/comparisons/{id}/again", self.again),
            route("GET", "/comparisons/{id}/edit.json", self.edit_file),
            route("POST", "/comparisons/{id}/cancel", self.cancel),
            route("POST", "/comparisons/{id}/go-on", self.go_on),
            route("POST", "/comparisons/{id}/remove-labels", self.remove_labels),
        ]

    def listed(self, query: QueryParams) -> Response:
        number = editing.whole_number("The page", query.get("page")) or 1
        start, end, activity = (number - 1) * _PAGE, number * _PAGE, self._notes.activity()
        with self._store.database.reading():
            found = list_work(self._store, end + 1)
            rows = [results.row(work, result_of(work, self._store)) for work in found[start:end]]
        if not rows and number > 1:
            return RedirectResponse("/comparisons", 303)
        return page("comparisons.html", rows=rows, number=number, has_more=len(found) > end, activity=activity)

    def activity(self, query: QueryParams) -> Response:
        return PlainTextResponse(self._notes.activity())

    def one(self, query: QueryParams, id: str) -> Response:
        work = find_work(self._store, id)
        if work.state == "finished" and work.texts and work.replay_id:
            return RedirectResponse(f"/runs/{work.texts.run_ids[0]}/diff/{work.replay_id}", 303)
        margin = editing.amount("The margin", query.get("margin"))
        if margin is not None and not 0 <= margin <= 100:
            raise RunbackError("The margin must be from 0 to 100 points.")
        return self._page(work, margin=margin, whole=query.getlist("whole"))

    def progress(self, query: QueryParams, id: str) -> Response:
        """It reads no database, so it answers while the store is busy. Nothing, once the work has ended."""
        note = self._notes.note(id)
        if note is None or not self._notes.is_running(id):
            return Response(status_code=204)
        return page("progress.html", **results.progress(note, is_running=True))

    def cancel(self, form: Form, id: str) -> Response:
        self._notes.ask_to_cancel(id)
        deadline = time.monotonic() + _SECONDS_TO_CANCEL
        while self._notes.is_running(id) and time.monotonic() < deadline:
            time.sleep(0.05)
        return RedirectResponse(f"/comparisons/{id}", 303)

    def go_on(self, form: Form, id: str) -> Response:
        work = find_work(self._store, id)
        if work.is_running:
            return RedirectResponse(f"/comparisons/{id}", 303)
        try:
            more = editing.limit_of(form) or work.usd_to_go_on

            def the_rest(tracker: Tracker) -> None:
                go_on(work, tracker, more_usd=more, **self._background.where)

            return self._background.start(("go on", id), the_rest)
        except RunbackError as error:
            return self._page(work, problem=for_page(error))

    def again(self, query: QueryParams, id: str) -> Response:
        work = find_work(self._store, id)
        asked, run_ids = work.asked, run_ids_of(work, self._store)
        if not asked or not run_ids:
            raise NotFound("What it was asked is no longer stored, since one of its runs was pruned or forgotten.")
        if "passing" in query:
            return self._for_passing_runs(asked, run_ids)
        if work.kind in ("replay", "compare") and len(run_ids) == 1 and not asked.get("expect_own_calls"):
            run = self._store.load(run_ids[0])
            return Replaying(self._background).refilled(run, asked["spec"], asked.get("trials"))
        selection = Selection(**asked["selection"]) if "selection" in asked else Selection(runs=run_ids)
        return Starting(self._background).refilled(work.kind, selection, asked)

    def edit_file(self, query: QueryParams, id: str) -> Response:
        experiment = find_work(self._store, id).experiment
        if not experiment or not (edit := list(experiment.arms.values())[-1]):
            raise NotFound(f"{id} has no edit.")
        headers = {"content-disposition": f'attachment; filename="edit-{id}.json"'}
        return Response(
            as_file(edit).encode("utf-8", "backslashreplace"), headers=headers, media_type="application/json"
        )

    def remove_labels(self, form: Form, id: str) -> Response:
        work = find_work(self._store, id)
        if work.kind != "scan" or not work.asked:
            raise NotFound(f"{id} is no scan.")
        if work.texts and result_of(work, self._store):  # or else this is a second click
            # By their ids, since a selection such as the newest 50 means other runs by now.
            replay.remove_scan(work.asked["label"], work.texts.run_ids, store=self._store)
        return RedirectResponse(f"/comparisons/{id}", 303)

    def _page(
        self, work: Work, *, margin: float | None = None, problem: str | None = None, whole: Sequence[str] = ()
    ) -> Response:
        result = result_of(work, self._store, margin=margin)
        template, shown = results.details(work, result, self._background)
        obstacle = why_it_cannot_go_on(work, *self._server)
        return page(template, 400 if problem else 200, problem=problem, obstacle=obstacle, whole=whole, **shown)

    def _for_passing_runs(self, asked: Json, run_ids: list[str]) -> Response:
        """The same edit. What the failures lacked may be wrong for other questions, so their checks stay behind."""
        names = {row["name"] for row in self._store.list_runs(run_ids)}
        selection = Selection(ok=True, name=names.pop() if len(names) == 1 else None, limit=_PASSING_RUNS)
        spec = without(asked["spec"], *CHECKS, "judge", "from_step", "until")
        asked = {"spec": spec, "expect_own_calls": True, "trials": _PASSING_TRIALS}
        return Starting(self._background).refilled("compare", selection, asked)
