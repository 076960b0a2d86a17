"""Cutting a request's JSON into its fields and messages, without parsing again what the request before it had."""

from hashlib import sha256
from typing import Any

import msgspec

from ..wire.jsontext import Json, dumps, loads

read_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
read_items = msgspec.json.Decoder(list[msgspec.Raw]).decode

# How many of a history's last messages may have changed in the next request, as they do when a cache mark moves on.
_CHANGED_MESSAGES = (0, 1, 4, 16)
_DIGEST_BYTES = 32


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
