"""Following one run against all its checks. A call is judged when it is made, before anything answers it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cache

from msgspec import structs

from ...runs.matching import Made
from ...runs.run import Run
from ...runs.steps import Step
from .answers import ExpectedText, answer_in
from .base import PASSED, Check, Context, Judgement, failed
from .calls import ExpectedCalls, ForbiddenCalls, SameWrites
from .due import MarkedTurn, calls_of
from .functions import FunctionCheck
from .judge import Judge

# Every kind of check. Where several fail, the first gives the reason.
CHECKS: tuple[type[Check], ...] = (ForbiddenCalls, ExpectedCalls, SameWrites, ExpectedText, FunctionCheck, Judge)


class Referee:
    """Its `see` methods return the failure that they find, or `None`."""

    def __init__(self, context: Context, marked_turn: MarkedTurn | None = None) -> None:
        self._expectations, self._marked_turn = context.expectations, marked_turn
        self._turn_of: dict[Check, int] = {}  # the checks that follow one turn, while the others follow all
        if marked_turn and marked_turn.only_forbids:
            everywhere = [one for one in context.expectations.forbid_calls if one not in marked_turn.only_forbids]
            context = replace(context, expectations=structs.replace(context.expectations, forbid_calls=everywhere))
            self._turn_of[ForbiddenCalls(marked_turn.only_forbids)] = marked_turn.number
            self._marked_turn = None
        self.checks = [*self._turn_of, *(check for kind in CHECKS for check in kind.of(context))]
        self._turn = 0
        self._step: int | None = None

    @property
    def is_satisfied(self) -> bool:
        """Whether the expected calls are made, and no check waits for more."""
        return bool(self._expectations.expect_calls) and not any(check.is_waiting for check in self.checks)

    @property
    def is_decided(self) -> bool:
        """Whether nothing that the model does next could matter."""
        return self.is_satisfied and not self._expectations.forbid_calls

    def see_calls(self, calls: Iterable[Made], step: int) -> Judgement | None:
        """The calls of one reply, which may have none."""
        self._step = step
        for made in calls:
            if (
                self._marked_turn
                and self._is_outside_marked_turn
                and made.stored.key in self._marked_turn.calls_elsewhere
            ):
                continue
            for check in self.checks:
                if self._turn_of.get(check, self._turn) != self._turn:
                    continue
                if reason := check.see_call(made, step):
                    return replace(failed(reason, step), expectations=check.expectations)
        return None

    def see_unanswerable(self, made: Made, *, may_be_recorded: bool) -> Judgement | None:
        if self._is_outside_marked_turn:
            return None
        for check in self.checks:
            if reason := check.see_unanswerable(made, may_be_recorded=may_be_recorded):
                return failed(reason, self._step)
        return None

    def see_answer(self, text: str, stored: str, *, hands_back: bool = True) -> None:
        marked = self._marked_turn
        if marked is None or self._turn == marked.number or (self._turn > marked.number and marked.may_run_late):
            for check in self.checks:
                check.see_answer(text, stored)
        if hands_back:
            self._turn += 1

    def see_recorded(self, steps: Iterable[Step], closing_tools: Collection[str]) -> Judgement | None:
        """A call to one of the `closing_tools` is itself an answer."""
        for step in steps:
            calls = calls_of([step])
            if failure := self.see_calls([Made(call, call) for call in calls], step.number):
                return failure
            if step.reply and not calls:
                self.see_answer(step.reply.message.text, step.reply.message.text, hands_back=step.hands_back)
            elif calls and all(call.name in closing_tools for call in calls):
                self.see_answer(answer_in(calls), answer_in(calls))
        return None

    def conclude(self, run: Callable[[], Run], stored_run: Callable[[], Run] | None = None) -> Judgement:
        """One failure settles it, even if another check is unknown. A model is shown only the `stored_run`."""
        run = cache(run)
        unknown: list[Judgement] = []
        passed, costs = PASSED, ()
        for check in sorted(self.checks, key=lambda check: check.asks_a_model):
            if check.asks_a_model and unknown:
                break
            judgement = check.conclude(stored_run if check.asks_a_model and stored_run else run)
            costs += judgement.costs
            if judgement.outcome == "failed":
                return replace(judgement, expectations=judgement.expectations or check.expectations, costs=costs)
            if judgement.outcome == "unknown":
                unknown.append(judgement)
            elif judgement.opinion_of:
                passed = judgement
        return replace(max(unknown, key=lambda judgement: judgement.is_error, default=passed), costs=costs)

    @property
    def _is_outside_marked_turn(self) -> bool:
        return self._marked_turn is not None and self._turn != self._marked_turn.number
