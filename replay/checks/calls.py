"""The checks of tool calls."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...runs.display.wording import pattern_in_words
from ...runs.matching import Made, Match, unmet
from ...runs.records import CallPattern, Expectations
from ...runs.run import Run
from .base import PASSED, Check, Context, Judgement, failed, hidden_by_a_mask


class ExpectedCalls(Check):
    """`--expect-call`: these calls are made, and no write that neither they nor the original account for."""

    def __init__(self, context: Context, acceptable: Sequence[CallPattern]) -> None:
        self._wanted, self._acceptable = context.expectations.expect_calls, acceptable
        self._writes, self._leaves_writes_alone = context.writes, context.given.expect_same_writes
        self._original = None if context.original_calls is None else [*context.original_calls, *context.later_calls]
        self._seen: list[tuple[Made, int]] = []
        self._candidates: list[Made] = []  # the calls that may meet an expected one
        self._missing = list(self._wanted)
        self._doubts: list[str] = []

    @classmethod
    def of(cls, context: Context) -> Sequence[Check]:
        if context.acceptable is None and not context.expectations.expect_calls:
            return []
        return [cls(context, context.acceptable or [])]

    @property
    def is_waiting(self) -> bool:
        return bool(self._missing)

    def see_call(self, made: Made, step: int) -> None:
        self._seen.append((made, step))
        if self._is_wanted(made):
            self._candidates.append(made)
            self._missing = unmet(self._wanted, self._candidates, _may_fit)

    def see_unanswerable(self, made: Made, *, may_be_recorded: bool) -> str | None:
        call = made.stored
        is_write = call.name in self._writes
        if is_write and self._leaves_writes_alone:
            return None
        if any(made.fits(pattern) for pattern in self._acceptable):
            return None
        for pattern in self._missing:
            if pattern.tool == call.name:
                return f"it called {call} where {pattern_in_words(pattern)} was expected"
        if not is_write:
            return None
        if may_be_recorded:
            self._doubts.append(f"whether {call} is the original's write")
            return None
        return f"it made an unexpected write: {call}"

    def conclude(self, run: Callable[[], Run]) -> Judgement:
        if self._missing:
            wanted = self._missing[0]
            wrong = (step for made, step in self._seen if made.call.name == wanted.tool and not self._is_wanted(made))
            step = next(wrong, None)
            due = Expectations([wanted] if step else list(self._wanted))
            return replace(failed(f"it never called {pattern_in_words(wanted)}", step), expectations=due)
        if self._wanted and not self._leaves_writes_alone:
            for made, step in self._writes_too_many():
                return failed(f"it made an unexpected write: {made.stored}", step)
        unproven = unmet(self._wanted, self._candidates, lambda wanted, made: made.fits(wanted) is Match.YES)
        doubts = [*self._doubts, *(f"whether it called {pattern_in_words(pattern)}" for pattern in unproven)]
        return hidden_by_a_mask(doubts[0]) if doubts else PASSED

    def _is_wanted(self, made: Made) -> bool:
        return any(made.fits(pattern) for pattern in self._wanted)

    def _writes_too_many(self) -> list[tuple[Made, int]]:
        """An expected call stands in for one of the original's to its tool. The original's others may be made again."""
        writes = [(made, step) for made, step in self._seen if made.call.name in self._writes]
        original = [made.call for made, _ in writes] if self._original is None else self._original
        spare = Counter(call.name for call in original) - Counter(pattern.tool for pattern in self._acceptable)
        times_made = Counter(made.call.key for made, _ in writes)

        def is_accounted_for(index: int, by: CallPattern | str) -> bool:
            made = writes[index][0]
            if isinstance(by, CallPattern):
                return _may_fit(by, made)
            repeats_an_expected_call = self._is_wanted(made) and times_made[made.call.key] > 1
            return made.call.name == by and not repeats_an_expected_call and any(map(made.equals, original))

        allowed = [*self._acceptable, *spare.elements()]
        return [writes[index] for index in unmet(range(len(writes)), allowed, is_accounted_for)]


def _may_fit(pattern: CallPattern, made: Made) -> bool:
    return made.fits(pattern) is not Match.NO


class ForbiddenCalls(Check):
    """`--forbid-call`."""

    def __init__(self, forbidden: Sequence[CallPattern]) -> None:
        self._forbidden = forbidden
        self.expectations = Expectations(forbid_calls=list(forbidden))
        self._doubt: str | None = None

    @classmethod
    def of(cls, context: Context) -> Sequence[Check]:
        forbidden = context.expectations.forbid_calls
        return [cls(forbidden)] if forbidden else []

    @property
    def is_waiting(self) -> bool:
        return False

    def see_call(self, made: Made, step: int) -> str | None:
        match = max(map(made.fits, self._forbidden))
        if match is Match.UNSURE:
            self._doubt = self._doubt or f"whether {made.stored} is a forbidden call"
        return f"it made the forbidden call {made.stored}" if match is Match.YES else None

    def conclude(self, run: Callable[[], Run]) -> Judgement:
        return hidden_by_a_mask(self._doubt) if self._doubt else PASSED


class SameWrites(Check):
    """`--expect-same-writes`."""

    def __init__(self, context: Context) -> None:
        self._writes, self._has_original = context.writes, context.original_calls is not None
        self._owed = [call for call in context.original_calls or () if call.name in context.writes]
        self._doubt: str | None = None

    @classmethod
    def of(cls, context: Context) -> Sequence[Check]:
        return [cls(context)] if context.given.expect_same_writes else []

    def see_call(self, made: Made, step: int) -> str | None:
        if not self._has_original or made.call.name not in self._writes:
            return None
        closest = max(self._owed, key=made.equals, default=None)
        if closest is None or made.equals(closest) is Match.NO:
            return f"it made a write that the original did not: {made.stored}"
        if made.equals(closest) is Match.UNSURE:
            self._doubt = self._doubt or f"whether {made.stored} is the original's write"
        self._owed.remove(closest)
        return None

    def conclude(self, run: Callable[[], Run]) -> Judgement:
        if not self._has_original:
            return Judgement("unknown", "it has no original whose writes it could repeat", cause="no original")
        if self._owed:
            return failed(f"it left out the original's write {self._owed[0]}")
        return hidden_by_a_mask(self._doubt) if self._doubt else PASSED
