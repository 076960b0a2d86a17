"""Records: the one form in which runs are journalled, stored, imported and exported.

A record is a small event plus the pieces of JSON text that it is the first in its run to use. A run is rebuilt from
its records in any order, and a repeated record changes nothing.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from ..wire.changes import Change
from ..wire.reply import Failure

FORMAT_VERSION = 1
LATEST = 2**53  # of the times that every database holds: microseconds, in the year 2255
LARGEST = 2**31 - 1  # of the numbers of steps and pieces

# These ranges are checked when an event is read, not when it is made.
Time = Annotated[int, Meta(ge=0, lt=LATEST)]  # microseconds since 1970
Milliseconds = Annotated[float, Meta(ge=0, lt=LATEST // 1000)]
Dollars = Annotated[float, Meta(gt=-(2**53), lt=2**53)]
Count = Annotated[int, Meta(ge=0, le=LARGEST)]
PieceNumber = Annotated[int, Meta(ge=-LARGEST, le=LARGEST)]
HttpStatus = Annotated[int, Meta(ge=0, le=999)]

Origin = Literal["recorded", "imported", "replay"]
Status = Literal["running", "ok", "failed", "unknown"]
Fidelity = Literal["exact", "masked", "reconstructed"]
Source = Literal["recorded", "edited", "fixture", "borrowed", "live"]

# A JSON object by its fields. Each is one piece's number or, for a history, [first, last, first, last, …] of pieces.
Layout = dict[str, PieceNumber | list[PieceNumber]]


class _Event(Struct, tag_field="kind", omit_defaults=True, kw_only=True):
    run: str


class Started(_Event, tag="start", kw_only=True):
    at: Time | None
    name: str | None = None
    origin: Origin = "recorded"
    parent: str | None = None
    replay_of: str | None = None
    conversation: str | None = None
    trace: str | None = None
    tags: dict[str, str] = {}
    keep: Literal["all", "failed"] = "all"
    scoped: bool = True  # false for calls that were joined into a run, which has no end of its own
    imported_at: int | None = None
    replay_api: str | None = None  # an import's model can belong to another API than its messages' spelling
    writes: list[str] = []  # the tools that are declared to change something
    from_spans: bool = False  # made from spans that `serve` received, and made again when more of them come


class Sent(_Event, tag="sent", kw_only=True):
    step: Count
    attempt: Count = 1
    at: Time | None
    api: str
    url: str | None = None
    api_version: str | None = None  # Azure's `api-version`, the only part of a query string that is kept
    headers: dict[str, str] = {}
    model: str | None = None  # where the URL names it and the body does not
    body: Layout
    fidelity: Fidelity = "exact"
    is_compaction: bool = False  # it asks for a shorter history, and is no turn of the conversation


class Received(_Event, tag="received", kw_only=True):
    step: Count
    attempt: Count = 1
    api: str
    ms: Milliseconds | None = None
    status: HttpStatus | None = None
    body: Layout | PieceNumber | None = None  # a stream is one piece: its text as a JSON string
    error: str | None = None
    masked: bool = False
    cost: Dollars | None = None  # as an imported file states it


class Trailed(_Event, tag="trail", kw_only=True):
    """Messages that came after the last reply and were never sent."""

    history: list[PieceNumber]


class ToolRan(_Event, tag="tool", kw_only=True):
    step: Count
    position: Count
    ms: Milliseconds | None = None
    is_error: bool | None = None
    writes: bool = False
    source: Source | None = None  # in a replay
    lender: str | None = None  # the run that a borrowed result came from


class PlannedRun(Struct, array_like=True):
    run_id: str
    key: str  # equal where the run, the edits, the checks and the number of trials are
    from_step: Count
    group: int  # shared by the runs of one conversation


class Plan(Struct, omit_defaults=True):
    """What a comparison set out to run."""

    trials: Count  # an arm, for each run
    runs: list[PlannedRun]
    skipped: dict[str, str] = {}
    notes: list[str] = []


class ReplayNote(Struct, omit_defaults=True):
    outcome: str
    from_step: Count
    edits: list[str] = []
    changes: list[Change] = []
    renamed: dict[str, str] = {}  # a tool's name on the wire -> its name in the original
    trial: str | None = None  # its place in a comparison: experiment/arm/number
    cause: str | None = None  # of an unknown outcome
    plan: Plan | None = None  # on the first trials of a comparison


class Ended(_Event, tag="end", kw_only=True):
    at: Time | None
    status: Status | None = None  # none: the last reply decides
    failure: Failure | None = None
    detail: str | None = None
    replay: ReplayNote | None = None
    cost: Dollars | None = None  # of the whole run, as an imported file states it
    written: Count = 0  # how many requests and replies had been written by then
    dropped: Count = 0  # and how many could not be
    heard: Count | None = None  # an inferred crash holds only while the run has no more requests, replies and real ends
    no_calls: bool = False  # neither it nor a sub-run had made a model call by then

    def without_text(self) -> "Ended":
        return replace(self, detail=None, replay=self.replay and replace(self.replay, edits=[], changes=[]))


class CallPattern(Struct, frozen=True, omit_defaults=True):
    tool: str
    arguments: dict[str, Any] = {}


class Expectations(Struct, frozen=True, omit_defaults=True):
    """What should have happened. Plain data: nothing stored with a run is ever run as code."""

    expect_calls: list[CallPattern] = []
    forbid_calls: list[CallPattern] = []
    expect_texts: list[str] = []

    def __bool__(self) -> bool:
        return bool(self.expect_calls or self.forbid_calls or self.expect_texts)

    def masked(self, mask: Callable[[Any], Any]) -> "Expectations":
        def masked(patterns: list[CallPattern]) -> list[CallPattern]:
            return [CallPattern(pattern.tool, mask(pattern.arguments)) for pattern in patterns]

        return Expectations(masked(self.expect_calls), masked(self.forbid_calls), mask(self.expect_texts))


class Marked(_Event, tag="mark", kw_only=True):
    at: Time
    status: Literal["ok", "failed"] | None = None
    step: Count | None = None
    note: str | None = None
    checks: Expectations | None = None


class Figures(_Event, tag="figures", kw_only=True):
    """The rows of a run whose transcript was dropped."""

    summary: dict[str, Any]
    steps: list[dict[str, Any]]
    calls: list[dict[str, Any]]


class Replaced(_Event, tag="replace", kw_only=True):
    """What follows is a fuller import of this run: all that is stored of it goes, but for its marks."""


class Spanned(_Event, tag="span", kw_only=True):
    """A span that `serve` received. It belongs to no run yet: `run` is its trace's key."""

    span: dict[str, Any]
    large: dict[str, int | list[int] | Layout] = {}  # attributes kept as pieces; here a list names every item


class Relayed(_Event, tag="relayed", kw_only=True):
    """In a journal alone: the run's records came from another machine, whose silence means that it crashed."""

    sender: str


class Unreadable(_Event, tag="unreadable", kw_only=True):
    """Stands in memory for a stored event that cannot be read. The stored text is left as it is."""


def trace_key(trace_id: str) -> str:
    return f"trace-{trace_id}"


Event = (
    Replaced | Started | Sent | Received | Trailed | ToolRan | Ended | Marked | Figures | Spanned | Relayed | Unreadable
)

_decode_event = msgspec.json.Decoder(Event).decode


def read_event(text: bytes | str) -> Event:
    try:
        return _decode_event(text)
    except msgspec.DecodeError:  # a lone surrogate in a note or a tag
        return msgspec.convert(json.loads(text), Event)


def history_lengths(event: Event) -> Iterator[int]:
    """How many messages each of its histories names. Raises ValueError for ranges that lack an end."""
    layout = event.body if isinstance(event, Sent | Received) and isinstance(event.body, dict) else {}
    for ranges in [event.history] if isinstance(event, Trailed) else layout.values():
        if isinstance(ranges, list):
            if len(ranges) % 2:
                raise ValueError("a range of messages in it has no end")
            yield sum(abs(last - first) + 1 for first, last in zip(ranges[::2], ranges[1::2], strict=True))


class Record(NamedTuple):
    event: Event
    pieces: dict[int, bytes] = {}  # noqa: RUF012 (never changed)


def now() -> int:
    return time.time_ns() // 1000


_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"


def new_run_id(at: int | None = None, digest: bytes | None = None) -> str:
    """Eighteen characters: nine of time, so that new runs sort last, and nine of chance or of the run's content."""
    number = int.from_bytes((digest or os.urandom(12))[:12])
    if at is not None:
        number = (at // 1000) << 45 | number & (1 << 45) - 1
    return "".join([_ALPHABET[number >> shift & 31] for shift in range(85, -1, -5)])
