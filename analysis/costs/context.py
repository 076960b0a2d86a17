"""What the model reads: how it grows from step to step, what it is made of, and where it defeats the cache."""

import math
from typing import TYPE_CHECKING

from ...wire.jsontext import Json
from .scope import Selected

if TYPE_CHECKING:
    from pandas import DataFrame

# A step is a jump if it adds this many tokens and this share of what was there, or the larger count at any size.
JUMP_TOKENS, JUMP_SHARE, LARGE_JUMP_TOKENS = 500, 0.3, 10_000
JUMP_CAUSE_SHARE = 0.1  # of a jump, which one tool's results must make up for it to be named
_JUMPS_LISTED = 20

# Columns of a query over `calls`, from which `shares` and `tools` take their totals.
PARTS = """
    sum(system_tokens) AS system, sum(tools_tokens) AS tools, sum(read_tokens) AS read,
    sum(input_cost_usd * system_tokens / read_tokens) FILTER (read_tokens > 0) AS system_usd,
    sum(input_cost_usd * tools_tokens / read_tokens) FILTER (read_tokens > 0) AS tools_usd,
    sum(input_cost_usd) AS read_usd, count(*) - count(input_cost_usd) AS unpriced_reads"""

# Each median is over all the calls, or more could seem to come from the cache than was read.
_CURVE = """
    SELECT step, runs, read[2] AS read_tokens, read[1] AS read_p10, read[3] AS read_p90, cache_read_tokens, cache_write_tokens,
           output_tokens, CASE WHEN unpriced_calls = 0 THEN cost[2] END AS cost_usd,
           CASE WHEN unpriced_calls = 0 THEN cost[1] END AS cost_p10, CASE WHEN unpriced_calls = 0 THEN cost[3] END AS cost_p90,
           estimated, cost[2] AS priced_cost_usd, unpriced_calls
    FROM (
        SELECT turn AS step, count(*) AS runs, quantile_cont(read_tokens, [0.1, 0.5, 0.9]) AS read,
               CASE WHEN count(cache_read_tokens) > 0 THEN median(coalesce(cache_read_tokens, 0)) END AS cache_read_tokens,
               CASE WHEN count(cache_write_tokens) > 0 THEN median(coalesce(cache_write_tokens, 0)) END AS cache_write_tokens,
               median(output_tokens) AS output_tokens, quantile_cont(cost_usd, [0.1, 0.5, 0.9]) AS cost,
               count(context_tokens) < count(*) AS estimated, count(*) - count(cost_usd) AS unpriced_calls
        FROM calls WHERE turn IS NOT NULL GROUP BY turn)
    ORDER BY step"""

_JUMPS = f"""
    WITH jumps AS MATERIALIZED (
        SELECT run_id, step, turn, follows, added_tokens, read_tokens, context_tokens IS NULL AS estimated FROM calls
        WHERE added_tokens >= {JUMP_TOKENS}
          AND added_tokens >= least({JUMP_SHARE} * (read_tokens - added_tokens), {LARGE_JUMP_TOKENS})
        ORDER BY added_tokens DESC, run_id, step LIMIT {_JUMPS_LISTED}),
    results AS (
        SELECT run_id, step, name, count(*) AS calls, sum(result_tokens)::BIGINT AS tokens,
               arg_max(position, result_tokens) AS largest
        FROM call_rows WHERE run_id IN (SELECT run_id FROM jumps) GROUP BY run_id, step, name)
    SELECT j.run_id, j.step, turn, added_tokens, read_tokens, arg_max(name, tokens) AS tool,
           arg_max(c.step || '.' || largest, tokens) AS call, arg_max(c.calls, tokens) AS calls,
           max(tokens) AS result_tokens, estimated
    FROM jumps j LEFT JOIN results c
      ON c.run_id = j.run_id AND c.step = j.follows AND c.tokens >= {JUMP_CAUSE_SHARE} * j.added_tokens
    GROUP BY ALL ORDER BY added_tokens DESC, j.run_id, j.step"""

_TOOLS = """
    SELECT tool, calls, result_tokens, reread_tokens, CASE WHEN unpriced_calls = 0 THEN priced_cost_usd END AS cost_usd,
           priced_cost_usd, unpriced_calls
    FROM (
        SELECT name AS tool, count(*) AS calls, round(avg(result_tokens)) AS result_tokens,
               sum(result_tokens * reads)::BIGINT AS reread_tokens, sum(result_tokens * reads * read_price) AS priced_cost_usd,
               count(*) FILTER (reads > 0 AND read_price IS NULL) AS unpriced_calls
        FROM call_rows JOIN spend USING (run_id) GROUP BY name)
    ORDER BY {order} DESC NULLS LAST, reread_tokens DESC NULLS LAST, tool"""

_CACHE_BREAKS = """
    SELECT prefix_change AS what, count(*) AS steps, count(DISTINCT run_id) AS runs,
           sum(read_tokens - greatest(added_tokens, 0))::BIGINT AS tokens, min(run_id) AS example
    FROM calls WHERE prefix_change IS NOT NULL GROUP BY what
    UNION ALL
    SELECT 'system or tools, between runs', sum(steps)::BIGINT, sum(steps)::BIGINT, sum(tokens)::BIGINT, min(example) FROM (
        SELECT count(*) AS steps, sum(system_tokens + tools_tokens) AS tokens, min(run_id) AS example
        FROM calls JOIN picked USING (run_id) WHERE turn = 1 GROUP BY name HAVING count(*) >= 3 AND count(DISTINCT prefix) * 2 > count(*))
    HAVING count(*) > 0
    ORDER BY tokens DESC"""


def curve(scope: Selected) -> "DataFrame":
    return scope.frame(_CURVE)


def jumps(scope: Selected) -> "DataFrame":
    return scope.frame(_JUMPS)


def cache_breaks(scope: Selected) -> "DataFrame":
    return scope.frame(_CACHE_BREAKS)


def tools(scope: Selected, parts: Json) -> "DataFrame":
    order = "reread_tokens" if parts["unpriced_reads"] else "priced_cost_usd"
    return scope.frame(_TOOLS.format(order=order))


def shares(parts: Json, lacks_tools: bool) -> "DataFrame":
    from pandas import DataFrame

    tools_are_unknown = lacks_tools and not parts["tools"]

    def split(system: float | None, definitions: float | None, whole: float | None) -> list[float | None]:
        if system is None or definitions is None or whole is None:
            return [None, None, None]
        return [system, None if tools_are_unknown else definitions, whole - system - definitions]

    frame = DataFrame({"part": ["system prompt", "tool definitions", "history"]})
    frame["tokens"] = split(parts["system"], parts["tools"], parts["read"])
    frame["cost_usd"] = split(parts["system_usd"], parts["tools_usd"], parts["read_usd"])
    frame = frame.astype({"tokens": float, "cost_usd": float})
    frame.insert(2, "share", frame.tokens / frame.tokens.sum())
    frame["priced_cost_usd"] = frame.cost_usd
    frame["unpriced_calls"] = parts["unpriced_reads"]
    if parts["unpriced_reads"]:
        frame["cost_usd"] = math.nan
    return frame
