"""The pages that edit a run, replay it, and show the two side by side."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

from starlette.datastructures import QueryParams
from starlette.responses import Response
from starlette.routing import Route

from ... import analysis, replay
from ...replay.experiments.comparing import estimate
from ...replay.experiments.runner import within_default_budget
from ...replay.experiments.stored import stored_experiment
from ...replay.experiments.tracking import Tracker
from ...replay.spec import Spec
from ...replay.work import spec_of_replay
from ...runs.run import Run
from ...store import Selection
from ...store.ingest.rows import derive
from ...wire.errors import RunbackError
from ...wire.jsontext import Json, without
from . import editing
from .advice import for_page
from .background import Background
from .editing import Form
from .refilling import refill
from .rendering import page
from .routing import route
from .starting import Starting

_TRIALS = 10


class Replaying:
    def __init__(self, background: Background) -> None:
        self._background, self._store, self._where = background, background.store, background.where

    def routes(self) -> list[Route]:
        return [
            route("GET", "/runs/{run_id}/replay", self.form),
            route("POST", "/runs/{run_id}/replay", self.submit),
            route("POST", "/runs/{run_id}/preview", self.preview),
            route("GET", "/runs/{replay_id}/again", self.again),
            route("GET", "/runs/{run_id}/diff/{other_id}", self.diff),
        ]

    def form(self, query: QueryParams, run_id: str) -> Response:
        return self._page(self._store.load(run_id), {"from_step": query.get("from_step", "")})

    def again(self, query: QueryParams, replay_id: str) -> Response:
        played = self._store.load(replay_id)
        spec = spec_of_replay(played, self._store)
        trial = played.replay.trial if played.replay else None
        experiment = stored_experiment(self._store, trial.partition("/")[0]) if trial else None
        trials = experiment.trials if experiment and experiment.runs == 1 else None
        notices = ["This replay was pruned, and its edit went with its transcript."] if played.figures else []
        return self.refilled(self._store.load(played.replay_of or ""), spec, trials, notices)

    def refilled(self, run: Run, spec: Json, trials: int | None, notices: Sequence[str] = ()) -> Response:
        """The form with a stored spec in it."""
        step = spec.get("from_step")
        refilled = refill(spec, editing.editable(run, str(step) if isinstance(step, int) else None))
        return self._page(run, refilled.form | {"trials": str(trials or _TRIALS)}, [*notices, *refilled.notices])

    def preview(self, form: Form, run_id: str) -> Response:
        return page("preview.html", **self._plan(self._store.load(run_id), form))

    def submit(self, form: Form, run_id: str) -> Response:
        run = self._store.load(run_id)
        plan, action = self._plan(run, form), form.get("action")
        shown = {"run": run, "notices": [], "is_posted": True}
        if action not in ("replay", "compare", "many"):
            return page("replay.html", **shown, **plan)
        if plan["problem"]:
            return page("replay.html", 400, **shown, **plan)
        if action == "many":
            asked = {"spec": without(plan["spec"].to_json(), "from_step")}
            failed = Selection(failed=True, name=run.name)
            return Starting(self._background).refilled("compare", failed, asked, is_posted=True)

        def work(tracker: Tracker) -> None:
            if action == "replay":
                replay.replay(run, spec=plan["replay_spec"], tracker=tracker, **self._where)
            else:
                replay.compare(
                    [run], trials=plan["trials"], fresh=True, spec=plan["spec"], tracker=tracker, **self._where
                )

        try:
            return self._background.start((run.run_id, *form.items()), work)
        except RunbackError as error:
            return page("replay.html", 400, **shown, **plan | {"problem": for_page(error)})

    def diff(self, query: QueryParams, run_id: str, other_id: str) -> Response:
        runs = self._store.load(run_id), self._store.load(other_id)
        difference = analysis.diff(*runs, store=self._store)
        note = runs[1].replay if runs[1].replay_of == runs[0].run_id else None
        return page(
            "diff.html",
            runs=runs,
            summaries=[derive(run).run for run in runs],
            note=note,
            for_page=for_page,
            difference=difference,
            pairs=list(zip_longest(difference.left, difference.right)),
            command=self._command_of(*runs) if note and note.spec else None,
            whole=query.getlist("whole"),
        )

    def _command_of(self, original: Run, played: Run) -> str | None:
        with suppress(RunbackError):  # masking can leave a spec that cannot be read
            return self._background.command(Spec.of(spec_of_replay(played, self._store)), "replay", original.run_id)
        return None

    def _page(self, run: Run, form: Form, notices: Sequence[str] = ()) -> Response:
        return page("replay.html", run=run, notices=notices, is_posted=False, **self._plan(run, form))

    def _plan(self, run: Run, form: Form) -> Json:
        recorded = editing.editable(run, form.get("shown_step") or form.get("from_step"))
        try:
            if form.get("from_step") and form["from_step"] != str(recorded.step):
                start = editing.editable(run, form["from_step"])
                form, recorded = editing.moved_to(form, recorded, start) | {"shown_step": str(start.step)}, start
            spec, trials = editing.spec_of(form, recorded), editing.trials_of(form) or _TRIALS
            planned = replay.dry_run(run, spec=spec, **self._where)
        except RunbackError as error:
            return {"form": form, "recorded": recorded, "problem": for_page(error)}
        replay_spec = within_default_budget(spec, planned.estimated_cost_usd)
        if planned.estimated_cost_usd is None:  # a replay refuses a limit that it cannot keep
            replay_spec = replace(spec, extent=replace(spec.extent, max_cost=None))
        command = self._background.command
        return {
            "form": form,
            "recorded": recorded,
            "problem": None,
            "spec": spec,
            "replay_spec": replay_spec,
            "planned": planned,
            "for_page": for_page,
            "trials": trials,
            **self._verdict_cost(run, trials, spec),
            "command": command(replay_spec, "replay", run.run_id),
            "compare_command": command(spec, "compare", run.run_id, extra={"--trials": trials, "--fresh": True}),
        }

    def _verdict_cost(self, run: Run, trials: int, spec: Spec) -> Json:
        """A verdict needs more than a replay does, such as a check, so its problem does not stop a replay."""
        try:
            return {"verdict": estimate([run], trials=trials, spec=spec, **self._where), "verdict_problem": None}
        except RunbackError as error:
            return {"verdict": None, "verdict_problem": for_page(error)}
