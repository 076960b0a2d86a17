"""How a trial comes out. It is told what the model did, and knows nothing of requests, results or users."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from ...runs.matching import Made
from ...runs.run import Run
from ...tracer.agent.loop import Halt
from ...wire.changes import Changes
from ...wire.messages import ToolCall
from ...wire.reply import Reply
from ..checks.answers import answer_in
from ..checks.base import Judgement
from ..sources.results import Miss
from .prepared import PreparedReplay

Outcome = Literal["passed", "failed", "finished", "diverged", "error"]
STOPPED_SHORT = "stopped short"  # a cause of an unknown outcome


@dataclass(frozen=True)
class Undecided(Halt):
    """An end that says nothing of the model's work."""

    outcome: Outcome = "diverged"
    cause: str = ""


class Judging:
    """Its `see` methods return how the trial ends, or `None` if it goes on."""

    def __init__(self, prepared: PreparedReplay, changes: Changes, costs: list[float | None]) -> None:
        """It adds what an outcome rests on to `changes`, and its own model calls to `costs`."""
        self._prepared, self._standard, self._changes, self._costs = prepared, prepared.standard, changes, costs
        self._referee = prepared.standard.referee()
        self._has_answered = False

    @property
    def is_decided(self) -> bool:
        return self._referee.is_decided

    @property
    def is_satisfied(self) -> bool:
        return self._referee.is_satisfied

    @property
    def only_watches(self) -> bool:
        """Whether it has done what was expected, and goes on only as far as it can to watch for a forbidden call."""
        return self.is_satisfied and not self._standard.went_wrong_after_expected_calls

    def see_reply(self, reply: Reply, calls: Sequence[Made], step: int) -> Halt | None:
        self._has_answered = reply.stop == "answer"
        if halt := self.see_calls(calls, step):
            return halt
        if not calls:
            self._see_answer(reply.message.text, hands_back=reply.stop != "pause")
        return None

    def see_calls(self, calls: Sequence[Made], step: int) -> Halt | None:
        failure = self._referee.see_calls(calls, step)
        return Halt("check", failure.reason) if failure else None

    def see_misses(self, misses: Sequence[Miss]) -> Halt | None:
        """Calls that nothing answers can still settle the trial: as a wrong call, or as the answer itself."""
        for miss in misses:
            if failure := self._referee.see_unanswerable(miss.made, may_be_recorded=miss.masked):
                return Halt("check", failure.reason)
        calls = [miss.made.call for miss in misses]
        if not calls or any(call.name not in self._standard.closing_tools for call in calls):
            return None
        self.see_closing_calls(calls)
        return Halt()

    def see_closing_calls(self, calls: Sequence[ToolCall]) -> None:
        self._see_answer(answer_in(calls))
        for call in calls:
            self._changes.add("closing_call", f"the call to {call.name} was taken as the answer, as the original's was")

    def conclude(self, halt: Halt, run: Callable[[], Run], stored_run: Callable[[], Run]) -> Halt:
        """Judges a trial that the loop ended with `halt`."""
        if halt.failure or isinstance(halt, Undecided):
            return halt
        judgement = self._referee.conclude(run, stored_run)
        self._costs.extend(judgement.costs)
        if judgement.opinion_of:
            self._changes.add("model_opinion", f"the outcome is the opinion of the model {judgement.opinion_of}")
        if judgement.outcome == "failed":
            return Halt("check", judgement.reason)
        if judgement.outcome == "unknown":
            return _undecided(judgement)
        return self._stopped_short() or Halt(None, judgement.reason)

    def outcome(self, halt: Halt) -> Outcome:
        if isinstance(halt, Undecided):
            return halt.outcome
        if halt.failure in ("provider_error", "budget"):  # neither says anything about the model's work
            return "error"
        if halt.failure:
            return "failed"
        return "passed" if self._standard.has_checks else "finished"

    def _see_answer(self, text: str, *, hands_back: bool = True) -> None:
        if self._standard.has_checks:
            self._referee.see_answer(text, self._prepared.mask.text(text), hands_back=hands_back)

    def _stopped_short(self) -> Halt | None:
        requests, step = self._prepared.requests, self._standard.forbidden_out_of_reach
        if step is None:
            return None
        if step.number > requests.from_step and self._has_answered and not requests.user_turns:
            return None  # the model gave its last answer without coming to that step
        detail = (
            f"the replay does not cover step {step.number}, where the original made the forbidden call.\n"
            "Choose other steps with --from-step and --until."
        )
        return Undecided(None, detail, "diverged", STOPPED_SHORT)


def _undecided(judgement: Judgement) -> Undecided:
    if not judgement.is_error:
        return Undecided(None, judgement.reason, "diverged", judgement.cause or "")
    failure = "provider_error" if judgement.opinion_of else "exception"
    detail = f"{judgement.reason}\nAt {judgement.place}" if judgement.place else judgement.reason
    return Undecided(failure, detail, "error", judgement.cause or "")
