"""Prices as SQL, for a user's own price list and for what-ifs. Stored rows keep the prices that they were folded with."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...runs.display.wording import shortened
from ...runs.prices import RATE_NAMES, Rates
from ...store.importers.reading import read_json
from ...wire.errors import RunbackError
from ...wire.jsontext import as_number

PricesGiven = Mapping[str, Mapping[str, float]] | str | os.PathLike[str] | None
_DATE = re.compile(r"[-@](\d{8}|\d{4}-\d\d-\d\d)$")


def user_rates(given: PricesGiven) -> dict[str, Rates]:
    """`{model: {"input": 3, "output": 15, …}}` in dollars per million tokens, or a JSON file of that."""
    given = given or os.environ.get("RUNBACK_PRICES")
    listed: Any = read_json(Path(given)) if isinstance(given, str | os.PathLike) and given else given or {}
    form = f"an object with input and output, and optionally {', '.join(RATE_NAMES[2:])}, in dollars per million tokens"
    if not isinstance(listed, Mapping):
        raise RunbackError(f"Prices are an object from each model's name to {form}.")
    for model, rates in listed.items():
        if fault := _fault(rates):
            raise RunbackError(f"The prices of {model} must be {form}: {fault}.")
    return {model: {name: [(0, float(rate))] for name, rate in rates.items()} for model, rates in listed.items()}


def _fault(rates: Any) -> str | None:
    if not isinstance(rates, Mapping):
        return f"{shortened(repr(rates), 40)} is not an object"
    for name, price in rates.items():
        if name not in RATE_NAMES:
            return f"{name!r} is none of those"
        if as_number(price) is None or price < 0:
            return f"{name} is {shortened(repr(price), 40)}, not a number from 0 up"
    return next((f"{name} is missing" for name in ("input", "output") if name not in rates), None)


def matched(prices: Mapping[str, Rates], models: Iterable[str]) -> dict[str, Rates]:
    """The prices that apply to these models. A reply names a dated model, and a price list seldom does."""
    return {model: rates for model in models if (rates := prices.get(model) or prices.get(_DATE.sub("", model)))}


def rate(rates: Rates, name: str, tokens: str) -> str:
    """Dollars a token, for a call of `tokens` input tokens. Crossing a tier reprices the whole call."""
    fallbacks = (name, "cache_write", "input") if name == "cache_write_1h" else (name, "input")
    (_, base), *tiers = next(rates[known] for known in fallbacks if known in rates)
    cases = "".join(f" WHEN {tokens} > {int(start)} THEN {price / 1e6:.12e}" for start, price in reversed(tiers))
    return f"(CASE{cases} ELSE {base / 1e6:.12e} END)" if tiers else f"{base / 1e6:.12e}"


class Counts(NamedTuple):
    """A call's input, as SQL. Each count after the first is a part of it, and `written_1h` is a part of `written`."""

    tokens: str = "input_tokens"
    read: str = "coalesce(cache_read_tokens, 0)"
    written: str = "coalesce(cache_write_tokens, 0)"
    written_1h: str = "coalesce(cache_write_1h_tokens, 0)"


_STORED = Counts()


def input_cost(rates: Rates, counts: Counts = _STORED) -> str:
    tokens, read, written, kept = counts
    parts = {
        "input": f"({tokens} - {read} - {written})",
        "cache_read": read,
        "cache_write": f"({written} - {kept})",
        "cache_write_1h": kept,
    }
    return "(" + " + ".join(f"{count} * {rate(rates, name, tokens)}" for name, count in parts.items()) + ")"


def output_cost(rates: Rates) -> str:
    return f"output_tokens * {rate(rates, 'output', 'input_tokens')}"


def by_model(expressions: Mapping[str, str], otherwise: str) -> str:
    cases = "".join(f" WHEN {literal(model)} THEN {expression}" for model, expression in expressions.items())
    return f"CASE model{cases} ELSE {otherwise} END" if cases else otherwise


def literal(text: str) -> str:
    """Any text as SQL. A model's name comes from a transcript, so it is never written into a query as it is."""
    return f"decode(from_hex('{text.encode('utf-8', 'replace').hex()}'))"


def repriced(prices: Mapping[str, Rates]) -> str:
    """The columns of `step_rows`, with a user's prices in place of the stored ones wherever there are counts."""
    costs = {
        "cost_usd": lambda rates: f"{input_cost(rates)} + {output_cost(rates)}",
        "input_cost_usd": input_cost,
        "uncached_cost_usd": lambda rates: (
            f"input_tokens * {rate(rates, 'input', 'input_tokens')} + {output_cost(rates)}"
        ),
    }
    replaced = (
        f"coalesce({by_model({model: cost(rates) for model, rates in prices.items()}, 'NULL')}, {name}) AS {name}"
        for name, cost in costs.items()
    )
    return f"* REPLACE ({', '.join(replaced)})" if prices else "*"
