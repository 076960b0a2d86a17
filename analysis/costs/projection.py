"""The bill to come: for a month, and for more runs like these."""

import math
import statistics
from dataclasses import dataclass
from datetime import date, timedelta
from typing import TYPE_CHECKING

from ...runs.display.wording import dollars, plural
from ..student_t import t_quantile
from .groups import MISSING
from .scope import Selected

if TYPE_CHECKING:
    from pandas import DataFrame

_MONTH_DAYS = 30
_FEWEST_DAYS = 3
_MOST_DAYS = 28  # recent enough to be today's traffic, with each weekday equally often

# Runs of one conversation are not independent, so the variance is taken between conversations.
_SPREAD = """
    SELECT count(*) AS units, var_samp(cost) AS variance FROM (
        SELECT sum(cost_usd) AS cost FROM request_spend WHERE cost_usd IS NOT NULL GROUP BY conversation)"""


@dataclass(frozen=True)
class Projection:
    """The bill for `factor` times as many runs like these, with a 95% prediction interval."""

    factor: float
    cost_usd: float | None
    low_usd: float | None
    high_usd: float | None

    def __str__(self) -> str:
        interval = f"95% interval {dollars(self.low_usd)} to {dollars(self.high_usd)}"
        spread = "one run gives no interval" if self.low_usd is None else interval
        return f"At {self.factor:g}× the volume: {dollars(self.cost_usd)} ({spread})."


@dataclass(frozen=True)
class Monthly:
    """The priced calls' bill for 30 days, with a 95% prediction interval; or the reason why there is none."""

    cost_usd: float | None = None
    low_usd: float | None = None
    high_usd: float | None = None
    days: int = 0  # the whole days that it rests on
    first_day: str | None = None
    last_day: str | None = None
    assumes: str | None = None
    reason: str | None = None

    def __str__(self) -> str:
        if self.reason:
            return f"No monthly projection: {self.reason}."
        interval = f"95% interval {dollars(self.low_usd)} to {dollars(self.high_usd)}"
        return f"A month: {dollars(self.cost_usd)} ({interval}), if {self.assumes}."


def at_scale(scope: Selected, cost: float | None, factor: float) -> Projection:
    if cost is None:
        return Projection(factor, None, None, None)
    spread = scope.row(_SPREAD)
    if spread["variance"] is None:
        return Projection(factor, cost * factor, None, None)
    return Projection(factor, cost * factor, *_interval(cost, spread["units"], spread["variance"], factor))


def monthly(by_day: "DataFrame") -> Monthly:
    """From the latest whole days. The first and the last day of the runs may be only partly covered."""
    timed = by_day[by_day["group"] != MISSING].set_index("group")
    if timed.empty:
        return Monthly(reason="these runs have no times")
    days = _whole_days(timed.index[0], timed.index[-1])
    used = timed[timed.index.isin(days)]
    if len(used) < _FEWEST_DAYS:
        return Monthly(reason=_too_few_days(timed.index[0], timed.index[-1], len(days)))
    if used.unpriced_calls.sum() == used.calls.sum():
        return Monthly(reason=f"no call from {days[0]} to {days[-1]} has a price")

    daily = used.priced_cost_usd.reindex(days).fillna(0).tolist()
    cost = sum(daily)
    # A few days can be alike by chance. They are taken to vary at least as much as requests that arrive at random.
    least_variance = cost**2 / (len(days) * int(used.requests.sum()))
    variance = max(statistics.variance(daily), least_variance)
    factor = _MONTH_DAYS / len(days)
    low, high = _interval(cost, len(days), variance, factor)

    assumes = f"{_MONTH_DAYS} days go like the {len(days)} whole days from {days[0]} to {days[-1]}"
    if len(days) < 7:
        assumes += ", which are less than a week"
    if unpriced := int(used.unpriced_calls.sum()):
        assumes += f"; without {plural(unpriced, 'unpriced call')}"
    if untimed := int(by_day.requests.sum() - timed.requests.sum()):
        assumes += f"; without {plural(untimed, 'run')} of unknown time"
    return Monthly(cost * factor, low, high, len(days), days[0], days[-1], assumes)


def _whole_days(first: str, last: str) -> list[str]:
    end = date.fromisoformat(last)
    between = (end - date.fromisoformat(first)).days - 1
    return [(end - timedelta(days=back)).isoformat() for back in range(min(between, _MOST_DAYS), 0, -1)]


def _too_few_days(first: str, last: str, whole_days: int) -> str:
    if whole_days >= _FEWEST_DAYS:
        return f"fewer than {_FEWEST_DAYS} of the {whole_days} days before {last} have a run"
    period = f"are all from {first}" if first == last else f"cover {first} to {last}"
    return f"these runs {period}, and a projection needs {_FEWEST_DAYS} whole days between the first day and the last"


def _interval(cost: float, units: int, variance: float, factor: float) -> tuple[float, float]:
    """For `factor` times as many units. It allows for what their mean really is, and for their scatter around it."""
    margin = t_quantile(0.975, units - 1) * math.sqrt(variance * units * (factor**2 + factor))
    return max(cost * factor - margin, 0), cost * factor + margin
