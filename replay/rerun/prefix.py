"""Which of a program's requests get the recording's replies."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple

from ...runs.steps import Step
from ...wire.changes import Changes
from ...wire.dialects import Dialect
from ...wire.jsontext import Json, without
from ...wire.turns import turn_key, turns_from_end
from ..engine.judging import Undecided
from ..playback.responder import FieldDifference, Responder
from .prepared import PreparedRerun

OFF_THE_RECORDING = "left the recording"  # a cause of an unknown outcome
# They say whose call it is, and often hold a new id each run. The model sees none of them.
_BOOKKEEPING = ("metadata", "user", "safety_identifier", "conversation", "requestMetadata")
_FIELDS_NAMED = 3


class Fork(NamedTuple):
    """Where the model went live, and how the program's request there differed from the recorded one."""

    step: int
    differences: list[FieldDifference]


class Prefix(Responder):
    """Until the first request that differs, or with a fixed start the steps before it, whatever they hold."""

    def __init__(self, prepared: PreparedRerun, changes: Changes) -> None:
        self._steps, self._changes = prepared.run.steps, changes
        # A call that failed is served only if the program went on from it. Otherwise it is worth another try.
        own = self._steps if self._steps[-1].reply else self._steps[:-1]
        super().__init__([*own, *(step for run in prepared.sub_runs for step in run.steps)])
        self._own = set(self._steps)
        self._start = prepared.requests.from_step if prepared.has_fixed_start else None
        self._place_of = cache(lambda step: _last_turn(step.dialect, step.whole_request(strict=False)))
        self.served: list[Step] = []  # the run's own, without those of its sub-runs
        self.fork: Fork | None = None

    def request_of(self, step: Step) -> Json:
        return self.comparable(step.whole_request(strict=False))

    def comparable(self, request: Json) -> Json:
        return without(super().comparable(request), *_BOOKKEEPING)

    @property
    def next_step(self) -> int:
        """The first of the run's steps that has not been served, or the one after its last."""
        served = set(self.served)
        return next((step.number for step in self._steps if step not in served), self._steps[-1].number + 1)

    def find(self, dialect: Dialect, request: Json, edited: Json) -> Step | Undecided | None:
        """The step to serve. `None` if the request is for the live model."""
        among = [step for step in self.unplayed if step.api == dialect.api]
        if self._start is None:
            found = None if self.fork else self._by_equality(edited, among)
        else:
            found = self._by_position(dialect, request, among)
        if isinstance(found, Step):
            self.unplayed.remove(found)
            if found in self._own:
                self.served.append(found)
            if found.attempts[-1].received and found.attempts[-1].received.masked:
                self._changes.add("masked", "a recorded reply was served with its masked text")
        return found

    def _by_equality(self, request: Json, among: Sequence[Step]) -> Step | None:
        if step := self.equal_to(request, among):
            return step
        own = [step for step in among if step in self._own]
        if not own:
            self._go_live(Fork(self.next_step, []), "for which the recording has no reply")
            return None
        step, differences = self.nearest_to(request, self._in_place(own[0].dialect, request, own) or own[:1])
        self._go_live(Fork(step.number, differences), f"whose request differs in {_fields(differences)}")
        return None

    def _by_position(self, dialect: Dialect, request: Json, among: Sequence[Step]) -> Step | Undecided | None:
        assert self._start
        if self.fork and self.next_step >= self._start:
            return None
        in_place = self._in_place(dialect, request, among)
        step, differences = self.equal_to(request, in_place), []
        if step is None and in_place:
            step, differences = self.nearest_to(request, in_place)
        if step and self._is_before_start(step):
            if differences:
                detail = (
                    f"step {step.number} came from the recording, though its request differs in {_fields(differences)}"
                )
                self._changes.add("served_by_position", detail)
            return self._unfit(step, request) or step
        if step is None and self.next_step < self._start and not self.fork:
            return self._off_the_recording(f"the program's request is not the recording's step {self.next_step}")
        if not self.fork:
            said = f"whose request differs in {_fields(differences)}" if differences else "where it was to start"
            self._go_live(Fork(self._start, differences), said)
        return None

    def _in_place(self, dialect: Dialect, request: Json, among: Sequence[Step]) -> list[Step]:
        """The steps that answer the same turn of the model. Failing that, those with as many messages."""
        turn = _last_turn(dialect, request)
        if fitting := [step for step in among if self._place_of(step) == turn]:
            return fitting
        length = len(dialect.history(request))
        return [step for step in among if len(dialect.history(self.request_of(step))) == length]

    def _is_before_start(self, step: Step) -> bool:
        assert self._start
        if step in self._own:
            return step.number < self._start
        start = next((own for own in self._steps if own.number == self._start), None)
        return start is None or (step.started_at or 0) < (start.started_at or 0)

    def _unfit(self, step: Step, request: Json) -> Undecided | None:
        offered = [{tool.name for tool in step.dialect.tools(body)} for body in (self.request_of(step), request)]
        for made in step.calls:
            if made.name in offered[0] - offered[1]:
                return self._off_the_recording(f"step {step.number} calls {made.name}, which the program did not offer")
        return None

    def _off_the_recording(self, reason: str) -> Undecided:
        detail = (
            f"{reason}, so the steps before step {self._start} cannot come from the recording.\n"
            f"Pass --from-step {self.next_step}, or an earlier step."
        )
        return Undecided(None, detail, "diverged", OFF_THE_RECORDING)

    def _go_live(self, fork: Fork, reason: str) -> None:
        self.fork = fork
        self._changes.add("went_live", f"the model is live from step {fork.step}, {reason}")


def _last_turn(dialect: Dialect, request: Json) -> Hashable:
    turns = next(turns_from_end(dialect.read_message, dialect.history(request)), None)
    return turn_key(turns[0].message) if turns else None


def _fields(differences: Sequence[FieldDifference]) -> str:
    named = ", ".join(difference.field for difference in differences[:_FIELDS_NAMED])
    more = len(differences) - _FIELDS_NAMED
    return f"{named} and {more} more" if more > 0 else named
