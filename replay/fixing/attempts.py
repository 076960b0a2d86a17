"""What the model did in one turn, beside what it should have done. This is all that a proposer knows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from ...analysis.findings.plans import plan_findings
from ...runs.display.outline import prompt_of
from ...runs.matching import matches, unmet
from ...runs.records import CallPattern
from ...runs.steps import Call, Step
from ...wire.jsontext import as_object
from ...wire.messages import ToolSpec
from .cases import Case


class Turn(NamedTuple):
    calls: list[Call]
    plan: str
    answer: str

    @classmethod
    def of(cls, steps: Sequence[Step]) -> "Turn":
        messages = [step.reply.message for step in steps if step.reply]
        plan = next((message.plan or message.text for message in messages if message.calls), "")
        answer = messages[-1].text if messages and not messages[-1].calls else ""
        return cls([call for step in steps for call in step.calls], plan, answer)


@dataclass(frozen=True, eq=False)
class Attempt:
    """A recorded turn, or a trial of it."""

    case: Case
    turn: Turn
    passed: bool
    reason: str | None = None  # why it failed

    @classmethod
    def recorded(cls, case: Case) -> "Attempt":
        run = case.run
        of_labels = (label.reason for label in run.labels if label.passed is False and label.reason)
        reason = (case.finding and case.finding.reason) or next(of_labels, run.detail)
        turn = Turn.of(case.unchanged.standard.cover.covered)
        return cls(case, turn, not case.is_failed, reason if case.is_failed else None)

    @property
    def conversation(self) -> Hashable:
        return self.case.run.unit

    @property
    def tools(self) -> dict[str, ToolSpec]:
        return self.case.tools

    @cached_property
    def question(self) -> str:
        """What the user said last."""
        requests = self.case.unchanged.requests
        for step in reversed(requests.steps[: requests.start + 1]):
            if said := [entry.text for entry in prompt_of(step) if entry.kind == "user"]:
                return said[-1]
        return ""

    @cached_property
    def earlier_calls(self) -> list[Call]:
        return [call for step in self.case.unchanged.standard.cover.before for call in step.calls]

    @cached_property
    def right_calls(self) -> list[CallPattern]:
        """Those that are expected or, in a turn that passed with no such check, those that worked."""
        expected = self.case.wanted.expect_calls
        if not self.passed:
            return expected
        if expected and all(pattern.arguments for pattern in expected):
            return expected
        worked = (call for call in self.turn.calls if not call.is_error)
        return [CallPattern(call.name, as_object(call.arguments)) for call in worked]

    @cached_property
    def missed_calls(self) -> list[CallPattern]:
        """The expected calls that it did not make, or made only after a forbidden one."""
        if self.passed:
            return []
        calls = self.turn.calls
        if self.forbidden_calls:
            calls = calls[: calls.index(self.forbidden_calls[0])]
        return unmet(self.case.wanted.expect_calls, [call.call for call in calls], matches)

    @cached_property
    def forbidden_calls(self) -> list[Call]:
        forbidden = [] if self.passed else self.case.wanted.forbid_calls
        return [call for call in self.turn.calls if any(matches(pattern, call.call) for pattern in forbidden)]

    @cached_property
    def plan_blames(self) -> Literal["prompt", "description"] | None:
        """What the recorded plan points to, as `why` reads it."""
        due = self.case.wanted.expect_calls
        covered = self.case.unchanged.standard.cover.covered
        wrong = {step.number: due[0].tool if due else None for step in covered if step.calls}
        kinds = {finding.kind for finding in plan_findings(self.case.run, wrong) if finding.step in wrong}
        if "plan_mismatch" in kinds:
            return "description"
        return "prompt" if kinds else None
