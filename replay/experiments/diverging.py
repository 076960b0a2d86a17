"""Noticing early which runs of a comparison leave their recording, and finding the flag that would answer them."""

import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ...runs.display.wording import plural, shortened
from ...store import Store
from ...wire.messages import ToolCall
from ..engine.prepared import PreparedReplay
from ..engine.trial import Replay
from ..sources.borrowing import BorrowedResults
from .unknowns import Unknown

_LIKELY = 0.25  # of a run's trials so far


class Divergence(NamedTuple):
    """What `on_divergence` is given: a run whose trials keep leaving the recording. Print it for the advice."""

    run_id: str
    diverged: int
    trials: int  # so far, in both arms
    cause: str
    call: str | None  # the one that nothing answered
    remedy: str

    def __str__(self) -> str:
        why = Unknown(self.cause, self.diverged).what_happened
        if self.call:
            why = f"{shortened(self.call, 80)} has no recorded result"
        counts = f"{self.diverged} of {plural(self.trials, 'trial')} so far"
        return f"Run {self.run_id} has unknown outcomes ({counts}): {why}. {self.remedy}"


class DivergenceWatch:
    def __init__(self, store: Store, report: Callable[[Divergence], object] | None) -> None:
        self._store, self._report = store, report
        self._trials: Counter[str] = Counter()
        self._diverged: Counter[str] = Counter()
        self._lenders: dict[str, BorrowedResults] = {}
        self.found: dict[str, Divergence] = {}

    def see(self, prepared: PreparedReplay, played: Replay) -> None:
        """Reports each run once."""
        run_id = prepared.run.run_id
        self._trials[run_id] += 1
        if played.outcome != "diverged" or run_id in self.found:
            return
        self._diverged[run_id] += 1
        diverged, trials, cause = self._diverged[run_id], self._trials[run_id], played.cause or "unknown"
        if diverged < _LIKELY * trials:
            return
        call = _unanswered_call(prepared, played)
        remedy = self._flag_for(call, prepared) if call else Unknown(cause, diverged).remedy
        self.found[run_id] = Divergence(run_id, diverged, trials, cause, str(call) if call else None, remedy)
        if self._report:
            self._report(self.found[run_id])

    def with_remedy(self, unknown: Unknown) -> Unknown:
        """Names the one flag that suits all the runs, if there is one."""
        remedies = {found.remedy for found in self.found.values() if found.cause == unknown.cause}
        return replace(unknown, found_remedy=remedies.pop()) if len(remedies) == 1 else unknown

    def _flag_for(self, call: ToolCall, prepared: PreparedReplay) -> str:
        """`--borrow` only where it is not given yet and another run has the result. Never `--live` for a write."""
        if call.name not in self._lenders:
            self._lenders[call.name] = BorrowedResults(self._store, [call.name])
        tool = shlex.quote(call.name)
        if call.name not in prepared.spec.sources.borrow and self._lenders[call.name].find(call, 0):
            return f"Add --borrow {tool}, since another run has that result."
        if call.name in prepared.writes:
            return f"Add --fixture {tool}=JSON, or --forbid-call {tool} if the call is wrong."
        live = f"--live {tool}" if prepared.runs_a_program else f"--live {tool} --impl module:attr"
        return f"Add --fixture {tool}=JSON, or {live} if it is safe to call."


def _unanswered_call(prepared: PreparedReplay, played: Replay) -> ToolCall | None:
    last = played.run.steps[-1].calls if played.run.steps else []
    calls = [prepared.requests.original(made.call) for made in last]
    of_that_tool = [call for call in calls if played.cause == f"tool {call.name}"]
    recorded = {made.call.key for made in prepared.requests.calls}
    return min(of_that_tool, key=lambda call: call.key in recorded, default=None)
