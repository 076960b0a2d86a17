"""`test`: exported runs as regression cases, replayed against today's prompt and tools."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from ...runs.run import Run
from ...store.importers.bundle import read_cases
from ...store.importing import find_files
from ...store.proof import Proof
from ...wire.errors import RunbackError
from ..engine.prepared import PreparedReplay
from ..engine.trial import Replay
from ..rerun.program import Command, Program
from . import proofs
from .batch import Batch, BatchKeywords, prepare_each
from .implying import check_given_names
from .lineup import Job
from .suite import CaseResult, Suite

if TYPE_CHECKING:
    from .drops import Finding

_WHAT_A_CASE_IS = "A case is a recorded or imported run, or a replay that was marked with a check."
_WORST_FIRST = ("error", "failed", "diverged", "passed")
_CAVEATS = (
    "guessed_result",
    "guessed_user",
    "earlier_guess",
    "model_opinion",
    "check_not_applied",
    "before_start",
    "stopped_watching",
    "served_by_position",
)


@dataclass(eq=False)
class _Case:
    """One run, marked in two ways and exported twice, is two cases."""

    file: Path
    run: Run
    proof: Proof | None
    notes: tuple[str, ...] = ()
    trials: list[CaseResult] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)

    def add(self, prepared: PreparedReplay, played: Replay) -> None:
        outcome = "passed" if played.outcome == "finished" else played.outcome
        self.outcomes[outcome] += 1
        self.trials.append(
            replace(
                self.blank(outcome, played.detail),
                replay_id=played.run_id,
                seconds=(played.duration_ms or 0) / 1000,
                notes=_notes(prepared, played),
            )
        )

    def blank(self, outcome: str, detail: str | None) -> CaseResult:
        return CaseResult(self.file.as_posix(), self.run.run_id, self.run.note, outcome, detail)


def test(
    bundles: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    trials: int = 1,
    command: Command | None = None,
    proxy: bool = False,
    timeout: float | None = None,
    **keywords: Unpack[BatchKeywords],
) -> Suite:
    """Replays each run in the bundle files or folders against its stored checks.

    Every trial of a case must pass, unless the case carries the rate that it was proved at. Such cases get more trials
    where they fail, and fail the suite only on a drop that chance does not explain.

    With a `command`, each trial is a run of your own program, as in `replay`.
    """
    batch = Batch(keywords, program=Program.of(command, proxy, timeout))
    files = find_files([bundles] if isinstance(bundles, str | os.PathLike) else bundles)
    by_file = {file: _cases_in(file) for file in dict.fromkeys(files)}
    cases = [case for in_file in by_file.values() for case in in_file]
    if not cases:
        raise RunbackError(f"These bundles hold no case. {_WHAT_A_CASE_IS}")
    if trials < 1:
        raise RunbackError("--trials must be at least 1.")

    ready, skipped = _prepare(batch, cases)
    jobs = [Job(case, prepared) for case, prepared in ready.items()] * trials
    batch.start(jobs, batch.estimate(jobs))
    proved = [case for case in ready if case.proof]
    dropped, in_doubt = [], []
    while jobs and not batch.runner.stopped:
        for case, played in batch.runner.play(jobs):
            case.add(ready[case], played)
        if proved:
            dropped, in_doubt = ([proved[place] for place in places] for places in _look_for_drops(proved, trials))
        jobs = [Job(case, ready[case]) for case in in_doubt if not case.outcomes["error"]]

    stopped = batch.runner.stopped
    is_cut_short = bool(jobs) or batch.runner.progress.done < batch.runner.progress.total
    results = []
    for case in cases:
        is_unsettled = case in in_doubt and case.outcomes["passed"] < len(case.trials) and not case.outcomes["error"]
        unfinished = None
        if len(case.trials) < trials or is_unsettled:
            unfinished = skipped.get(case) or f"not run: {stopped and stopped.detail}"
        results.append(_result(case, unfinished, has_dropped=case in dropped))
    for file in (file for file, in_file in by_file.items() if not in_file):
        results.append(CaseResult(file.as_posix(), "", None, "error", f"This file holds no case. {_WHAT_A_CASE_IS}"))
    return Suite(results, batch.runner.progress.spent_usd, stopped.reason if stopped and is_cut_short else None)


def _prepare(batch: Batch, cases: Sequence[_Case]) -> tuple[dict[_Case, PreparedReplay], dict[_Case, str]]:
    given = batch.spec
    if not proofs.accounts_for((case.proof for case in cases if case.proof), given.checks):
        for case in cases:
            if case.proof:
                case.proof = None
                case.notes = (
                    "its pass rate was proved under other checks than the given ones, so every trial must pass",
                )
    by_run = {case.run: case.proof for case in cases}

    def prepare(run: Run) -> PreparedReplay:
        proof = by_run[run]
        return batch.prepare(run, proofs.as_proved(given, proof) if proof else given)

    ready, skipped = prepare_each({case: case.run for case in cases}, prepare)
    check_given_names(ready.values(), given.checks)
    return ready, skipped


def _look_for_drops(proved: Sequence[_Case], first_trials: int) -> "Finding":
    """As in the proof, a trial that diverged is no pass, and an error is no trial."""
    from .drops import Count, Record, judge  # numpy is slow to import

    records, experiments = [], {}
    for case in proved:
        proof = case.proof
        assert proof
        today = Count(case.outcomes["passed"], len(case.trials) - case.outcomes["error"])
        records.append(Record(proof.experiment, Count(proof.passed, proof.trials), proof.is_fixed, today))
        experiments[proof.experiment] = {Count(alike.passed, alike.trials): alike.runs for alike in proof.all_runs}
    return judge(records, experiments, first_trials)


def _result(case: _Case, unfinished: str | None, *, has_dropped: bool) -> CaseResult:
    """`unfinished` says why it lacks trials that it needs."""
    trials = [*case.trials, case.blank("error", unfinished)] if unfinished else case.trials
    proof = case.proof
    # Without a proved rate, one failure settles the case whatever else happened.
    order = _WORST_FIRST if proof and not has_dropped else ("failed", *_WORST_FIRST)
    worst = min(trials, key=lambda trial: order.index(trial.outcome))
    result = replace(worst, passes=case.outcomes["passed"], trials=len(case.trials), notes=(*worst.notes, *case.notes))
    if proof is None:
        return result

    result = replace(result, proved_passes=proof.passed, proved_trials=proof.trials)
    counts = f"It passed {result.passes} of {result.trials}, and {proof.passed} of {proof.trials} in its proof"
    if has_dropped:
        outcome, remark = worst.outcome, f"{counts}. The suite fails more often than chance explains."
    elif worst.outcome == "error":
        outcome, remark = "error", f"{counts}." if case.trials else None
    elif not proof.is_fixed:
        outcome, remark = "unfixed", f"{counts}, so the edit had not fixed it."
    elif worst.outcome != "passed":
        outcome, remark = "flaky", f"{counts}, which chance explains."
    else:
        return result
    lines = [worst.detail, remark] if outcome == "error" else [remark, worst.detail]
    return replace(result, outcome=outcome, detail="\n".join(filter(None, lines)))


def _notes(prepared: PreparedReplay, played: Replay) -> tuple[str, ...]:
    if played.outcome not in ("passed", "finished"):
        return ()
    notes = [change.detail for change in played.changes if change.kind in _CAVEATS]
    if played.outcome == "finished":
        notes.append("it has no check, so it passed by ending cleanly")
    elif prepared.run.status == "failed" and not prepared.spec.checks.check and prepared.standard.original_passes:
        notes.append("the original failed, but passes these checks too")
    return tuple(map(prepared.mask.text, notes))


def _cases_in(file: Path) -> list[_Case]:
    """A replay, or a run that came along as another's history, is a case only if it has checks or a proof."""
    found = read_cases(file)
    steps = (step for run, _ in found for step in run.steps)
    history = {step.continues.sent.run for step in steps if step.continues and step.continues.sent}
    return [
        _Case(file, run, proof)
        for run, proof in found
        if run.checks or proof or (run.origin != "replay" and run.run_id not in history)
    ]


test.__test__ = False  # type: ignore[attr-defined]  # so that pytest does not collect it where it is imported
