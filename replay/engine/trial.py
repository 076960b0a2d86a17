"""One rerun: the loop, steered by a recording. How it comes out is for `Judging` to say."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ...runs.assemble import from_records
from ...runs.display import html
from ...runs.display.difference import Difference, diff
from ...runs.matching import Made
from ...runs.records import Ended, ExperimentPlan, Record, ReplayNote, now
from ...runs.run import Run
from ...runs.steps import elapsed_ms
from ...tracer.agent.drivers import Driver, timed
from ...tracer.agent.loop import Halt, Strategy, converse
from ...tracer.capture.error_text import error_text
from ...tracer.capture.identity import Identity
from ...wire.advice import removal_hint
from ...wire.changes import Change, Changes
from ...wire.jsontext import Json
from ...wire.masked import holds_mask
from ...wire.messages import ToolCall, ToolResult
from ...wire.reply import Reply
from ..caching.storing import TrialScope
from ..caching.trial_cache import TrialCache
from ..playback.responder import FieldDifference
from ..sending.hand_offs import HAND_OFF, Blocked, HandOffFollower
from ..sending.pacing import CANCELLED, CallFailed
from ..sending.recording import CallKey
from ..sources import guesses, users
from ..sources.base import Found, Pending
from ..sources.results import Miss
from ..spec import Edits
from .costs import total
from .judging import STOPPED_SHORT, Judging, Outcome, Undecided
from .prepared import PreparedReplay

CANCELLED_HALT = Undecided("budget", "it was cancelled", "error", CANCELLED)


@dataclass(frozen=True)
class Replay:
    """What `replay` returns. `outcome` is `passed`, `failed`, `finished` (with no check), `diverged` or `error`."""

    outcome: Outcome
    detail: str | None
    changes: list[Change]
    run: Run
    original: Run
    cost_usd: float | None
    had_checks: bool
    cause: str | None = None  # of an unknown outcome, in a form that equal causes share
    error: Exception | None = None
    calls: int = 0  # to any model
    # The rest are about a program's rerun.
    live_from: int | None = None  # none if the recording answered every request
    request_differences: Sequence[FieldDifference] = ()  # between that step's recorded request and the program's
    output: str | None = None  # the end of what it printed, masked

    @property
    def run_id(self) -> str:
        """The id under which the replay is stored."""
        return self.run.run_id

    @property
    def duration_ms(self) -> float | None:
        return elapsed_ms(self.run.started_at, self.run.ended_at)

    @property
    def difference(self) -> Difference:
        """The original and the replay, from their first difference."""
        return diff(self.original, self.run)

    def _repr_html_(self) -> str:
        lines = [*filter(None, [self.detail]), *(f"Changed: {change.detail}" for change in self.changes)]
        return html.paragraphs(lines, f"Replay {self.run_id}: {self.outcome}") + self.difference._repr_html_()

    def __repr__(self) -> str:
        detail = f", {self.detail}" if self.detail else ""
        return f"<Replay {self.run_id} of {self.original.run_id}: {self.outcome}{detail}>"


class BaseTrial(ABC):
    """What a trial is, whoever runs the loop: it is recorded as a replay, judged, and stored with its outcome."""

    def __init__(self, prepared: PreparedReplay, label: str | None = None, plan: ExperimentPlan | None = None) -> None:
        """`label` is its place in an experiment, and `plan` is stored with it."""
        self._label, self._plan = label, plan
        self._prepared, self._requests, self._results = prepared, prepared.requests, prepared.results
        original = prepared.run
        identity = Identity(name=original.name, origin="replay", replay_of=original.run_id, tags=original.tags)
        self._scope = TrialScope(prepared.settings, identity)
        self._changes = Changes()
        self._side_costs: list[float | None] = []  # of each call to a judge or a simulated user
        self._judging = Judging(prepared, self._changes, self._side_costs)
        self._replies: list[Reply] = []  # the live ones
        self._unanswered_request: Json | None = None

    @abstractmethod
    def _converse(self) -> Halt:
        """Runs the loop to its end. Raises `CallFailed`."""

    @abstractmethod
    def _note_unused_edits(self) -> None: ...

    @abstractmethod
    def _run_as_it_came(self) -> Run:
        """The whole run as it would have been, since a check may hold a live call to an earlier result.

        The live replies are unmasked, since a check of a masked copy could go either way.
        """

    def play(self) -> Replay:
        prepared, error = self._prepared, None
        with self._scope as scope:
            try:
                halt = self._judging.conclude(self._converse(), self._run_as_it_came, self._run_for_a_judge)
            except CallFailed as failed:
                error = failed.error
                halt = self._provider_error(failed)
            outcome = self._judging.outcome(halt)
            note = self._note(halt, outcome)
            detail = prepared.mask.text(halt.detail) if halt.detail else None
            if outcome == "finished":
                detail = prepared.standard.not_applied
            status = {"passed": "ok", "finished": "ok", "diverged": "unknown"}.get(outcome, "failed")
            scope.conclude(status=status, failure=halt.failure, detail=detail, replay=note)
        run = self._run()
        return Replay(
            outcome=outcome,
            detail=detail,
            changes=note.changes,
            run=run,
            original=prepared.run,
            cost_usd=total([*(step.cost_usd for step in run.steps if step.reply), *self._side_costs]),
            had_checks=prepared.standard.has_checks,
            cause=note.cause,
            error=error,
            calls=len(run.steps) + len(self._side_costs),
        )

    def _note(self, halt: Halt, outcome: Outcome) -> ReplayNote:
        requests, cause = self._requests, None
        if isinstance(halt, Undecided):
            cause = halt.cause
        elif outcome == "error":
            cause = halt.failure
        self._note_unused_edits()
        return ReplayNote(
            outcome=outcome,
            from_step=self._from_step,
            edit=self._prepared.mask.data(requests.edits.to_json()),
            changes=[*requests.changes, *self._changes],
            renamed=self._renamed,
            trial=self._label,
            cause=cause,
            plan=self._plan,
            judged_by=self._judged_by() if self._label else {},
            spec={} if self._label or self._prepared.runs_a_program else self._spec_besides_edits(),
        )

    def _spec_besides_edits(self) -> Json:
        """So that it can be edited and run again. An experiment's is in its plan, and a program is part of no spec."""
        prepared = self._prepared
        return prepared.mask.data(replace(prepared.spec, edits=Edits()).to_json() | {"until": prepared.until})

    def _judged_by(self) -> Json:
        """The runs of one experiment can have different checks, and a case that is exported from it needs its own."""
        prepared = self._prepared
        return prepared.mask.data(prepared.spec.checks.to_json() | {"until": prepared.until})

    def _provider_error(self, failed: CallFailed) -> Halt:
        if failed.cause == CANCELLED:
            return CANCELLED_HALT
        steps = self._run().steps
        said = (steps[-1].error if steps else None) or error_text(failed.error)
        lines = [said, *getattr(failed.error, "__notes__", ())]
        if getattr(failed.error, "status_code", None) in (400, 422) and self._unanswered_request:
            lines.append(removal_hint(self._requests.target, said, self._unanswered_request))
        return Undecided("provider_error", "\n".join(filter(None, lines)), "error", failed.cause)

    def _cannot_go_on(self, found: list[Found], misses: list[Miss]) -> Halt | None:
        if self._judging.only_watches and (misses or any(answer.runs_a_tool for answer in found)):
            return self._stop_watching()
        if misses:
            return Undecided(None, f"step {self._step}: {misses[0].explain()}", "diverged", misses[0].cause)
        if self._judging.is_satisfied and any(answer.may_write for answer in found):
            detail = (
                f"step {self._step}: it made the expected calls, as the original did before its forbidden one. "
                "A tool that may write does not run only to see what follows, so give its result with --fixture."
            )
            return Undecided(None, detail, "diverged", STOPPED_SHORT)
        return CANCELLED_HALT if self._prepared.connections.is_cancelled else None

    def _stop_watching(self) -> Halt:
        self._changes.add("stopped_watching", "forbidden calls were watched for only as far as the recording answers")
        return Halt()

    # The run so far

    @property
    def _from_step(self) -> int:
        return self._requests.from_step

    @property
    def _renamed(self) -> dict[str, str]:
        return self._requests.translator.renamed

    @property
    def _step(self) -> int:
        """The live step, numbered as the original's are."""
        return self._from_step + len(self._replies) - 1

    @property
    def spent_besides(self) -> float:
        return sum(filter(None, self._side_costs))

    def _run_for_a_judge(self) -> Run:
        return self._run()

    def _run(self, *, finished: bool = False) -> Run:
        recorder = self._scope.recorder
        assert recorder and recorder.copy
        note = ReplayNote("finished", self._from_step, renamed=self._renamed)
        ending = [Record(Ended(run=recorder.run_id, at=now(), status="ok", replay=note))] if finished else []
        return from_records([*recorder.copy, *ending])


class Trial(BaseTrial, Strategy, Driver):
    """Runback's own loop, steered by the recording."""

    def __init__(
        self,
        prepared: PreparedReplay,
        label: str | None = None,
        plan: ExperimentPlan | None = None,
        cache: TrialCache | None = None,
    ) -> None:
        BaseTrial.__init__(self, prepared, label, plan)
        Strategy.__init__(self, prepared.requests.target)
        Driver.__init__(self, prepared.sender, prepared.results.live.toolbox, prepared.requests.headers)
        self._cache = cache
        self._following = True  # every reply so far has made the recorded calls
        self._hand_offs = HandOffFollower(prepared.requests)
        self._answered = prepared.results.made_before_start()
        self._made: Counter[CallKey] = Counter()
        self._user_turns = 0
        self._made_a_masked_call = False
        self.on_step: Callable[[Run], object] | None = None  # given the replay so far, after each reply

    def _converse(self) -> Halt:
        return self.drive(converse(self._requests.request(self._requests.start), self, self._prepared.limits)).halt

    def _note_unused_edits(self) -> None:
        for recorded in self._requests.calls:
            if recorded.edited and recorded.step >= self._requests.from_step and not self._answered[recorded.call.key]:
                detail = f"--result {recorded.step}.{recorded.position} had no effect: that call was not answered"
                self._changes.add("unused_edit", detail)
        aim = self._requests.aim
        if self._requests.edits and aim.is_given and not self._hand_offs.has_reached(aim.agent):
            self._changes.add(
                "unused_edit", f"the edits are for agent {aim.agent.number}, which the replay never reached"
            )

    # What the loop asks

    def send(self, body: Json) -> Reply | None:
        self._unanswered_request = body
        connections = self._prepared.connections
        if self._cache:
            reply = self._cache.send(body, super().send, connections, self._scope, self._changes)
        else:
            reply = connections.paced(partial(super().send, body))
        self._unanswered_request = None
        if self.on_step:
            self.on_step(self._run())
        return reply

    def review(self, reply: Reply) -> Halt | None:
        calls = [self._results.read(call) for call in reply.message.calls] if reply.stop == "calls" else []
        self._replies.append(reply)
        self._made.update(made.call.key for made in calls)
        self._made_a_masked_call |= any(holds_mask(made.stored.arguments) for made in calls)
        if self._following and not self._repeats_recording(reply, calls):
            self._leave_recording()

        if halt := self._judging.see_reply(reply, calls, self._step):
            return halt
        if self._judging.is_decided or self._prepared.until == "step":
            _, misses = self._results.find(calls, self._answered)
            return self._judging.see_misses(misses) or Halt()
        return None

    def run_tools(self, calls: list[ToolCall]) -> list[ToolResult] | Halt:
        made = [self._results.read(call) for call in calls]
        found, misses = self._results.find(made, self._answered)
        blocked = self._hand_offs.see_calls([one.call for one in made], self._followed)
        if halt := self._judging.see_misses(misses) or self._stop_if(blocked) or self._cannot_go_on(found, misses):
            return halt
        self._answered.update(one.call.key for one in made)
        pending = []
        for (call, timing), answer in zip(timed([one.call for one in made]), found, strict=True):
            pending.append(Pending(call, timing, answer))
            if guess := guesses.guessed_result(call.name, answer.label):
                self._changes.add(guess.kind, guess.detail)
        return self._results.answer(pending)

    def ask_user(self, reply: Reply) -> list[Json] | Halt:
        turns, user = self._requests.user_turns, self._prepared.user
        if self._prepared.until != "end":
            return Halt()
        turn = turns[self._user_turns] if self._user_turns < len(turns) else None
        if index := self._hand_offs.next_unasked(turn.leads_to if turn else None):
            return self._stop_if(self._hand_offs.see_answer(index, self._followed)) or []
        if turn is None:
            return Halt()
        if halt := self._stop_if(self._hand_offs.see_answer(turn.leads_to, self._followed)):
            return halt
        self._user_turns += 1
        if self._made == turn.calls_before and not self._made_a_masked_call:
            return self._hear(users.as_recorded(self._requests, turn.leads_to))
        if self._judging.only_watches:
            return self._stop_watching()
        if user is None:
            return self._no_user_fits()
        if user.decides_the_end:
            self._user_turns = min(self._user_turns, len(turns) - 1)
        return self._hear(user.speak(turn.leads_to, self._run))

    def write_answers(self, answers: list[tuple[ToolCall, ToolResult]]) -> list[Json]:
        crosses = self._requests.target is not self._requests.source
        return self._requests.translator.answers(answers) if crosses else super().write_answers(answers)

    def advance(self, body: Json, reply: Reply, added: list[Json]) -> Json:
        requests = self._requests
        if self._following:
            if recorded := requests.carrying(self._replies):
                return self._hand_offs.passed_on(recorded, is_recorded=True)
            self._leave_recording()
        # A choice that the recording kept forcing is how its framework works; any other was for one request.
        later = [
            step.request for step in requests.steps[max(requests.start, 1) :][:2] if step.api == requests.source.api
        ]
        stays_forced = later and all(requests.source.tool_choice(request).mode == "required" for request in later)
        body = self.dialect.append(body, reply, added) if stays_forced else super().advance(body, reply, added)
        return self._hand_offs.passed_on(body, is_recorded=False)

    # Steering

    @property
    def _followed(self) -> list[Reply] | None:
        return self._replies if self._following else None

    def _stop_if(self, blocked: Blocked | None) -> Halt | None:
        if blocked is None:
            return None
        if self._judging.only_watches:
            return self._stop_watching()
        return Undecided(None, f"step {self._step}: {blocked.reason}", "diverged", HAND_OFF)

    def _repeats_recording(self, reply: Reply, calls: list[Made]) -> bool:
        requests = self._requests
        index = requests.start + len(self._replies) - 1
        recorded = requests.steps[index].reply if index < len(requests.steps) else None
        if recorded is None or "pause" in (recorded.stop, reply.stop):
            return False
        if any(made.call.name in requests.withdrawn or holds_mask(made.call.arguments) for made in calls):
            return False
        return Counter(call.key for call in recorded.message.calls) == Counter(made.call.key for made in calls)

    def _leave_recording(self) -> None:
        self._following = False
        if step := self._requests.unrepeatable_after(self._requests.start + len(self._replies) - 1):
            detail = f"the original changed its earlier messages or settings at step {step}; the replay only appended"
            self._changes.add("history_edit", detail)

    def _hear(self, said: users.Said) -> list[Json] | Halt:
        self._side_costs.extend(said.costs)
        for guess in said.guesses:
            self._changes.add(guess.kind, guess.detail)
        if said.error:
            return Undecided("provider_error", said.error, "error", "simulated user")
        return said.messages or Halt()

    def _no_user_fits(self) -> Halt:
        if self._made_a_masked_call:
            reason = "a masked value hides whether the calls so far are the recording's"
        else:
            reason = "the calls so far differ from the recording's"
        detail = (
            f"step {self._step}: {reason}, so its next user turn may not fit.\n"
            "Pass --until turn to stop here, or --user recorded or --user simulate:API:NAME to go on with a guess."
        )
        return Undecided(None, detail, "diverged", "user turn")

    def _run_as_it_came(self) -> Run:
        run = self._run(finished=True)
        for step, reply in zip(run.steps, self._replies, strict=False):
            step.reply = reply
        if before := self._requests.steps_before_start():
            run.steps[0].follows = before[-1]
            for step in run.steps:
                step.number += self._requests.from_step - 1
            run.steps = [*before, *run.steps]
        return run
