"""What a call costs, from the price list that ships with genai-prices. Nothing is fetched."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from math import lcm
from operator import attrgetter, mul
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from ..wire.reply import Usage
from .sellers import any_listing, listing

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider


RATE_NAMES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
# Dollars per million tokens, as (input tokens above which it applies, price) from the lowest tier up.
Rates = dict[str, list[tuple[int, float]]]
_UNITS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "web_searches",
)


class Price(NamedTuple):
    total: float
    input: float


class Charge(NamedTuple):
    """What one call cost, in dollars. Each figure is `None` where it is unknown."""

    total: float | None
    input: float | None = None  # the part that paid for what the model read
    uncached: float | None = None  # the total, had there been no cache


def charge(
    usage: Usage, model: str | None, provider: str, at: int | None = None, *, base_url: str | None = None
) -> Charge:
    """The one way to price a call: the cost that its server states, or else its seller's list price."""
    stated, listed = usage.cost, price(usage, model, provider, at, base_url=base_url)
    if listed is None:
        return Charge(stated)
    uncached = listed
    if usage.cache_read or usage.cache_write:
        bare = replace(usage, cache_read=None, cache_write=None, cache_write_1h=None)
        uncached = price(bare, model, provider, at, base_url=base_url) or listed
    if stated is None:
        return Charge(listed.total, listed.input, uncached.total)
    # More than the list price is fees. Less is a discount on input, from cache hits that were not counted.
    extra = stated - listed.total
    if extra >= 0:
        return Charge(stated, listed.input, uncached.total + extra)
    return Charge(stated, max(listed.input + extra, 0), uncached.total)


def cost_usd(
    usage: Usage, model: str | None, provider: str, at: int | None = None, *, base_url: str | None = None
) -> float | None:
    return charge(usage, model, provider, at, base_url=base_url).total


def is_priced(model: str, provider: str, base_url: str | None = None) -> bool:
    """Whether a model has a list price when it is called at `base_url` through `provider`'s API."""
    return listing(model, provider, base_url) is not None


def price(
    usage: Usage, model: str | None, provider: str, at: int | None = None, *, base_url: str | None = None
) -> Price | None:
    """The list price of one call at its own time (microseconds); `None` where the counts or the price are unknown."""
    found = listing(model, provider, base_url) if model else None
    if found is None or usage.input is None or usage.output is None:
        return None
    read, written, kept = usage.cache_read or 0, usage.cache_write or 0, usage.cache_write_1h or 0
    if read + written > usage.input or kept > written:
        return None
    seller, listed = found
    when = datetime.now(UTC) if at is None else datetime.fromtimestamp(at / 1e6, UTC)
    counts = (usage.input, usage.output, read, written, kept, usage.web_searches or 0)
    rates = vars(listed.get_prices(when, usage.tier))
    if usage.input_audio or usage.output_audio or usage.output_image or rates.get("output_reasoning_mtok"):
        own = _price_by_kind(usage, counts, seller, listed, when)
    else:
        key = (seller.id, listed.id, *map(id, rates.values()))
        if key not in _tariffs:
            _tariffs[key] = _Tariff(seller, listed, when, usage.tier)
        own = Price(*_tariffs[key].charge(counts))
    advice = [cost_usd(spent, advisor, provider, at, base_url=base_url) for advisor, spent in usage.advisors]
    if own is None or None in advice:
        return None
    return Price(own.total + sum(filter(None, advice)), own.input)


def _price_by_kind(
    usage: Usage, counts: Sequence[int], seller: "Provider", listed: "ModelInfo", when: datetime
) -> Price | None:
    """Asks the list itself, for the rare call with kinds of token that have rates of their own."""
    from genai_prices import Usage as Billed

    rates = listed.get_prices(when, usage.tier)
    # The list takes a kind without a rate for text. For a model that is sold for that kind, this is many times too low.
    kinds = (
        ("audio", usage.input_audio, rates.input_audio_mtok),
        ("audio", usage.output_audio, rates.output_audio_mtok),
        ("image", usage.output_image, rates.output_image_mtok),
    )
    if any(tokens and rate is None and kind in listed.id for kind, tokens, rate in kinds):
        return None
    units = dict(zip(_UNITS, counts, strict=True)) | {
        "input_audio_tokens": usage.input_audio,
        "output_audio_tokens": usage.output_audio,
        "output_image_tokens": usage.output_image,
        "output_reasoning_tokens": usage.reasoning,
    }
    try:
        billed = Billed(**{unit: count for unit, count in units.items() if count})
        found = listed.calc_price(billed, seller, genai_request_timestamp=when, price_context=usage.tier)
    except ValueError:  # the parts exceed the whole, or do not say how much of the audio was cached
        return None
    return Price(float(found.total_price), float(found.input_price))


class _Line(NamedTuple):
    """In whole parts of a dollar, which add up as exactly as decimals do, and faster."""

    fixed: int
    slopes: list[int]
    divisor: int


def _line(fixed: Decimal, slopes: list[Decimal]) -> _Line:
    amounts = [Fraction(amount) for amount in (fixed, *slopes)]
    divisor = lcm(*(amount.denominator for amount in amounts))
    scaled = [int(amount * divisor) for amount in amounts]
    return _Line(scaled[0], scaled[1:], divisor)


class _Tariff:
    """Within a tier, a price is linear in the counts. So the list, which is slow, is asked once for each unit's slope."""

    def __init__(self, seller: "Provider", listed: "ModelInfo", when: datetime, variant: dict[str, str] | None) -> None:
        from genai_prices import Usage as Billed

        def ask(counts: Sequence[int]) -> Any:
            billed = Billed(**{unit: count for unit, count in zip(_UNITS, counts, strict=True) if count})
            return listed.calc_price(billed, seller, genai_request_timestamp=when, price_context=variant)

        rates = vars(ask([0] * 6).model_price).values()
        self._starts = sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})
        self._lines: list[list[_Line]] = []  # by tier: the total's line, and the input's
        for start in (0, *self._starts):
            point = [start + 10, 1, 1, 2, 1, 1]
            here, *beside = map(ask, [point, *([*point[:n], point[n] + 1, *point[n + 1 :]] for n in range(6))])
            self._lines.append([])
            for amount in map(attrgetter, ("total_price", "input_price")):
                slopes = [amount(other) - amount(here) for other in beside]
                self._lines[-1].append(_line(amount(here) - sum(map(mul, slopes, point)), slopes))

    def charge(self, counts: Sequence[int]) -> list[float]:
        lines = self._lines[bisect_left(self._starts, counts[0])]
        return [sum(map(mul, slopes, counts), fixed) / divisor for fixed, slopes, divisor in lines]


_tariffs: dict[object, _Tariff] = {}


def list_rates(model: str, provider: str | None) -> Rates | None:
    """Today's standard prices."""
    if (found := any_listing(model, provider)) is None:
        return None
    listed = found[1].get_prices(datetime.now(UTC))
    given = {name: rate for name in RATE_NAMES if (rate := getattr(listed, f"{name}_mtok", None)) is not None}
    rates = {
        name: [
            (0, float(getattr(rate, "base", rate))),
            *((t.start, float(t.price)) for t in getattr(rate, "tiers", ())),
        ]
        for name, rate in given.items()
    }
    return rates if {"input", "output"} <= rates.keys() else None
