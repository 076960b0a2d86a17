"""What `costs` returns, and how it reads in words."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from ...runs.display import html
from ...runs.display.wording import count, dollars, percent, plural
from ...wire.jsontext import Json
from ..dataframes import plain
from .capping import StepCap
from .projection import Monthly, Projection

if TYPE_CHECKING:
    from pandas import DataFrame


def summed_cost(row: Json, prefix: str = "") -> str:
    """A row's `cost_usd`, or its priced part with a label."""
    priced = row[f"{prefix}priced_cost_usd"]
    if not row[f"{prefix}unpriced_calls"]:
        return dollars(row[f"{prefix}cost_usd"])
    return "unpriced" if priced is None else f"{dollars(priced)} + unpriced"


@dataclass(frozen=True)
class FailedSpend:
    """What the failed requests cost, with their sub-runs."""

    runs: int
    cost_usd: float | None  # of their priced calls
    share: float | None  # of the cost of all priced calls
    unpriced_calls: int

    def __str__(self) -> str:
        runs = plural(self.runs, "failed run")
        if self.cost_usd is None:
            return f"The cost of the {runs} is unknown."
        said = f"{runs} cost {dollars(self.cost_usd)}"
        if self.share is not None:
            said += f", {percent(self.share)} of the total"
        if self.unpriced_calls:
            said += f", and made {plural(self.unpriced_calls, 'unpriced call')}"
        return f"{said}."


@dataclass(frozen=True, repr=False)
class Costs:
    """What `costs` found, as totals and DataFrames. An unknown cost is `None`, never zero."""

    runs: int  # requests: a run and its sub-runs count as one
    sub_runs: int
    calls: int
    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None  # of the priced calls
    cost_per_passing_run_usd: float | None  # what failed runs cost is part of it
    failed: FailedSpend
    unpriced_calls: int
    estimated_calls: int  # without token counts; what they read is estimated from their text
    replay_runs: int
    replay_cost_usd: float | None  # of their priced calls
    replay_unpriced_calls: int
    runs_without_tools: int  # they call tools whose definitions were not stored, so `shares` cannot tell those apart
    own_prices: list[str] | None  # the models that supplied prices were used for; `None` if none were supplied
    reread_multiplier: float | None  # the median run's summed input over its first request
    step_cap: StepCap
    projection: Projection
    monthly: Monthly
    by: str | None
    groups: "DataFrame | None"  # one row for each value of `by`
    days: "DataFrame"  # the same columns, for each local day
    curve: "DataFrame"
    jumps: "DataFrame"
    tools: "DataFrame"
    shares: "DataFrame"
    step_counts: "DataFrame"
    cache_breaks: "DataFrame"
    unpriced: "DataFrame"
    what_if: "DataFrame"

    @property
    def has_many_runs(self) -> bool:
        """Whether the curve and the step counts, which take each sub-run alone, are over more than one."""
        return self.runs + self.sub_runs > 1

    def headlines(self) -> list[str]:
        """The sentences at the top of `runback costs`."""
        if not self.calls:
            return [f"{plural(self.runs, 'run')}, with no model call that was answered."]
        said = [self._volume()]
        if self.cost_usd is not None:
            said += self._bill()
        said += self.caveats()
        if self.reread_multiplier:
            which = "the median run" if self.has_many_runs else "the run"
            said.append(
                f"Re-read multiplier: over all its steps, {which} reads {self.reread_multiplier:.1f} times the tokens of its first request."
            )
        if self.estimated_calls:
            calls = plural(self.estimated_calls, "call")
            said.append(f"Tokens read are estimated from the text for {calls} without counts.")
        return said

    def _volume(self) -> str:
        runs = plural(self.runs, "run")
        if self.sub_runs:
            runs += f" with {plural(self.sub_runs, 'sub-run')}"
        said = f"{runs}, {plural(self.calls, 'model call')}."
        if self.input_tokens is None:
            return said
        read = f"{count(self.input_tokens)} tokens in"
        cache = {"read from": self.cache_read_tokens, "written to": self.cache_write_tokens}
        cached = [f"{count(tokens)} {how} the cache" for how, tokens in cache.items() if tokens]
        if cached:
            read += f" ({', '.join(cached)})"
        return f"{said} {read}, {count(self.output_tokens)} out."

    def _bill(self) -> list[str]:
        cost, projection = f"Cost: {dollars(self.cost_usd)}", str(self.projection)
        if self.unpriced_calls:
            cost += f" for the {plural(self.calls - self.unpriced_calls, 'priced call')}"
            projection += " That leaves out the unpriced calls."
        if self.cost_per_passing_run_usd:
            cost += f", or {dollars(self.cost_per_passing_run_usd)} for each passing run"
        said = [f"{cost}."]
        if self.runs > 1:
            if self.failed.runs:
                said.append(str(self.failed))
            said.append(str(self.monthly))
        return [*said, projection]

    def caveats(self) -> list[str]:
        """Whose prices the figures rest on, and what is not in them."""
        said = []
        if self.own_prices is not None:
            said.append(f"Your prices apply to {', '.join(self.own_prices) or 'none of the models in these runs'}.")
        if self.unpriced_calls:
            models = ", ".join(self.unpriced.model.fillna("no model named").head(5))
            has_counts = self.unpriced.input_tokens.notna().any()
            why = "Supply prices with --prices FILE." if has_counts else "They have no token counts."
            said.append(f"Left out of the costs: {plural(self.unpriced_calls, 'unpriced call')} ({models}). {why}")
        if self.replay_runs:
            spent = "unpriced" if self.replay_cost_usd is None else dollars(self.replay_cost_usd)
            if self.replay_cost_usd is not None and self.replay_unpriced_calls:
                spent += f" and {plural(self.replay_unpriced_calls, 'unpriced call')}"
            said.append(f"Not counted above: {plural(self.replay_runs, 'replay')}, {spent}.")
        return said

    def groups_caveat(self, groups: "DataFrame") -> str:
        said = []
        if groups.requests.sum() > self.runs:
            said.append("A request that used several models is counted under each, with that model's calls.")
        if self.unpriced_calls and self.cost_usd is not None:
            said.append("Shares are of the priced calls.")
        return " ".join(said)

    def shares_caveat(self) -> str:
        if not self.runs_without_tools:
            return ""
        lacking = plural(self.runs_without_tools, "run")
        return f"No tool definitions are stored for {lacking}; they count among the other parts."

    def to_json(self) -> Json:
        """What `runback costs --json` prints."""
        return {field.name: plain(getattr(self, field.name)) for field in fields(self)}

    def __repr__(self) -> str:
        return "\n".join(self.headlines())

    def _repr_html_(self) -> str:
        return html.paragraphs(self.headlines())
