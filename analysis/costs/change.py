"""Why the bill changed between two periods."""

import math
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Unpack

from ...store import Conditions, Selection
from ...store.selection import moment
from ...store.store import Selector, StoreLike
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from .groups import MISSING, key_in_sql
from .pricing import PricesGiven
from .scope import RUN_KEYS, selected

if TYPE_CHECKING:
    from pandas import DataFrame

CAUSES = ("volume", "steps", "context", "cache_hits", "price")


def bill_change(
    selection: Selector = None,
    *,
    by: str | None = None,
    store: StoreLike = None,
    prices: PricesGiven = None,
    **conditions: Unpack[Conditions],
) -> "DataFrame":
    """The selection's period against the one just before it, one row a group.

    A bill is runs × steps a run × tokens a step × the share left after cache hits × the price of a token. The change is
    split among those five by their logarithms (the LMDI method), which leaves no remainder and depends on no order.
    If the earlier period has no model call, the five are unknown and `attrs["has_earlier_period"]` is false.
    """
    from pandas import DataFrame

    chosen = Selection.of(selection, **conditions)
    if chosen.since is None or chosen.runs or chosen.limit:
        raise RunbackError("--vs previous compares two periods: give --since, and no run ids or --limit.")
    start, end = (moment(at).replace(tzinfo=UTC) for at in (chosen.since, chosen.before or datetime.now(UTC)))
    if start >= end:
        raise RunbackError("--since must be earlier than --before.")
    if by == "day":
        raise RunbackError("--by day does not go with --vs, since no day is in both periods. Choose another --by.")
    key = "'all'" if by is None else key_in_sql(by)
    run_keys = ", ".join(f"r.{column} AS {column}" for column in RUN_KEYS)
    # Both periods are selected at once, so that a sub-run counts once, in the period and the group of its parent.
    query = f"""
        SELECT {key} AS "group", is_later, count(DISTINCT request_id) FILTER (cost_usd IS NOT NULL) AS runs,
               count(cost_usd) AS steps,
               sum(coalesce(input_tokens, read_tokens, 0) + coalesce(written_tokens, 0)) FILTER (cost_usd IS NOT NULL) AS tokens,
               sum(coalesce(uncached_cost_usd, cost_usd)) AS uncached, sum(cost_usd) AS cost, count(*) - count(cost_usd) AS unpriced
        FROM calls JOIN (
            SELECT p.run_id AS run_id, p.request_id AS request_id, {run_keys}, r.tags AS tags,
                   coalesce(r.started_at, r.updated_at) >= ? AS is_later
            FROM picked p JOIN requests r ON r.run_id = p.request_id) USING (run_id)
        GROUP BY 1, 2"""
    with selected(store, Selection.of(chosen, since=start - (end - start), before=end), prices) as scope:
        totals = scope.rows(query, moment(start))
    before = {row["group"]: row for row in totals if not row["is_later"]}
    after = {row["group"]: row for row in totals if row["is_later"]}
    rows: list[Json] = [
        {"group": name or MISSING} | _split(before.get(name, {}), after.get(name, {})) for name in before | after
    ]
    amounts = ["before_usd", "after_usd", "change_usd", *CAUSES]
    rows.sort(key=lambda row: (-abs(row.get("change_usd", 0)), row["group"]))
    change = DataFrame(rows, columns=["group", *amounts, "unpriced_calls"]).astype(dict.fromkeys(amounts, float))
    change.attrs["has_earlier_period"] = bool(before)
    if not before:  # recording may have begun since, which is no growth in volume
        change[list(CAUSES)] = math.nan
    return change


def _split(before: Json, after: Json) -> Json:
    # A period without calls cost nothing. One whose calls are all unpriced cost something unknown.
    old, new = before.get("cost", 0.0), after.get("cost", 0.0)
    bills = {
        "before_usd": old,
        "after_usd": new,
        "unpriced_calls": before.get("unpriced", 0) + after.get("unpriced", 0),
    }
    if old is None or new is None:
        return bills
    parts = dict.fromkeys(CAUSES, 0.0)
    factors = [_factors(period) for period in (before, after)]
    if all(factors):
        mean = old if math.isclose(old, new) else (new - old) / math.log(new / old)
        parts = {cause: mean * math.log(b / a) for cause, a, b in zip(CAUSES, *factors, strict=True)}
    else:  # it began, ended or became free
        parts["price" if before.get("runs") and after.get("runs") else "volume"] = new - old
    return bills | {"change_usd": new - old, **parts}


def _factors(period: Json) -> list[float]:
    runs, steps, tokens, uncached, cost = (period.get(name) for name in ("runs", "steps", "tokens", "uncached", "cost"))
    if not (runs and steps and tokens and uncached and cost):
        return []
    return [runs, steps / runs, tokens / steps, cost / uncached, uncached / tokens]
