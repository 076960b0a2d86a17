"""`costs`: where the tokens and the money go. Every figure is aggregated inside the database."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Unpack

from ...store import Conditions, Selection
from ...store.store import Selector, StoreLike
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from . import context
from .capping import step_cap, step_counts
from .groups import grouped
from .pricing import PricesGiven
from .projection import at_scale, monthly
from .report import Costs, FailedSpend
from .scope import Selected, selected
from .what_if import what_ifs

if TYPE_CHECKING:
    from pandas import DataFrame

_TOTALS = f"""
    SELECT count(*) AS calls, sum(input_tokens) AS input_tokens, sum(cache_read_tokens) AS cache_read_tokens,
           sum(cache_write_tokens) AS cache_write_tokens, sum(output_tokens) AS output_tokens, sum(cost_usd) AS cost_usd,
           count(*) - count(cost_usd) AS unpriced_calls, count(*) - count(context_tokens) AS estimated_calls,
           {context.PARTS}
    FROM calls"""

_UNPRICED = """
    SELECT model, count(*) AS calls, sum(input_tokens)::BIGINT AS input_tokens, sum(output_tokens)::BIGINT AS output_tokens
    FROM calls WHERE cost_usd IS NULL GROUP BY model ORDER BY calls DESC"""

_BY_RUN = """
    SELECT median(multiplier) AS reread_multiplier,
           count(*) FILTER (tool_calls > 0 AND tools_tokens = 0) AS runs_without_tools
    FROM spend JOIN picked USING (run_id)"""

# A request that nobody has judged may have passed, so its cost is not charged to those that did.
_BY_REQUEST = """
    SELECT CASE WHEN sum(unpriced) = 0 THEN sum(cost_usd) / nullif(count(*) FILTER (status = 'ok'), 0) END
           AS cost_per_passing_run_usd
    FROM request_spend WHERE status IN ('ok', 'failed') AND unpriced IS NOT NULL"""


def costs(
    selection: Selector = None,
    *,
    by: str | None = None,
    store: StoreLike = None,
    prices: PricesGiven = None,
    scale: float = 10,
    cap: int | None = None,
    if_model: str | Sequence[str] = (),
    if_cached: bool = False,
    if_capped: Mapping[str, int] | None = None,
    **conditions: Unpack[Conditions],
) -> Costs:
    """Where the selected runs' tokens and money went.

    `by` fills `groups`: "name", "model", "tag:KEY", "day", "prompt_version" or "tools_version". `scale` is the volume
    to project the bill to. The what-ifs are a step `cap`, another model's prices, prompt caching, and
    `{tool: tokens}` to cut results to.
    """
    models = [if_model] if isinstance(if_model, str) else if_model
    result_caps = if_capped or {}
    limits = [limit for limit in (cap, *result_caps.values()) if limit is not None]
    if not 0 < scale < math.inf or any(limit < 1 for limit in limits):
        raise RunbackError("--scale, --cap and --if-capped must be above zero.")
    with selected(store, Selection.of(selection, **conditions), prices) as scope:
        scope.total_by_run()
        groups = None if by is None else grouped(scope, by)
        days = grouped(scope, "day")
        totals = scope.row(_TOTALS)
        by_run = scope.row(_BY_RUN)
        counts = step_counts(scope)
        capped = step_cap(scope, counts, cap)
        return Costs(
            runs=scope.requests,
            sub_runs=scope.sub_runs,
            calls=totals["calls"],
            input_tokens=totals["input_tokens"],
            cache_read_tokens=totals["cache_read_tokens"],
            cache_write_tokens=totals["cache_write_tokens"],
            output_tokens=totals["output_tokens"],
            cost_usd=totals["cost_usd"],
            unpriced_calls=totals["unpriced_calls"],
            estimated_calls=totals["estimated_calls"],
            **_replay_spend(scope),
            **by_run,
            **scope.row(_BY_REQUEST),
            failed=_failed_spend(days, totals["cost_usd"]),
            own_prices=_own_prices(scope),
            step_cap=capped,
            projection=at_scale(scope, totals["cost_usd"], scale),
            monthly=monthly(days),
            by=by,
            groups=groups,
            days=days,
            curve=context.curve(scope),
            jumps=context.jumps(scope),
            tools=context.tools(scope, totals),
            shares=context.shares(totals, lacks_tools=by_run["runs_without_tools"] > 0),
            step_counts=counts,
            cache_breaks=context.cache_breaks(scope),
            unpriced=scope.frame(_UNPRICED if totals["unpriced_calls"] else f"{_UNPRICED} LIMIT 0"),
            what_if=what_ifs(scope, models, if_cached, result_caps, capped if cap else None),
        )


def cost_groups(selection: Selection, by: str, store: StoreLike, prices: PricesGiven) -> "DataFrame":
    """`costs(by=…).groups`, without the work for the rest of the report."""
    with selected(store, selection, prices) as scope:
        scope.total_by_run()
        return grouped(scope, by)


def run_costs(
    selection: Selector = None, *, store: StoreLike = None, prices: PricesGiven = None, **conditions: Unpack[Conditions]
) -> "DataFrame":
    """One row a run: what it and its sub-runs read and cost, and its own re-read multiplier."""
    with selected(store, Selection.of(selection, **conditions), prices) as scope:
        scope.total_by_run()
        return scope.frame("""
            SELECT run_id, name, status, all_steps AS steps, read_tokens, multiplier,
                   CASE WHEN unpriced = 0 THEN cost_usd END AS cost_usd, estimated > 0 AS estimated, sub_runs
            FROM request_spend JOIN (SELECT request_id, run_id, name FROM requests) USING (request_id) ORDER BY run_id""")


def _failed_spend(days: "DataFrame", total: float | None) -> FailedSpend:
    runs, unpriced = int(days.failed_requests.sum()), int(days.failed_unpriced_calls.sum())
    cost = float(days.failed_priced_cost_usd.sum())
    if unpriced and not cost:
        return FailedSpend(runs, None, None, unpriced)
    return FailedSpend(runs, cost, cost / total if total else None, unpriced)


def _replay_spend(scope: Selected) -> Json:
    """Replays of the selected runs, and replays that the selection would have picked had it asked for them."""
    if not scope.rows("SELECT 1 FROM run_rows WHERE origin = 'replay' LIMIT 1"):
        return {"replay_runs": 0, "replay_cost_usd": None, "replay_unpriced_calls": 0}
    wider, parameters = Selection.of(scope.selection, replays=not scope.selection.limit).query(scope.session)
    query = f"""
        WITH replays AS (
            SELECT run_id FROM runs ANTI JOIN picked USING (run_id)
            WHERE origin = 'replay' AND (replay_of IN (SELECT run_id FROM picked) OR run_id IN ({wider})))
        SELECT (SELECT count(*) FROM replays) AS replay_runs, sum(cost_usd) AS replay_cost_usd,
               count(*) - count(cost_usd) AS replay_unpriced_calls
        FROM priced SEMI JOIN replays USING (run_id)"""
    return scope.row(query, *parameters)


def _own_prices(scope: Selected) -> list[str] | None:
    if not scope.prices:
        return None
    used = scope.rows("SELECT DISTINCT model FROM calls WHERE input_tokens IS NOT NULL ORDER BY model")
    return [row["model"] for row in used if row["model"] in scope.prices]
