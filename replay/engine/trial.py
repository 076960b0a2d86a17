"""One rerun: the loop, steered by a recording."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

from msgspec.structs import replace

from ...runs.assemble import from_records
from ...runs.display import html
from ...runs.display.outline import Difference, diff, outline
from ...runs.records import Ended, Plan, Record, ReplayNote, now
from ...runs.run import Run, Step
from ...tracer.agent.drivers import Driver, timed
from ...tracer.agent.loop import Halt, Strategy, converse
from ...tracer.agent.toolbox import Toolbox
from ...tracer.capture.error_text import error_text
from ...tracer.capture.scope import Scope
from ...wire.advice import removal_hint
from ...wire.changes import Change, Changes
from ...wire.jsontext import Json
from ...wire.masked import holds_mask
from ...wire.messages import ToolCall, ToolResult
from ...wire.reply import Failure, Reply
from ..checks import judge
from ..checks.given import CheckBroke, read_opinion, run_functions
from ..checks.matching import Made
from ..checks.referee import answer_in
from ..experiments.batch import total
from ..sending.request_plan import CallKey
from ..sources import guesses
from ..sources.results import MASKED_VALUE, Found, Miss
from .prepared import Setup

Outcome = Literal["passed", "failed", "finished", "diverged", "error"]
STOPPED_SHORT = "stopped short"  # a cause of an unknown outcome


@dataclass(frozen=True)
class Replay:
    """How one replay ended."""

    outcome: Outcome
    detail: str | None
    changes: list[Change]
    run: Run
    original: Run
    cost_usd: float | None
    had_checks: bool
    cause: str | None = None  # of an unknown outcome, in a form that equal causes share
    error: Exception | None = None

    @property
    def run_id(self) -> str:
        return self.run.run_id

    @property
    def difference(self) -> Difference:
        return diff(self.original, self.run)

    def _repr_html_(self) -> str:
        lines = [*filter(None, [self.detail]), *(f"Changed: {change.detail}" for change in self.changes)]
        return html.paragraphs(lines, f"Replay {self.run_id}: {self.outcome}") + self.difference._repr_html_()

    def __repr__(self) -> str:
        detail = f", {self.detail}" if self.detail else ""
        return f"<Replay {self.run_id} of {self.original.run_id}: {self.outcome}{detail}>"


@dataclass(frozen=True)
class _Unknown(Halt):
    outcome: Outcome = "diverged"
    cause: str = ""


class _CallFailed(Exception):
    def __init__(self, error: Exception) -> None:
        self.error = error


@contextmanager
def _calling_a_model() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _CallFailed(error) from error


class Trial(Strategy, Driver):
    def __init__(self, setup: Setup, label: str | None = None, plan: Plan | None = None) -> None:
        self._label, self._plan = label, plan
        self._setup, self._script, self._answers = setup, setup.script, setup.answers
        live_tools = [setup.answers.tools[name] for name in setup.answers.live]
        Strategy.__init__(self, setup.script.target)
        Driver.__init__(self, setup.sender, Toolbox(live_tools, source="live"), setup.script.headers)
        original = setup.run
        self._scope = Scope(
            setup.settings,
            name=original.name,
            origin="replay",
            replay_of=original.run_id,
            tags=original.tags,
        )
        self._standard = setup.standard
        self._referee = setup.standard.referee()
        self._changes = Changes()
        self._replies: list[Reply] = []
        self._following = True  # every reply so far has made the recorded calls
        self._answered = setup.answers.made_before_start()
        self._made: Counter[CallKey] = Counter()
        self._user_turns = 0
        self._made_a_masked_call = False
        self._unanswered_request: Json | None = None
        self._helper_costs: list[float | None] = []

    def play(self) -> Replay:
        script, error = self._script, None
        with self._scope as scope:
            try:
                halt = self.drive(converse(script.request(script.start), self, self._setup.limits)).halt
                halt = self._judge(halt)
            except _CallFailed as failed:
                error = failed.error
                halt = self._provider_error(error)
            outcome = self._outcome(halt)
            self._note_unused_edits()
            changes = [*script.changes, *self._changes]
            mask = self._answers.mask.text
            detail = mask(halt.detail) if halt.detail else None
            if outcome == "finished":
                detail = self._standard.not_applied
            edits = [mask(edit) for edit in script.edits.summary()]
            cause = halt.cause if isinstance(halt, _Unknown) else halt.failure if outcome == "error" else None
            note = ReplayNote(
                outcome, script.from_step, edits, changes, script.translator.renamed, self._label, cause, self._plan
            )
            status = {"passed": "ok", "finished": "ok", "diverged": "unknown"}.get(outcome, "failed")
            scope.conclude(status=status, failure=halt.failure, detail=detail, replay=note)
        run = self._run()
        cost = total([*(step.cost_usd for step in run.steps if step.reply), *self._helper_costs])
        return Replay(outcome, detail, changes, run, self._setup.run, cost, self._setup.has_checks, cause, error)

    def _provider_error(self, error: Exception) -> Halt:
        steps = self._run().steps
        said = (steps[-1].error if steps else None) or error_text(error)
        status = getattr(error, "status_code", None)
        cause = f"HTTP {status}" if status else type(error).__name__
        lines = [said, *getattr(error, "__notes__", ())]
        if status in (400, 422) and self._unanswered_request:
            lines.append(removal_hint(self.dialect, said, self._unanswered_request))
        return _Unknown("provider_error", "\n".join(filter(None, lines)), "error", cause)

    def _note_unused_edits(self) -> None:
        for recorded in self._script.calls:
            if recorded.edited and recorded.step >= self._script.from_step and not self._answered[recorded.call.key]:
                detail = f"--result {recorded.step}.{recorded.position} had no effect: that call was not answered"
                self._changes.add("unused_edit", detail)

    # What the loop asks

    def send(self, body: Json) -> Reply | None:
        with _calling_a_model():
            self._unanswered_request = body
            reply = self._setup.connections.paced(partial(super().send, body))
            self._unanswered_request = None
            return reply

    def review(self, reply: Reply) -> Halt | None:
        calls = [self._answers.read(call) for call in reply.message.calls] if reply.stop == "calls" else []
        self._replies.append(reply)
        self._made.update(made.call.key for made in calls)
        self._made_a_masked_call |= any(holds_mask(made.stored.arguments) for made in calls)
        if self._following and not self._repeats_recording(reply, calls):
            self._leave_recording()

        if fault := self._referee.see_calls([made.call for made in calls], [made.stored for made in calls]):
            return Halt("check", fault)
        if not calls:
            self._see_answer(reply.message.text, hands_back=reply.stop != "pause")
        if self._referee.is_decided or self._setup.until == "step":
            return self._settled_by(self._misses(self._find(calls))) or Halt()
        return None

    def run_tools(self, calls: list[ToolCall]) -> list[ToolResult] | Halt:
        made = [self._answers.read(call) for call in calls]
        answers = self._find(made)
        # Known before any tool runs, so that a turn that cannot finish changes nothing.
        if halt := self._cannot_go_on(answers):
            return halt
        self._answered.update(one.call.key for one in made)
        found = [answer for _, answer in answers if isinstance(answer, Found)]
        pending = timed([one.call for one in made])
        live = [job for job, answer in zip(pending, found, strict=True) if answer.source == "live"]
        live_results = iter(self.toolbox.run(live))
        results: list[ToolResult] = []
        for (call, timing), answer in zip(pending, found, strict=True):
            if answer.source == "live":
                result = next(live_results)
            else:
                result = answer.result or self._answers.fixture(call)
                timing.finish("tool_error" if result.is_error else None, result.text, answer.source, answer.lender)
            if guess := guesses.guessed_result(call.name, answer.source):
                self._changes.add(guess.kind, guess.detail)
            results.append(replace(result, call_id=call.id))
        return results

    def ask_user(self, reply: Reply) -> list[Json] | Halt:
        turns, setup = self._script.user_turns, self._setup
        if setup.until != "end" or self._user_turns >= len(turns):
            return Halt()
        turn = turns[self._user_turns]
        self._user_turns += 1
        if self._made == turn.calls_before and not self._made_a_masked_call:
            return self._recorded_user(turn.leads_to)
        if self._only_watches:
            return self._stop_watching()
        if setup.user:
            self._user_turns = min(self._user_turns, len(turns) - 1)  # the simulated user decides when it is over
            return self._simulated_user(setup.user)
        if setup.options.bounds.user:
            self._changes.add("guessed_user", "recorded user turns were fed back although the calls had changed")
            return self._recorded_user(turn.leads_to)
        if self._made_a_masked_call:
            reason = "a masked value hides whether the calls so far are the recording's"
        else:
            reason = "the calls so far differ from the recording's"
        detail = (
            f"step {self._step}: {reason}, so its next user turn may not fit.\n"
            "Pass --until turn to stop here, or --user recorded or --user simulate:API:NAME to go on with a guess."
        )
        return _Unknown(None, detail, "diverged", "user turn")

    def _recorded_user(self, index: int) -> list[Json]:
        for guess in guesses.guessed_users(self._setup.run):
            self._changes.add(guess.kind, guess.detail)
        return self._script.user_turn(index)

    def _simulated_user(self, user: judge.Helper) -> list[Json] | Halt:
        self._changes.add("guessed_user", f"the user was played by {user.name}")
        said = self._ask(user, judge.user_prompt(outline(self._setup.run), outline(self._run())))
        if not said:
            return _Unknown("provider_error", f"the simulated user {user.name} said nothing", "error", "simulated user")
        return Halt() if judge.STOP in said else self.dialect.write_text(said)

    @property
    def spent_besides(self) -> float:
        return sum(filter(None, self._helper_costs))

    def write_answers(self, answers: list[tuple[ToolCall, ToolResult]]) -> list[Json]:
        crosses = self._script.target is not self._script.source
        return self._script.translator.answers(answers) if crosses else super().write_answers(answers)

    def advance(self, body: Json, reply: Reply, added: list[Json]) -> Json:
        script = self._script
        if self._following:
            if recorded := script.carrying(self._replies):
                return recorded
            self._leave_recording()
        # A choice that the recording kept forcing is how its framework works; any other was for one request.
        later = [step.request for step in script.steps[max(script.start, 1) :][:2] if step.api == script.source.api]
        stays_forced = later and all(script.source.tool_choice(request).mode == "required" for request in later)
        return self.dialect.append(body, reply, added) if stays_forced else super().advance(body, reply, added)

    # Judging

    @property
    def _step(self) -> int:
        """The live step, numbered as the original's are."""
        return self._script.from_step + len(self._replies) - 1

    def _repeats_recording(self, reply: Reply, calls: list[Made]) -> bool:
        script = self._script
        index = script.start + len(self._replies) - 1
        recorded = script.steps[index].reply if index < len(script.steps) else None
        if recorded is None or "pause" in (recorded.stop, reply.stop):
            return False
        if any(made.call.name in script.withdrawn or holds_mask(made.call.arguments) for made in calls):
            return False
        return Counter(call.key for call in recorded.message.calls) == Counter(made.call.key for made in calls)

    def _leave_recording(self) -> None:
        self._following = False
        if step := self._script.unrepeatable_after(self._script.start + len(self._replies) - 1):
            detail = f"the original changed its earlier messages or settings at step {step}; the replay only appended"
            self._changes.add("history_edit", detail)

    def _see_answer(self, text: str, *, hands_back: bool = True) -> None:
        if self._setup.expectations:
            self._referee.see_answer(text, self._answers.mask.text(text), hands_back=hands_back)

    def _find(self, calls: list[Made]) -> list[tuple[Made, Found | Miss]]:
        """Where each call's result would come from. Nothing runs."""
        earlier: Counter[CallKey] = Counter()
        answers = []
        for made in calls:
            key = made.call.key
            answers.append((made, self._answers.find(made, self._answered[key] + earlier[key])))
            earlier[key] += 1
        return answers

    @staticmethod
    def _misses(answers: list[tuple[Made, Found | Miss]]) -> list[tuple[Made, Miss]]:
        return [(made, answer) for made, answer in answers if isinstance(answer, Miss)]

    def _settled_by(self, misses: list[tuple[Made, Miss]]) -> Halt | None:
        """Calls that nothing answers can still settle the trial: as a wrong call, or as the answer itself."""
        for made, miss in misses:
            if fault := self._referee.see_unanswerable(made, may_be_recorded=miss.masked):
                return Halt("check", fault)
        calls = [made.call for made, _ in misses]
        if not calls or any(call.name not in self._standard.closing_tools for call in calls):
            return None
        self._see_answer(answer_in(calls))
        for call in calls:
            self._changes.add("closing_call", f"the call to {call.name} was taken as the answer, as the original's was")
        return Halt()

    def _cannot_go_on(self, answers: list[tuple[Made, Found | Miss]]) -> Halt | None:
        misses = self._misses(answers)
        if halt := self._settled_by(misses):
            return halt
        live = [made.call.name for made, answer in answers if isinstance(answer, Found) and answer.source == "live"]
        if self._only_watches and (misses or live):
            return self._stop_watching()
        if misses:
            return self._diverged(misses[0][1])
        if self._referee.is_satisfied and not all(self._answers.tools[name].read_only for name in live):
            detail = (
                f"step {self._step}: it made the expected calls, as the original did before its forbidden one. "
                "A tool that may write does not run only to see what follows, so give its result with --fixture."
            )
            return _Unknown(None, detail, "diverged", STOPPED_SHORT)
        return None

    def _diverged(self, miss: Miss) -> Halt:
        return _Unknown(None, f"step {self._step}: {miss.explain()}", "diverged", miss.cause)

    @property
    def _only_watches(self) -> bool:
        """Whether it has done what was expected, and goes on only as far as it can to watch for a forbidden call."""
        return self._referee.is_satisfied and not self._standard.went_wrong_after_expected_calls

    def _stop_watching(self) -> Halt:
        self._changes.add("stopped_watching", "forbidden calls were watched for only as far as the recording answers")
        return Halt()

    def _judge(self, halt: Halt) -> Halt:
        if halt.failure or isinstance(halt, _Unknown):
            return halt
        setup = self._setup
        try:
            fault = self._referee.see_end()
            if setup.functions and not fault:
                fault = run_functions(setup.functions, self._run_for_functions())
        except CheckBroke as error:
            return _Unknown("exception", str(error), "error", "check")
        if fault:
            return Halt("check", fault)
        if doubt := self._referee.doubt:
            detail = f"a masked value hides {doubt}.\nPass a check that leaves that value out."
            return _Unknown(None, detail, "diverged", MASKED_VALUE)
        if (step := self._standard.forbidden_out_of_reach) and not self._ended_conversation_before(step):
            detail = (
                f"the replay does not cover step {step.number}, where the original made the forbidden call.\n"
                "Choose other steps with --from-step and --until."
            )
            return _Unknown(None, detail, "diverged", STOPPED_SHORT)
        if setup.judge is None:
            return halt
        question = judge.parse_judge(setup.options.checks.judge or "")[1]
        answer = self._ask(setup.judge, judge.judge_prompt(outline(self._run()), question))
        opinion = f"in the opinion of the model {setup.judge.name}: {answer}"
        self._changes.add("model_opinion", f"the outcome is the opinion of the model {setup.judge.name}")
        if (agreed := read_opinion(answer)) is None:
            return _Unknown("provider_error", f"neither yes nor no, {opinion}", "error", "judge")
        return Halt(None if agreed else "check", opinion)

    def _ended_conversation_before(self, step: Step) -> bool:
        """Whether the model gave its last answer without coming to a later step of the original."""
        is_later = step.number > self._script.from_step
        return is_later and self._replies[-1].stop == "answer" and not self._script.user_turns

    def _outcome(self, halt: Halt) -> Outcome:
        if isinstance(halt, _Unknown):
            return halt.outcome
        unjudged: tuple[Failure, ...] = ("provider_error", "budget")  # neither says anything about the model's work
        if halt.failure:
            return "error" if halt.failure in unjudged else "failed"
        return "passed" if self._setup.has_checks else "finished"

    def _ask(self, helper: judge.Helper, prompt: str) -> str:
        with _calling_a_model():
            answer, cost = self._setup.connections.paced(partial(helper.ask, prompt))
        self._helper_costs.append(cost)
        return answer

    def _run_for_functions(self) -> Run:
        """The finished run with its replies as they came, since a check of a masked copy could go either way."""
        run = self._run(finished=True)
        for step, reply in zip(run.steps, self._replies, strict=False):
            step.reply = reply
        before = self._script.steps[: self._script.start]
        if before and self._standard.judges_prefix:
            run.steps[0].follows = before[-1]
            for step in run.steps:
                step.number += self._script.from_step - 1
            run.steps = [*before, *run.steps]
        return run

    def _run(self, *, finished: bool = False) -> Run:
        recorder = self._scope.recorder
        assert recorder and recorder.copy
        note = ReplayNote("finished", self._script.from_step, renamed=self._script.translator.renamed)
        ending = [Record(Ended(run=recorder.run_id, at=now(), status="ok", replay=note))] if finished else []
        return from_records([*recorder.copy, *ending])
