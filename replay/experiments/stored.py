"""Experiments as the store holds them: a plan, and trials that are labelled `ID/ARM/NUMBER`.

The plan has no record of its own. It rides on the trials that start before any that carries it has ended, so whichever
trials survive a crash, the plan does too, and it is erased and exported with them. The latest plan is the one that
counts, so that an experiment can gain runs and arms.
"""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from ...runs.records import ExperimentPlan, PlannedArm, ReplayNote, new_run_id, now
from ...runs.stored_edits import edits_of
from ...store import Store, tables
from ...store.store import StoreLike
from ...wire.errors import RunbackError, unknown
from ...wire.jsontext import Json
from ..caching.trial_cache import TrialCache
from ..engine.prepared import PreparedReplay
from ..engine.trial import Replay
from ..sending.pacing import CANCELLED
from ..trials import play_trial
from .lineup import Job
from .reporting import Place, edits_under_test, report
from .verdicts import Comparison, TrialResult

CONTROL, EDITED = "control", "edited"  # the arms of `compare`, and of a fix's proof
SEARCH_ARM = "search."  # begins the name of each arm of a fix's search

_ARM_NAME = "[0-9A-Za-z_.+-]+"
_IS_TRIAL = f"regexp_full_match(trial, '[0-9a-z]+/{_ARM_NAME}/[0-9]+(/plan)?')"  # a bundle can bring any label
_LISTED = f"""
    SELECT split_part(trial, '/', 1) AS id, max(started_at) AS "at",
           count(DISTINCT (replay_of, split_part(trial, '/', 2), split_part(trial, '/', 3)))
               FILTER (coalesce(cause, '') <> '{CANCELLED}' AND NOT contains(trial, '/{SEARCH_ARM}')) AS stored,
           max(run_id) FILTER (ends_with(trial, '/plan')) AS with_plan,
           max(run_id) FILTER (contains(trial, '/edited/') AND has_transcript) AS edited,
           max(run_id) FILTER (contains(trial, '/control/') AND has_transcript) AS control
    FROM runs WHERE {_IS_TRIAL} GROUP BY 1 HAVING with_plan IS NOT NULL AND {{}}
    ORDER BY "at" DESC, id DESC LIMIT ?"""
_OF_A_RUN = f"""
    SELECT split_part(trial, '/', 1) AS id, max(started_at) AS started_at FROM runs
    WHERE replay_of = ? AND {_IS_TRIAL} GROUP BY 1 ORDER BY started_at DESC"""
# A trial's cost includes its judge and its simulated user, which are runs of their own.
_TRIALS = f"""
    WITH trials AS (FROM runs WHERE starts_with(trial, ?) AND {_IS_TRIAL}),
    parts AS (
        SELECT run_id AS whole, run_id FROM trials
        UNION ALL SELECT parent_id, run_id FROM runs WHERE origin = 'replay' AND parent_id IN (SELECT run_id FROM trials)),
    costs AS (
        SELECT whole AS run_id, CASE WHEN count(cost_usd) = count(*) THEN sum(cost_usd) END AS cost, count(*) AS calls
        FROM parts JOIN step_rows USING (run_id) WHERE answered GROUP BY whole),
    cached AS (
        SELECT run_id, sum(uncached_cost_usd - cost_usd) AS saved, sum(input_tokens) AS sent, sum(cache_read_tokens) AS hit
        FROM step_rows WHERE answered AND run_id IN (SELECT run_id FROM trials) GROUP BY run_id)
    SELECT replay_of, trial, run_id, outcome, cause, if(calls IS NULL, 0, cost) AS cost_usd, duration_ms, detail,
           coalesce(calls, 0) AS calls, coalesce(saved, 0) AS saved_usd, coalesce(sent, 0) AS input_tokens,
           coalesce(hit, 0) AS cached_tokens
    FROM trials LEFT JOIN costs USING (run_id) LEFT JOIN cached USING (run_id) ORDER BY run_id"""


@dataclass(frozen=True)
class Experiment:
    """A stored comparison or fix, without its results. Pass its `id` to `comparison` or `stored_fix` for those."""

    id: str
    at: datetime  # when its latest trial started, in UTC as the store's times are
    edits: list[str]  # in words: the last arm's, beyond the first's
    runs: int
    trials: int  # an arm, for each run
    stored: int  # trials so far, over all arms and runs
    arms: dict[str, Json]  # each arm's edit, as an edit file has it
    spec: Json  # masked, for `Spec.of`; empty once it is pruned
    stage: str | None = None  # of a fix, whose runs and trials here are those of its proof

    @property
    def planned(self) -> int:
        if self.stage == "no_gain":
            return 0
        return sum(not arm.startswith(SEARCH_ARM) for arm in self.arms) * self.runs * self.trials

    @property
    def is_finished(self) -> bool:
        """Whether all its planned trials are stored."""
        return self.stored >= self.planned


class ExperimentLog:
    """An experiment that is being played. Its jobs store their trials under it."""

    def __init__(self, plan: ExperimentPlan, id: str | None = None) -> None:
        self.id = id or new_run_id(now())
        self.results: dict[Place, TrialResult] = {}
        self._stored_plan: ExperimentPlan | None = None
        self.revise(plan)

    @classmethod
    def resume(cls, store: Store, plan: ExperimentPlan) -> "ExperimentLog":
        """Goes on from the newest experiment with this plan, or an unfinished one whose selection has since grown.

        No other lends its trials: runs that are picked, or added, on seeing a result would bring their luck along.
        """
        keys, run_ids = {run.key for run in plan.runs}, tables.listed(run.run_id for run in plan.runs)
        for experiment, earlier in _listed(store, f"bool_and(replay_of {tables.AMONG})", [run_ids], None):
            its_keys = {run.key for run in earlier.runs}
            if not earlier.search and (its_keys == keys or (its_keys < keys and not experiment.is_finished)):
                return cls.reopen(store, experiment.id, plan)
        return cls(plan)

    @classmethod
    def go_on(cls, store: Store, id: str, plan: ExperimentPlan) -> "ExperimentLog":
        """As the experiment of this id, which may have stopped before it stored any trial."""
        for _, earlier in _listed(store, "id = ?", [id], 1):
            if earlier.search or {run.key for run in earlier.runs} != {run.key for run in plan.runs}:
                raise cannot_go_on(id)
        return cls.reopen(store, id, plan)

    @classmethod
    def reopen(cls, store: Store, id: str, plan: ExperimentPlan | None = None) -> "ExperimentLog":
        """With its stored results, and its stored plan unless one is given."""
        if plan is None:
            listed = _listed(store, "id = ?", [id], 1)
            if not listed:
                raise RunbackError(
                    f"There is no comparison or fix {id!r} in this store. `runback serve` lists them, under Comparisons."
                )
            _, plan = listed[0]
        log = cls(plan, id)
        log.results = _results(store, id)
        return log

    def revise(self, plan: ExperimentPlan) -> None:
        """The next trials carry this plan. Call it between rounds."""
        for arm in plan.arms:
            if not re.fullmatch(_ARM_NAME, arm.name):
                raise RunbackError(f"An arm's name takes letters, digits and _.+- only, not {arm.name!r}.")
        self.plan = plan

    def is_due(self, place: Place) -> bool:
        """An error is tried again."""
        return place not in self.results or self.results[place].outcome == "error"

    def job(self, place: Place, prepared: PreparedReplay) -> Job[Place]:
        return Job(place, prepared, partial(self._play, place))

    def add(self, place: Place, played: Replay) -> TrialResult:
        answered = [step for step in played.run.steps if step.reply]
        charges, usages = [step.charge for step in answered], [step.usage for step in answered]
        self.results[place] = TrialResult(
            played.run_id,
            played.outcome,
            played.cause,
            played.cost_usd,
            played.duration_ms,
            played.run.detail,
            calls=played.calls - len(played.run.steps) + len(answered),
            saved_usd=sum(one.uncached - one.total for one in charges if one.uncached and one.total is not None),
            input_tokens=sum(usage.input or 0 for usage in usages),
            cached_tokens=sum(usage.cache_read or 0 for usage in usages),
        )
        return self.results[place]

    def _play(self, place: Place, prepared: PreparedReplay, *, cache: TrialCache | None) -> Replay:
        label, plan = f"{self.id}/{place.arm}/{place.number}", self.plan
        if plan is self._stored_plan:
            return play_trial(prepared, label, cache=cache)
        played = play_trial(prepared, f"{label}/plan", plan, cache=cache)
        self._stored_plan = plan
        return played


def comparisons(store: StoreLike = None, limit: int | None = 50) -> list[Experiment]:
    """The stored comparisons and fixes, newest first."""
    if limit is not None and limit < 1:
        raise RunbackError("The limit must be at least 1.")
    return [experiment for experiment, _ in _listed(Store(store), "true", [], limit)]


def comparison(id: str, store: StoreLike = None, *, arms: tuple[str, str] | None = None) -> Comparison:
    """What `compare` reported, rebuilt from its stored trials. No model is called.

    `arms` names the control and the arm to set against it. By default they are the experiment's first and last.
    """
    log = ExperimentLog.reopen(Store(store), id)
    plan = log.plan
    by_name = {arm.name: arm for arm in plan.arms}
    control, edited = arms or (plan.arms[0].name, plan.arms[-1].name)
    for name in (control, edited):
        if name not in by_name:
            raise unknown("arm", name, by_name)
    return report(id, plan, (by_name[control], by_name[edited]), log.results)


def stored_experiment(store: Store, id: str) -> Experiment | None:
    return next((experiment for experiment, _ in _listed(store, "id = ?", [id], 1)), None)


def cannot_go_on(id: str) -> RunbackError:
    return RunbackError(
        f"{id} cannot go on, since its runs, their checks, the server or Runback's version have changed. Start it anew."
    )


def fixes_on(store: Store, run_ids: list[str]) -> list[tuple[Experiment, ExperimentPlan]]:
    """The fixes that have tried any of these runs, newest first."""
    condition = f"bool_or(contains(trial, '/{SEARCH_ARM}')) AND bool_or(replay_of {tables.AMONG})"
    return [found for found in _listed(store, condition, [tables.listed(run_ids)], None) if found[1].search]


def experiments_of(store: Store, run_id: str) -> list[Json]:
    """The `id` and the latest `started_at` of each experiment that has trials of this run, newest first."""
    return store.portable_query(_OF_A_RUN, [run_id])


def _results(store: Store, id: str) -> dict[Place, TrialResult]:
    """The latest in each place, since errors are tried again. A trial that was cancelled counts as not run."""
    found: dict[Place, TrialResult] = {}
    for row in store.portable_query(_TRIALS, [f"{id}/"]):
        _, arm, number, *_ = row.pop("trial").split("/")
        place = Place(row.pop("replay_of"), arm, int(number))
        if row["cause"] != CANCELLED:
            found[place] = TrialResult(**row)
    return found


def _listed(
    store: Store, condition: str, parameters: list[str], limit: int | None
) -> list[tuple[Experiment, ExperimentPlan]]:
    rows = store.portable_query(_LISTED.format(condition), [*parameters, limit])
    notes = _notes(store, [row["with_plan"] for row in rows])
    listed = []
    for row in rows:
        note = notes.get(row["with_plan"])
        if note is None or note.plan is None:
            continue
        plan = note.plan if note.plan.arms else replace(note.plan, arms=_format_1_arms(store, row))
        experiment = Experiment(
            id=row["id"],
            at=row["at"],
            edits=edits_under_test(plan.arms[0], plan.arms[-1]),
            runs=len(plan.runs),
            trials=plan.trials,
            stored=row["stored"],
            arms={arm.name: arm.edit for arm in plan.arms},
            spec=plan.spec,
            stage=plan.search.stage if plan.search else None,
        )
        listed.append((experiment, plan))
    return listed


def _format_1_arms(store: Store, row: Json) -> list[PlannedArm]:
    """Such a plan names no arms, and only its trials hold their edits."""
    notes = _notes(store, [row[arm] for arm in (CONTROL, EDITED) if row[arm]])
    return [PlannedArm(arm, edits_of(notes[row[arm]]) if row[arm] in notes else {}) for arm in (CONTROL, EDITED)]


def _notes(store: Store, run_ids: list[str]) -> dict[str, ReplayNote]:
    return {
        run_id: note for run_id, contents in store.records(sorted(run_ids)) if (note := contents.run(run_id).replay)
    }
