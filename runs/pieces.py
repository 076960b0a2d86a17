"""Bodies cut into pieces, so that each message, prompt and tool list is stored once per run."""

import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any

import msgspec

from ..wire.dialects import Dialect
from ..wire.jsontext import Json, dumps, loads
from ..wire.messages import Message
from .records import Layout
from .toolsets import Toolset, toolset_of

read_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
read_items = msgspec.json.Decoder(list[msgspec.Raw]).decode

# Callers move this marker to the newest message on every step, which would store each message twice.
_CACHE_MARKER = re.compile(rb',\s*"cache_control":\s*\{[^{}]*\}|"cache_control":\s*\{[^{}]*\}\s*,\s*')
# A piece that is another piece with some text put in: `+piece,offset,text`.
PATCH = re.compile(rb"\+(-?\d{1,10}),(\d{1,10}),")
# How many of a history's last messages may have changed in the next request, as they do when a cache mark moves on.
_CHANGED_MESSAGES = (0, 1, 4, 16)
_DIGEST_BYTES = 32
_LONG_LIST_BYTES = 1024
_LONG_MESSAGE_BYTES = 2**14
_REMEMBERED_PIECES = 4096
LOST = "[lost with a damaged journal record]"


class Split(msgspec.Struct, frozen=True):
    fields: dict[str, bytes | None]  # in order; `None` stands where the history is
    items: list[bytes]
    digests: list[bytes]
    repeats: dict[bytes, int]
    history_key: str = ""
    text: bytes = b""  # the whole body, if the next one can be compared with it
    closing: bytes = b""  # what follows its last message
    reused: int = 0  # how many of the items were taken over from the previous body
    previous_digests: list[bytes] | None = None  # that body's own list, by which it is known again


def split(body: bytes, history_key: str, previous: Split | None = None) -> Split:
    """Cuts a JSON object into its fields and messages. What it shares with `previous` is not parsed again."""
    if previous and previous.text and previous.history_key == history_key and body.endswith(previous.closing):
        try:
            if continued := _continued(previous, body):
                return continued
        except msgspec.DecodeError:  # more changed than the history
            pass
    try:
        return _split_all(body, history_key)
    except msgspec.DecodeError:  # a lone surrogate; anything that is not JSON fails again here
        return split_value(loads(body), history_key)


def split_value(body: Json, history_key: str, start: Split | None = None) -> Split:
    """`start` is the split of a body whose history this one's is known to begin with."""
    history, start = body.get(history_key), start or Split({}, [], [], {})
    listed = isinstance(history, list)
    items = [dumps(item) for item in history[len(start.items) :]] if listed else []
    fields = {key: None if listed and key == history_key else dumps(value) for key, value in body.items()}
    digests, repeats = _digests(items, start.repeats.copy())
    whole = fields, start.items + items, start.digests + digests, repeats
    if start.items and list(fields.items()) == list(start.fields.items()):
        return Split(*whole, reused=len(start.items), previous_digests=start.digests)
    return Split(*whole)


def _split_all(body: bytes, history_key: str) -> Split:
    fields: dict[str, Any] = {key: bytes(value) for key, value in read_fields(body).items()}
    array = fields.get(history_key, b"")
    if not array.startswith(b"["):
        return Split(fields, [], [], {})
    fields[history_key] = None
    items = [bytes(item) for item in read_items(array)]
    start = body.find(array)
    if not items or body.find(array, start + 1) >= 0:
        return Split(fields, items, *_digests(items, {}))
    cut = start + len(array) - 1
    return Split(fields, items, *_digests(items, {}), history_key, body, body[cut:])


def _continued(previous: Split, body: bytes) -> Split | None:
    """The split of a body that ends as `previous` does, if it also begins with nearly all the same messages."""
    end = len(body) - len(previous.closing)
    for changed in _CHANGED_MESSAGES:
        kept = len(previous.items) - changed
        if kept < 1:
            return None
        start = _end_of_messages(previous, kept)
        if body.startswith(memoryview(previous.text)[:start], 0, end):
            break
    else:
        return None
    repeats = previous.repeats.copy()
    for digest in reversed(previous.digests[kept:]):
        if len(digest) > _DIGEST_BYTES:  # it has a count, so it is a repeat
            repeats[digest[:_DIGEST_BYTES]] -= 1
        else:
            del repeats[digest]
    added = list(map(bytes, read_items(b"[0%b]" % body[start:end])[1:]))
    digests, repeats = _digests(added, repeats)
    return Split(
        previous.fields,
        _spliced(previous.items, kept, added),
        _spliced(previous.digests, kept, digests),
        repeats,
        previous.history_key,
        body,
        previous.closing,
        reused=kept,
        previous_digests=previous.digests,
    )


def _spliced(old: list[bytes], kept: int, added: list[bytes]) -> list[bytes]:
    """`old[:kept] + added`, with one copy of a long list where that makes two."""
    new = old[:kept]
    new += added
    return new


def _end_of_messages(split: Split, count: int) -> int:
    """Where in the body its first `count` messages end."""
    end = len(split.text) - len(split.closing)
    for item in reversed(split.items[count:]):
        end = split.text.rindex(b",", 0, split.text.rindex(item, 0, end))
    return end


def _digests(texts: list[bytes], repeats: dict[bytes, int]) -> tuple[list[bytes], dict[bytes, int]]:
    """A message that a history repeats is a new piece each time, or the history would not be one range."""
    digests: list[bytes] = []
    for text in texts:
        digest = sha256(text).digest()
        seen = repeats[digest] = repeats.get(digest, -1) + 1
        digests.append(b"%b%d" % (digest, seen) if seen else digest)
    return digests, repeats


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
