"""Bedrock's binary event stream.

A frame is its length, its headers' length, a checksum of those two, the headers, a payload, and a checksum of it all.
"""

import base64
import struct
from collections.abc import Iterator
from zlib import crc32

from ...jsontext import Json, dumps, loads
from .events import read_events, write_events

CONTENT_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")
_CHECKSUM = struct.Struct(">I")
_TEXT = 7
# The size of a header's value by its type, for those that do not begin with their length.
_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


def is_framed(body: bytes, content_type: str) -> bool:
    return body.startswith(b"\0") and "vnd.amazon.eventstream" in content_type


def wrapped_events(body: bytes) -> str:
    """The server-sent events that the frames hold, as Anthropic's API has them on Bedrock."""
    events: list[str] = []
    for _, text in _frames(body):
        payload = loads(text) if text else None
        if not payload:
            continue
        failure = b'{"type":"error","error":%b}' % text
        event = base64.b64decode(payload["bytes"]) if "bytes" in payload else failure
        events.append(f"event: {loads(event).get('type')}\ndata: {event.decode()}\n\n")
    return "".join(events)


def named_events(body: bytes) -> str:
    """Server-sent events that hold each payload under its frame's name, as boto3 gives them."""
    return write_events(_named(headers, payload) for headers, payload in _frames(body))


def _named(headers: dict[str, str], payload: bytes) -> Json:
    if code := headers.get(":error-code"):
        return {f"{code.removesuffix('Exception')}Exception": {"message": headers.get(":error-message")}}
    return {headers.get(":event-type") or headers.get(":exception-type", ""): loads(payload or b"{}")}


def framed(events: str) -> bytes:
    """The frames that `named_events` makes this text of."""
    return b"".join(_frame(name, payload) for event in read_events(events) for name, payload in event.items())


def _frames(body: bytes) -> Iterator[tuple[dict[str, str], bytes]]:
    """Up to the first that is cut off or damaged, where a client stops too."""
    start = 0
    while start + _PRELUDE.size <= len(body):
        length, headers_length, _ = _PRELUDE.unpack_from(body, start)
        frame = body[start : start + length]
        checked, checksum = frame[: -_CHECKSUM.size], frame[-_CHECKSUM.size :]
        if len(checked) < _PRELUDE.size or _CHECKSUM.pack(crc32(checked)) != checksum:
            return
        payload_start = _PRELUDE.size + headers_length
        yield _read_headers(checked[_PRELUDE.size : payload_start]), checked[payload_start:]
        start += length


def _read_headers(data: bytes) -> dict[str, str]:
    headers: dict[str, str] = {}
    at = 0
    while at < len(data):
        name = data[at + 1 : at + 1 + data[at]]
        at += 1 + len(name)
        kind = data[at]
        start = at + (1 if kind in _SIZES else 3)
        at = start + (_SIZES[kind] if kind in _SIZES else int.from_bytes(data[at + 1 : start]))
        if kind == _TEXT:
            headers[name.decode()] = data[start:at].decode()
    return headers


def _frame(name: str, payload: Json) -> bytes:
    kind = "exception" if name.endswith("Exception") else "event"
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(_header(key.encode(), value.encode()) for key, value in fields.items())
    text = dumps(payload)
    lengths = (_PRELUDE.size + len(headers) + len(text) + _CHECKSUM.size, len(headers))
    checked = _PRELUDE.pack(*lengths, crc32(struct.pack(">II", *lengths))) + headers + text
    return checked + _CHECKSUM.pack(crc32(checked))


def _header(name: bytes, value: bytes) -> bytes:
    return bytes([len(name)]) + name + struct.pack(">BH", _TEXT, len(value)) + value
