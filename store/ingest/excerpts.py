"""Deriving the new rows of a long run from its end alone. It does no I/O.

An *excerpt* is the run's last steps, with the middle of their history cut out. It is a run like any other, and
`rows.derive` makes its rows. This module decides whether those are the rows that the whole run would have, and moves
them to their places. They are when each step carries the reply of the one before, and sends the same prompt, tools and
earlier history. Any other run is derived whole, and so is every run when it ends.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from ...runs.pieces import spans
from ...runs.records import Event, Received, Sent, Started, ToolEvent
from ...runs.run import Run
from ...runs.steps import Step
from ...wire.dialects import DIALECTS
from ...wire.jsontext import Json
from ...wire.turns import turn_key, turns_from_end
from . import growth
from .rows import Rows, derive, totals

StepEvent = Sent | Received | ToolEvent

# A step's rows depend on the step before it, and its calls' rows on the step after it.
UNCHANGED_STEPS = 2
# The messages that stay before the cut, for the prompt and the question, and after it, for a cache mark that moves.
_MESSAGES_KEPT = 12
# What later steps cannot change, as long as they send the same prompt and tools.
SETTLED = ("follow_up", "tools_version", "prompt_version")


class Excerpt(NamedTuple):
    events: list[Event]
    omitted_messages: int


class Extension(NamedTuple):
    """What takes the place of a run's last rows."""

    rows: Rows  # the run's; its steps after `anchor`, its calls from `anchor` on, and messages after `settled_messages`
    anchor: int  # the number of the excerpt's first step
    turn: int  # that step's place on the main branch
    readers: int  # how many later steps read its results
    settled_messages: int


def cut(events: Sequence[Event]) -> Excerpt | None:
    """`events` are those of the last steps, and all that belong to no step. None if the requests differ early on."""
    outer = [event for event in events if not isinstance(event, StepEvent)]
    if len(outer) != 1 or not isinstance(outer[0], Started) or outer[0].keep != "all" or outer[0].from_spans:
        return None
    requests = [event for event in events if isinstance(event, Sent)]
    if not requests or requests[0].api not in DIALECTS:
        return None
    key = DIALECTS[requests[0].api].history_key
    histories = [ranges for request in requests if isinstance(ranges := request.body.get(key), list)]
    if len(histories) < len(requests):
        return None
    end = min(sum(map(len, spans(ranges))) for ranges in histories) - _MESSAGES_KEPT
    if end <= _MESSAGES_KEPT or len({tuple(_between(ranges, 0, end + 1)) for ranges in histories}) > 1:
        return None
    shortened: list[Event] = [event for event in events if not isinstance(event, Sent)]
    for request, ranges in zip(requests, histories, strict=True):
        kept = _between(ranges, 0, _MESSAGES_KEPT) + _between(ranges, end, None)
        shortened.append(replace(request, body=request.body | {key: kept}))
    return Excerpt(shortened, end - _MESSAGES_KEPT)


def _between(ranges: list[int], start: int, stop: int | None) -> list[int]:
    """The ranges of a history's messages from one position to another."""
    found: list[int] = []
    passed = 0
    for span in spans(ranges):
        if part := span[max(start - passed, 0) : None if stop is None else max(stop - passed, 0)]:
            found += (part[0], part[-1])
        passed += len(span)
    return found


def pieces_named(excerpt: Excerpt) -> set[int]:
    numbers: set[int] = set()
    for event in excerpt.events:
        if isinstance(event, Sent | Received) and event.body is not None:
            for at in event.body.values() if isinstance(event.body, dict) else [event.body]:
                numbers.update(*spans([at, at] if isinstance(at, int) else at))
    return numbers


def extension(run: Run, omitted_messages: int, summary: Json, steps: list[Json]) -> Extension | None:
    """`run` is an excerpt. `summary` is the stored run's row, and `steps` are its steps' up to the excerpt's first."""
    *omitted, anchor = steps
    if run.missing_records or run.needs_upgrade or not anchor["turn"] or anchor["history_characters"] is None:
        return None
    if run.steps[0].number != anchor["step"] or not _has_its_question(run.steps[0]):
        return None
    omitted_replies = {row["reply_digest"] for row in omitted}
    if not all(_only_goes_on(*two, omitted_replies) for two in pairwise(run.steps)):
        return None
    if any(_may_outlast(row, run) for row in omitted):
        return None

    omitted_characters = anchor["history_characters"] - growth.measure(run)[run.steps[0]].size.history
    derived = derive(run, summary["stored_bytes"], omitted_characters=omitted_characters)
    later = [row | {"turn": row["turn"] + anchor["turn"] - 1} for row in derived.steps[1:]]
    messages = [row | {"position": row["position"] + omitted_messages} for row in derived.messages[_MESSAGES_KEPT:]]
    whole = derived.run | {name: summary[name] for name in SETTLED} | totals(steps + later)
    whole |= {"steps": len(steps) + len(later), "tool_calls": summary["tool_calls"] + len(derived.calls)}
    readers = growth.readers(run.steps, growth.measure(run, omitted_characters)).get(run.steps[0], 0)
    rows = Rows(whole, later, derived.calls, messages, [])
    return Extension(rows, anchor["step"], anchor["turn"], readers, _MESSAGES_KEPT + omitted_messages)


def _has_its_question(step: Step) -> bool:
    """Whether the model has replied to the user before the cut."""
    opening = [step.read(message) for message in step.dialect.history(step.request)[:_MESSAGES_KEPT]]
    asked = next((at for at, message in enumerate(opening) if message.role == "user" and message.text), len(opening))
    return any(message.role == "assistant" for message in opening[asked:])


def _only_goes_on(before: Step, step: Step, omitted_replies: set[int | None]) -> bool:
    """Whether `step` follows `before` in the whole run too, and belongs to the same agent."""
    if not (step.sent and before.reply and step.follows is before and step.frame == before.frame):
        return False
    dialect, body = step.dialect, step.recent_request
    if dialect.continues(body) or dialect.conversation(body):  # the provider holds a history that began earlier
        return False
    turns = next(turns_from_end(step.read, dialect.history(body)), None)
    if not turns or turns[0].start <= _MESSAGES_KEPT:
        return False
    is_its_reply = turn_key(turns[0].message) == before.reply_key
    return is_its_reply and growth.reply_digest(before) not in omitted_replies


def _may_outlast(omitted: Json, run: Run) -> bool:
    """Calls that were joined into a run have no end of their own. It ends with the one that ends last."""
    if run.is_open:
        return False
    if omitted["duration_ms"] is None or omitted["started_at"] is None or run.ended_at is None:
        return True
    return omitted["started_at"] + int(omitted["duration_ms"] * 1000) > run.ended_at
