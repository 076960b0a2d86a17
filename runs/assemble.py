"""A run, rebuilt from its records."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from itertools import islice, pairwise
from typing import Any, NamedTuple

from ..wire.dialects import DIALECTS
from ..wire.messages import pair
from ..wire.reply import FAILURE_OF_STOP, Failure
from ..wire.turns import results_from, turn_key, turns_from_end
from .endings import unanswered_calls
from .pieces import Pieces
from .records import Ended, Event, Expectations, Figures, Marked, Received, Record, Sent, Started, ToolRan, Trailed
from .run import Attempt, Run, Step

# Examples or a prefilled answer may stand after the reply that a request carries, but not many.
_TURNS_SEARCHED = 3
_EQUAL_REPLIES_SEARCHED = 64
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
    started: Started | None = None
    ends: list[Ended] = []
    marks: list[Marked] = []
    for event in events:
        match event:
            case Sent() if event.api in DIALECTS:
                attempts[event.step][event.attempt].sent, apis[event.step] = event, event.api
            case Received() if event.api in DIALECTS:
                attempts[event.step][event.attempt].received, apis[event.step] = event, event.api
            case ToolRan():
                tools[event.step][event.position] = event
            case Started():
                started = event
            case Ended():
                ends.append(event)
            case Marked():
                marks.append(event)
            case Trailed():
                run.trailing = pieces.history(event.history)
            case Figures():
                run.figures = event
    if not run.figures:
        run.steps = [
            Step(number, apis[number], [tried[n] for n in sorted(tried)], tools_ran=tools[number])
            for number, tried in sorted(attempts.items())
        ]
        _link(run)
    if started:
        run.name, run.origin, run.tags, run.keep = started.name, started.origin, started.tags, started.keep
        run.parent_id, run.replay_of = started.parent, started.replay_of
        run.conversation_id, run.trace_id = started.conversation, started.trace
        run.imported_at, run.replay_api, run.writes = started.imported_at, started.replay_api, set(started.writes)
    run.started_at = started.at if started else next((step.started_at for step in run.steps), None)
    heard = sum(bool(one.sent) + bool(one.received) for tried in attempts.values() for one in tried.values())
    told = heard + sum(end.heard is None for end in ends)
    _settle(run, [end for end in ends if end.heard is None or end.heard >= told], started, heard)
    for step in run.steps:
        step.renamed = run.replay.renamed if run.replay else {}
        if any(ran.writes for ran in step.tools_ran.values()):
            run.writes.update(made.call.name for made in step.calls if made.ran and made.ran.writes)
    marks.sort(key=lambda mark: mark.at)
    first_by_hand = next((mark for mark in marks if mark.at and mark.checks), None)
    for mark in marks:
        _apply(mark, run, mark is first_by_hand)
    return run


class _Replied(NamedTuple):
    step: Step
    prompt: Any  # the last message of its request


def _link(run: Run) -> None:
    """Finds the step that each step follows, and the results of that step's calls."""
    by_key: dict[Hashable, list[_Replied]] = defaultdict(list)
    by_id: dict[str | None, Step] = {}
    by_conversation: dict[str | None, Step] = {}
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
            step.follows, results_start = _carried_reply(step, history, by_key)
        if step.follows and step.follows.reply and (calls := step.follows.reply.message.calls):
            carried[step] = step.follows.results = pair(calls, results_from(step.read, history, results_start))
        if step.sent and step.sent.is_compaction:  # it can carry results, but it is no turn
            step.follows = step.continues = None
        elif step.reply:
            by_key[turn_key(step.reply.message)].append(_Replied(step, history[-1] if history else None))
            if step.reply.id:
                by_id[step.reply.id] = step
            if conversation:
                by_conversation[conversation] = step
    branch = run.branch()
    for step in branch:  # where branches answer one call differently, the main one counts
        if step.follows and step in carried:
            step.follows.results = carried[step]
    if run.trailing and branch and (last := branch[-1]).reply:
        last.results = pair(last.reply.message.calls, results_from(last.read, run.trailing, 0))


def _carried_reply(step: Step, history: list[Any], by_key: dict[Hashable, list[_Replied]]) -> tuple[Step | None, int]:
    """The step whose reply a history ends with, and where in the history that reply ends."""
    for turn in (turn for turns in islice(turns_from_end(step.read, history), _TURNS_SEARCHED) for turn in turns):
        if equals := by_key.get(turn_key(turn.message), [])[-_EQUAL_REPLIES_SEARCHED:]:
            prompt = history[turn.start - 1] if turn.start else None
            same_prompt = (replied for replied in reversed(equals) if replied.prompt == prompt)
            return next(same_prompt, equals[-1]).step, turn.end
    return None, 0


def _settle(run: Run, ends: list[Ended], started: Started | None, heard: int) -> None:
    # A real end outranks a crash that was inferred while it was on its way.
    end = max(ends, key=lambda end: (end.failure != "crashed", end.at or 0), default=None)
    waiting = any(step.attempts[-1].received is None for step in run.steps if step.sent)
    scoped = started is None or started.scoped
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
    if end and end.status:
        run.status, run.failure, run.detail = end.status, end.failure, end.detail
    elif run.figures:
        run.status, run.failure = run.figures.summary["status"], run.figures.summary["failure"]
    elif run.is_open and not end:
        run.status = "running"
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
        run.detail = "; ".join(
            filter(None, [run.detail, f"{run.missing_records} of its requests and replies are missing"])
        )


def _unclean_ending(last: Step) -> tuple[Failure, str | None] | None:
    if last.error:
        return "provider_error", last.error
    if last.reply and (failure := FAILURE_OF_STOP.get(last.reply.stop)):
        return failure, last.reply.detail or f"the last reply stopped with {last.reply.finish_reason}"
    return None


def _apply(mark: Marked, run: Run, first_by_hand: bool) -> None:
    """A later mark replaces only what it states."""
    if mark.status == "ok":
        run.status, run.failure, run.detail = "ok", None, None
    elif mark.status == "failed" and run.status != "failed":
        run.status, run.failure = "failed", "marked"
    run.marked_step = mark.step or run.marked_step
    run.note = run.note if mark.note is None else mark.note
    if (new := mark.checks) is not None:
        if new:
            run.checks_are_imported = not mark.at  # an import's mark has no time
        old = Expectations() if first_by_hand else run.checks  # a person's checks take the place of an import's
        run.checks = Expectations(
            new.expect_calls or old.expect_calls,
            new.forbid_calls or old.forbid_calls,
            new.expect_texts or old.expect_texts,
        )
