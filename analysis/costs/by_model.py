"""The models in a store, side by side."""

from typing import TYPE_CHECKING, Unpack

from ...store import Conditions, Selection
from ...store.store import Selector, StoreLike
from .pricing import PricesGiven
from .scope import selected

if TYPE_CHECKING:
    from pandas import DataFrame

# The interval is Wilson's, at 95%.
_MODELS = """
    SELECT model, runs, pass_rate, round(centre - margin, 9) AS pass_low, round(centre + margin, 9) AS pass_high,
           steps, cost_per_run_usd, median_seconds
    FROM (
        SELECT r.model, count(*) AS runs, nullif(count(*) FILTER (r.status IN ('ok', 'failed')), 0) AS judged,
               count(*) FILTER (r.status = 'ok') / judged AS pass_rate,
               1.96 * 1.96 / judged AS prior, (pass_rate + prior / 2) / (1 + prior) AS centre,
               sqrt(prior * pass_rate * (1 - pass_rate) + prior * prior / 4) / (1 + prior) AS margin,
               avg(r.steps) AS steps, CASE WHEN sum(unpriced) = 0 THEN avg(s.cost_usd) END AS cost_per_run_usd,
               median(duration_ms) / 1000 AS median_seconds
        FROM runs r JOIN spend s USING (run_id) GROUP BY r.model)
    ORDER BY runs DESC, model"""


def models(
    selection: Selector = None, *, store: StoreLike = None, prices: PricesGiven = None, **conditions: Unpack[Conditions]
) -> "DataFrame":
    """One row for each model, with its pass rate and cost.

    The models may have had different tasks. To try two on the same runs, use `replay.compare`.
    """
    with selected(store, Selection.of(selection, **conditions), prices) as scope:
        scope.total_by_run()
        return scope.frame(_MODELS)
