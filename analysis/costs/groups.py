"""The bill by name, model, tag or day. A sub-run counts with the request that it is part of."""

import math
from datetime import datetime
from typing import TYPE_CHECKING

from ...wire.errors import RunbackError
from .pricing import literal
from .scope import RUN_KEYS, Selected

if TYPE_CHECKING:
    from pandas import DataFrame

KEYS = (*RUN_KEYS, "model", "tag:KEY", "day")
MISSING = "(none)"  # the group of requests without the tag, a name, a time or a model

# The databases do not know the local time zone. Every zone's midnight falls on a quarter of an hour, so they add up
# by quarters, and the quarters are put into days here.
_QUARTER_SECONDS = 15 * 60

# A row for each model that a request used, and one for a request without calls.
_SPEND_BY_MODEL = """requests LEFT JOIN (
    SELECT request_id, model, count(*) AS calls, count(*) - count(cost_usd) AS unpriced, sum(cost_usd) AS cost_usd,
           sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens
    FROM calls JOIN picked USING (run_id) GROUP BY request_id, model) USING (request_id)"""

_SPEND_WITH_KEYS = (
    f"request_spend JOIN (SELECT request_id, tags, {', '.join(RUN_KEYS)} FROM requests) USING (request_id)"
)

_SUMS = """
    SELECT {key} AS "group", count(*) AS requests, coalesce(sum(calls), 0)::BIGINT AS calls,
           sum(input_tokens)::DOUBLE AS input_tokens, sum(output_tokens)::DOUBLE AS output_tokens,
           sum(cost_usd) AS priced_cost_usd, coalesce(sum(unpriced), 0)::BIGINT AS unpriced_calls,
           count(*) FILTER (status = 'failed') AS failed_requests,
           sum(cost_usd) FILTER (status = 'failed') AS failed_priced_cost_usd,
           coalesce(sum(unpriced) FILTER (status = 'failed'), 0)::BIGINT AS failed_unpriced_calls
    FROM {spend} GROUP BY 1"""

_COLUMNS = """group requests calls input_tokens output_tokens cost_usd cost_per_request_usd share failed_requests
    failed_cost_usd priced_cost_usd unpriced_calls failed_priced_cost_usd failed_unpriced_calls""".split()


def key_in_sql(by: str) -> str:
    """What to group by, from the columns of `requests` and a call's `model`."""
    if by in (*RUN_KEYS, "model"):
        return by
    if by == "day":
        return f"floor(epoch_us(started_at) / {_QUARTER_SECONDS * 1_000_000})"
    if by.startswith("tag:") and by != "tag:":
        return f"tags[{literal(by.removeprefix('tag:'))}]"
    raise RunbackError(f"--by is {', '.join(KEYS[:-1])} or {KEYS[-1]}, not {by!r}.")


def grouped(scope: Selected, by: str) -> "DataFrame":
    """One row a group: days in their order, and other groups with the dearest first.

    A call's cost goes to its own model, so a request that used two models is among the `requests` of both.
    """
    spend = {"model": _SPEND_BY_MODEL, "day": "request_spend"}.get(by, _SPEND_WITH_KEYS)
    sums = scope.frame(_SUMS.format(key=key_in_sql(by), spend=spend))
    sums = sums.astype(
        dict.fromkeys(["input_tokens", "output_tokens", "priced_cost_usd", "failed_priced_cost_usd"], float)
    )
    if by == "day":
        sums["group"] = sums["group"].astype(float).map(_local_day, na_action="ignore")
        sums = sums.groupby("group", as_index=False, dropna=False).sum(min_count=1)
    else:
        sums = sums.sort_values(["priced_cost_usd", "requests", "group"], ascending=[False, False, True])
    sums["group"] = sums["group"].astype("string").fillna(MISSING).astype(str)
    return _with_costs(sums).reset_index(drop=True)


def _local_day(quarter: float) -> str:
    return datetime.fromtimestamp(quarter * _QUARTER_SECONDS).date().isoformat()


def _with_costs(sums: "DataFrame") -> "DataFrame":
    """A cost is known if no call in it is unpriced. Then it is zero where there was no call."""
    sums["cost_usd"] = sums.priced_cost_usd.fillna(0).where(sums.unpriced_calls == 0)
    sums["failed_cost_usd"] = sums.failed_priced_cost_usd.fillna(0).where(sums.failed_unpriced_calls == 0)
    sums["priced_cost_usd"] = sums.priced_cost_usd.fillna(sums.cost_usd)
    sums["failed_priced_cost_usd"] = sums.failed_priced_cost_usd.fillna(sums.failed_cost_usd)
    sums["cost_per_request_usd"] = sums.cost_usd / sums.requests
    sums["share"] = sums.priced_cost_usd / (sums.priced_cost_usd.sum() or math.nan)
    return sums.reindex(columns=_COLUMNS)
