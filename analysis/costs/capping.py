"""How many steps runs take, and what a step cap would cut and save."""

from dataclasses import dataclass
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
        said = [
            f"Half of the runs take at most {plural(self.median, 'step')}" if self.median else "Most runs hit the cap"
        ]
        said[0] += f"; the longest took {self.longest}."
        if self.runs == 1:
            said = [f"The run took {plural(self.longest or 0, 'step')}."]
        if self.censored:
            said.append(f"{plural(self.censored, 'run')} hit today's cap, so their true length is unknown (censored).")
        if self.runs < _FEWEST_FOR_P99:
            said.append(f"{plural(self.runs, 'run')} cannot give a p99; that takes at least {_FEWEST_FOR_P99}.")
        elif self.p99 is None:
            said.append("The p99 lies beyond that cap, so raise it to learn where.")
        else:
            said.append(
                f"The p99 is {self.p99}{', a rough figure from so few runs' * (self.runs < _FEWEST_TO_BOUND_P99)}."
            )
        if self.cap and not self.runs_cut:
            raised = self.censored and self.cap > (self.longest or 0)
            said.append(
                f"A cap of {self.cap} would have cut none{', and let the capped runs spend more' * bool(raised)}."
            )
        elif self.cap:
            saving = "" if self.saved_usd is None else f" and saved {dollars(self.saved_usd)}"
            said.append(
                f"A cap of {self.cap} would have cut {plural(self.runs_cut, 'run')} ({self.passing_runs_cut} passing){saving}."
            )
        return " ".join(said)


def step_counts(scope: Selected) -> "DataFrame":
    return scope.frame("""
        SELECT steps, count(*) AS runs, count(*) FILTER (failure = 'step_cap') AS capped, count(*) FILTER (status = 'ok') AS passing
        FROM picked WHERE steps > 0 AND status <> 'running' GROUP BY steps ORDER BY steps""")


def step_cap(scope: Selected, counts: "DataFrame", cap: int | None) -> StepCap:
    rows = counts.to_dict("records")
    total = left = sum(row["runs"] for row in rows)
    # Kaplan and Meier's estimate: a capped run is known only to need more steps than it had.
    longer, quantiles = 1.0, dict[float, int]()
    for row in rows:
        longer *= 1 - (row["runs"] - row["capped"]) / left
        left -= row["runs"]
        quantiles = {share: row["steps"] for share in (0.5, 0.99) if longer <= 1 - share + 1e-9} | quantiles
    p99 = quantiles.get(0.99) if total >= _FEWEST_FOR_P99 else None
    cap = cap or (p99 and p99 + 1)
    known = (
        total,
        quantiles.get(0.5),
        rows[-1]["steps"] if rows else None,
        sum(row["capped"] for row in rows),
        p99,
        cap,
    )
    if cap is None:
        return StepCap(*known)
    cut = [row for row in rows if row["steps"] > cap]
    beyond = """
        SELECT CASE WHEN count(cost_usd) = count(*) THEN sum(cost_usd) END AS usd
        FROM calls JOIN picked USING (run_id) WHERE step > ? AND status <> 'running'"""
    saved = scope.row(beyond, cap)["usd"] if cut else 0.0
    return StepCap(*known, sum(row["runs"] for row in cut), sum(row["passing"] for row in cut), saved)
