"""Comparisons as the store holds them: a plan, and trials that are labelled `ID/ARM/NUMBER`.

The plan has no record of its own. It rides on the trials that start before any has ended, so whichever trials survive
a crash, the plan does too.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from ...runs.records import Plan, PlannedRun, ReplayNote
from ...store import Store, tables
from ...store.store import StoreLike
from ...wire.errors import RunbackError
from . import stats
from .stats import Pair
from .verdicts import NOT_RUN, Arm, Comparison, Outcome, RunResult, Unknown, tally

ARMS = ("control", "edited")
Place = tuple[str, int, int]  # a run's id, an arm and a trial's number

_LAST_ERRORS = 2  # of an arm, to take errors for what ended a comparison
_IS_TRIAL = "regexp_full_match(trial, '[0-9a-z]+/(control|edited)/[0-9]+(/plan)?')"  # a bundle can bring any label
_LISTED = f"""
    SELECT split_part(trial, '/', 1) AS id, max(started_at) AS "at",
           count(DISTINCT (replay_of, split_part(trial, '/', 2), split_part(trial, '/', 3))) AS stored,
           max(run_id) FILTER (ends_with(trial, '/plan')) AS with_plan,
           max(run_id) FILTER (contains(trial, '/edited/') AND has_transcript) AS edited,
           max(run_id) FILTER (contains(trial, '/control/') AND has_transcript) AS control
    FROM runs WHERE {_IS_TRIAL} GROUP BY 1 HAVING with_plan IS NOT NULL AND {{}}
    ORDER BY "at" DESC, id DESC LIMIT ?"""
# A trial's cost includes its judge and its simulated user, which are runs of their own.
_TRIALS = f"""
    WITH trials AS (FROM runs WHERE starts_with(trial, ?) AND {_IS_TRIAL}),
    parts AS (
        SELECT run_id AS whole, run_id FROM trials
        UNION ALL SELECT parent_id, run_id FROM runs WHERE origin = 'replay' AND parent_id IN (SELECT run_id FROM trials)),
    costs AS (
        SELECT whole AS run_id, CASE WHEN count(cost_usd) = count(*) THEN sum(cost_usd) END AS cost, count(*) AS calls
        FROM parts JOIN step_rows USING (run_id) WHERE answered GROUP BY whole)
    SELECT replay_of, trial, run_id, outcome, cause, if(calls IS NULL, 0, cost) AS cost_usd, duration_ms, detail
    FROM trials LEFT JOIN costs USING (run_id) ORDER BY run_id"""


@dataclass(frozen=True)
class Experiment:
    """A stored comparison, without its results."""

    id: str
    at: datetime  # when its latest trial started, in UTC as the store's times are
    edits: list[str]
    runs: int
    trials: int  # an arm, for each run
    stored: int  # trials so far, over both arms and all runs

    @property
    def is_finished(self) -> bool:
        return self.stored >= 2 * self.runs * self.trials


def comparisons(store: StoreLike = None, limit: int | None = 50) -> list[Experiment]:
    """The stored comparisons, newest first."""
    if limit is not None and limit < 1:
        raise RunbackError("The limit must be at least 1.")
    return [experiment for experiment, _ in _listed(Store(store), "true", [], limit)]


def comparison(id: str, store: StoreLike = None) -> Comparison:
    """What `compare` reported, rebuilt from its stored trials. No model is called."""
    opened = Store(store)
    for experiment, plan in _listed(opened, "id = ?", [id], 1):
        return report(id, plan, experiment.edits, stored_trials(opened, id))
    raise RunbackError(f"There is no comparison {id!r} in this store.")


def label(id: str, arm: int, number: int, *, with_plan: bool) -> str:
    return f"{id}/{ARMS[arm]}/{number}" + "/plan" * with_plan


def difference(control: list[str], edited: list[str]) -> list[str]:
    """The edits under test: not those that both arms need, such as a model for an imported run."""
    return [edit for edit in edited if edit not in control]


def to_resume(store: Store, plan: Plan) -> str | None:
    """The newest comparison with this plan, or an unfinished one whose selection has since grown.

    No other lends its trials: runs that are picked, or added, on seeing a result would bring their luck along.
    """
    keys, run_ids = {run.key for run in plan.runs}, tables.listed(run.run_id for run in plan.runs)
    for experiment, earlier in _listed(store, f"bool_and(replay_of {tables.AMONG})", [run_ids], None, edits=False):
        its_keys = {run.key for run in earlier.runs}
        if its_keys == keys or (its_keys < keys and not experiment.is_finished):
            return experiment.id
    return None


def stored_trials(store: Store, id: str) -> dict[Place, Outcome]:
    """The latest in each place, since errors are tried again."""
    found: dict[Place, Outcome] = {}
    for row in store.portable_query(_TRIALS, [f"{id}/"]):
        _, arm, number, *_ = row.pop("trial").split("/")
        place = (row.pop("replay_of"), ARMS.index(arm), int(number))
        found[place] = Outcome(**row)
    return found


def _listed(
    store: Store, condition: str, parameters: list[str], limit: int | None, *, edits: bool = True
) -> list[tuple[Experiment, Plan]]:
    rows = store.portable_query(_LISTED.format(condition), [*parameters, limit])
    wanted = {row[column] for row in rows for column in ("with_plan", *(ARMS if edits else ())) if row[column]}
    notes: dict[str, ReplayNote] = {
        run_id: note for run_id, contents in store.records(sorted(wanted)) if (note := contents.run(run_id).replay)
    }
    listed = []
    for row in rows:
        if (note := notes.get(row["with_plan"])) and (plan := note.plan):
            said = difference(*(notes[row[arm]].edits if row[arm] in notes else [] for arm in ARMS))
            listed.append((Experiment(row["id"], row["at"], said, len(plan.runs), plan.trials, row["stored"]), plan))
    return listed


def report(
    id: str, plan: Plan, edits: list[str], outcomes: Mapping[Place, Outcome], stopped: str | None = None
) -> Comparison:
    def trials_of(run: PlannedRun, arm: int) -> list[Outcome]:
        return [found for number in range(plan.trials) if (found := outcomes.get((run.run_id, arm, number)))]

    def example(run: PlannedRun) -> str | None:
        counts = Counter(trial.outcome for trial in trials_of(run, 1))
        return max(trials_of(run, 1), key=lambda trial: counts[trial.outcome]).run_id if counts else None

    pairs = [
        Pair(tally(trials_of(run, 0), plan.trials), tally(trials_of(run, 1), plan.trials), run.group)
        for run in plan.runs
    ]
    by_arm = [[trial for run in plan.runs for trial in trials_of(run, arm)] for arm in (0, 1)]
    passing = [
        [[trial for trial in trials_of(run, arm) if trial.outcome == "passed"] for arm in (0, 1)] for run in plan.runs
    ]
    alike = [both for both in passing if all(both)]
    control, edited = (
        Arm.of(by_arm[arm], plan.trials * len(plan.runs), [both[arm] for both in alike]) for arm in (0, 1)
    )
    causes = Counter(trial.cause for trials in by_arm for trial in trials if trial.cause)
    causes += {NOT_RUN: control.not_run + edited.not_run}
    verdict, p_value = stats.verdict(pairs)
    failure = _failure(by_arm, is_cut_short=NOT_RUN in causes) if verdict == "inconclusive" else None
    notes = list(plan.notes)
    if stopped and NOT_RUN in causes:
        notes.insert(0, f"It stopped early: {stopped.removesuffix('.')}.")
    return Comparison(
        verdict=verdict if failure is None else "none",
        p_value=p_value,
        effect=stats.effect(pairs),
        interval=stats.interval(pairs),
        id=id,
        edits=edits,
        trials=plan.trials,
        control=control,
        edited=edited,
        runs=[
            RunResult(run.run_id, run.from_step, pair.control, pair.edited, example(run))
            for run, pair in zip(plan.runs, pairs, strict=True)
        ],
        unknowns=[Unknown(*counted) for counted in causes.most_common()],
        skipped=plan.skipped,
        notes=notes,
        conversations=stats.count_conversations(pairs),
        lowest_effect=stats.lowest_effect(pairs),
        unchecked_runs=len({run_id for (run_id, _, _), trial in outcomes.items() if trial.outcome == "finished"}),
        runs_passing_in_both=len(alike),
        failure=failure,
    )


def _failure(by_arm: list[list[Outcome]], *, is_cut_short: bool) -> str | None:
    """The latest error, if errors left an arm with no known outcome or ended the comparison."""
    for trials in by_arm:
        in_order = sorted(trials, key=lambda trial: trial.run_id)
        errors = [trial for trial in in_order if trial.outcome == "error"]
        knows_nothing = all(trial.outcome in ("error", "diverged") for trial in trials)
        ends_in_errors = errors[-_LAST_ERRORS:] == in_order[-_LAST_ERRORS:]
        if errors and (knows_nothing or (is_cut_short and ends_in_errors)):
            return errors[-1].detail or errors[-1].cause or ""
    return None
