"""A run, rebuilt from its records."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from itertools import islice, pairwise
from typing import Any, NamedTuple, cast, get_args

from ..wire.dialects import DIALECTS
from ..wire.jsontext import as_object, as_text
from ..wire.messages import ToolCall, pair
from ..wire.reply import FAILURE_OF_STOP, Failure
from ..wire.turns import Gist, results_from, turn_key, turns_from_end
from .endings import unanswered_calls
from .labels import apply_labels
from .pieces import Pieces
from .records import (
    CodeCalled,
    Ended,
    Event,
    Figures,
    Label,
    LabelEvent,
    Marked,
    Received,
    Record,
    Sent,
    Started,
    Status,
    ToolRan,
    Trailed,
    Unknown,
    Unlabelled,
)
from .run import Run
from .steps import Attempt, CodeCall, Step

# Examples or a prefilled answer may stand after the reply that a request carries, but not many.
_TURNS_SEARCHED = 3
_EQUAL_REPLIES_SEARCHED = 64
_NEEDS_UPGRADE = "a newer Runback is needed to read"
_NO_CALLS = (
    "no model call was recorded in it. Most likely its client was not passed to tracer.record, "
    "or the call was made in a thread that run.bind did not wrap"
)


def from_records(records: Iterable[Record]) -> Run:
    listed = list(records)
    pieces = {number: text for record in listed for number, text in record.pieces.items()}
    return assemble(listed[0].event.run, [record.event for record in listed], pieces)


def assemble(run_id: str, events: Iterable[Event], texts: Mapping[int, bytes]) -> Run:
    run, pieces = Run(run_id), Pieces(texts)
    attempts: dict[int, dict[int, Attempt]] = defaultdict(lambda: defaultdict(lambda: Attempt(pieces)))
    apis: dict[int, str] = {}
    tools: dict[int, dict[int, ToolRan]] = defaultdict(dict)
    code_calls: dict[int, CodeCalled] = {}
    never_sent: dict[int | None, list[list[Any]]] = defaultdict(list)
    started: Started | None = None
    ends: list[Ended] = []
    labels: list[LabelEvent] = []
    has_unknown_events = False
    for event in events:
        match event:
            case Sent():
                attempts[event.step][event.attempt].sent = event
                apis[event.step] = event.api
            case Received():
                attempts[event.step][event.attempt].received = event
                apis[event.step] = event.api
            case ToolRan():
                tools[event.step][event.position] = event
            case CodeCalled():
                code_calls[event.number] = event
            case Started():
                started = event
            case Ended():
                ends.append(event)
            case Label() | Unlabelled() | Marked():
                labels.append(event)
            case Trailed(step=None):
                run.trailing = pieces.history(event.history)
            case Trailed():
                never_sent[event.step].append(pieces.history(event.history))
            case Figures():
                run.figures = event
            case Unknown():
                has_unknown_events = True
    if unknown_apis := sorted({api for api in apis.values() if api not in DIALECTS}):
        run.needs_upgrade = f"{_NEEDS_UPGRADE} its steps on {', '.join(unknown_apis)}"
    elif has_unknown_events and not (started or ends or attempts or run.figures):
        run.needs_upgrade = f"{_NEEDS_UPGRADE} its records"
    if not run.figures:
        run.steps = [
            Step(number, apis[number], [tried[n] for n in sorted(tried)], tools_ran=tools[number])
            for number, tried in sorted(attempts.items())
            if apis[number] in DIALECTS
        ]
        link_steps(run)
        for step in run.steps:
            for messages in never_sent.get(step.number, ()):
                if not any(step.results):
                    _take_results(step, messages)
        _add_returns(run, [event for _, event in sorted(code_calls.items())], pieces)
    if started:
        run.name, run.origin, run.tags, run.keep = started.name, started.origin, started.tags, started.keep
        run.parent_id, run.replay_of = started.parent, started.replay_of
        run.conversation_id, run.trace_id = started.conversation, started.trace
        run.imported_at, run.replay_api, run.writes = started.imported_at, started.replay_api, set(started.writes)
    run.started_at = started.at if started else next((step.started_at for step in run.steps), None)
    heard = sum(bool(one.sent) + bool(one.received) for tried in attempts.values() for one in tried.values())
    waiting = not run.figures and any(_is_waiting(tried) for tried in attempts.values())
    own_ends = [end for end in ends if not end.by_exit]
    told = heard + sum(end.heard is None for end in own_ends)
    if waiting or any(end.heard is None for end in own_ends):
        ends = own_ends
    _settle(run, [end for end in ends if end.heard is None or end.heard >= told], started, heard, waiting)
    _note_lost_text(run, pieces)
    for step in run.steps:
        step.renamed = run.replay.renamed if run.replay else {}
        if step.tools_ran and any(ran.writes for ran in step.tools_ran.values()):
            run.writes.update(made.call.name for made in step.calls if made.ran and made.ran.writes)
    apply_labels(run, labels)
    if run.needs_upgrade:
        _add_detail(run, run.needs_upgrade)
    return run


def _add_returns(run: Run, events: list[CodeCalled], pieces: Pieces) -> None:
    steps = {step.number: step for step in run.steps}
    for event in events:
        made = as_object(pieces.value(event.call))
        if not isinstance(position := made.get("position"), int):
            call = ToolCall("", as_text(made.get("name")), made.get("arguments"))
            run.code_calls.append(CodeCall(event.step, call, made.get("result"), as_object(made.get("raised"))))
        elif event.step in steps:
            steps[event.step].returned[position] = made


def _is_waiting(tried: dict[int, Attempt]) -> bool:
    return tried[max(tried)].received is None


class _Replied(NamedTuple):
    step: Step
    prompt: Any  # the last message of its request


def link_steps(run: Run) -> None:
    """Finds the step that each step follows, and the results of that step's calls."""
    by_key: dict[Hashable, list[_Replied]] = defaultdict(list)
    by_id: dict[str | None, Step] = {}
    by_conversation: dict[str | None, Step] = {}
    recent: deque[_Replied] = deque(maxlen=_EQUAL_REPLIES_SEARCHED)
    carried: dict[Step, list[Any]] = {}
    for previous, step in pairwise([None, *run.steps]):
        assert step
        dialect, body = step.dialect, step.recent_request
        history = dialect.history(body)
        conversation, results_start = dialect.conversation(body), 0
        if held := by_id.get(dialect.continues(body)) or by_conversation.get(conversation):
            step.follows = step.continues = held
        elif not history and step.fidelity == "reconstructed":  # its messages were lost, or never exported
            step.follows = previous
        else:
            step.follows, results_start = _carried_reply(step, history, by_key, recent)
        if step.follows and step.follows.reply and (calls := step.follows.reply.message.calls):
            calls = _as_resent(calls, step, history[results_start - 1 : results_start])
            carried[step] = step.follows.results = pair(calls, results_from(step.read, history, results_start))
        if step.sent and step.sent.is_compaction:  # it can carry results, but it is no turn
            step.follows = step.continues = None
        elif step.reply:
            recent.append(_Replied(step, history[-1] if history else None))
            by_key[step.reply_key].append(recent[-1])
            if step.reply.id:
                by_id[step.reply.id] = step
            if conversation:
                by_conversation[conversation] = step
    branch = run.branch()
    for step in branch:  # where branches answer one call differently, the main one counts
        if step.follows and step in carried:
            step.follows.results = carried[step]
    if run.trailing and branch:
        _take_results(branch[-1], run.trailing)


def _take_results(step: Step, messages: list[Any]) -> None:
    if step.reply:
        step.results = pair(step.reply.message.calls, results_from(step.read, messages, 0))


def _as_resent(calls: list[ToolCall], step: Step, turn: list[Any]) -> list[ToolCall]:
    """With any ids that the client added to calls that had none, since it can then answer them in any order."""
    resent = [call for message in turn for call in step.read(message).calls]
    return resent if [call.id for call in resent] == [call.id for call in calls] else calls


def _carried_reply(
    step: Step, history: list[Any], by_key: dict[Hashable, list[_Replied]], recent: deque[_Replied]
) -> tuple[Step | None, int]:
    """The step whose reply a history ends with, and where in the history that reply ends."""
    for turns in islice(turns_from_end(step.read, history), _TURNS_SEARCHED):
        for turn in turns:
            if equals := by_key.get(turn_key(turn.message)):
                prompt = history[turn.start - 1] if turn.start else None
                for replied in reversed(equals[-_EQUAL_REPLIES_SEARCHED:]):
                    if replied.prompt == prompt:
                        return replied.step, turn.end
                return equals[-1].step, turn.end
        first_prompt = history[turns[0].start - 1] if turns[0].start else None
        for earlier, prompt in reversed(recent):
            if prompt == first_prompt and earlier.reply and Gist.of(earlier.reply.message).is_in(turns[0].message):
                return earlier, turns[0].end
    return None, 0


def _settle(run: Run, ends: list[Ended], started: Started | None, heard: int, waiting: bool) -> None:
    # A real end outranks a crash that was inferred while it was on its way.
    end = max(ends, key=lambda end: (end.failure != "crashed", end.at or 0), default=None)
    scoped = started.scoped if started else not run.needs_upgrade
    crashed = any(end.failure == "crashed" for end in ends)
    awaited = max(end.written - heard, 0) if end and not run.figures else 0
    run.missing_records = awaited + (end.dropped if end else 0)
    run.is_open = not crashed and run.origin != "imported" and (waiting or awaited > 0 or (scoped and not end))
    finishes = (step.started_at + int(ms * 1000) for step in run.steps if step.started_at and (ms := step.duration_ms))
    if end and end.at:
        run.ended_at = end.at
    elif not run.is_open:
        run.ended_at = max(finishes, default=None)
    run.replay, run.stated_cost = (end.replay, end.cost) if end else (None, None)
    if stated := _stated_ending(run, end):
        status, run.failure, run.detail = stated
        if status not in get_args(Status):
            run.needs_upgrade = run.needs_upgrade or f"{_NEEDS_UPGRADE} its status, {status!r}"
        is_unknown = run.needs_upgrade and status != "failed"
        run.status = "unknown" if is_unknown else cast(Status, status)
    elif run.is_open and not end:
        run.status = "running"
    elif run.needs_upgrade:
        run.status = "unknown"
    elif run.steps and (unclean := _unclean_ending(run.branch()[-1])):
        run.status, (run.failure, run.detail) = "failed", unclean
    elif end and end.no_calls and not run.steps:
        run.status, run.detail = "unknown", _NO_CALLS
    elif end and run.steps and run.origin == "recorded" and (left := unanswered_calls(run.branch()[-1])):
        run.status, run.failure = "failed", "unfinished"
        run.detail = f"it ended before the call to {left[0].name} was answered, as at a framework's turn limit"
    else:
        run.status = "ok" if end else "unknown"
    if run.missing_records:
        _add_detail(run, f"{run.missing_records} of its requests and replies are missing")


def _note_lost_text(run: Run, pieces: Pieces) -> None:
    for step in run.steps:
        for attempt in step.attempts:
            for event in (attempt.sent, attempt.received):
                if event and isinstance(event.body, dict) and pieces.lacks(event.body):
                    run.incomplete_records += 1
    if run.incomplete_records:
        run.missing_records += run.incomplete_records
        cause = "an earlier record was lost, or its shared text had expired"
        _add_detail(run, f"text is missing from {run.incomplete_records} of its requests and replies: {cause}")


def _stated_ending(run: Run, end: Ended | None) -> tuple[str, str | None, str | None] | None:
    """The status, failure and detail, where its records state them."""
    if end and end.status:
        return end.status, end.failure, end.detail
    if not run.figures:
        return None
    summary = run.figures.summary
    if summary["failure"] == "marked":  # format 1's figures took a mark for the run's own status
        return "ok" if end else "unknown", None, None
    return summary["status"], summary["failure"], None


def _add_detail(run: Run, said: str) -> None:
    run.detail = f"{run.detail}; {said}" if run.detail else said


def _unclean_ending(last: Step) -> tuple[Failure, str | None] | None:
    if last.error:
        return "provider_error", last.error
    if last.reply and (failure := FAILURE_OF_STOP.get(last.reply.stop)):
        return failure, last.reply.detail or f"the last reply stopped with {last.reply.finish_reason}"
    return None
