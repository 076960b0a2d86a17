"""The standard that a replay is held to: its checks, fitted to the steps that it covers."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from ...runs.run import Step
from ...wire.errors import RunbackError
from ..sending.request_plan import Script
from .due import Cover, calls_ahead, calls_of, first_forbidden, hands_back, step_of_checks, still_due, why_not_due
from .given import Checks, run_functions
from .matching import matches
from .referee import MarkedTurn, Referee, answer_in


class Standard:
    def __init__(
        self, script: Script, checks: Checks, writes: set[str], until: str, *, guesses_user: bool, judges_prefix: bool
    ) -> None:
        """With no `checks`, the run's stored ones apply. With `judges_prefix`, they see the recorded steps too."""
        self._script, self._run = script, script.run
        self._checks, self._writes, self._until = checks, writes, until
        self._guesses_user, self.judges_prefix = guesses_user, judges_prefix
        self.expectations = checks.expectations
        self._acceptable = self.expectations.expect_calls or None
        self.not_applied: str | None = None  # which stored checks lie outside the replay
        if not checks:
            self._fit_stored_checks()
        self.has_checks = bool(checks or self.expectations)
        self._note_earlier_calls()

    def _fit_stored_checks(self) -> None:
        cover = self.cover
        if self.judges_prefix:
            cover = Cover([], [*cover.before, *cover.covered], cover.after)
        self.expectations = still_due(self._run, cover, to_the_end=self._until == "end")
        # A later turn's call, made early, is no fault; and a turn with no call of its own to make can make a wrong one.
        applies = self._run.checks.expect_calls and (self.expectations or not step_of_checks(self._run))
        self._acceptable = calls_ahead(self._run, cover) if applies else None
        self.not_applied = why_not_due(self._run, self.expectations)
        if self.not_applied:
            self._script.changes.add("check_not_applied", self.not_applied)

    def require_something_to_judge(self) -> None:
        """Many-trial commands count a clean ending as a pass, which must not stand in for a check that fell away."""
        run = self._run
        if self.has_checks:
            return
        advice = "Choose other steps with --from-step and --until, or pass a check."
        if self.not_applied:
            raise RunbackError(f"Nothing is left to judge run {run.run_id} by, since {self.not_applied}. {advice}")
        ended_badly = run.failure not in (None, "check", "marked")
        if ended_badly and (self.cover.after or (self._until == "step" and run.failure in ("step_cap", "unfinished"))):
            raise RunbackError(f"Run {run.run_id} has no check, and a trial would stop before its ending. {advice}")

    def _note_earlier_calls(self) -> None:
        """Says which recorded calls a reader might think are judged."""
        script, wanted = self._script, self.expectations
        if self.judges_prefix:
            return
        expected = self._checks.expectations.expect_calls
        for call in (recorded.call for recorded in script.calls if recorded.step < script.from_step):
            if any(matches(pattern, call) for pattern in wanted.forbid_calls):
                detail = f"the forbidden {call.name} was called before the live steps, and is not judged"
                script.changes.add("before_start", detail)
            if any(matches(pattern, call) for pattern in expected):
                detail = f"the expected {call.name} was called before the live steps, which does not count"
                script.changes.add("before_start", detail)

    def referee(self) -> Referee:
        """A new one, which has seen the recorded steps if they are judged too."""
        referee = self._new_referee()
        self._show(referee, self._judged_prefix)
        return referee

    @cached_property
    def is_lost_already(self) -> bool:
        """Whether a step before the live ones has failed a check."""
        return self._show(self._new_referee(), self._judged_prefix) is not None

    @cached_property
    def original_passes(self) -> bool:
        """Whether the recording is known to meet the checks, which then do not capture what went wrong."""
        if not self.has_checks or self._checks.judge or self._run.failure not in (None, "check", "marked"):
            return False
        referee = self.referee()
        if self._show(referee, self.cover.covered) or referee.see_end() or referee.doubt:
            return False
        return not run_functions(self._checks.functions, self._run)

    @cached_property
    def went_wrong_after_expected_calls(self) -> bool:
        """Whether the original made the expected calls and then a forbidden one, so that those alone prove nothing."""
        referee = self.referee()
        for step in self.cover.covered:
            was_satisfied = referee.is_satisfied
            if self._show(referee, [step]):
                return was_satisfied
        return False

    @cached_property
    def forbidden_out_of_reach(self) -> Step | None:
        """Where the original made its forbidden call, if that is all to check and lies outside the replay."""
        wanted, checks, cover = self.expectations, self._checks, self.cover
        has_others = wanted.expect_calls or wanted.expect_texts or checks.expect_same_writes
        if has_others or checks.check or checks.judge or self._marked_turn or first_forbidden(wanted, cover.covered):
            return None
        # A check that is given with a start may well ask whether the model repeats an earlier call.
        return first_forbidden(wanted, cover.after if checks else [*cover.before, *cover.after])

    @cached_property
    def closing_tools(self) -> set[str]:
        """Tools whose call is itself the answer. A replay also ends on a call where it is judged or diverges."""
        note = self._run.replay
        if note and not any(change.kind == "closing_call" for change in note.changes):
            return set()
        return self._script.closing_tools

    def _new_referee(self) -> Referee:
        checks = self._checks
        recorded = calls_of([*self._judged_prefix, *self.cover.covered])
        return Referee(
            self.expectations,
            self._writes,
            [call for call in recorded if call.name in self._writes] if checks.expect_same_writes else None,
            acceptable=self._acceptable,
            reads_whole_run=bool(checks.check or checks.judge),
            marked_turn=self._marked_turn,
        )

    def _show(self, referee: Referee, steps: Iterable[Step]) -> str | None:
        """Has recorded steps judged, and returns the first fault."""
        for step in steps:
            calls = calls_of([step])
            if fault := referee.see_calls(calls, calls):
                return fault
            if step.reply and not calls:
                referee.see_answer(step.reply.message.text, hands_back=hands_back(step))
            elif calls and all(call.name in self.closing_tools for call in calls):
                referee.see_answer(answer_in(calls))
        return None

    @cached_property
    def _marked_turn(self) -> MarkedTurn | None:
        marked_step = step_of_checks(self._run)
        if self._checks or not marked_step:
            return None
        turns: list[list[Step]] = [[]]
        for step in (*self._judged_prefix, *self.cover.covered):
            turns[-1].append(step)
            if hands_back(step):
                turns.append([])
        for number, turn in enumerate(turns):
            if any(step.number == marked_step for step in turn):
                elsewhere = calls_of(step for other in turns if other is not turn for step in other)
                return MarkedTurn(number, {call.key for call in elsewhere}, self._guesses_user)
        return None

    @property
    def _judged_prefix(self) -> Sequence[Step]:
        return self.cover.before if self.judges_prefix else []

    @cached_property
    def cover(self) -> Cover:
        steps, start = self._script.steps, self._script.start
        end = len(steps)
        if self._until == "step":
            end = start + 1
        elif self._until == "turn" and self._script.user_turns:
            end = self._script.user_turns[0].leads_to
        return Cover(steps[:start], steps[start:end], steps[end:])
