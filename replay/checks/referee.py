"""Following one trial against its checks. A call is judged when it is made, before anything answers it."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ...runs.records import CallPattern, Expectations
from ...wire.jsontext import readable
from ...wire.messages import ToolCall
from .given import show
from .matching import Made, Match, says, unmet


class MarkedTurn(NamedTuple):
    """The turn that a mark's checks are about. In other turns, what the original did is not judged."""

    number: int  # how often the model hands back to the user before it, from the first reply that is judged
    calls_elsewhere: Collection[tuple[str, str]]
    may_run_late: bool  # with a guessed user, the model can ask a question first and answer a turn later


class Referee:
    """Its `see` methods return why the trial has failed, or `None`."""

    def __init__(
        self,
        wanted: Expectations,
        writes: set[str],
        same_writes: Iterable[ToolCall] | None,
        *,
        acceptable: Sequence[CallPattern] | None,
        reads_whole_run: bool,
        marked_turn: MarkedTurn | None = None,
    ) -> None:
        """`acceptable` are the calls that are right now or later, or `None` where no call is expected at all."""
        self._wanted, self._writes, self._acceptable = wanted, writes, acceptable
        self._owed = None if same_writes is None else list(same_writes)
        self._ends_on_calls = bool(wanted.expect_calls) and same_writes is None and not reads_whole_run
        self._marked_turn, self._turn = marked_turn, 0
        self._candidates: list[Made] = []  # the calls that may meet an expected one
        self._missing_calls = list(wanted.expect_calls)
        self._texts = dict.fromkeys(wanted.expect_texts, Match.NO)
        self._doubts: list[str] = []

    @property
    def is_satisfied(self) -> bool:
        """Whether nothing that is expected is still to come."""
        return self._ends_on_calls and not self._missing_calls and Match.NO not in self._texts.values()

    @property
    def is_decided(self) -> bool:
        """Whether nothing that the model does next could matter."""
        return self.is_satisfied and not self._wanted.forbid_calls

    @property
    def doubt(self) -> str | None:
        """What a masked value leaves open. A trial with a doubt can fail, but never pass."""
        unproven = unmet(self._wanted.expect_calls, self._candidates, lambda want, made: made.fits(want) is Match.YES)
        doubts = [
            *self._doubts,
            *(f"whether it called {show(pattern)}" for pattern in unproven),
            *(f"whether it said {_quoted(text)}" for text, match in self._texts.items() if match is Match.UNSURE),
        ]
        return doubts[0] if doubts else None

    def see_calls(self, calls: Sequence[ToolCall], stored: Sequence[ToolCall]) -> str | None:
        """Each call as it was made and as it is stored."""
        for made in map(Made, calls, stored):
            if self._belongs_to_another_turn(made):
                continue
            if fault := self._see_forbidden(made) or self._see_write(made):
                return fault
            if any(made.fits(pattern) for pattern in self._wanted.expect_calls):
                self._candidates.append(made)
                self._missing_calls = unmet(
                    self._wanted.expect_calls, self._candidates, lambda want, made: bool(made.fits(want))
                )
        return None

    def see_answer(self, text: str, stored: str | None = None, *, hands_back: bool = True) -> None:
        marked = self._marked_turn
        if marked is None or self._turn == marked.number or (self._turn > marked.number and marked.may_run_late):
            for wanted, match in self._texts.items():
                self._texts[wanted] = max(match, says(text, text if stored is None else stored, wanted))
        if hands_back:
            self._turn += 1

    def see_unanswerable(self, made: Made, *, may_be_recorded: bool) -> str | None:
        """`may_be_recorded` is for a call that lacks its result only because of a masked value."""
        call = made.stored
        if self._owed is not None and call.name in self._writes:
            return None  # it is one of the original's writes, or `see_calls` would have failed it
        if self._acceptable is None or any(made.fits(pattern) for pattern in self._acceptable):
            return None
        if self._marked_turn and self._turn != self._marked_turn.number:
            return None
        if wanted := next((pattern for pattern in self._missing_calls if pattern.tool == call.name), None):
            return f"it called {call} where {show(wanted)} was expected"
        if call.name not in self._writes:
            return None
        if may_be_recorded:
            self._doubts.append(f"whether {call} is the original's write")
            return None
        return f"it made an unexpected write: {call}"

    def see_end(self) -> str | None:
        if self._missing_calls:
            return f"it never called {show(self._missing_calls[0])}"
        if self._owed:
            return f"it left out the original's write {self._owed[0]}"
        for text, match in self._texts.items():
            if match is Match.NO:
                return f"no answer contains {_quoted(text)}"
        return None

    def _belongs_to_another_turn(self, made: Made) -> bool:
        marked = self._marked_turn
        return marked is not None and self._turn != marked.number and made.stored.key in marked.calls_elsewhere

    def _see_forbidden(self, made: Made) -> str | None:
        match = max(map(made.fits, self._wanted.forbid_calls), default=Match.NO)
        if match is Match.UNSURE:
            self._doubts.append(f"whether {made.stored} is a forbidden call")
        return f"it made the forbidden call {made.stored}" if match is Match.YES else None

    def _see_write(self, made: Made) -> str | None:
        if self._owed is None or made.call.name not in self._writes:
            return None
        closest = max(self._owed, key=made.equals, default=None)
        if closest is None or made.equals(closest) is Match.NO:
            return f"it made a write that the original did not: {made.stored}"
        if made.equals(closest) is Match.UNSURE:
            self._doubts.append(f"whether {made.stored} is the original's write")
        self._owed.remove(closest)
        return None


def answer_in(calls: Iterable[ToolCall]) -> str:
    """What calls that are themselves the answer say: the values of their arguments, without the names."""
    return "\n".join(value for call in calls for value in _values(call.arguments))


def _values(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _values(list(value.values()))
    if isinstance(value, list):
        return [text for item in value for text in _values(item)]
    return [readable(value)]


def _quoted(text: str) -> str:
    return readable([text])[1:-1]
