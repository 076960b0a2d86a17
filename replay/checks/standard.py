"""The standard that a replay is held to: its checks, fitted to the steps that it covers."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from ...runs.labels import ended_cleanly
from ...runs.matching import matches
from ...runs.steps import Step
from ...wire.errors import RunbackError
from ..sending.model_client import ModelClient
from ..sending.request_plan import RequestPlan
from ..spec import Checks
from . import due
from .base import Context
from .due import Cover, MarkedTurn, calls_ahead, calls_of, first_forbidden, step_of_checks, still_due, why_not_due
from .referee import Referee


class Standard:
    def __init__(
        self,
        requests: RequestPlan,
        checks: Checks,
        writes: set[str],
        until: str,
        model_client: Callable[[str, str], ModelClient],
        *,
        guesses_user: bool,
        judges_prefix: bool,
    ) -> None:
        """With no `checks`, the run's stored ones apply. With `judges_prefix`, they see the recorded steps too."""
        self._requests, self._run = requests, requests.run
        self._checks, self._writes, self._until = checks, writes, until
        self._guesses_user, self.judges_prefix = guesses_user, judges_prefix
        self.expectations = checks.expectations
        self._acceptable = self.expectations.expect_calls or None
        self.not_applied: str | None = None  # which stored checks lie outside the replay
        if not checks:
            self._fit_stored_checks()
        self.has_checks = bool(checks or self.expectations)
        self._note_earlier_calls()
        self._context = Context(
            given=checks,
            expectations=self.expectations,
            acceptable=self._acceptable,
            writes=writes,
            original_calls=calls_of([*self._judged_prefix, *self.cover.covered]),
            later_calls=calls_of(self.cover.after),
            model_client=model_client,
        )
        fresh = self._new_referee().checks  # made now, so that a bad check is reported before any call is paid for
        self.model_calls = sum(check.asks_a_model for check in fresh)
        self._only_forbids = not any(check.is_waiting for check in fresh)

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
            self._requests.changes.add("check_not_applied", self.not_applied)

    def require_something_to_judge(self) -> None:
        """Many-trial commands count a clean ending as a pass, which must not stand in for a check that fell away."""
        run = self._run
        if self.has_checks:
            return
        advice = "Choose other steps with --from-step and --until, or pass a check."
        if self.not_applied:
            raise RunbackError(f"No check is left for run {run.run_id}, since {self.not_applied}. {advice}")
        ended_badly = not ended_cleanly(run)
        if ended_badly and (self.cover.after or (self._until == "step" and run.failure in ("step_cap", "unfinished"))):
            raise RunbackError(f"Run {run.run_id} has no check, and a trial would stop before its ending. {advice}")

    def _note_earlier_calls(self) -> None:
        """Says which recorded calls a reader might think are judged."""
        requests, wanted = self._requests, self.expectations
        if self.judges_prefix:
            return
        expected = self._checks.expectations.expect_calls
        for call in (recorded.call for recorded in requests.calls if recorded.step < requests.from_step):
            if any(matches(pattern, call) for pattern in wanted.forbid_calls):
                detail = f"the forbidden {call.name} was called before the live steps, and is not judged"
                requests.changes.add("before_start", detail)
            if any(matches(pattern, call) for pattern in expected):
                detail = f"the expected {call.name} was called before the live steps, which does not count"
                requests.changes.add("before_start", detail)

    def referee(self) -> Referee:
        """A new one, which has seen the recorded steps if they are judged too."""
        referee = self._new_referee()
        referee.see_recorded(self._judged_prefix, self.closing_tools)
        return referee

    @cached_property
    def is_lost_already(self) -> bool:
        """Whether a step before the live ones has failed a check."""
        return self._fails(self._new_referee(), self._judged_prefix)

    @cached_property
    def original_passes(self) -> bool:
        """Whether the recording is known to meet the checks, which then do not capture what went wrong."""
        if not self.has_checks or self.model_calls or not ended_cleanly(self._run):
            return False
        referee = self.referee()
        if self._fails(referee, self.cover.covered):
            return False
        judgement = referee.conclude(lambda: self._run)
        if judgement.is_error:
            raise RunbackError(judgement.reason)
        return judgement.outcome == "passed"

    @cached_property
    def went_wrong_after_expected_calls(self) -> bool:
        """Whether the original made the expected calls and then a forbidden one, so that those alone prove nothing."""
        referee = self.referee()
        for step in self.cover.covered:
            was_satisfied = referee.is_satisfied
            if self._fails(referee, [step]):
                return was_satisfied
        return False

    @cached_property
    def forbidden_out_of_reach(self) -> Step | None:
        """Where the original made its forbidden call, if that is all to check and lies outside the replay."""
        wanted, checks, cover = self.expectations, self._checks, self.cover
        if not self._only_forbids or self._marked_turn or first_forbidden(wanted, cover.covered):
            return None
        # A check that is given with a start may well ask whether the model repeats an earlier call.
        return first_forbidden(wanted, cover.after if checks else [*cover.before, *cover.after])

    @cached_property
    def closing_tools(self) -> set[str]:
        answered = {recorded.call.name for recorded in self._requests.calls if recorded.result}
        return due.closing_tools(self._run, self._requests.steps[-1], answered)

    def _new_referee(self) -> Referee:
        return Referee(self._context, self._marked_turn)

    def _fails(self, referee: Referee, steps: Iterable[Step]) -> bool:
        return referee.see_recorded(steps, self.closing_tools) is not None

    @cached_property
    def _marked_turn(self) -> MarkedTurn | None:
        if self._checks:
            return None
        judged = [*self._judged_prefix, *self.cover.covered]
        return due.marked_turn(self._run, judged, may_run_late=self._guesses_user)

    @property
    def _judged_prefix(self) -> Sequence[Step]:
        return self.cover.before if self.judges_prefix else []

    @cached_property
    def cover(self) -> Cover:
        steps, start = self._requests.steps, self._requests.start
        end = len(steps)
        if self._until == "step":
            end = start + 1
        elif self._until == "turn" and self._requests.user_turns:
            end = self._requests.user_turns[0].leads_to
        return Cover(steps[:start], steps[start:end], steps[end:])
