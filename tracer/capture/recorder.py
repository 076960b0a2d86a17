"""The one recorder: an `Agent`, a replay and the user's own loop all reach the journal and spans through it."""

import os
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace
from opentelemetry.trace import Span, get_current_span

from ...runs.pieces import PieceWriter
from ...runs.records import CodeCalled, Ended, Event, Layout, Received, Record, Sent, Started, ToolRan, new_run_id, now
from ...runs.splitting import split_value
from ...wire.dialects import Dialect, whole_body
from ...wire.messages import ToolCall, ToolResult, pair
from ...wire.reply import FAILURE_OF_STOP, Failure, Reply
from ..journal import writer
from ..masking.redactor import Redactor
from ..never_raise import harmless, report_once
from ..otel import metrics
from ..otel.span_content import Content
from ..otel.spans import RunSpans, find_tracer
from ..outgoing import Outgoing
from ..settings import Settings
from . import background, code_calls, returns
from .error_text import error_text
from .exchange import Exchange, read_response
from .identity import Conclusion, Identity

_REDIRECTS = range(300, 400)
_MOST_WAITING = 256  # of calls without a result, and of failed requests that may be tried again
_step_of = attrgetter("step")


class WaitingCall(NamedTuple):
    step: int
    position: int
    call: ToolCall


class _FailedAttempt(NamedTuple):
    step: int
    attempt: int
    span: Span | None  # left open, so that a step has one span however many attempts it takes
    error: str
    at_ns: int


class Recorder:
    """One run, being written."""

    def __init__(self, settings: Settings, identity: Identity, outer: "Recorder | None" = None) -> None:
        at = now()
        self.settings, self.run_id, self.pid = settings, new_run_id(at), os.getpid()
        self.redactor = Redactor(settings.redact_store)
        self.last_request: Outgoing | None = None
        self.last_failure: Failure | None = None  # of the newest exchange
        self.copy: list[Record] | None = [] if identity.replay_of else None  # a replay judges itself by it
        self.on_finish: Callable[[Exchange, Reply | None], object] | None = None
        self._started = Started(
            run=self.run_id,
            at=at,
            name=identity.name,
            origin=identity.origin,
            parent=identity.parent,
            replay_of=identity.replay_of,
            conversation=identity.conversation,
            tags=dict(identity.tags),
            keep=settings.keep if identity.scoped else "all",  # a joined run is never known to be ok
            scoped=identity.scoped,
            writes=list(identity.writes),
        )
        is_shipped = settings.ship_to and self._started.origin != "replay"  # a replay stays with its original
        self._journal = writer.shipper_for(settings) if is_shipped else writer.journal_for(settings.store)
        self._losses = -1
        self._mutex = threading.RLock()
        self._pieces = PieceWriter(self.redactor.piece)
        self._steps = self._code_calls = self._written = self._dropped = 0
        self._is_known = False  # to the journal
        self.has_ended = self.has_sub_runs = False
        self._conclusion: Conclusion | None = None  # of the last ending
        self._waiting: list[WaitingCall] = []
        self._returned: list[tuple[WaitingCall, Any]] = []  # until a request shows what the model was given for each
        self._failed: dict[Hashable, _FailedAttempt] = {}
        self.spans: RunSpans | None = None
        if tracer := find_tracer():
            people = outer.spans.content.people if outer and outer.spans else None  # a sub-run is about the same people
            content = Content(settings.span_content or identity.span_default, settings.redact_spans, people)
            self.spans = RunSpans(tracer, self.run_id, self.conversation, content)

    @property
    def conversation(self) -> str | None:
        return self._started.conversation

    @property
    def steps(self) -> int:
        return self._steps

    def start(self) -> None:
        started, mask = self._started, self.redactor
        self._journal.notice_removal()
        if self.spans and started.scoped:
            self.spans.start_run(started.name, started.replay_of)
        context = ((self.spans and self.spans.root) or get_current_span()).get_span_context()
        self._started = replace(
            started,
            trace=f"{context.trace_id:032x}" if context.is_valid else None,
            name=started.name and mask.text(started.name),
            conversation=started.conversation and mask.text(started.conversation),
            tags={key: mask.value(value, key, own=True) for key, value in started.tags.items()},
        )
        self._recover()

    def begin(self, request: Outgoing, *, after: Exchange | None = None) -> Exchange:
        """Writes the request before it is sent, so that a crash or a refusal cannot lose it.

        It is another attempt at a step if an equal request has failed, or if `after` is an earlier attempt.
        """
        endpoint = request.endpoint
        masked_ahead = self._pieces.mask_ahead(request.split)  # or the run's other calls would wait for it
        self._journal.before_step()
        with self._mutex:
            self._recover()
            earlier = self._failed.pop(request.identity, None) if self._failed else None
            if previous := earlier or after:
                step, attempt = previous.step, previous.attempt + 1
            else:
                self._steps += 1
                step, attempt = self._steps, 1
            layout, masked = self._pieces.layout(request.split, masked_ahead)
            sent = Sent(
                run=self.run_id,
                step=step,
                attempt=attempt,
                at=now(),
                api=request.dialect.api,
                url=endpoint.base_url,
                api_version=endpoint.api_version,
                headers=request.headers,
                model=endpoint.model,
                body=layout,
                fidelity="masked" if masked else "exact",
                is_compaction=endpoint.is_compaction,
            )
            self._write_counted(sent)
            if not self._started.scoped:  # thousands of joined runs are remembered, so none may hold on to its text
                self._pieces.release()
            answered = self._take_answered(request) if self._waiting else []
            if self._returned:
                self._write_returned(request)
        span = earlier.span if earlier else None
        if spans := self.spans:
            for call, result in answered:
                spans.add_untimed_tool(call, result)
            if span is None and (span := spans.start_chat(step, request)) and spans.content.has_values:
                spans.add_request(span, request, is_first=(step, attempt) == (1, 1))
        return Exchange(self, request, step, attempt, span)

    def _take_answered(self, request: Outgoing) -> list[tuple[ToolCall, ToolResult]]:
        """The calls that ran without `@tool`: their results in this request are all that is known of them."""
        newest_first = sorted(self._waiting, key=_step_of, reverse=True)  # ids can repeat
        calls = [waiting.call for waiting in newest_first]
        answered: list[tuple[ToolCall, ToolResult]] = []
        for call, result in zip(calls, request.results_for(calls), strict=True):
            if result:
                answered.append((call, result))
        if len(answered) == len(calls):
            self._waiting = []
        else:
            ids = {call.id for call, _ in answered}
            self._waiting = [waiting for waiting in self._waiting if waiting.call.id not in ids]
        return answered

    def hold_returned(self, waiting: WaitingCall, value: object) -> None:
        if returns.may_be_kept(value):
            with self._mutex:
                self._returned = [*self._returned[-_MOST_WAITING:], (waiting, value)]

    @harmless
    def _write_returned(self, request: Outgoing) -> None:
        held = sorted(self._returned, key=lambda one: (-one[0].step, one[0].position))  # ids can repeat
        self._returned = []
        results = [result for message in request.since_reply for result in message.results]
        for (waiting, value), result in zip(held, pair([one.call for one, _ in held], results), strict=True):
            if result is None:
                self._returned.append((waiting, value))
            elif kept := returns.unless_shown(value, result):
                code_calls.write(self, waiting.step, {"name": waiting.call.name, "position": waiting.position}, kept)

    def finish(self, exchange: Exchange, status: int | None, body: bytes | str | None, error: str | None) -> None:
        seconds = time.perf_counter() - exchange.started
        dialect, span = exchange.request.dialect, exchange.span
        response, succeeded = read_response(body), status is not None and 200 <= status < 300
        whole = whole_body(dialect, response) if succeeded else None
        reply = dialect.read_reply(whole) if whole else None
        if reply is None and succeeded and body and not error and not isinstance(response, str):
            report_once(dialect.api, f"a reply from {dialect.api} has an unknown shape; it is stored as it came.")
        kind = error.partition(":")[0] if error else None if succeeded else str(status)
        with self._mutex:
            self._recover()
            stored, masked = self._store_response(dialect, body, response, whole)
            self._write_counted(
                Received(
                    run=self.run_id,
                    step=exchange.step,
                    attempt=exchange.attempt,
                    api=dialect.api,
                    ms=round(seconds * 1000, 2),
                    status=status,
                    body=stored,
                    error=error and self.redactor.text(error),
                    masked=masked,
                )
            )
            self.last_failure = "provider_error" if kind else FAILURE_OF_STOP.get(reply.stop) if reply else None
            if reply:
                background.note(exchange, reply)
                code_calls.note(exchange, reply)
                del self._waiting[:-_MOST_WAITING]
                for position, call in enumerate(reply.message.calls, 1):
                    self._waiting.append(WaitingCall(exchange.step, position, call))
            if kind:
                held = span if self._started.scoped and not self.has_ended and reply is None else None
                self._remember_failure(
                    exchange, _FailedAttempt(exchange.step, exchange.attempt, held, kind, time.time_ns())
                )
                span = None if held else span
        if span and self.spans:
            self.spans.end_chat(span, reply, kind)
        if status not in _REDIRECTS:
            metrics.measure(exchange.request, seconds, reply, kind)
        if self.on_finish:
            self.on_finish(exchange, None if kind else reply)

    def _store_response(
        self, dialect: Dialect, body: bytes | str | None, response: Any, whole: Any
    ) -> tuple[Layout | int | None, bool]:
        if not body:
            return None, False
        if isinstance(response, str):
            text, masked = self.redactor.stream(dialect, response, whole)
            return self._pieces.reply(text), masked
        if whole and dialect.echoed_fields and any(map(whole.get, dialect.echoed_fields)):
            return self._pieces.layout(split_value(whole, dialect.history_key))
        assert isinstance(body, bytes)
        masked = self.redactor.piece(body)
        return self._pieces.reply(masked), masked is not body

    def _remember_failure(self, exchange: Exchange, failed: _FailedAttempt) -> None:
        self._give_up(self._failed.pop(exchange.request.identity, None))
        self._failed[exchange.request.identity] = failed
        if len(self._failed) > _MOST_WAITING:
            self._give_up(self._failed.pop(next(iter(self._failed))))

    def _give_up(self, failed: _FailedAttempt | None) -> None:
        if failed and failed.span and self.spans:
            self.spans.end_chat(failed.span, None, failed.error, failed.at_ns)

    def claim(self, name: str, arguments: Mapping[str, Any], *, exactly: bool = False) -> WaitingCall | None:
        """The model's call that a function is about to answer."""
        with self._mutex:
            named = [waiting for waiting in self._waiting if waiting.call.name == name]
            named.sort(key=lambda waiting: (-waiting.step, waiting.position))
            equal = (waiting for waiting in named if _given(waiting.call.arguments, arguments))
            if found := next(equal, None if exactly or not named else named[0]):
                self._waiting.remove(found)
            return found

    def claim_all(self) -> list[WaitingCall]:
        """The newest reply's calls, for a loop that runs them itself."""
        with self._mutex:
            claimed, self._waiting = self._waiting, []
        return [waiting for waiting in claimed if waiting.step == claimed[-1].step]

    def add_tool_call(self, ran: ToolRan, raised: bytes | None) -> None:
        with self._mutex:
            self.write(replace(ran, raised=self._pieces.number(raised)) if raised else ran)

    def add_code_call(self, step: int, call: bytes) -> None:
        with self._mutex:
            self._recover()
            self._code_calls += 1
            piece = self._pieces.number(call)
            self.write(CodeCalled(run=self.run_id, step=step, number=self._code_calls, call=piece))

    def end(self, conclusion: Conclusion | None = None) -> None:
        """With no conclusion, the last reply decides how the run ended."""
        ended = Ended(run=self.run_id, at=now(), no_calls=not self._steps and not self.has_sub_runs)
        if conclusion:
            ended.status, ended.failure, ended.replay = conclusion.status, conclusion.failure, conclusion.replay
            ended.detail = conclusion.detail and self.redactor.text(conclusion.detail)
        with self._mutex:
            again = self.has_ended
            self.has_ended, self._conclusion = True, conclusion
            self._pieces.release()
            self._returned = []
            self._recover()
            ended.written, ended.dropped = self._written, self._dropped
            self.write(ended, is_last_word=self._is_known)
            failed, self._failed = self._failed, {}
        for attempt in failed.values():
            self._give_up(attempt)
        if self.spans and not again:
            self.spans.end_run(conclusion.failure if conclusion else self.last_failure)
        self.last_request = None

    def end_with(self, error: BaseException) -> None:
        if not isinstance(error, Exception | SystemExit):
            failure = "cancelled"
        else:
            failure = "provider_error" if self.last_failure == "provider_error" else "exception"
        self.end(Conclusion(status="failed", failure=failure, detail=error_text(error)))

    def end_again(self, error: BaseException | None) -> None:
        """When work that outlived the run's block is over. A verdict that the block gave stands."""
        if not self.has_ended:
            return
        if error is None or self._conclusion:
            self.end(self._conclusion)
        else:
            self.end_with(error)

    def write(self, event: Event, *, is_last_word: bool = False) -> bool:
        """Whether it was written."""
        with self._mutex:
            record = Record(event, self._pieces.take_new())
            if self.copy is not None:
                self.copy.append(record)
            is_written = self._journal.append(record, is_last_word=is_last_word)
            self._is_known |= is_written
            return is_written

    def _write_counted(self, event: Sent | Received) -> None:
        if self.write(event):
            self._written += 1
        else:
            self._dropped += 1

    def _recover(self) -> None:
        """Whatever the journal may have lost is written again, so that one failed write spoils no later step."""
        if self._losses != self._journal.losses:
            self._losses = self._journal.losses
            self._pieces.forget()
            self.write(self._started)


def _given(wanted: Any, arguments: Mapping[str, Any]) -> bool:
    return isinstance(wanted, dict) and all(
        key in arguments and arguments[key] == value for key, value in wanted.items()
    )
