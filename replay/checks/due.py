"""Which of a run's stored checks apply to a replay that covers only some of its steps."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeVar

from ...runs.display.wording import pattern_in_words
from ...runs.labels import ended_cleanly
from ...runs.matching import matches, may_match, says, unmet
from ...runs.records import CallPattern, Expectations
from ...runs.run import Run
from ...runs.steps import Step
from ...wire.messages import ToolCall

_T = TypeVar("_T")


class Cover(NamedTuple):
    """The original's steps: before a replay's live ones, those that it stands in for, and those that it stops short of."""

    before: Sequence[Step]
    covered: Sequence[Step]
    after: Sequence[Step]

    def has_step(self, number: int) -> bool:
        return any(step.number == number for step in self.covered)


class MarkedTurn(NamedTuple):
    """The turn that a mark's checks are about. In other turns, what the original did is not judged."""

    number: int  # how often the model hands back to the user before it, from the first reply that is judged
    calls_elsewhere: Collection[tuple[str, str]]
    may_run_late: bool  # with a guessed user, the model can ask a question first and answer a turn later
    # Beside an import's checks, which hold in every turn, only these forbidden calls are bound to this one.
    only_forbids: Sequence[CallPattern] = ()


def marked_turn(run: Run, judged: Iterable[Step], *, may_run_late: bool) -> MarkedTurn | None:
    only_forbids = run.added_checks.forbid_calls
    marked_step = run.added_at_step if only_forbids else step_of_checks(run)
    if not marked_step:
        return None
    turns: list[list[Step]] = [[]]
    for step in judged:
        turns[-1].append(step)
        if step.hands_back:
            turns.append([])
    for number, turn in enumerate(turns):
        if any(step.number == marked_step for step in turn):
            elsewhere = calls_of(step for other in turns if other is not turn for step in other)
            return MarkedTurn(number, {call.key for call in elsewhere}, may_run_late, only_forbids)
    return None


def closing_tools(run: Run, last: Step, answered: Collection[str]) -> set[str]:
    """Tools whose call is itself the answer, as a framework's structured output is.

    A loop's own cap also leaves a last call open, but to a tool that was `answered` before. A replay also ends on a
    call where it is judged or diverges.
    """
    if run.replay and not any(change.kind == "closing_call" for change in run.replay.changes):
        return set()
    ended_by_itself = ended_cleanly(run) and not run.is_open
    if not (ended_by_itself and last.reply and last.reply.stop == "calls") or last.tools_ran:
        return set()
    if any(hand_off.before is last for hand_off in run.agents.hand_offs.values()):  # another agent went on from it
        return set()
    return {call.name for call in last.reply.message.calls if call.name not in answered}


def calls_of(steps: Iterable[Step]) -> list[ToolCall]:
    return [call for step in steps if step.reply for call in step.reply.message.calls]


def is_said(text: str, steps: Iterable[Step]) -> bool:
    answers = (step.reply.message.text for step in steps if step.reply and not step.reply.message.calls)
    return any(says(answer, answer, text) for answer in answers)


def first_forbidden(checks: Expectations, steps: Iterable[Step]) -> Step | None:
    """The first of these steps that may have made a forbidden call."""
    for step in steps:
        if any(may_match(pattern, call) for pattern in checks.forbid_calls for call in calls_of([step])):
            return step
    return None


def step_of_checks(run: Run) -> int | None:
    """The step that the stored checks are about. An import's are about the whole run, whatever is marked later."""
    return None if run.checks_are_imported else run.marked_step


def still_due(run: Run, cover: Cover, *, to_the_end: bool) -> Expectations:
    """Checks that came with a marked step are about that step's turn.

    Others are about the whole run: a call may have been made before the replay starts, or belong to a later turn.
    """
    checks = run.checks
    if step := step_of_checks(run):
        return checks if cover.has_step(step) else Expectations()
    imported, added = _by_scope(run)
    if not (run.added_at_step and cover.has_step(run.added_at_step)):
        added = Expectations()
    calls = unmet(imported.expect_calls, calls_of(cover.before), may_match)
    if not to_the_end and cover.covered:
        calls = _calls_of_this_turn(added.expect_calls + calls, checks, cover)
        calls = _without(calls, added.expect_calls)
    texts = [text for text in imported.expect_texts if _text_is_due(text, cover)]
    return Expectations(
        added.expect_calls + calls, added.forbid_calls + imported.forbid_calls, added.expect_texts + texts
    )


def _by_scope(run: Run) -> tuple[Expectations, Expectations]:
    """The checks that are about the whole run, and those that a person added to them at a step."""
    checks = run.checks
    added = run.added_checks if run.added_at_step else Expectations()
    of_whole_run = Expectations(
        _without(checks.expect_calls, added.expect_calls),
        _without(checks.forbid_calls, added.forbid_calls),
        _without(checks.expect_texts, added.expect_texts),
    )
    return of_whole_run, added


def _without(items: Sequence[_T], others: Sequence[_T]) -> list[_T]:
    return unmet(items, others, lambda one, other: one == other)


def calls_ahead(run: Run, cover: Cover) -> list[CallPattern]:
    """The stored expected calls that the steps before the live ones have not made."""
    if step := step_of_checks(run):
        return run.checks.expect_calls if cover.has_step(step) else []
    imported, added = _by_scope(run)
    is_behind = any(step.number == run.added_at_step for step in cover.before)
    ahead = unmet(imported.expect_calls, calls_of(cover.before), may_match)
    return (unmet(added.expect_calls, calls_of(cover.before), may_match) if is_behind else added.expect_calls) + ahead


def why_not_due(run: Run, due: Expectations) -> str | None:
    """Names the stored checks that do not apply."""
    if due == run.checks:
        return None
    if step := step_of_checks(run):
        return f"the checks marked at step {step} do not apply: the replay does not cover that step"
    calls = _without(run.checks.expect_calls, due.expect_calls)
    texts = [f"the text {text!r}" for text in run.checks.expect_texts if text not in due.expect_texts]
    if not calls and not texts:
        return None
    listed = ", ".join([*(pattern_in_words(CallPattern(pattern.tool)) for pattern in calls), *texts])
    return f"stored checks that belong to steps outside the replay do not apply: {listed}"


def _text_is_due(text: str, cover: Cover) -> bool:
    if is_said(text, cover.covered):
        return True
    return not cover.after and not is_said(text, cover.before)


def _calls_of_this_turn(ahead: list[CallPattern], checks: Expectations, cover: Cover) -> list[CallPattern]:
    left, here = list(ahead), []
    right_first = sorted(calls_of(cover.covered), key=lambda call: not any(matches(want, call) for want in ahead))
    for call in right_first:
        if same_tool := [pattern for pattern in left if pattern.tool == call.name]:
            here.append(max(same_tool, key=lambda pattern: _agreement(pattern, call)))
            left.remove(here[-1])
    if here or first_forbidden(checks, cover.covered):
        return here
    # A turn with nothing of its own to judge stands for the calls that the original never made.
    called_later = {call.name for call in calls_of(cover.after)}
    return [pattern for pattern in left if pattern.tool not in called_later]


def _agreement(pattern: CallPattern, call: ToolCall) -> int:
    return sum(matches(CallPattern(call.name, {key: value}), call) for key, value in pattern.arguments.items())
