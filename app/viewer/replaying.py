"""The pages that edit a run, replay it, and show the two side by side."""

from collections import OrderedDict
from collections.abc import Mapping
from itertools import zip_longest
from typing import TypedDict

from starlette.datastructures import QueryParams
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ... import analysis, replay
from ...replay.experiments.comparing import estimate
from ...replay.experiments.runner import within_default_budget
from ...replay.sending.connections import Connections
from ...replay.spec import Spec
from ...runs.run import Run
from ...store import Store
from ...store.ingest.rows import derive
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from . import editing
from .rendering import page
from .routing import route

_FORMS_KEPT = 200


class _Where(TypedDict):
    store: Store
    base_url: str | None
    key_env: str | None


class Replaying:
    def __init__(self, store: Store, base_url: str | None, key_env: str | None) -> None:
        Connections(None, base_url, key_env=key_env)  # a bad address is reported at the start
        self._store = store
        self._where = _Where(store=store, base_url=base_url, key_env=key_env)
        self._sent: OrderedDict[str, tuple[Mapping[str, str], str]] = OrderedDict()  # by replay: its form and command

    def routes(self) -> list[Route]:
        return [
            route("GET", "/runs/{run_id}/replay", self.form),
            route("POST", "/runs/{run_id}/replay", self.submit),
            route("POST", "/runs/{run_id}/form", self.redraw),
            route("POST", "/runs/{run_id}/preview", self.preview),
            route("GET", "/runs/{run_id}/diff/{other_id}", self.diff),
        ]

    def form(self, query: QueryParams, run_id: str) -> Response:
        earlier = self._sent.get(query.get("again", ""), ({}, ""))[0]
        run, form = self._store.load(run_id), {"from_step": query.get("from_step", ""), **earlier}
        return page("replay.html", run=run, **self._plan(run, form))

    def redraw(self, form: Mapping[str, str], run_id: str) -> Response:
        run = self._store.load(run_id)
        return page("replay.html", run=run, **self._plan(run, form))

    def preview(self, form: Mapping[str, str], run_id: str) -> Response:
        return page("preview.html", **self._plan(self._store.load(run_id), form))

    def submit(self, form: Mapping[str, str], run_id: str) -> Response:
        run = self._store.load(run_id)
        plan, action = self._plan(run, form), form.get("action")
        if plan["problem"] or action not in ("replay", "compare"):
            return page("replay.html", 400 if plan["problem"] else 200, run=run, **plan)
        try:
            if action == "compare":
                compared = replay.compare([run], trials=plan["trials"], fresh=True, spec=plan["spec"], **self._where)
                return RedirectResponse(f"/comparisons/{compared.id}", 303)
            played = replay.replay(run, spec=plan["spec"], **self._where)
        except RunbackError as error:
            return page("replay.html", 400, run=run, **plan | {"problem": error})
        self._sent[played.run_id] = (plan["form"], plan["command"])
        if len(self._sent) > _FORMS_KEPT:
            self._sent.popitem(last=False)
        return RedirectResponse(f"/runs/{run.run_id}/diff/{played.run_id}", 303)

    def diff(self, query: QueryParams, run_id: str, other_id: str) -> Response:
        runs = self._store.load(run_id), self._store.load(other_id)
        difference = analysis.diff(*runs, store=self._store)
        return page(
            "diff.html",
            runs=runs,
            summaries=[derive(run).run for run in runs],
            note=runs[1].replay if runs[1].replay_of == runs[0].run_id else None,
            difference=difference,
            pairs=list(zip_longest(difference.left, difference.right)),
            command=self._sent.get(runs[1].run_id, (None, None))[1],
            whole="whole" in query,
        )

    def _plan(self, run: Run, form: Mapping[str, str]) -> Json:
        recorded = editing.editable(run, form.get("shown_step") or form.get("from_step"))
        try:
            if form.get("from_step") and form["from_step"] != str(recorded.step):
                start = editing.editable(run, form["from_step"])
                form, recorded = editing.moved_to(form, recorded, start) | {"shown_step": str(start.step)}, start
            spec = editing.spec_of(form, recorded)
            planned, trials = replay.dry_run(run, spec=spec, **self._where), editing.trials_of(form)
        except RunbackError as error:
            return {"form": form, "recorded": recorded, "problem": error}
        spec = within_default_budget(spec, planned.estimated_cost_usd)
        endpoint = {"--base-url": self._where["base_url"], "--key-env": self._where["key_env"]}
        return {
            "form": form,
            "recorded": recorded,
            "problem": None,
            "spec": spec,
            "planned": planned,
            "trials": trials,
            **self._verdict_cost(run, trials, spec),
            "command": spec.command("replay", run.run_id, extra=endpoint),
            "compare_command": spec.command(
                "compare", run.run_id, extra={**endpoint, "--trials": trials, "--fresh": True}
            ),
        }

    def _verdict_cost(self, run: Run, trials: int, spec: Spec) -> Json:
        """A verdict needs more than a replay does, such as a check, so its problem does not stop a replay."""
        try:
            return {"verdict": estimate([run], trials=trials, spec=spec, **self._where), "verdict_problem": None}
        except RunbackError as error:
            return {"verdict": None, "verdict_problem": error}
