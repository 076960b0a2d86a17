"""How many steps runs take, and what a step cap would cut and save."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...runs.display.wording import dollars, plural
from .scope import Selected

if TYPE_CHECKING:
    from pandas import DataFrame

_FEWEST_FOR_P99 = 100
_FEWEST_TO_BOUND_P99 = 299  # 0.99 ** 299 is 5%: with fewer, even the longest run may be under the true p99


@dataclass(frozen=True)
class StepCap:
    runs: int
    median: int | None
    longest: int | None
    censored: int  # runs that hit today's cap, and so would have gone on
    p99: int | None
    cap: int | None
    runs_cut: int = 0
    passing_runs_cut: int = 0
    saved_usd: float | None = None

    def __str__(self) -> str:
        if not self.runs:
            return "No run has ended yet."
        said = [self._lengths()]
        if self.censored:
            said.append(
                f"{plural(self.censored, 'run')} hit today's step cap, so how many steps they needed is unknown."
            )
        said.append(self._p99())
        if self.cap:
            said.append(self._effect(self.cap))
        return " ".join(said)

    def _lengths(self) -> str:
        if self.runs == 1:
            return f"The run took {plural(self.longest or 0, 'step')}."
        if not self.median:
            return f"Most runs hit the cap; the longest took {self.longest}."
        return f"Half of the runs take at most {plural(self.median, 'step')}; the longest took {self.longest}."

    def _p99(self) -> str:
        if self.runs < _FEWEST_FOR_P99:
            return f"The 99th percentile (p99) needs at least {_FEWEST_FOR_P99} runs, and this has {self.runs}."
        if self.p99 is None:
            return "The p99 lies beyond that cap, so raise it to learn where."
        if self.runs < _FEWEST_TO_BOUND_P99:
            return f"The p99 is {self.p99}, a rough figure from so few runs."
        return f"The p99 is {self.p99}."

    def _effect(self, cap: int) -> str:
        if self.runs_cut:
            cut = f"{plural(self.runs_cut, 'run')} ({self.passing_runs_cut} passing)"
            saving = "" if self.saved_usd is None else f" and saved {dollars(self.saved_usd)}"
            return f"A cap of {cap} would have cut {cut}{saving}."
        if self.censored and cap > (self.longest or 0):
            return f"A cap of {cap} would have cut none, and let the capped runs spend more."
        return f"A cap of {cap} would have cut none."


def step_counts(scope: Selected) -> "DataFrame":
    return scope.frame("""
        SELECT steps, count(*) AS runs, count(*) FILTER (failure = 'step_cap') AS capped, count(*) FILTER (status = 'ok') AS passing
        FROM picked WHERE steps > 0 AND status <> 'running' GROUP BY steps ORDER BY steps""")


def step_cap(scope: Selected, counts: "DataFrame", cap: int | None) -> StepCap:
    total = int(counts.runs.sum())
    p99 = _quantile(counts, 0.99) if total >= _FEWEST_FOR_P99 else None
    if cap is None and p99 is not None:
        cap = p99 + 1
    lengths = StepCap(
        runs=total,
        median=_quantile(counts, 0.5),
        longest=int(counts.steps.max()) if total else None,
        censored=int(counts.capped.sum()),
        p99=p99,
        cap=cap,
    )
    if cap is None:
        return lengths
    cut = counts[counts.steps > cap]
    beyond = (
        f"SELECT CASE WHEN count(cost_usd) = count(*) THEN sum(cost_usd) END AS usd FROM calls WHERE {is_beyond(cap)}"
    )
    saved = 0.0 if cut.empty else scope.row(beyond)["usd"]
    return replace(lengths, runs_cut=int(cut.runs.sum()), passing_runs_cut=int(cut.passing.sum()), saved_usd=saved)


def is_beyond(cap: int) -> str:
    """SQL for whether the cap would have stopped a run before this call."""
    return f"(step > {int(cap)} AND run_id IN (SELECT run_id FROM picked WHERE status <> 'running'))"


def _quantile(counts: "DataFrame", share: float) -> int | None:
    """Kaplan and Meier's estimate: a capped run is known only to need more steps than it had."""
    left, longer = counts.runs.sum(), 1.0
    for steps, runs, capped in zip(counts.steps.tolist(), counts.runs.tolist(), counts.capped.tolist(), strict=True):
        longer *= 1 - (runs - capped) / left
        left -= runs
        if longer <= 1 - share + 1e-9:
            return steps
    return None
