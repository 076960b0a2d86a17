"""A case's proof: taking it from a stored experiment, and judging the case again as it was judged then."""

import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from ...store import Store
from ...store.proof import Alike, Proof
from ...wire.errors import RunbackError
from ..spec import Checks, Spec
from ..spec.loading import name_of
from .stored import CONTROL, EDITED, comparison
from .verdicts import RunResult


def proofs_of(store: Store, id: str) -> dict[str, Proof]:
    """By run, from the experiment's edited arm. An error says nothing of a rate, and a diverged trial is no pass."""
    tried = {run.example: run for run in comparison(id, store, arms=(CONTROL, EDITED)).runs if _trials(run)}
    if not tried:
        raise RunbackError(f"No edited trial of comparison {id} has an outcome, so it gives no pass rate.")
    counts = Counter((run.edited.passed, _trials(run)) for run in tried.values())
    all_runs = [Alike(passed, trials, runs) for (passed, trials), runs in sorted(counts.items())]
    proofs = {}
    for trial in store.load_all(filter(None, tried)):
        if not trial.replay or not trial.replay.judged_by:
            raise RunbackError(
                f"Comparison {id} no longer says how its trials were judged: they were pruned, or an older Runback "
                "ran them. Run it again with --fresh."
            )
        run, spec = tried[trial.run_id], Spec.of(trial.replay.judged_by)
        proofs[run.run_id] = Proof(
            passed=run.edited.passed,
            trials=_trials(run),
            experiment=id,
            all_runs=all_runs,
            from_step=run.from_step,
            until=spec.extent.until or "turn",
            expectations=spec.checks.expectations,
            expect_same_writes=spec.checks.expect_same_writes,
            writes=list(spec.checks.writes),
            check=[name_of(check) for check in spec.checks.check],
            judge=spec.checks.judge,
        )
    return proofs


def _trials(run: RunResult) -> int:
    return run.edited.passed + run.edited.failed + run.edited_diverged


def accounts_for(proofs: Iterable[Proof], given: Checks) -> bool:
    """Whether the given checks only repeat what some of the cases were proved with. Any other has no known rate."""
    proofs = list(proofs)
    return (
        (not given.expectations or any(proof.expectations == given.expectations for proof in proofs))
        and (not given.expect_same_writes or any(proof.expect_same_writes for proof in proofs))
        and len(given.check) <= max((len(proof.check) for proof in proofs), default=0)  # they may have been moved
        and (not given.judge or any(proof.judge == given.judge for proof in proofs))
    )


def as_proved(given: Spec, proof: Proof) -> Spec:
    """Today's edits and result sources, with the proof's checks and steps."""
    functions = [check for check in given.checks.check if name_of(check) in proof.check]
    if len(functions) < len(proof.check):  # it may have moved, or be given under another name
        functions = list(given.checks.check)
    if len(functions) < len(proof.check) or (proof.judge and not given.checks.judge):
        needed = Checks(check=tuple(proof.check), judge=proof.judge).flags()
        flags = shlex.join(word or "" for flag in needed for word in flag)
        raise RunbackError(
            f"A case was proved with {flags}. For safety, a bundle cannot load code or call a judge, so pass it again."
        )
    checks = Checks(
        expect_call=tuple(proof.expectations.expect_calls),
        forbid_call=tuple(proof.expectations.forbid_calls),
        expect_text=tuple(proof.expectations.expect_texts),
        expect_same_writes=proof.expect_same_writes,
        writes=tuple(dict.fromkeys([*proof.writes, *given.checks.writes])),
        check=tuple(functions),
        judge=given.checks.judge if proof.judge else None,
    )
    from_step = proof.from_step if given.extent.from_step is None else given.extent.from_step
    extent = replace(given.extent, from_step=from_step, until=given.extent.until or proof.until)
    return replace(given, checks=checks, extent=extent)
