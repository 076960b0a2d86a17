"""Spans and log events that arrive over OTLP, as records. They are kept, so that a late one completes its run.

Every call's span repeats the history, so long values are cut into pieces named by their content. Each is then masked
and stored once, whichever request or process brings it. The start of a long list of pieces is a piece too, which the
list names by a negative number.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from hashlib import sha256
from itertools import chain, count, takewhile
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from ...runs.records import LISTED_PIECES, Record, Spanned, Started, trace_key
from ...runs.splitting import read_fields, read_items
from ...tracer.masking.redactor import Redactor
from ...tracer.never_raise import report_once
from ...wire.jsontext import Json, as_object, dumps, loads, without
from ..contents import ByRun, Contents
from ..importers.drafts import Supplied, run_id_of
from ..importers.traces import LogEvent, Span, read_trace
from ..importers.traces.content import HISTORIES
from ..importers.traces.essentials import essentials
from ..importers.traces.masking import masked_attributes
from ..importers.traces.span import with_log_events

if TYPE_CHECKING:
    from ..backends.protocol import Session

_LONG = 500
_REMEMBERED_PIECES = 100_000
_LONGEST_LIST = 32  # of the numbers of pieces, in one record or piece
# Among the attributes that are kept as pieces, the keys of a span's events and of its flattened lists' entries.
_EVENTS, _ENTRIES = "", "."
_START = "["  # in place of a field's name, for the piece that holds the start of a list
_INDEX = re.compile(r"\.\d+\.")  # of an entry in a flattened list, as in `llm.input_messages.3.message.role`


class SpanPacker:
    """It leaves out pieces that it has given before, so call `forget` if records that it gave were lost."""

    def __init__(self, mask: Redactor) -> None:
        self._mask, self._given = mask, set[int]()
        self._trace, self._new = b"", dict[int, bytes]()
        self._histories: dict[tuple[bytes, str | None], tuple[memoryview, list[int]]] = {}
        self._harmless: Json = {}  # each attribute's last value that needed no masking
        self._masked_name = lru_cache(maxsize=1024)(mask.text)  # a program's spans have few names

    def forget(self) -> None:
        self._given.clear()
        self.release()

    def release(self) -> None:
        """Lets go of the text of earlier spans, which only makes the next ones quicker to pack."""
        self._histories.clear()
        self._harmless.clear()

    def pack(self, part: Span | LogEvent) -> Record:
        if len(self._given) > _REMEMBERED_PIECES:
            self.forget()
        self._trace, self._new = part.trace_id.encode(), {}
        outline, large = self._pack_span(essentials(part)) if isinstance(part, Span) else self._pack_log_event(part)
        return Record(Spanned(run=trace_key(part.trace_id), span=outline, large=large), self._new)

    def _pack_span(self, span: Span) -> tuple[Json, Json]:
        attributes, large = self._pack_attributes(span.attributes)
        if span.events:  # where each message is an event, every call repeats those too
            large[_EVENTS] = self._shortened(list(map(self._event, span.events)))
        masked = {"name": self._masked_name(span.name), "error": span.error and self._mask.text(span.error)}
        return vars(span) | masked | {"attributes": attributes, "events": []}, large

    def _pack_log_event(self, event: LogEvent) -> tuple[Json, Json]:
        fields, large = self._pack_attributes(event.fields)
        # `end_ns` is what the expiry of traces without a model call looks for.
        return vars(event) | {"fields": fields, "end_ns": event.at_ns}, large

    def _pack_attributes(self, attributes: Json) -> tuple[Json, Json]:
        """Those that stay in the record, masked, and the pieces of the rest."""
        small, large = dict[str, Any](), dict[str, Any]()
        entries: dict[str, Json] = defaultdict(dict)
        for key, value in attributes.items():
            if key in (_EVENTS, _ENTRIES) or value is None:
                continue
            if index := _INDEX.search(key):
                entries[key[: index.end()]][key[index.end() :]] = value
                continue
            text = dumps(value) if isinstance(value, (list, dict)) else value
            if key in HISTORIES or (isinstance(text, (str, bytes)) and len(text) >= _LONG):
                large[key] = self._cut(key, value)
            else:
                small[key] = value
        if entries:
            large[_ENTRIES] = self._as_lists({entry: self._entry(fields) for entry, fields in entries.items()})
        return self._masked(small), large

    def _as_lists(self, entries: dict[str, int]) -> Json:
        """`{"a.0.": 7, "a.1.": 8}` becomes `{"a": [7, 8]}`, which can be shortened. Entries after a gap stay as they are."""
        lists: Json = {}
        for name in [entry.removesuffix(".0.") for entry in entries if entry.endswith(".0.")]:
            listed = takewhile(entries.__contains__, (f"{name}.{index}." for index in count()))
            lists[name] = self._shortened(list(map(entries.pop, listed)))
        return lists | entries

    def _masked(self, attributes: Json) -> Json:
        """Most attributes have the value that they had in an earlier span."""
        new = {key: value for key, value in attributes.items() if self._harmless.get(key) != value}
        masked = masked_attributes(self._mask, new) if new else new
        if masked is new:
            self._harmless |= new
        return attributes | masked

    def _entry(self, fields: Json) -> int:
        if (number := self._number(dumps(fields), _ENTRIES)) not in self._given:
            self._add(number, dumps(masked_attributes(self._mask, fields)))
        return number

    def _event(self, event: tuple[str, Json]) -> int:
        if (number := self._number(dumps(event), _EVENTS)) not in self._given:
            name, fields = event
            self._add(number, dumps((name, masked_attributes(self._mask, fields))))
        return number

    def _cut(self, key: str, value: Any) -> Any:
        if key in HISTORIES:
            text = value.encode("utf-8", "replace") if isinstance(value, str) else dumps(value)
            try:
                if text.startswith(b"["):
                    return self._items(text, None)
                return {
                    field: self._items(bytes(inner), field) if _is_list(inner) else self._piece(inner, field)
                    for field, inner in read_fields(text).items()
                }
            except msgspec.DecodeError:  # plain text, or JSON that an attribute limit cut short
                pass
        if (number := self._number(dumps(value), key)) not in self._given:
            self._add(number, dumps(masked_attributes(self._mask, {key: value})[key]))
        return number

    def _items(self, array: bytes, field: str | None) -> list[int]:
        """What the trace's last such list began with is not read again."""
        opening, numbers = self._histories.get((self._trace, field), (b"", []))
        if numbers and array.startswith(opening) and array.startswith(b",", len(opening)):
            added = read_items(b"[0" + array[len(opening) :])[1:]
        else:
            numbers, added = [], read_items(array)
        numbers = self._shortened(numbers + [self._piece(item, field) for item in added])
        self._histories[self._trace, field] = memoryview(array.rstrip())[:-1], numbers
        return numbers

    def _shortened(self, numbers: list[int]) -> list[int]:
        """Or the lists alone would grow with the square of a run's length."""
        while len(numbers) > _LONGEST_LIST:
            text = dumps({LISTED_PIECES: numbers[:_LONGEST_LIST]})
            if (start := self._number(text, _START)) not in self._given:
                self._add(start, text)
            numbers = [-start, *numbers[_LONGEST_LIST:]]
        return numbers

    def _piece(self, text: Any, field: str | None) -> int:
        if (number := self._number(text, field)) not in self._given:
            self._add(number, self._mask.piece(bytes(text), field))
        return number

    def _number(self, text: Any, field: str | None) -> int:
        digest = sha256(self._trace + (field or "").encode("utf-8", "replace"))
        digest.update(text)
        return int.from_bytes(digest.digest()[:7])

    def _add(self, number: int, text: bytes) -> None:
        self._given.add(number)
        self._new[number] = text


def _is_list(text: Any) -> bool:
    return memoryview(text)[:1] == b"["


def runs_of(trace: Contents) -> dict[str, list[Record]]:
    """The runs that a trace's spans make so far."""
    spans = with_log_events(_unpacked(trace))
    try:
        drafts = read_trace(spans, Supplied(Redactor()))
    except Exception as error:  # it must not stop the fold
        trace_id = spans[0].trace_id
        report_once((runs_of, trace_id), f"the spans of trace {trace_id} could not be read as a run ({error!r}).")
        return {}
    return {draft.run_id: list(_flagged(draft.records)) for draft in drafts}


def superseded(session: "Session", traced: ByRun) -> list[str]:
    """Stored runs of these traces whose every call a later span has claimed for a run that Runback's own spans name."""
    starts = (records[0].event for records in traced.values())
    unnamed = {run_id_of(start.trace) for start in starts if isinstance(start, Started)} - traced.keys()
    return [
        run_id
        for run_id, stored in session.read_contents(sorted(unnamed)).items()
        if any(isinstance(event, Started) and event.from_spans for event in stored.events.values())
    ]


def _flagged(records: Iterable[Record]) -> Iterator[Record]:
    for event, pieces in records:
        yield Record(replace(event, from_spans=True, imported_at=None) if isinstance(event, Started) else event, pieces)


def _unpacked(trace: Contents) -> Iterator[Span | LogEvent]:
    @cache
    def piece(number: int) -> Any:
        text = trace.pieces.get(number, b"null")
        try:
            return loads(text)
        except (ValueError, RecursionError):  # such as an integer too long for Python
            return text.decode("utf-8", "replace")

    def whole(shape: Any) -> Any:
        if isinstance(shape, dict):
            return {field: whole(inner) for field, inner in shape.items()}
        return list(map(piece, in_full(shape))) if isinstance(shape, list) else piece(shape)

    def in_full(numbers: list[int]) -> Iterable[int]:
        ends = []
        while numbers and numbers[0] < 0 and (start := as_object(piece(-numbers[0])).get(LISTED_PIECES)):
            ends.append(numbers[1:])
            numbers = start
        return chain(numbers, *reversed(ends))

    for event in trace.events.values():
        if not isinstance(event, Spanned):
            continue
        outline, large = event.span, whole(event.large)
        for name, held in as_object(large.pop(_ENTRIES, None)).items():
            entries = (
                ((f"{name}.{n}.", fields) for n, fields in enumerate(held))
                if isinstance(held, list)
                else [(name, held)]
            )
            large |= {entry + field: value for entry, fields in entries for field, value in as_object(fields).items()}
        if "fields" in outline:
            yield LogEvent(**without(outline, "end_ns") | {"fields": outline["fields"] | large})
        else:
            events = outline["events"] + [pair for pair in large.pop(_EVENTS, []) if isinstance(pair, list)]
            yield Span(**outline | {"attributes": outline["attributes"] | large, "events": events})
