"""What the same runs would have cost under another condition. All are estimates: the model might act otherwise."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ...runs.display.wording import plural
from ...runs.prices import Rates, list_rates
from ...wire.dialects import parse_model
from ...wire.errors import RunbackError, unknown
from ...wire.jsontext import Json
from . import pricing
from .scope import Selected

if TYPE_CHECKING:
    from pandas import DataFrame

_SHORTEST_CACHED = 1024  # tokens
_CACHE_MINUTES = 5
# An import can state a cost that is below the list price, and not count the cache hits that made it so.
_HAS_UNCOUNTED_HITS = "(coalesce(cache_read_tokens, 0) = 0 AND cost_usd < 0.99 * uncached_cost_usd)"


def what_ifs(scope: Selected, models: Sequence[str], caching: bool, result_caps: Mapping[str, int]) -> "DataFrame":
    from pandas import DataFrame

    rows = [_on_model(scope, model) for model in models]
    rows += [_with_caching(scope)] if caching else []
    rows += [_with_capped_results(scope, tool, tokens) for tool, tokens in result_caps.items()]
    frame = DataFrame(rows, columns=["what_if", "now_usd", "estimated_usd", "assumes"])
    frame = frame.astype({"now_usd": float, "estimated_usd": float})
    frame.insert(3, "saved_usd", frame.now_usd - frame.estimated_usd)
    return frame


def _rates(scope: Selected, model: str, provider: str | None) -> Rates | None:
    return scope.prices.get(model) or list_rates(model, provider)


def _on_model(scope: Selected, given: str) -> Json:
    dialect, model = (None, given) if given in scope.prices else parse_model(given)
    if (rates := _rates(scope, model, dialect and dialect.provider)) is None:
        raise RunbackError(f"{model} has no known price. Supply one with --prices FILE.")
    # Cohere's billed count leaves out its own template, as another provider's would.
    tokens = "coalesce(input_tokens, read_tokens)"
    cost = f"{pricing.input_cost(rates, tokens)} + written_tokens * {pricing.rate(rates, 'output', tokens)}"
    now = "CASE WHEN count(cost_usd) = count(*) THEN sum(cost_usd) END"
    row = scope.row(f"""
        SELECT {now} AS now_usd, sum({cost}) AS estimated_usd, count(*) FILTER ({_HAS_UNCOUNTED_HITS}) AS uncounted
        FROM calls""")
    assumes = "the same steps, token counts and cache hits"
    if row["uncounted"]:
        assumes += f"; too high, since {plural(row['uncounted'], 'call')} had cache hits that were not counted"
    return row | {"what_if": f"{model}'s prices", "assumes": assumes}


def _with_caching(scope: Selected) -> Json:
    """The price list gives only the share of its input's cost that a call keeps, so its own date and tier still hold."""
    kept: dict[str, str] = {}
    for row in scope.rows(
        "SELECT model, any_value(provider) AS provider FROM calls WHERE model IS NOT NULL GROUP BY model"
    ):
        if (rates := _rates(scope, row["model"], row["provider"])) and "cache_read" in rates:
            read, write, fresh = (
                pricing.rate(rates, name, "input_tokens") for name in ("cache_read", "cache_write", "input")
            )
            kept[row["model"]] = f"(hit * {read} + (input_tokens - hit) * {write}) / nullif(input_tokens * {fresh}, 0)"
    rest = "(cost_usd - input_cost_usd)"
    cached = f"coalesce({rest} + (uncached_cost_usd - {rest}) * ({pricing.by_model(kept, 'NULL')}), cost_usd)"
    row = scope.row(f"""
        SELECT sum(cost_usd) AS now_usd,
               sum(CASE WHEN input_tokens < {_SHORTEST_CACHED} OR {_HAS_UNCOUNTED_HITS} THEN cost_usd ELSE {cached} END) AS estimated_usd
        FROM (
            SELECT *, greatest(coalesce(cache_read_tokens, 0), CASE
                WHEN prefix_change IS NULL AND added_tokens >= 0 AND input_tokens - added_tokens >= {_SHORTEST_CACHED}
                 AND coalesce(idle_ms, 0) < {_CACHE_MINUTES * 60_000} THEN input_tokens - added_tokens ELSE 0 END) AS hit
            FROM calls WHERE cost_usd IS NOT NULL)""")
    assumes = f"each step finds the one before it cached for {_CACHE_MINUTES} minutes, and runs share no more than now"
    if not kept:
        assumes = "nothing: these models have no cache price"
    return row | {"what_if": "prompt caching", "assumes": assumes + _unpriced_note(scope)}


def _unpriced_note(scope: Selected) -> str:
    unpriced = scope.row("SELECT count(*) - count(cost_usd) AS unpriced FROM calls")["unpriced"]
    return f"; without {plural(unpriced, 'unpriced call')}" if unpriced else ""


def _with_capped_results(scope: Selected, tool: str, tokens: int) -> Json:
    names = [row["name"] for row in scope.rows(f"SELECT DISTINCT name FROM call_rows WHERE {scope.among}")]
    if tool not in names:
        raise unknown("called tool", tool, names)
    query = f"""
        SELECT now_usd, now_usd - saved AS estimated_usd FROM (SELECT sum(cost_usd) AS now_usd FROM spend), (
            SELECT CASE WHEN count(*) FILTER (unread > 0 AND read_price IS NULL) = 0
                        THEN coalesce(sum(unread * read_price), 0) END AS saved
            FROM (
                SELECT run_id, greatest(result_tokens - ?, 0) * coalesce(reads, 0) AS unread
                FROM call_rows WHERE {scope.among} AND name = ?)
            JOIN spend USING (run_id))"""
    return scope.row(query, tokens, tool) | {
        "what_if": f"{tool} cut to {tokens:,} tokens",
        "assumes": "the model does as well with less" + _unpriced_note(scope),
    }
