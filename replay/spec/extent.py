"""Where a replay goes live, and where it stops."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, TypedDict

from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from .flags import Flag, optional
from .keywords import Keywords, without_unset, wrong_type

Until = Literal["step", "turn", "end"]


class ExtentKeywords(TypedDict, total=False):
    from_step: int | str | None
    until: Until | None
    max_steps: int | None
    max_cost: float | None


@dataclass(frozen=True)
class Extent:
    from_step: int | str | None = None  # a number, "last", "marked" or "first:TOOL"
    until: Until | None = None
    max_steps: int | None = None  # live steps; by default, eight more than the recording has left
    max_cost: float | None = None

    @classmethod
    def read(cls, given: Keywords) -> "Extent":
        return cls(
            from_step=given.one("from_step", _step),
            until=given.one("until", _until),
            max_steps=given.one("max_steps", _max_steps),
            max_cost=given.one("max_cost", _max_cost),
        )

    def to_json(self) -> Json:
        max_cost = "inf" if self.max_cost == math.inf else self.max_cost
        return without_unset(
            {"from_step": self.from_step, "until": self.until, "max_steps": self.max_steps, "max_cost": max_cost}
        )

    def flags(self) -> list[Flag]:
        return [
            *optional("--from-step", self.from_step),
            *optional("--until", self.until),
            *optional("--max-steps", self.max_steps),
            *optional("--max-cost", self.max_cost),
        ]


def _step(name: str, value: Any) -> int | str:
    if isinstance(value, str):
        is_number = value.isascii() and value.isdecimal() and len(value) < 10
        return int(value) if is_number else value
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise wrong_type(name, 'a step\'s number, "last", "marked" or "first:TOOL"', value)
    return int(value)


def _until(name: str, value: Any) -> Until:
    if value not in ("step", "turn", "end"):
        raise RunbackError(f"--until is step, turn or end, not {value!r}.")
    return value


def _max_steps(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise wrong_type(name, "a whole number", value)
    if int(value) <= 0:
        raise RunbackError("--max-steps must be above zero.")
    return int(value)


def _max_cost(name: str, value: Any) -> float:
    if value == "inf":  # JSON has no such number
        return math.inf
    if isinstance(value, bool) or not isinstance(value, Real):
        raise wrong_type(name, "a number of dollars", value)
    if math.isnan(value) or value <= 0:
        raise RunbackError("--max-cost must be above zero.")
    return float(value)
