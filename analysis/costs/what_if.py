"""What the same runs would have cost under other conditions. All are estimates: the model might act otherwise.

Changes are applied to each call in turn: results are cut, then what is left is cached, then that is priced. So changes
that save the same tokens are not counted twice.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from ...runs.display.wording import plural
from ...runs.prices import Rates, list_rates
from ...wire.dialects import parse_model
from ...wire.errors import RunbackError, unknown
from ...wire.jsontext import Json
from . import pricing
from .capping import StepCap, is_beyond
from .scope import Selected

if TYPE_CHECKING:
    from pandas import DataFrame

_SHORTEST_CACHED = 1024  # tokens
_CACHE_MINUTES = 5
# An import can state a cost that is below the list price, and not count the cache hits that made it so.
_HAS_UNCOUNTED_HITS = "coalesce(coalesce(cache_read_tokens, 0) = 0 AND cost_usd < 0.99 * uncached_cost_usd, false)"

# The tokens that each turn is spared, and how many of them were new to it. A result's excess counts from the turn
# after its call until its last read.
_CUTS = """
    WITH excess AS (
        SELECT run_id, turn, reads, result_tokens - {limit} AS tokens
        FROM call_rows JOIN (SELECT run_id, step, turn FROM calls) USING (run_id, step)
        WHERE result_tokens > {limit} AND reads > 0),
    changes AS (
        SELECT run_id, turn + 1 AS at_turn, tokens AS arriving, 0 AS leaving FROM excess
        UNION ALL SELECT run_id, turn + reads + 1, 0, tokens FROM excess
        UNION ALL SELECT run_id, turn, 0, 0 FROM calls WHERE turn IS NOT NULL),
    turns AS (SELECT run_id, at_turn, sum(arriving) AS arrived, sum(leaving) AS gone FROM changes GROUP BY run_id, at_turn)
    SELECT run_id, at_turn AS turn, arrived AS new_tokens_cut,
           sum(arrived - gone) OVER (PARTITION BY run_id ORDER BY at_turn) AS tokens_cut
    FROM turns"""

# `earlier` is the part of a call's input that the call before it read too. Cohere's billed count leaves out its own
# template, as another provider's would, so it is preferred to what was read.
_COUNTED = """
    SELECT *, coalesce(input_tokens, read_tokens) AS tokens, coalesce(cache_read_tokens, 0) AS hits,
           coalesce(input_tokens, read_tokens) - coalesce(added_tokens, 0) AS earlier,
           coalesce({cut}, 0) AS cut, coalesce({cut} - {new_cut}, 0) AS earlier_cut
    FROM {calls}"""

# An earlier result shortens the cached part only as far as it does not fit in what followed that part.
_SHORTENED = """
    SELECT *, CASE WHEN tokens > cut THEN tokens - cut WHEN tokens <= cut THEN 0 END AS short_tokens,
           earlier - earlier_cut AS short_earlier,
           greatest(least(hits, greatest(earlier, hits) - earlier_cut, tokens - cut), 0) AS short_hits
    FROM counted_calls"""

_FINDS_EARLIER = f"""prefix_change IS NULL AND added_tokens >= 0 AND short_earlier >= {_SHORTEST_CACHED}
    AND coalesce(idle_ms, 0) < {_CACHE_MINUTES * 60_000}"""

# Without a change in caching, a call writes the same share of what it does not find in the cache.
_CACHED = f"""
    SELECT *, CASE WHEN {{caches}} AND {_FINDS_EARLIER} THEN greatest(short_hits, least(short_earlier, short_tokens))
                   ELSE short_hits END AS new_hits,
           CASE WHEN {{caches}} THEN 1 ELSE coalesce(cache_write_tokens / nullif(tokens - hits, 0), 0) END AS written_share,
           coalesce(cache_write_1h_tokens / nullif(cache_write_tokens, 0), 0) AS hour_share
    FROM shortened_calls"""

_NEW_WRITES = "((short_tokens - new_hits) * written_share)"
_NEW_COUNTS = pricing.Counts("short_tokens", "new_hits", _NEW_WRITES, f"({_NEW_WRITES} * hour_share)")


class _Model(NamedTuple):
    name: str
    rates: Rates


@dataclass(frozen=True)
class _Changes:
    model: _Model | None = None
    caching: bool = False
    result_caps: Mapping[str, int] = field(default_factory=dict)
    step_cap: int | None = None


def what_ifs(
    scope: Selected, models: Sequence[str], caching: bool, result_caps: Mapping[str, int], step_cap: StepCap | None
) -> "DataFrame":
    """Each change alone, and then all together. Models are alternatives, so each has its own joint row."""
    from pandas import DataFrame

    candidates = [_model(scope, given) for given in models]
    _check_tools(scope, result_caps)
    rows = []
    for model in candidates:
        assumes = "the same steps, token counts and cache hits"
        rows.append(_row(scope, f"{model.name}'s prices", assumes, _Changes(model=model)))
    if caching:
        rows.append(_row(scope, "prompt caching", _caching_assumes(scope), _Changes(caching=True)))
    for tool, tokens in result_caps.items():
        assumes = "the model does as well with less"
        rows.append(_row(scope, f"{tool} cut to {tokens:,} tokens", assumes, _Changes(result_caps={tool: tokens})))
    if step_cap and step_cap.cap:
        assumes = f"{plural(step_cap.runs_cut, 'run')} ({step_cap.passing_runs_cut} passing) can be left unfinished"
        rows.append(_row(scope, f"a cap of {plural(step_cap.cap, 'step')}", assumes, _Changes(step_cap=step_cap.cap)))

    others = len(rows) - len(candidates)
    together = _Changes(None, caching, result_caps, step_cap.cap if step_cap else None)
    assumes = "all of the above; savings overlap, so they do not add up"
    if candidates and others:
        for model in candidates:
            name = "all together" if len(candidates) == 1 else f"all together, on {model.name}"
            rows.append(_row(scope, name, assumes, replace(together, model=model)))
    elif others > 1:
        rows.append(_row(scope, "all together", assumes, together))

    frame = DataFrame(rows, columns=["what_if", "now_usd", "estimated_usd", "assumes"])
    frame = frame.astype({"now_usd": float, "estimated_usd": float})
    frame.insert(3, "saved_usd", frame.now_usd - frame.estimated_usd)
    return frame


def _rates(scope: Selected, model: str, provider: str | None) -> Rates | None:
    return scope.prices.get(model) or list_rates(model, provider)


def _model(scope: Selected, given: str) -> _Model:
    dialect, name = (None, given) if given in scope.prices else parse_model(given)
    rates = _rates(scope, name, dialect.provider if dialect else None)
    if rates is None:
        raise RunbackError(f"{name} has no known price. Supply one with --prices FILE.")
    return _Model(name, rates)


def _present_rates(scope: Selected) -> dict[str, Rates]:
    used = scope.rows("SELECT model, any_value(provider) AS provider FROM calls WHERE model IS NOT NULL GROUP BY model")
    found = {row["model"]: _rates(scope, row["model"], row["provider"]) for row in used}
    return {model: rates for model, rates in found.items() if rates}


def _check_tools(scope: Selected, result_caps: Mapping[str, int]) -> None:
    if not result_caps:
        return
    names = [row["name"] for row in scope.rows(f"SELECT DISTINCT name FROM call_rows WHERE {scope.among}")]
    for tool in result_caps:
        if tool not in names:
            raise unknown("called tool", tool, names)


def _caching_assumes(scope: Selected) -> str:
    if not any("cache_read" in rates for rates in _present_rates(scope).values()):
        return "nothing: these models have no cache price"
    return f"each step finds the one before it cached for {_CACHE_MINUTES} minutes, and runs share no more than now"


def _row(scope: Selected, name: str, assumes: str, changes: _Changes) -> Json:
    if changes.model:
        now, estimate, caveats = _on_another_model(scope, changes, changes.model.rates)
    else:
        now, estimate, caveats = _on_the_same_models(scope, changes)
    return {"what_if": name, "now_usd": now, "estimated_usd": estimate, "assumes": "; ".join([assumes, *caveats])}


class _Estimate(NamedTuple):
    now_usd: float | None
    estimated_usd: float | None
    caveats: list[str]


def _on_another_model(scope: Selected, changes: _Changes, rates: Rates) -> _Estimate:
    caching = changes.caching and "cache_read" in rates
    cost = (
        f"{pricing.input_cost(rates, _NEW_COUNTS)} + written_tokens * {pricing.rate(rates, 'output', 'short_tokens')}"
    )
    row = scope.row(f"""
        {_changed_calls(changes, may_cache="true" if caching else "false")}
        SELECT CASE WHEN count(cost_usd) = count(*) THEN sum(cost_usd) END AS now_usd,
               sum(CASE WHEN is_dropped THEN 0 ELSE {cost} END) AS estimated_usd,
               count(*) FILTER ({_HAS_UNCOUNTED_HITS}) AS uncounted,
               count(*) FILTER (tokens IS NULL OR written_tokens IS NULL) AS unmeasured
        FROM changed_calls""")
    caveats = []
    if row["uncounted"] and not caching:
        caveats.append(f"too high, since {plural(row['uncounted'], 'call')} had cache hits that were not counted")
    if row["unmeasured"]:
        caveats.append(f"without {plural(row['unmeasured'], 'call')} of unknown size")
    return _Estimate(row["now_usd"], row["estimated_usd"], caveats)


def _on_the_same_models(scope: Selected, changes: _Changes) -> _Estimate:
    """The price list gives only the share of its input's cost that a call keeps, so its own date and tier still hold."""
    present = _present_rates(scope)
    can_cache = pricing.by_model({model: "true" for model, rates in present.items() if "cache_read" in rates}, "false")
    may_cache = f"{can_cache} AND NOT {_HAS_UNCOUNTED_HITS}" if changes.caching else "false"
    shares = {
        model: f"{pricing.input_cost(rates, _NEW_COUNTS)} / nullif({pricing.input_cost(rates)}, 0)"
        for model, rates in present.items()
    }
    kept = pricing.by_model(shares, "short_tokens / nullif(tokens, 0)")
    cost = f"cost_usd - coalesce(input_cost_usd * (1 - {kept}), 0)"
    row = scope.row(f"""
        {_changed_calls(changes, may_cache)}
        SELECT sum(cost_usd) AS now_usd, sum(CASE WHEN is_dropped THEN 0 * cost_usd ELSE {cost} END) AS estimated_usd,
               count(*) - count(cost_usd) AS unpriced,
               count(*) FILTER (CASE WHEN is_dropped THEN cost_usd IS NULL ELSE cut > 0 AND input_cost_usd IS NULL END)
                   AS unknown_savings
        FROM changed_calls""")
    caveats = [f"without {plural(row['unpriced'], 'unpriced call')}"] if row["unpriced"] else []
    return _Estimate(row["now_usd"], None if row["unknown_savings"] else row["estimated_usd"], caveats)


def _changed_calls(changes: _Changes, may_cache: str) -> str:
    """A WITH clause for `changed_calls`: the rows of `calls`, with `is_dropped` and the columns of `_NEW_COUNTS`."""
    if changes.result_caps:
        cases = " ".join(f"WHEN {pricing.literal(tool)} THEN {int(n)}" for tool, n in changes.result_caps.items())
        cuts = _CUTS.format(limit=f"CASE name {cases} END")
        calls = f"calls LEFT JOIN ({cuts}) USING (run_id, turn)"
        counted = _COUNTED.format(calls=calls, cut="tokens_cut", new_cut="new_tokens_cut")
    else:
        counted = _COUNTED.format(calls="calls", cut=0, new_cut=0)
    cached = _CACHED.format(caches=f"({may_cache} AND short_tokens >= {_SHORTEST_CACHED})")
    is_dropped = is_beyond(changes.step_cap) if changes.step_cap else "false"
    return f"""
        WITH counted_calls AS ({counted}), shortened_calls AS ({_SHORTENED}), cached_calls AS ({cached}),
             changed_calls AS (SELECT *, {is_dropped} AS is_dropped FROM cached_calls)"""
