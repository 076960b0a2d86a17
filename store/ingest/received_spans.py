"""Spans that arrive over OTLP, as records. They are kept, so that one which comes late completes its run.

Every call's span repeats the history, so long values are cut into pieces named by their content. Each is then masked
and stored once, whichever request or process brings it.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace

from ...runs.pieces import read_fields, read_items
from ...runs.records import Record, Spanned, Started, trace_key
from ...tracer.masking.redactor import Redactor
from ...tracer.never_raise import report_once
from ...wire.jsontext import Json, dumps, loads, readable
from ..contents import Contents
from ..importers.drafts import Supplied
from ..importers.traces.conventions import HISTORIES, is_model_call
from ..importers.traces.runs import OUTER_ATTRIBUTES, read_trace
from ..importers.traces.span import Span

_LONG = 500
_REMEMBERED_PIECES = 100_000


class SpanPacker:
    """It leaves out pieces that it has given before, so call `forget` if records that it gave were lost."""

    def __init__(self, mask: Redactor) -> None:
        self._mask, self._given = mask, set[int]()
        self._trace, self._new = b"", dict[int, bytes]()
        self._last = b"", b"", list[int]()

    def forget(self) -> None:
        self._given.clear()
        self._last = b"", b"", []

    def pack(self, span: Span) -> Record:
        if len(self._given) > _REMEMBERED_PIECES:
            self.forget()
        self._trace, self._new = span.trace_id.encode(), {}
        attributes, events, large = span.attributes, span.events, dict[str, Any]()
        if is_model_call(attributes):
            large = {
                key: self._cut(key, value)
                for key, value in attributes.items()
                if key in HISTORIES or (isinstance(value, str) and len(value) >= _LONG)
            }
            attributes = {key: value for key, value in attributes.items() if key not in large}
        else:
            attributes, events = {key: attributes[key] for key in OUTER_ATTRIBUTES if key in attributes}, []
        masked = {
            "name": self._mask.text(span.name),
            "error": span.error and self._mask.text(span.error),
            "attributes": self._masked(attributes),
            "events": [(name, self._masked(fields)) for name, fields in events],
        }
        return Record(Spanned(run=trace_key(span.trace_id), span=vars(span) | masked, large=large), self._new)

    def _cut(self, key: str, value: Any) -> Any:
        if key in HISTORIES:
            text = value.encode("utf-8", "replace") if isinstance(value, str) else dumps(value)
            try:
                if text.startswith(b"["):
                    return self._history(text)
                return {
                    field: self._items(inner, field) if memoryview(inner)[:1] == b"[" else self._piece(inner, field)
                    for field, inner in read_fields(text).items()
                }
            except msgspec.DecodeError:  # plain text, or JSON that an attribute limit cut short
                pass
        if (number := self._number(text := dumps(value), key)) not in self._given:
            self._add(number, text if (masked := self._masked({key: value})[key]) is value else dumps(masked))
        return number

    def _history(self, text: bytes) -> list[int]:
        """What the trace's last history began with is not read again."""
        trace, opening, numbers = self._last
        if trace == self._trace and numbers and text.startswith(opening) and text[len(opening) :][:1] == b",":
            numbers = numbers + self._items(b"[0" + text[len(opening) :], skip=1)
        else:
            numbers = self._items(text)
        self._last = self._trace, text.rstrip()[:-1], numbers
        return numbers

    def _items(self, array: Any, field: str | None = None, skip: int = 0) -> list[int]:
        return [self._piece(item, field) for item in read_items(array)[skip:]]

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

    def _masked(self, attributes: Json) -> Json:
        if self._mask.piece(text := dumps(attributes)) is text:
            return attributes
        # A flattened attribute is masked as the field that its name ends in, which keeps a signature whole.
        return {key: self._masked_as(key.rpartition(".")[2], value) for key, value in attributes.items()}

    def _masked_as(self, field: str, value: Any) -> Any:
        if isinstance(value, str) and value.startswith(("{", "[")) and field not in ("content", "text", "arguments"):
            with suppress(ValueError):  # JSON in a string is masked by its structure, as a recorded body is
                parsed = loads(value)
                return value if (masked := self._mask.value(parsed)) == parsed else readable(masked)
        return self._mask.value({field: value})[field]


def runs_of(trace: Contents) -> dict[str, list[Record]]:
    """The runs that a trace's spans make so far."""
    spans, supplied = list(_unpacked(trace)), Supplied(Redactor())
    try:
        drafts = read_trace(spans, supplied)
    except Exception:  # one span that cannot be read must not cost the run, or stop the fold
        drafts = _read_or_nothing([span for span in spans if _read_or_nothing([span], supplied) is not None], supplied)
    return {draft.run_id: list(_flagged(draft.records)) for draft in drafts or ()}


def _read_or_nothing(spans: list[Span], supplied: Supplied) -> Any:
    try:
        return read_trace(spans, supplied)
    except Exception as error:
        said = f"a span of trace {spans[0].trace_id} could not be read as a model call ({error!r}), and is in no run."
        report_once((_read_or_nothing, spans[0].trace_id), said)
        return None


def _flagged(records: Iterable[Record]) -> Iterator[Record]:
    for event, pieces in records:
        yield Record(replace(event, from_spans=True, imported_at=None) if isinstance(event, Started) else event, pieces)


def _unpacked(trace: Contents) -> Iterator[Span]:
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
        return list(map(piece, shape)) if isinstance(shape, list) else piece(shape)

    for event in trace.events.values():
        if isinstance(event, Spanned):
            yield Span(**event.span | {"attributes": event.span["attributes"] | whole(event.large)})
