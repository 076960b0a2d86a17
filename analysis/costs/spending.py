"""`costs`: where the tokens and the money go. Every figure is aggregated inside DuckDB."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import TYPE_CHECKING, Any, Unpack

from ...runs.display import html
from ...runs.display.wording import count, dollars, plural
from ...store import Conditions, Selection
from ...store.store import Selector, StoreLike
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ..student_t import t_quantile
from .capping import StepCap, step_cap, step_counts
from .pricing import PricesGiven
from .scope import Selected, selected
from .what_if import what_ifs

if TYPE_CHECKING:
    from pandas import DataFrame

# A step is a jump if it adds this many tokens and this share of what was there, or the larger count at any size.
JUMP_TOKENS, JUMP_SHARE, LARGE_JUMP_TOKENS = 500, 0.3, 10_000
JUMP_CAUSE_SHARE = 0.1  # of a jump, which one tool's results must make up for it to be named
_JUMPS_LISTED = 20

_TOTALS = """
    SELECT count(*) AS calls, sum(input_tokens) AS input_tokens, sum(cache_read_tokens) AS cache_read_tokens,
           sum(cache_write_tokens) AS cache_write_tokens, sum(output_tokens) AS output_tokens, sum(cost_usd) AS cost_usd,
           count(*) - count(cost_usd) AS unpriced_calls, count(*) - count(context_tokens) AS estimated_calls,
           sum(system_tokens) AS system, sum(tools_tokens) AS tools, sum(read_tokens) AS read,
           sum(input_cost_usd * system_tokens / read_tokens) FILTER (read_tokens > 0) AS system_usd,
           sum(input_cost_usd * tools_tokens / read_tokens) FILTER (read_tokens > 0) AS tools_usd, sum(input_cost_usd) AS read_usd,
           count(*) - count(input_cost_usd) AS unpriced_reads
    FROM calls"""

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

_UNPRICED = """
    SELECT model, count(*) AS calls, sum(input_tokens)::BIGINT AS input_tokens, sum(output_tokens)::BIGINT AS output_tokens
    FROM calls WHERE cost_usd IS NULL GROUP BY model ORDER BY calls DESC"""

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

_BY_RUN = """
    SELECT median(multiplier) AS reread_multiplier,
           count(*) FILTER (tool_calls > 0 AND tools_tokens = 0) AS runs_without_tools
    FROM spend JOIN picked USING (run_id)"""

# A request that nobody has judged may have passed, so its cost is not charged to those that did.
_BY_REQUEST = """
    SELECT CASE WHEN sum(unpriced) = 0 THEN sum(cost_usd) / nullif(count(*) FILTER (status = 'ok'), 0) END
           AS cost_per_passing_run_usd
    FROM request_spend JOIN requests USING (request_id) WHERE status IN ('ok', 'failed') AND unpriced IS NOT NULL"""

# Runs of one conversation are not independent, so the variance is taken between conversations.
_SPREAD = """
    SELECT count(*) AS units, var_samp(cost) AS variance FROM (
        SELECT sum(cost_usd) AS cost FROM request_spend JOIN requests USING (request_id) WHERE cost_usd IS NOT NULL
        GROUP BY coalesce(conversation_id, run_id))"""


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


@dataclass(frozen=True, repr=False)
class Costs:
    runs: int  # requests: a run and its sub-runs count as one
    sub_runs: int
    calls: int
    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None  # of the priced calls
    cost_per_passing_run_usd: float | None  # what failed runs cost is part of it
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
        if not self.calls:
            return [f"{plural(self.runs, 'run')}, with no model call that was answered."]
        cache = {"read from": self.cache_read_tokens, "written to": self.cache_write_tokens}
        cached = ", ".join(f"{count(tokens)} {how} the cache" for how, tokens in cache.items() if tokens)
        nested = f" with {plural(self.sub_runs, 'sub-run')}" if self.sub_runs else ""
        said = [f"{plural(self.runs, 'run')}{nested}, {plural(self.calls, 'model call')}."]
        if self.input_tokens is not None:
            said[0] += (
                f" {count(self.input_tokens)} tokens in{cached and f' ({cached})'}, {count(self.output_tokens)} out."
            )
        if self.cost_usd is not None:
            cost, projection = f"Cost: {dollars(self.cost_usd)}", str(self.projection)
            if self.unpriced_calls:
                cost += f" for the {plural(self.calls - self.unpriced_calls, 'priced call')}"
                projection += " That leaves out the unpriced calls."
            if self.cost_per_passing_run_usd:
                cost += f", or {dollars(self.cost_per_passing_run_usd)} for each passing run"
            said += [f"{cost}.", projection]
        if self.own_prices is not None:
            said.append(f"Your prices apply to {', '.join(self.own_prices) or 'none of the models in these runs'}.")
        if self.unpriced_calls:
            models = ", ".join(self.unpriced.model.fillna("no model named").head(5))
            why = (
                "Supply prices with --prices FILE."
                if self.unpriced.input_tokens.notna().any()
                else "They have no token counts."
            )
            said.append(f"Not in any cost: {plural(self.unpriced_calls, 'unpriced call')} ({models}). {why}")
        if self.replay_runs:
            spent = "unpriced" if self.replay_cost_usd is None else dollars(self.replay_cost_usd)
            if self.replay_cost_usd is not None and self.replay_unpriced_calls:
                spent += f" and {plural(self.replay_unpriced_calls, 'unpriced call')}"
            said.append(f"Apart from this: {plural(self.replay_runs, 'replay')}, {spent}.")
        if self.reread_multiplier:
            which = "the median run" if self.has_many_runs else "the run"
            said.append(f"Re-read multiplier: {which} reads {self.reread_multiplier:.1f} times its first request.")
        if self.estimated_calls:
            said.append(
                f"Tokens read are estimated from the text for {plural(self.estimated_calls, 'call')} without counts."
            )
        return said

    def shares_caveat(self) -> str:
        if not self.runs_without_tools:
            return ""
        lacking = plural(self.runs_without_tools, "run")
        return f"No tool definitions are stored for {lacking}; they count among the other parts."

    def to_json(self) -> Json:
        return {field.name: plain(getattr(self, field.name)) for field in fields(self)}

    def __repr__(self) -> str:
        return "\n".join(self.headlines())

    def _repr_html_(self) -> str:
        return html.paragraphs(self.headlines())


def plain(value: Any) -> Any:
    if hasattr(value, "to_dict"):
        return value.astype(object).where(value.notna(), None).to_dict("records")
    return vars(value) if is_dataclass(value) else value


def costs(
    selection: Selector = None,
    *,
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

    `scale` is the volume to project the bill to, and `cap` a step cap to try. The what-ifs are another model's prices,
    prompt caching, and `{tool: tokens}` to cut results to.
    """
    if not 0 < scale < math.inf or any(limit is not None and limit < 1 for limit in (cap, *(if_capped or {}).values())):
        raise RunbackError("--scale, --cap and --if-capped must be above zero.")
    with selected(store, Selection.of(selection, **conditions), prices) as scope:
        scope.total_by_run()
        totals, counts = scope.row(_TOTALS), step_counts(scope)
        parts = {name: totals.pop(name) for name in ("system", "tools", "read", "system_usd", "tools_usd", "read_usd")}
        unpriced_reads, by_run = totals.pop("unpriced_reads"), scope.row(_BY_RUN)
        return Costs(
            runs=scope.requests,
            sub_runs=scope.sub_runs,
            **totals,
            **_replay_spend(scope),
            **by_run,
            **scope.row(_BY_REQUEST),
            own_prices=_own_prices(scope),
            step_cap=step_cap(scope, counts, cap),
            projection=_project(totals["cost_usd"], scale, **scope.row(_SPREAD)),
            curve=scope.frame(_CURVE),
            jumps=scope.frame(_JUMPS),
            tools=scope.frame(_TOOLS.format(order="reread_tokens" if unpriced_reads else "priced_cost_usd")),
            shares=_shares(parts, unpriced_reads, lacks_tools=bool(by_run["runs_without_tools"])),
            step_counts=counts,
            cache_breaks=scope.frame(_CACHE_BREAKS),
            unpriced=scope.frame(_UNPRICED if totals["unpriced_calls"] else f"{_UNPRICED} LIMIT 0"),
            what_if=what_ifs(scope, [if_model] if isinstance(if_model, str) else if_model, if_cached, if_capped or {}),
        )


def run_costs(
    selection: Selector = None, *, store: StoreLike = None, prices: PricesGiven = None, **conditions: Unpack[Conditions]
) -> "DataFrame":
    """One row a run: what it and its sub-runs read and cost, and its own re-read multiplier."""
    with selected(store, Selection.of(selection, **conditions), prices) as scope:
        scope.total_by_run()
        return scope.frame("""
            SELECT run_id, name, status, all_steps AS steps, read_tokens, multiplier,
                   CASE WHEN unpriced = 0 THEN cost_usd END AS cost_usd, estimated > 0 AS estimated, sub_runs
            FROM requests JOIN request_spend USING (request_id) ORDER BY run_id""")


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


def _project(cost: float | None, factor: float, units: int, variance: float | None) -> Projection:
    if cost is None or variance is None:
        return Projection(factor, cost and cost * factor, None, None)
    # Two uncertainties: what the mean really is, and how the new runs will scatter around it.
    margin = t_quantile(0.975, units - 1) * math.sqrt(variance * units * (factor**2 + factor))
    return Projection(factor, cost * factor, max(cost * factor - margin, 0), cost * factor + margin)


def _shares(parts: Json, unpriced_calls: int, lacks_tools: bool) -> "DataFrame":
    from pandas import DataFrame

    def split(suffix: str) -> list[float | None]:
        system, tools, whole = (parts[name + suffix] for name in ("system", "tools", "read"))
        if None in (system, tools, whole):
            return [None] * 3
        return [system, None if lacks_tools and not parts["tools"] else tools, whole - system - tools]

    frame = DataFrame(
        {"part": ["system prompt", "tool definitions", "history"], "tokens": split(""), "cost_usd": split("_usd")}
    )
    frame = frame.astype({"tokens": float, "cost_usd": float})
    frame.insert(2, "share", frame.tokens / frame.tokens.sum())
    frame = frame.assign(priced_cost_usd=frame.cost_usd, unpriced_calls=unpriced_calls)
    return frame.assign(cost_usd=math.nan) if unpriced_calls else frame
