"""Playing a comparison's trials, and stopping once the rest could settle nothing."""

from itertools import takewhile

from ...runs.records import ExperimentPlan, PlannedRun
from . import stats
from .batch import Batch
from .diverging import DivergenceWatch
from .lineup import Job
from .reporting import Place
from .stats import Pair, Tally
from .stored import CONTROL, EDITED, ExperimentLog
from .verdicts import TrialResult, tally

_FIRST_ERRORS_BEFORE_STOPPING = 4
_LATER_ERRORS_BEFORE_STOPPING = 10
_DIVERGED_BEFORE_STOPPING = 6


def play_until_settled(
    batch: Batch, log: ExperimentLog, jobs: list[Job[Place]], margin: float | None, watch: DivergenceWatch
) -> None:
    runner = batch.runner
    prepared = {job.key: job.prepared for job in jobs}
    recent: dict[str, list[tuple[Place, TrialResult]]] = {CONTROL: [], EDITED: []}
    runs_to_try = {arm: len({place.run_id for place in prepared if place.arm == arm}) for arm in recent}
    settled: dict[tuple[str, str], list[TrialResult]] = {
        (run.run_id, arm): [] for run in log.plan.runs for arm in recent
    }
    for place, result in log.results.items():
        if not log.is_due(place):
            settled[place.run_id, place.arm].append(result)
    for place, played in runner.play(jobs):
        result = log.add(place, played)
        recent[place.arm].append((place, result))
        settled[place.run_id, place.arm].append(result)
        watch.see(prepared[place], played)
        if runner.stopped or not result.cause:
            continue
        if errors := _keeps_failing(recent[place.arm], runs_to_try[place.arm]):
            runner.stop("errors", errors)
        elif _is_ruled_out(log.plan, settled, margin):
            runner.stop("ruled_out", "too many trials have an unknown outcome for a verdict to be possible")
        elif (foreseen := _if_divergence_goes_on(settled, log.plan.trials)) and _is_ruled_out(
            log.plan, foreseen, margin
        ):
            runner.stop("ruled_out", "so many trials leave the recording that the rest would give no verdict")


def _if_divergence_goes_on(
    settled: dict[tuple[str, str], list[TrialResult]], trials: int
) -> dict[tuple[str, str], list[TrialResult]] | None:
    """The results, were each arm of a run that has only diverged to go on so. None while that could well be chance."""
    stuck = {key: some for key, some in settled.items() if {trial.outcome for trial in some} == {"diverged"}}
    diverged = sum(map(len, stuck.values()))
    scattered = sum(trial.outcome == "diverged" for some in settled.values() for trial in some) - diverged
    has_repeated = any(len(some) > 1 for some in stuck.values())
    if diverged < max(_DIVERGED_BEFORE_STOPPING, 2 * scattered) or not has_repeated:
        return None
    return settled | {key: some[:1] * trials for key, some in stuck.items() if len(some) > 1}


def _keeps_failing(this_arm: list[tuple[Place, TrialResult]], runs: int) -> str | None:
    """The errors must span several runs. A run's trials can come together, and one bad run must not stop the rest."""
    errors = list(takewhile(lambda ended: ended[1].outcome == "error", reversed(this_arm)))
    needed = _FIRST_ERRORS_BEFORE_STOPPING if len(errors) == len(this_arm) else _LATER_ERRORS_BEFORE_STOPPING
    if len(errors) < needed or len({place.run_id for place, _ in errors}) < min(needed, runs):
        return None
    _, latest = errors[0]
    return f"{len(errors)} trials in a row ended in an error; see: runback show {latest.run_id}"


def _is_ruled_out(
    plan: ExperimentPlan, settled: dict[tuple[str, str], list[TrialResult]], margin: float | None
) -> bool:
    """Whether the unknowns, and not the known outcomes, leave the remaining trials nothing to show."""
    trials = plan.trials

    def at_best(run: PlannedRun, winner: str, loser: str) -> Pair:
        """With `winner` as the edited arm, had all its remaining trials passed and all the other's failed."""
        ours, theirs = settled[run.run_id, winner], settled[run.run_id, loser]
        won, lost = tally(ours, len(ours)), tally(theirs, len(theirs))
        return Pair(
            Tally(lost.passed, lost.failed + trials - len(theirs), lost.unknown),
            Tally(won.passed + trials - len(ours), won.failed, won.unknown),
            run.group,
        )

    for_edit = [at_best(run, EDITED, CONTROL) for run in plan.runs]
    for_control = [at_best(run, CONTROL, EDITED) for run in plan.runs]

    def could_win(with_unknowns: bool) -> bool:
        tables = ([(trials, *pair.passes(with_unknowns)) for pair in pairs] for pairs in (for_control, for_edit))
        return any(stats.p_value(table) <= stats.LEVEL for table in tables)

    gate_is_open = margin is not None and 100 * sum(pair.gain(False) for pair in for_edit) / len(for_edit) >= -margin
    return not gate_is_open and not could_win(False) and could_win(True)
