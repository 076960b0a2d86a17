"""Bodies cut into pieces, so that each message, prompt and tool list is stored once per run."""

import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any

import msgspec

from ..wire.dialects import Dialect
from ..wire.jsontext import Json, loads
from ..wire.messages import Message
from .records import Layout
from .splitting import Split, read_items
from .toolsets import Toolset, toolset_of

# Callers move this marker to the newest message on every step, which would store each message twice.
_CACHE_MARKER = re.compile(rb',\s*"cache_control":\s*\{[^{}]*\}|"cache_control":\s*\{[^{}]*\}\s*,\s*')
# A piece that is another piece with some text put in: `+piece,offset,text`.
PATCH = re.compile(rb"\+(-?\d{1,10}),(\d{1,10}),")
_LONG_LIST_BYTES = 1024
_LONG_MESSAGE_BYTES = 2**14
_REMEMBERED_PIECES = 4096
LOST = "[lost with a damaged journal record]"


class _LaidOut(msgspec.Struct, frozen=True):
    digests: list[bytes]
    layout: Layout


def _unmasked(text: bytes, field: str | None) -> bytes:
    return text


class PieceWriter:
    """Numbers one run's pieces, and collects those that its next record must carry."""

    def __init__(self, mask: Callable[[bytes, str | None], bytes] | None = None) -> None:
        self._mask = mask or _unmasked
        self._numbers: dict[bytes, int] = {}
        self._masked: set[int] = set()
        self._messages = self._others = 0
        self._new: dict[int, bytes] = {}
        self._last: _LaidOut | None = None

    def mask_ahead(self, body: Split) -> dict[bytes, bytes]:
        """The long messages that `layout` would mask, by digest. This is the slow part of it, and needs no lock."""
        masked: dict[bytes, bytes] = {}
        for place in range(body.reused, len(body.items)):
            if len(body.items[place]) >= _LONG_MESSAGE_BYTES and body.digests[place] not in self._numbers:
                masked[body.digests[place]] = self._mask(body.items[place], None)
        return masked

    def layout(self, body: Split, masked_ahead: Mapping[bytes, bytes] = {}) -> tuple[Layout, bool]:
        """The body's layout, and whether any of it was masked."""
        if len(self._numbers) > _REMEMBERED_PIECES + 2 * len(body.items):  # a scope that never ends must not grow
            self._numbers = {digest: self._numbers[digest] for digest in body.digests if digest in self._numbers}
            self._masked &= set(self._numbers.values())
            self._last = None
        layout: Layout
        if (last := self._last) and last.digests is body.previous_digests:
            layout, known, changed = last.layout.copy(), body.reused, len(last.digests) - body.reused
        else:
            layout = {key: [] if text is None else self.number(text, key) for key, text in body.fields.items()}
            known = changed = 0
        numbers: list[int] = []
        for place in range(known, len(body.items)):
            item, digest = body.items[place], body.digests[place]
            numbers.append(self._numbers.get(digest) or self._add(item, digest, stored=masked_ahead.get(digest)))
        for key, ranges in layout.items():
            if type(ranges) is list:
                layout[key] = extended(_shortened(ranges, changed) if changed else ranges, numbers)
        if body.items:
            self._last = _LaidOut(body.digests, layout)
        return layout, bool(self._masked) and self._holds_masked(layout)

    def _holds_masked(self, layout: Layout) -> bool:
        for at in layout.values():
            for numbers in [(at,)] if isinstance(at, int) else spans(at):
                if not self._masked.isdisjoint(numbers):
                    return True
        return False

    def number(self, text: bytes, field: str | None = None) -> int:
        # The field's name decides how its value is masked, so it is part of the piece's identity.
        digest = sha256(text + field.encode("utf-8", "replace") if field else text).digest()
        return self._numbers.get(digest) or self._add(text, digest, field)

    def message(self, text: bytes) -> tuple[int, bool]:
        """A message that is known to be new: its number, and whether it was masked."""
        number = self._add(text, b"")
        return number, number in self._masked

    def reply(self, text: bytes) -> int:
        """A piece that is stored as it is, and not looked for again."""
        return self._store(text, is_message=False)

    def take_new(self) -> dict[int, bytes]:
        new, self._new = self._new, {}
        return new

    def release(self) -> None:
        """Lets go of the last request, which only makes the next one quicker to lay out."""
        self._last = None

    def forget(self) -> None:
        """After a record was lost: every piece is written again when it is next used."""
        self._numbers.clear()
        self._masked.clear()
        self._last = None

    def _add(self, text: bytes, digest: bytes, field: str | None = None, stored: bytes | None = None) -> int:
        stored = stored or self._mask(text, field)
        is_message = field is None
        if stored is text and is_message and (marker := _find_cache_marker(text)):
            unmarked = text[: marker.start()] + text[marker.end() :]
            its_digest = sha256(unmarked).digest()
            bare = self._numbers.get(its_digest) or self._add(unmarked, its_digest, stored=unmarked)
            if bare not in self._masked:
                text = stored = b"+%d,%d,%b" % (bare, marker.start(), marker[0])
                is_message = False
        elif stored is text and not is_message and (end := _end_of_long_first_item(text)):
            fixed = self._store(text[:end] + b"]", is_message=False)
            text = stored = b"+%d,%d,%b" % (fixed, end, text[end:-1])
        self._numbers[digest] = number = self._store(stored, is_message=is_message)
        if stored is not text:
            self._masked.add(number)
        return number

    def _store(self, text: bytes, *, is_message: bool) -> int:
        """Messages count up from 1 and all else down from -1, so that a growing history stays one range."""
        if is_message:
            number = self._messages = self._messages + 1
        else:
            number = self._others = self._others - 1
        self._new[number] = text
        return number


def _find_cache_marker(text: bytes) -> re.Match[bytes] | None:
    name = text.find(b'"cache_control"')
    if name < 0:
        return None
    return _CACHE_MARKER.search(text, max(text.rfind(b",", 0, name), 0))  # the pattern is slow over a screenshot


def _end_of_long_first_item(text: bytes) -> int | None:
    """For a list that is mostly its first item. A long prompt is often followed by a short block that varies."""
    if len(text) < _LONG_LIST_BYTES or not (text.startswith(b"[{") and text.endswith(b"]")):
        return None
    try:
        first, *rest = read_items(text)
    except msgspec.DecodeError:  # a lone surrogate
        return None
    return 1 + len(first) if rest and 4 * len(first) > 3 * len(text) else None


def patched_piece(text: bytes) -> int | None:
    """The piece that this one is a patch on."""
    patch = PATCH.match(text)
    return int(patch[1]) if patch else None


def extended(ranges: list[int], numbers: list[int]) -> list[int]:
    ranges = ranges.copy()
    for number in numbers:
        if ranges and number == ranges[-1] + 1:
            ranges[-1] = number
        else:
            ranges += (number, number)
    return ranges


def _shortened(ranges: list[int], count: int) -> list[int]:
    """The ranges without their last `count` numbers."""
    ranges = ranges.copy()
    for _ in range(count):
        if ranges[-2] == ranges[-1]:
            del ranges[-2:]
        else:
            ranges[-1] -= 1
    return ranges


def spans(ranges: list[int]) -> list[range]:
    if len(ranges) == 2:  # nearly every history
        return [range(ranges[0], ranges[1] + 1)]
    return [range(first, last + 1) for first, last in zip(ranges[::2], ranges[1::2], strict=False)]


class Pieces:
    """One run's pieces, each parsed once and shared by every step that uses it."""

    def __init__(self, texts: Mapping[int, bytes]) -> None:
        self._values: dict[int, Any] = {}
        self._whole: dict[int, int] = {}
        self._read: dict[tuple[Dialect, int], Message] = {}
        self._bare: dict[int, int] = {}
        self._toolsets: dict[object, Toolset] = {}
        patched: dict[int, bytes] = {}
        for number in sorted(texts, key=abs):
            text = texts[number]
            if patch := PATCH.match(text):
                base, offset = int(patch[1]), int(patch[2])
                bare = patched.get(base) or texts.get(base)
                if bare is None:
                    continue
                text = patched[number] = bare[:offset] + text[patch.end() :] + bare[offset:]
                self._bare[number] = self._bare.get(base, base)
            try:
                self._values[number] = value = loads(text)
            except (ValueError, RecursionError):
                continue
            if number not in patched and isinstance(value, dict):
                self._whole[id(value)] = number
        self._listed_numbers = [number for number in self._values if number > 0]
        self.listed = [self._values[number] for number in self._listed_numbers]  # the messages, in order

    @property
    def values(self) -> dict[int, Any]:
        return self._values

    def value(self, number: int) -> Any:
        return self._values.get(number, LOST)

    def history(self, ranges: list[int], last: int | None = None) -> list[Any]:
        """The messages in `ranges`, or the `last` of them."""
        wanted: list[range] = []
        for span in reversed(spans(ranges)):
            wanted.append(span if last is None else span[-last:])
            if last is not None and (last := last - len(wanted[-1])) == 0:
                break
        history: list[Any] = []
        for span in reversed(wanted):
            places = self.places(span)
            if len(places) == len(span):
                history += self.listed[places.start : places.stop]
            else:
                history += (self._values.get(number, {"role": "user", "content": LOST}) for number in span)
        return history

    def body(self, layout: Layout, last: int | None = None) -> Json:
        return {key: self.value(at) if isinstance(at, int) else self.history(at, last) for key, at in layout.items()}

    def lacks(self, layout: Layout) -> bool:
        for at in layout.values():
            if isinstance(at, int):
                if at not in self._values:
                    return True
                continue
            for span in spans(at):
                if len(self.places(span)) < len(span) and (span.start > 0 or not self._values.keys() >= set(span)):
                    return True
        return False

    def places(self, span: range) -> range:
        """Where in `listed` these pieces are. It is shorter than `span` if some are lost, or are no messages."""
        start = bisect_left(self._listed_numbers, span.start)
        return range(start, bisect_left(self._listed_numbers, span.stop, start))

    def without_cache_marks(self, ranges: list[int]) -> list[int]:
        """The same history by its messages' own numbers, wherever a cache mark stands."""
        if not self._bare:
            return ranges
        merged: list[int] = []
        for span in spans(ranges):
            for first, last in (
                [(span.start, span.stop - 1)] if span.start > 0 else ((self._bare.get(n, n),) * 2 for n in span)
            ):
                if merged and first == merged[-1] + 1:
                    merged[-1] = last
                else:
                    merged += (first, last)
        return merged

    def read(self, dialect: Dialect, message: Any) -> Message:
        """`dialect.read_message`, done once for each piece however many steps send it."""
        if (number := self._whole.get(id(message))) is None:
            return dialect.read_message(message)
        if (read := self._read.get((dialect, number))) is None:
            read = self._read[dialect, number] = dialect.read_message(message)
        return read

    def toolset(self, dialect: Dialect, layout: Layout) -> Toolset:
        places = {field: at for field in dialect.tool_fields if isinstance(at := layout.get(field), int)}
        key = dialect, *places.items()
        if key not in self._toolsets:
            self._toolsets[key] = toolset_of(dialect, {field: self.value(at) for field, at in places.items()})
        return self._toolsets[key]

    def number_of(self, message: Any) -> int | None:
        """The piece whose text is exactly this message, if it came from one."""
        return self._whole.get(id(message))
