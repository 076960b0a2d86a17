"""Records: the one form in which runs are journalled, stored, imported and exported.

A record is a small event plus the pieces of JSON text that it is the first in its run to use. A run is rebuilt from
its records in any order, and a repeated record changes nothing.

Agents and readers run different versions, so an event that was read is written again as the text that it came as
(`event_text`), with whatever this version does not know. A newer version may therefore add fields, values and kinds of
event under the same format. It must keep a transcript's text in pieces, which every version knows how to drop.
"""

import json
import os
import time
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from ..wire.changes import Change
from ..wire.jsontext import dumps, loads
from ..wire.reply import Failure

# Of journals, shipped records and bundles. It rises only when an older reader would misread what it does not know.
RECORD_FORMAT = 2
LATEST = 2**53  # of the times that every database holds: microseconds, in the year 2255
LARGEST = 2**31 - 1  # of the numbers of steps and pieces

# These ranges are checked when an event is read, not when it is made.
Time = Annotated[int, Meta(ge=0, lt=LATEST)]  # microseconds since 1970
Milliseconds = Annotated[float, Meta(ge=0, lt=LATEST // 1000)]
Dollars = Annotated[float, Meta(gt=-(2**53), lt=2**53)]
Score = Annotated[float, Meta(gt=-1e30, lt=1e30)]
Count = Annotated[int, Meta(ge=0, le=LARGEST)]
PieceNumber = Annotated[int, Meta(ge=-LARGEST, le=LARGEST)]
HttpStatus = Annotated[int, Meta(ge=0, le=999)]

Status = Literal["running", "ok", "failed", "unknown"]
# The values that this version writes, or any that a newer one does.
Origin = Literal["recorded", "imported", "replay"] | str
Fidelity = Literal["exact", "masked", "reconstructed"] | str
Source = Literal["recorded", "edited", "fixture", "borrowed", "live"] | str
Giver = Literal["person", "check", "model", "import"] | str

# A JSON object by its fields. Each is one piece's number or, for a history, [first, last, first, last, …] of pieces.
Layout = dict[str, PieceNumber | list[PieceNumber]]


class _Event(Struct, tag_field="kind", omit_defaults=True, kw_only=True, dict=True):
    run: str
    read_from: ClassVar[bytes | None] = None  # `read_event` sets it on the instance; it is no field


class Started(_Event, tag="start", kw_only=True):
    at: Time | None
    name: str | None = None
    origin: Origin = "recorded"
    parent: str | None = None
    replay_of: str | None = None
    conversation: str | None = None
    trace: str | None = None
    tags: dict[str, str] = {}
    keep: Literal["all", "failed"] | str = "all"
    scoped: bool = True  # false for calls that were joined into a run, which has no end of its own
    imported_at: int | None = None
    is_named: bool = False  # by `import --name`, so a later import keeps the name
    replay_api: str | None = None  # an import's model can belong to another API than its messages' spelling
    writes: list[str] = []  # the tools that are declared to change something
    from_spans: bool = False  # made from spans that `serve` received, and made again when more of them come


class Loan(Struct, array_like=True):
    """Says that some of a run's pieces are text that its writer shares among runs; see `tracer/journal/lending.py`.

    Those that the record carries are put into the loan, and the fold fetches the rest from it.
    """

    key: str
    own: list[PieceNumber]  # ranges of the run's pieces
    shared: list[PieceNumber]  # the same pieces, as ranges of the loan's
    hour: Count  # of this use, by the writer's clock, since 1970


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
    loans: list[Loan] = []  # in journals and shipping alone: the fold takes it off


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
    loans: list[Loan] = []  # as in `Sent`


class Trailed(_Event, tag="trail", kw_only=True):
    """Messages that came after the last reply and were never sent."""

    history: list[PieceNumber]
    step: Count | None = None  # in a run with several branches: the step whose reply they came after


class ToolRan(_Event, tag="tool", kw_only=True):
    step: Count
    position: Count
    ms: Milliseconds | None = None
    is_error: bool | None = None
    writes: bool = False
    source: Source | None = None  # in a replay
    lender: str | None = None  # the run that a borrowed result came from
    is_text: bool = False  # the function returned a string, so a rerun must not parse the result
    raised: PieceNumber | None = None  # the function's exception, for a rerun to raise again


class CodeCalled(_Event, tag="code_call", kw_only=True):
    """A function under `@tracer.tool` returned what no request holds.

    It returned to code that the model wrote in this step, or the program gave the model something else for the call.
    """

    step: Count
    number: Count  # among the run's
    call: PieceNumber  # an object with its `name`, `arguments` or the call's `position`, and `result` or `raised`


class PlannedRun(Struct, array_like=True):
    run_id: str
    key: str  # equal where the run, the edits, the checks and the number of trials are
    from_step: Count
    group: int  # shared by the runs of one conversation


class PlannedArm(Struct, omit_defaults=True):
    name: str
    edit: dict[str, Any] = {}  # as an edit file has it
    source: str | None = None  # of a candidate of `fix`: "given", "evidence", "proposer" or "combined"
    round: Count = 0  # of the search, in which it was proposed


class Skip(Struct):
    """Why a selected run has no trials."""

    reason: Literal["unusable", "left_out"] | str  # it could not be set up, or the experiment is not about such runs
    detail: str


class SearchPlan(Struct, omit_defaults=True):
    """What `fix` adds to an experiment, whose own runs and trials are those of the proof."""

    key: str  # equal for equal commands
    chosen: str  # equal where those also found the same runs
    runs: list[PlannedRun]  # those that the candidates are raced on
    failed: list[str]  # the ids of the failures, among these runs and the proof's
    failure_share: float  # of the traffic
    is_held_out: bool
    stage: Literal["search", "no_gain", "proof"] | str = "search"  # with no gain, there is nothing to prove
    finalist: str | None = None  # an arm's name, once the search is over
    earlier_proofs: Count = 0  # on the same runs
    same_edit_in: str | None = None  # the id of the first of those that had this finalist
    proposer_calls: Count = 0
    proposer_cost: Dollars | None = 0.0


class ExperimentPlan(Struct, omit_defaults=True):
    """What an experiment set out to run."""

    trials: Count  # an arm, for each run
    runs: list[PlannedRun]
    skipped: dict[str, Skip | str] = {}  # format 1 has only the detail
    notes: list[str] = []
    arms: list[PlannedArm] = []  # format 1 names none, and has `control` and `edited`
    spec: dict[str, Any] = {}
    search: SearchPlan | None = None


class ReplayNote(Struct, omit_defaults=True):
    outcome: str
    from_step: Count
    edits: list[str] = []  # format 1 had them only in words
    changes: list[Change] = []
    renamed: dict[str, str] = {}  # a tool's name on the wire -> its name in the original
    trial: str | None = None  # its place in a comparison: experiment/arm/number
    cause: str | None = None  # of an unknown outcome
    plan: ExperimentPlan | None = None  # on the first trials of a comparison
    edit: dict[str, Any] = {}  # the edits, as an edit file's object
    judged_by: dict[str, Any] = {}  # in an experiment: its checks and how far it went, as keywords
    spec: dict[str, Any] = {}  # of a single replay: its extent, result sources and checks, as keywords


class Ended(_Event, tag="end", kw_only=True):
    at: Time | None
    status: Status | str | None = None  # none: the last reply decides
    failure: Failure | str | None = None
    detail: str | None = None
    replay: ReplayNote | None = None
    cost: Dollars | None = None  # of the whole run, as an imported file states it
    written: Count = 0  # how many requests and replies had been written by then
    dropped: Count = 0  # and how many could not be
    heard: Count | None = None  # an inferred crash holds only while the run has no more requests, replies and real ends
    no_calls: bool = False  # neither it nor a sub-run had made a model call by then
    by_exit: bool = False  # of a joined run, whose program exited cleanly; it counts only if the run was finished

    def without_text(self) -> "Ended":
        edits = ("replay.edit", "replay.edits", "replay.changes", "replay.plan.spec", "replay.plan.arms.edit")
        return without_fields(self, "detail", "replay.judged_by", "replay.spec", *edits)


class CallPattern(Struct, frozen=True, omit_defaults=True):
    """Matches any call to `tool` that has at least these arguments."""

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


MARK = "mark"  # the name of the label that `runback mark` gives
EXPECTED = "expected"  # and of what an imported file says should have happened


class Label(_Event, tag="label", kw_only=True):
    """A judgement of a run. A run has one label in force for each `name` and `given_by`; see `runs/labels.py`."""

    name: str
    given_by: Giver
    author: str | None = None  # which check, model (`API:NAME`) or file format
    at: Time = 0  # `Store.add_labels` fills it in. An import's label has the time that its file states, if any.
    passed: bool | None = None  # none: no verdict, as from a check that broke
    score: Score | None = None  # on its giver's own scale, where more need not be better
    category: str | None = None  # a value that is no number, such as "partly correct"
    step: Count | None = None
    fingerprint: str | None = None  # equal where the check or the judge is, so that a run is not judged twice
    sample: str | None = None  # the random draw that put the run before a person; none if they chose it
    # These two come last, where `--containing` looks for them.
    reason: str | None = None
    expectations: Expectations | None = None


class Unlabelled(_Event, tag="unlabel", kw_only=True):
    """Takes back what was labelled under this name and giver until then."""

    name: str
    given_by: Giver
    at: Time


class Marked(_Event, tag="mark", kw_only=True):
    """Format 1's label: a person's or, with no time, an import's. It is read, and never written."""

    at: Time
    status: Literal["ok", "failed"] | str | None = None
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


# A span's pieces are named by their digest, which is no `PieceNumber`, and a list names every item.
SpanPieces = int | list[int]
LISTED_PIECES = "runback.pieces"  # the one field of a piece that holds the start of such a list


class Spanned(_Event, tag="span", kw_only=True):
    """A span that `serve` received. It belongs to no run yet: `run` is its trace's key."""

    span: dict[str, Any]
    large: dict[str, SpanPieces | dict[str, SpanPieces]] = {}  # attributes that are kept as pieces


class Relayed(_Event, tag="relayed", kw_only=True):
    """In a journal alone: the run's records came from another machine, whose silence means that it crashed."""

    sender: str


class Lent(_Event, tag="lent", kw_only=True):
    """Brings again the shared pieces of a record that may not have arrived. It is no part of its run."""

    loans: list[Loan]


class Sealed(_Event, tag="sealed", kw_only=True):
    """Part of a loan, encrypted under a key that the store does not keep. `run` is the loan's name."""

    text: str


class LoanUsed(_Event, tag="used", kw_only=True):
    """`run` names a writer and the hour in which it used the loan. `at` is when the store learnt of it."""

    loan: str
    at: Time


class Unreadable(_Event, tag="unreadable", kw_only=True):
    """Stands in memory for a stored event that cannot be read. The stored text is left as it is."""


class Unknown(_Event, tag="unknown", kw_only=True):
    """Stands in memory for a kind of event that a newer version wrote. It is stored and passed on as it came."""


def trace_key(trace_id: str) -> str:
    return f"trace-{trace_id}"


def is_trace_key(key: str) -> bool:
    return key.startswith(trace_key(""))


LabelEvent = Label | Unlabelled | Marked
# A store writes these for itself, so it takes none of them from a sender or a bundle.
StoreEvent = Replaced | Spanned | Relayed | Sealed | LoanUsed | Unreadable
ToolEvent = ToolRan | CodeCalled
Event = Started | Sent | Received | Trailed | ToolEvent | Ended | Figures | Lent | LabelEvent | StoreEvent | Unknown
EVENT_KINDS: dict[str, type[Event]] = {kind.__struct_config__.tag: kind for kind in get_args(Event)}

_E = TypeVar("_E", bound=_Event)
_decode_event = msgspec.json.Decoder(Event).decode


def read_event(text: bytes | str) -> Event:
    """Raises ValueError for a damaged event. What a newer version added is no damage."""
    if isinstance(text, str):
        text = text.encode()
    try:
        event = _decode_event(text)
    except msgspec.DecodeError:  # an unknown kind, or a lone surrogate in a reason or a tag
        event = _event_of(json.loads(text))
    return remembering(event, text)


def _event_of(fields: Any) -> Event:
    match fields:
        case {"kind": str(kind), "run": str(run)} if kind not in EVENT_KINDS:
            return Unknown(run=run)
    return msgspec.convert(fields, Event)


def remembering(event: _E, text: bytes) -> _E:
    """The event, which from here on is written as `text`."""
    event.read_from = text  # pyright: ignore[reportAttributeAccessIssue] (as a field, it would be encoded)
    return event


def event_text(event: _Event) -> bytes:
    """What to store or send. Unlike `dumps`, it keeps what this version does not know of an event that was read."""
    return event.read_from or dumps(event)


def without_fields(event: _E, *paths: str) -> _E:
    """The event with these fields at their defaults. `a.b` is the field `b` of `a`, or of each item of `a`."""
    fields = loads(event_text(event))
    for path in paths:
        _remove(fields, *path.split("."))
    text = dumps(fields)
    return remembering(msgspec.convert(loads(text), type(event)), text)


def _remove(holder: Any, name: str, *inner: str) -> None:
    if isinstance(holder, list):
        for item in holder:
            _remove(item, name, *inner)
    elif isinstance(holder, dict) and inner:
        _remove(holder.get(name), *inner)
    elif isinstance(holder, dict):
        holder.pop(name, None)


def history_lengths(event: Event) -> list[int]:
    """How many messages each of its histories names. Raises ValueError for ranges that lack an end."""
    lengths = []
    for ranges in _ranges_in(event):
        if len(ranges) % 2:
            raise ValueError("a range of messages in it has no end")
        length = 0
        for index in range(0, len(ranges), 2):
            length += abs(ranges[index + 1] - ranges[index]) + 1
        lengths.append(length)
    return lengths


def _ranges_in(event: Event) -> list[list[int]]:
    if not isinstance(event, (Sent, Received, Lent)):
        return [event.history] if isinstance(event, Trailed) else []
    found = []
    if not isinstance(event, Lent) and isinstance(event.body, dict):
        found = [ranges for ranges in event.body.values() if isinstance(ranges, list)]
    for loan in event.loans:
        found += (loan.own, loan.shared)
    return found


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
