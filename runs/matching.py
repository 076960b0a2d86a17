"""Whether a call or an answer is the one that was wanted. Where that turns on a masked value, nobody can say."""

import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

from ..wire.jsontext import canonical
from ..wire.masked import FAILED, MASK, holds_mask
from ..wire.messages import ToolCall
from .records import CallPattern

_Wanted = TypeVar("_Wanted")
_Given = TypeVar("_Given")
_MARKER = re.compile(f"{re.escape(MASK)}|{re.escape(FAILED)}")
_MORE_OF_A_NUMBER = re.compile(r"\d|,\d{3}|\.\d*[1-9]")


class Match(IntEnum):
    """In order, so that a whole is as good a match as its worst part."""

    NO = 0
    UNSURE = 1
    YES = 2


class Made(NamedTuple):
    """A call as the model made it, and as the store would keep it."""

    call: ToolCall
    stored: ToolCall

    def fits(self, pattern: CallPattern) -> Match:
        """Whether it is to the pattern's tool, with at least the pattern's arguments."""
        if self.call.name != pattern.tool:
            return Match.NO
        return self._compare(pattern.arguments, whole=False) if pattern.arguments else Match.YES

    def equals(self, recorded: ToolCall) -> Match:
        if self.call.name != recorded.name:
            return Match.NO
        return self._compare(recorded.arguments, whole=True)

    def _compare(self, wanted: Any, *, whole: bool) -> Match:
        match = _compare(wanted, self.call.arguments, _compare_values, whole=whole)
        # A user's redact function writes markers of its own, which show only in that it changed the call.
        if match is Match.NO and _compare(wanted, self.stored.arguments, _compare_literally, whole=whole):
            return Match.UNSURE
        return match


def matches(pattern: CallPattern, recorded: ToolCall) -> bool:
    """Whether a recorded call is known to fit."""
    return Made(recorded, recorded).fits(pattern) is Match.YES


def may_match(pattern: CallPattern, recorded: ToolCall) -> bool:
    return Made(recorded, recorded).fits(pattern) is not Match.NO


def _compare(wanted: Any, given: Any, compare_values: Callable[[Any, Any], Match], *, whole: bool) -> Match:
    if isinstance(wanted, dict) and isinstance(given, dict):
        if holds_mask([*wanted, *given]):
            return Match.UNSURE
        if wanted.keys() - given.keys() or (whole and len(wanted) != len(given)):
            return Match.NO
        pairs = [(value, given[key]) for key, value in wanted.items()]
    elif isinstance(wanted, list) and isinstance(given, list):
        if len(wanted) != len(given):
            return Match.NO
        pairs = list(zip(wanted, given, strict=True))
    else:
        return compare_values(wanted, given)
    return min((_compare(*pair, compare_values, whole=whole) for pair in pairs), default=Match.YES)


def _compare_literally(one: Any, other: Any) -> Match:
    return Match.YES if canonical(one) == canonical(other) else Match.NO


def _compare_values(one: Any, other: Any) -> Match:
    if one in (MASK, FAILED) or other in (MASK, FAILED):
        return Match.UNSURE
    if isinstance(one, str) and isinstance(other, str) and holds_mask([one, other]):
        return Match.UNSURE if _could_be_equal(one, other) else Match.NO
    return _compare_literally(one, other)


def _could_be_equal(one: str, other: str) -> bool:
    """A marker can stand for any text, so only what is outside the markers can rule it out."""
    ours, theirs = _MARKER.split(one), _MARKER.split(other)
    if len(ours) == 1:
        ours, theirs = theirs, ours
    if len(theirs) == 1:
        return theirs[0].startswith(ours[0]) and theirs[0].endswith(ours[-1]) and _has_in_order(theirs[0], ours)
    starts_agree = ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0])
    ends_agree = ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1])
    return starts_agree and ends_agree


def _has_in_order(text: str, parts: Sequence[str]) -> bool:
    position = 0
    for part in parts:
        position = text.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return True


def says(answer: str, stored_answer: str, wanted: str) -> Match:
    """Whether an answer contains a text, in any case. `stored_answer` is the answer as the store would keep it."""
    if holds_mask(wanted):
        could = holds_mask(answer) or _has_in_order(answer.casefold(), _MARKER.split(wanted.casefold()))
        return Match.UNSURE if could else Match.NO
    if _contains(_MARKER.sub("\0", answer), wanted):
        return Match.YES
    if holds_mask(answer) or _contains(_MARKER.sub("\0", stored_answer), wanted):
        return Match.UNSURE
    return Match.NO


def _contains(answer: str, wanted: str) -> bool:
    answer, wanted = answer.casefold(), wanted.casefold()
    start = answer.find(wanted)
    while start >= 0:
        if _stands_apart(answer, start, start + len(wanted)):
            return True
        start = answer.find(wanted, start + 1)
    return False


def _stands_apart(text: str, start: int, end: int) -> bool:
    """So that "3 days" is not in "13 days", nor "valid" in "invalid". A word's ending may go on, as in "refunded"."""
    before = text[max(start - 2, 0) : start]
    if text[start].isdigit() and re.search(r"\d[.,]?\Z", before):
        return False
    if text[end - 1].isdigit() and _MORE_OF_A_NUMBER.match(text, end):
        return False
    return not (_has_case(text[start]) and _has_case(before[-1:]))


def _has_case(letter: str) -> bool:
    """Many scripts without case, such as Chinese, put no space between words."""
    return letter.lower() != letter.upper()


def unmet(wanted: Sequence[_Wanted], given: Sequence[_Given], fits: Callable[[_Wanted, _Given], bool]) -> list[_Wanted]:
    """What is left of `wanted` when each item of `given` meets one at most, and as many are met as can be."""
    options = [[place for place, item in enumerate(given) if fits(want, item)] for want in wanted]
    taken_by: dict[int, int] = {}

    def assign(index: int, tried: set[int]) -> bool:
        for place in options[index]:
            if place not in tried:
                tried.add(place)
                if place not in taken_by or assign(taken_by[place], tried):
                    taken_by[place] = index
                    return True
        return False

    return [want for index, want in enumerate(wanted) if not assign(index, set())]
