"""One trial in which the user's program is the loop."""

import signal
import time
from dataclasses import replace

from ...runs.assemble import link_steps
from ...runs.display.wording import duration
from ...runs.endings import unanswered_calls
from ...runs.records import ExperimentPlan
from ...runs.run import Run
from ...runs.steps import Attempt, Step
from ...tracer.agent.loop import Budget, Halt, unclean
from ...tracer.capture.answering import Served
from ...tracer.endpoints import find_endpoint, reply_fetched_at
from ...tracer.relay import ModelCall, ToolAnswer, ToolUse
from ...wire.errors import RunbackError
from ...wire.jsontext import as_text, parse_object
from ...wire.reply import Reply
from ..engine.judging import Undecided
from ..engine.trial import CANCELLED_HALT, BaseTrial, Replay
from ..playback.responder import as_served, serve, with_model
from ..sources.results import Miss
from .held import HeldHistory
from .live import LiveModel, Request, with_edits
from .prefix import OFF_THE_RECORDING, Prefix
from .prepared import PreparedRerun
from .program import last_lines
from .session import Asked, Exited, Session
from .tools import ProgramTools

# Causes of an unknown outcome
CRASHED, HUNG, NO_MODEL_CALL = "program crashed", "program hung", "no model call"


class Rerun(BaseTrial):
    """It takes the program's requests one at a time. The trial's own run holds only the live ones."""

    def __init__(self, prepared: PreparedRerun, label: str | None = None, plan: ExperimentPlan | None = None) -> None:
        super().__init__(prepared, label, plan)
        self._rerun = prepared
        self._prefix = Prefix(prepared, self._changes)
        self._tools = ProgramTools(prepared, self._changes)
        self._live = LiveModel(prepared)
        self._held = HeldHistory(prepared.run.steps)
        self._budget = Budget(prepared.limits, prepared.requests.target.provider)
        self._fetchable: dict[str, Attempt] = {}  # by the reply's id, for a program that fetches a background response
        self._last: Reply | None = None  # that the checks have seen
        self._has_called = self._was_edited = False
        self._output = ""

    def play(self) -> Replay:
        played, fork = super().play(), self._prefix.fork
        return replace(
            played,
            live_from=fork.step if fork else None,
            request_differences=fork.differences if fork else [],
            output=self._output,
        )

    def _converse(self) -> Halt:
        with Session(self._rerun.program, self._rerun.input) as session:
            halt = self._serve(session)
        self._output = self._prepared.mask.text(session.output)
        if isinstance(halt, Undecided) and halt.cause in (CRASHED, HUNG, NO_MODEL_CALL, OFF_THE_RECORDING):
            printed = last_lines(self._output)
            said = f"Its last output:\n{printed}" if printed else "It printed nothing."
            return replace(halt, detail=f"{halt.detail}\n{said}")
        return halt

    def _serve(self, session: Session) -> Halt:
        timeout, connections = self._rerun.program.timeout, self._prepared.connections
        deadline = time.monotonic() + timeout
        while event := session.next(deadline, lambda: connections.is_cancelled):
            if isinstance(event, Exited):
                return self._exited(event.status)
            try:
                answer = self._answer(event)
            except RunbackError as error:  # such as an edit that does not fit the program's request
                return Undecided("exception", f"step {self._step + 1}: {error}", "error", "request")
            if isinstance(answer, Halt):
                return answer
            event.answer.set_result(answer)
            if isinstance(answer, Served):
                deadline = time.monotonic() + timeout
        if connections.is_cancelled:
            return CANCELLED_HALT
        detail = (
            f"the program made no model call for {duration(timeout * 1000)}, and was stopped. --timeout allows more."
        )
        return Undecided("exception", detail, "error", HUNG)

    def _answer(self, asked: Asked) -> Served | ToolAnswer | Halt | None:
        if isinstance(asked.question, ToolUse):
            return self._answer_tool(asked.question)
        if fetched := self._fetchable.get(reply_fetched_at(asked.question.url) or ""):
            return as_served(fetched.status, fetched.response)
        if (request := self._read(asked.question)) is None:
            return None
        self._has_called = True
        found = self._prefix.find(request.endpoint.dialect, request.whole, request.edited)
        if isinstance(found, Step):
            return self._from_recording(request, found)
        return found or self._from_model(request)

    # Model calls

    def _read(self, call: ModelCall) -> Request | None:
        """`None` for a request to some other service that has the same path."""
        endpoint = find_endpoint(call.url) if call.method == "POST" else None
        body = parse_object(call.body.decode("utf-8", "replace"))
        if endpoint is None or body is None or body.keys().isdisjoint(endpoint.dialect.telling_fields):
            return None
        dialect, sent = endpoint.dialect, with_model(body, endpoint.model)
        whole = self._tools.with_edited_results(dialect, self._held.written_out(dialect, sent))
        edits = self._requests.aim.edits_for_request(dialect, whole)
        return Request(call, endpoint, sent, whole, edits, with_edits(dialect, whole, edits, self._requests.changes))

    def _from_recording(self, request: Request, step: Step) -> Served | Halt:
        attempt, reply = step.attempts[-1], step.reply
        if reply and reply.id:
            self._fetchable[reply.id] = attempt
        if reply:
            # With no fixed start the checks judge all that the program does, as they would a replay from step 1.
            is_judged = not self._rerun.has_fixed_start and self._prefix.served[-1:] == [step]
            if halt := self._give(request, reply, step, is_judged=is_judged):
                return halt
        return serve(request.endpoint, request.sent, attempt.status, attempt.response)

    def _from_model(self, request: Request) -> Served | Halt:
        if self._replies and (halt := self._budget.exhausted(self.spent_besides)):
            return halt
        self._was_edited |= request.edited != request.whole
        live = self._live.ask(request, after_recorded_steps=bool(self._prefix.served))
        if live is None:
            return Halt("provider_error", f"the response is not a reply of {request.endpoint.dialect.api}")
        self._budget.spend(live.billed, as_text(request.edited.get("model")))
        self._replies.append(live.given)
        if live.given.stop in ("provider_error", "left"):  # the program would take the blame for the provider's fault
            return Halt("provider_error", live.given.detail or "the reply's stream broke off")
        return self._give(request, live.given, None, is_judged=True) or live.served

    def _give(self, request: Request, reply: Reply, served: Step | None, *, is_judged: bool) -> Halt | None:
        """Judges a reply before the program gets it, so that no tool runs for a call that ends the trial."""
        self._held.add(request.endpoint.dialect, request.whole, reply)
        calls = [self._results.read(call) for call in reply.message.calls] if reply.stop == "calls" else []
        due = self._tools.expect(reply.message, calls, served or len(self._replies))
        if not is_judged:
            return None
        self._last = reply
        if halt := self._judging.see_reply(reply, calls, self._step):
            return halt
        misses = [one.source for one in due if isinstance(one.source, Miss)]
        until = self._prepared.until
        if not served and (self._judging.is_decided or until == "step" or (until == "turn" and reply.stop == "answer")):
            return unclean(reply) or self._judging.see_misses(misses) or Halt()
        # The program can answer any other call itself.
        return self._judging.see_misses([miss for miss in misses if miss.made.call.name in self._prepared.writes])

    # Tools

    def _answer_tool(self, use: ToolUse) -> ToolAnswer | Halt | None:
        due = self._tools.claim(use)
        if due is None:
            due = self._tools.direct(use, is_in_prefix=self._rerun.has_fixed_start and not self._replies)
            if not due.is_in_prefix and (halt := self._judging.see_calls([due.made], self._step)):
                return halt
        found = self._tools.source_for(due, use)
        if isinstance(found, Miss):
            return self._judging.see_misses([found]) or self._cannot_go_on([], [found._replace(needs_impl=False)])
        return self._cannot_go_on([found], []) or self._tools.answer(due, found, use)

    # The end

    def _exited(self, status: int) -> Halt:
        if status:
            how = f"exited with {status}" if status > 0 else f"was ended by {signal.strsignal(-status) or -status}"
            return Undecided("exception", f"the program crashed: it {how}.", "error", CRASHED)
        if not self._has_called:
            advice = (
                "It must take its base URL from ANTHROPIC_BASE_URL, OPENAI_BASE_URL or the like."
                if self._rerun.program.proxy
                else "Pass --proxy, unless it is a Python program that has Runback and an SDK that Runback records."
            )
            return Undecided(
                "exception", f"the program made no model call that Runback saw. {advice}", "error", NO_MODEL_CALL
            )
        if self._last is None:
            detail = f"the program ended before step {self._requests.from_step}, so the model was never live."
            return Undecided(None, detail, "diverged", OFF_THE_RECORDING)
        if not self._prefix.fork and self._prefix.next_step <= self._prepared.run.steps[-1].number:
            self._changes.add("ended_early", f"the program ended without asking for step {self._prefix.next_step}")
        return unclean(self._last) or self._ended_on_calls(self._last) or Halt()

    def _ended_on_calls(self, last: Reply) -> Halt | None:
        """They are the answer, as with a framework's final-answer tool, or the program gave up before it had one."""
        if last.stop != "calls":
            return None
        left = unanswered_calls(self._run_as_it_came().steps[-1])
        if all(call.name in self._prepared.standard.closing_tools for call in left):
            self._judging.see_closing_calls(last.message.calls)
        elif not self._may_end_on_a_call():
            return Halt("unfinished", f"the program ended before it answered the call to {left[0].name}")
        return None

    def _may_end_on_a_call(self) -> bool:
        """Whether the checks may still pass it. A program that gives up makes no forbidden call, and is no better."""
        original_did = bool(unanswered_calls(self._prepared.run.branch()[-1]))
        return self._prepared.standard.has_checks and (original_did or self._judging.only_watches)

    def _note_unused_edits(self) -> None:
        edits = replace(self._requests.edits, result={})
        if self._last and edits and not self._was_edited:
            self._requests.changes.add("unused_edit", "in a run of the program, the edits changed no live request")

    # The run so far

    @property
    def _from_step(self) -> int:
        if self._prefix.fork:
            return self._prefix.fork.step
        return self._requests.from_step if self._rerun.has_fixed_start else self._prefix.next_step

    @property
    def _renamed(self) -> dict[str, str]:
        return self._live.renamed

    def _run_as_it_came(self) -> Run:
        run = self._run(finished=True)
        for step, reply in zip(run.steps, self._replies, strict=False):
            step.reply = reply
        served = [replace(step, follows=None, results=[]) for step in self._prefix.served]
        for step in run.steps:
            step.number += len(served)
        for number, step in enumerate(served, 1):
            step.number = number
        run.steps = [*served, *run.steps]
        link_steps(run)
        for original, step in zip(self._prefix.served, served, strict=True):
            step.results = [self._tools.edited_result(original, made.position) or made.result for made in step.calls]
        return run

    def _run_for_a_judge(self) -> Run:
        run = self._run()
        return run if run.steps else self._run_as_it_came()
