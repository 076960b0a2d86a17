"""Everything that can be seen in one run, for one run or for many in turn."""

from collections.abc import Collection, Iterator, Sequence

from ...runs.run import Run
from ...store import Store
from ...store.halves import is_held_out
from . import signals
from .expectations import broken_expectations
from .plans import plan_findings
from .siblings import Siblings, differing_write
from .signals import Finding

NOTHING = "nothing found"
NO_TRANSCRIPT = "no transcript"


def observe_all(
    store: Store, run_ids: list[str], writes: Collection[str], *, search_half: bool = False
) -> Iterator[tuple[Run, list[Finding]]]:
    """A run that shows nothing has one finding that says so. With `search_half`, no finding quotes a held-out run."""
    siblings = Siblings(store, run_ids, writes)
    for run in store.load_all(run_ids):
        passing = [other for other in siblings.of(run) if not (search_half and is_held_out(other))]
        found = observe(run, passing, writes)
        yield run, found or [Finding(NO_TRANSCRIPT if run.figures else NOTHING, None, "")]


def observe(run: Run, siblings: Sequence[Run], writes: Collection[str]) -> list[Finding]:
    """In step order, with the ending last."""
    broken = list(broken_expectations(run))
    found = list(broken)
    for signal in (signals.tool_errors, signals.bad_arguments, signals.loops, signals.token_jumps):
        found += signal(run)

    wrong_steps: dict[int, str | None] = {}  # each with the tool that was due there, if that is known
    if run.marked_step and run.failure:
        wrong_steps[run.marked_step] = next((pattern.tool for pattern in run.checks.expect_calls), None)
    # What was expected is better evidence than what another run happened to do.
    if not broken and (write := differing_write(run, siblings, writes)):
        found.append(write.finding)
        if write.is_wrong_call and write.finding.step:
            wrong_steps.setdefault(write.finding.step, None)
    found += plan_findings(run, wrong_steps)
    return [*sorted(found, key=lambda finding: finding.step or 0), *signals.ending(run)]
