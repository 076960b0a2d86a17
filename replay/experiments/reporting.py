"""Setting two arms of an experiment against each other."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

from ...runs.records import ExperimentPlan, PlannedArm, PlannedRun, Skip
from ...runs.stored_edits import edits_in_words
from . import stats
from .runner import Stop
from .stats import Pair
from .unknowns import NOT_RUN, Unknown
from .verdicts import Arm, Comparison, RunResult, TrialResult, tally, untried

_LAST_ERRORS = 2  # of an arm, to take errors for what ended a comparison


class Place(NamedTuple):
    """Of one trial in an experiment."""

    run_id: str
    arm: str
    number: int


def edits_under_test(control: PlannedArm, edited: PlannedArm) -> list[str]:
    """Not those that both arms need, such as a model for an imported run."""
    shared = edits_in_words(control.edit)
    return [edit for edit in edits_in_words(edited.edit) if edit not in shared]


def report(
    id: str,
    plan: ExperimentPlan,
    arms: tuple[PlannedArm, PlannedArm],
    results: Mapping[Place, TrialResult],
    stopped: Stop | None = None,
) -> Comparison:
    """The first of the `arms` is the control."""

    def trials_of(run: PlannedRun, arm: PlannedArm) -> list[TrialResult]:
        places = (Place(run.run_id, arm.name, number) for number in range(plan.trials))
        return [results[place] for place in places if place in results]

    by_run = [(trials_of(run, arms[0]), trials_of(run, arms[1])) for run in plan.runs]
    controls = [trial for control, _ in by_run for trial in control]
    edits = [trial for _, edited in by_run for trial in edited]
    pairs = [
        Pair(tally(control, plan.trials), tally(edited, plan.trials), run.group)
        for run, (control, edited) in zip(plan.runs, by_run, strict=True)
    ]
    passing = [(_passing(control), _passing(edited)) for control, edited in by_run]
    alike = [both for both in passing if all(both)]
    timed = [both for both in starmap(_cached_alike, alike) if all(both)]
    planned = plan.trials * len(plan.runs)
    control = Arm.of(controls, planned, [trials for trials, _ in alike], [trials for trials, _ in timed])
    edited = Arm.of(edits, planned, [trials for _, trials in alike], [trials for _, trials in timed])
    causes = Counter(trial.cause for trial in (*controls, *edits) if trial.cause)
    causes += {NOT_RUN: control.not_run + edited.not_run}
    runs_by_cause = defaultdict[str | None, list[str]](list)
    for run, (first, second) in zip(plan.runs, by_run, strict=True):
        for cause in {trial.cause for trial in first + second}:
            runs_by_cause[cause].append(run.run_id)
    verdict, p_value = stats.verdict(pairs)
    failure = _failure([controls, edits], is_cut_short=NOT_RUN in causes) if verdict == "inconclusive" else None
    notes, stop_reason = list(plan.notes), None
    if stopped and NOT_RUN in causes:
        notes.insert(0, f"It stopped early: {stopped.detail.removesuffix('.')}.")
        stop_reason = stopped.reason
    skipped = {run_id: _as_skip(skip) for run_id, skip in plan.skipped.items()}
    return Comparison(
        verdict=verdict if failure is None else "none",
        p_value=p_value,
        effect=stats.effect(pairs),
        interval=stats.interval(pairs),
        id=id,
        arms=(arms[0].name, arms[1].name),
        edits=edits_under_test(*arms),
        trials=plan.trials,
        control=control,
        edited=edited,
        runs=[
            RunResult(run.run_id, run.from_step, pair.control, pair.edited, _example(trials), _diverged(trials))
            for run, pair, (_, trials) in zip(plan.runs, pairs, by_run, strict=True)
        ],
        unknowns=[Unknown(cause, count, tuple(runs_by_cause[cause])) for cause, count in causes.most_common()],
        skipped={run_id: skip.detail for run_id, skip in skipped.items()},
        untried=untried(skipped),
        notes=notes,
        conversations=stats.count_conversations(pairs),
        lowest_effect=stats.lowest_effect(pairs),
        unchecked_runs=sum(any(trial.outcome == "finished" for trial in first + second) for first, second in by_run),
        runs_passing_in_both=len(alike),
        failure=failure,
        cost_differs=_differs(alike, lambda trial: trial.uncached_cost_usd),
        time_differs=_differs(timed, lambda trial: trial.duration_ms),
        stop_reason=stop_reason,
        used_cache=any(trial.cached_tokens for trial in (*controls, *edits)),
    )


def _as_skip(skip: Skip | str) -> Skip:
    """Format 1 stored only a sentence, whose end gave the reason."""
    if isinstance(skip, Skip):
        return skip
    return Skip("left_out" if skip.endswith("The verdict is not about such runs.") else "unusable", skip)


def _passing(trials: list[TrialResult]) -> list[TrialResult]:
    return [trial for trial in trials if trial.outcome == "passed"]


def _cached_alike(control: list[TrialResult], edited: list[TrialResult]) -> tuple[list[TrialResult], list[TrialResult]]:
    """A cache hit is quicker, so times are compared among hits or among misses, whichever both arms have more of."""

    def those(was_cached: bool) -> tuple[list[TrialResult], list[TrialResult]]:
        first, second = ([one for one in trials if one.was_cached == was_cached] for trials in (control, edited))
        return first, second

    return max(those(False), those(True), key=lambda both: min(map(len, both)))


def _diverged(trials: list[TrialResult]) -> int:
    return sum(trial.outcome == "diverged" for trial in trials)


def _example(trials: list[TrialResult]) -> str | None:
    counts = Counter(trial.outcome for trial in trials)
    return max(trials, key=lambda trial: counts[trial.outcome]).run_id if trials else None


def _differs(
    runs: Sequence[tuple[list[TrialResult], list[TrialResult]]], figure: Callable[[TrialResult], float | None]
) -> bool:
    def known(trials: list[TrialResult]) -> list[float]:
        return [value for value in map(figure, trials) if value is not None]

    figures = [(known(control), known(edited)) for control, edited in runs]
    return stats.differs([both for both in figures if all(both)])


def _failure(by_arm: list[list[TrialResult]], *, is_cut_short: bool) -> str | None:
    """The latest error, if errors left an arm with no known outcome or ended the comparison."""
    for trials in by_arm:
        in_order = sorted(trials, key=lambda trial: trial.run_id)
        errors = [trial for trial in in_order if trial.outcome == "error"]
        knows_nothing = all(trial.outcome in ("error", "diverged") for trial in trials)
        ends_in_errors = errors[-_LAST_ERRORS:] == in_order[-_LAST_ERRORS:]
        if errors and (knows_nothing or (is_cut_short and ends_in_errors)):
            return errors[-1].detail or errors[-1].cause or ""
    return None
