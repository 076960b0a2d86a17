"""A record as one line of a journal.

    RS  checksum  SPACE  event  [TAB number:piece]…  LF

JSON holds no raw control characters, so pieces need no escaping, and a damaged line never spoils its neighbours.
"""

import base64
import zlib
from collections.abc import Callable
from contextlib import suppress

from ...runs.records import Event, Received, Record, event_text, read_event

_TAB, _LF, _CR = b"\t\n\r"
_FLATTEN = bytes.maketrans(b"\t\n\r", b"   ")
# Streams are mostly repetition, and a long reply is stored again when it is sent back.
_DEFLATE_REPLIES_FROM = 1024


def pack(record: Record) -> bytes:
    parts = [event_text(record.event)]
    for number, text in record.pieces.items():
        is_flat = _LF not in text and _TAB not in text and _CR not in text
        parts.append(b"%d:%b" % (number, text if is_flat else text.translate(_FLATTEN)))
    payload = b"\t".join(parts)
    if len(payload) >= _DEFLATE_REPLIES_FROM and type(record.event) is Received:
        payload = min(payload, _deflated(payload), key=len)
    return b"\x1e%08x %b\n" % (zlib.crc32(payload), payload)


def as_text(line: bytes) -> str:
    """One line as a log record's body, which must be UTF-8 even where a provider's bytes were not."""
    try:
        return line.decode()
    except UnicodeDecodeError:
        if not _is_whole(line):
            return line.decode(errors="replace")
        payload = _deflated(line[9:])
        return f"{zlib.crc32(payload):08x} {payload.decode()}"


def _deflated(payload: bytes) -> bytes:
    return b"z" + base64.b64encode(zlib.compress(payload, 1))


def _is_whole(line: bytes) -> bool:
    return b"%08x " % zlib.crc32(memoryview(line)[9:]) == line[:9]


def unpack(line: bytes, most_bytes: int = 0, read: Callable[[bytes], Event] = read_event) -> Record:
    """One line, without its RS and LF. Raises ValueError for a damaged one."""
    payload = line[9:]
    if not _is_whole(line):
        raise ValueError("its checksum does not match")
    if payload.startswith(b"z"):
        inflater = zlib.decompressobj()
        with suppress(zlib.error):
            payload = inflater.decompress(base64.b64decode(payload[1:]), most_bytes)
        if not inflater.eof:
            raise ValueError("it cannot be decompressed within the limit")
    event, *pieces = payload.split(b"\t")
    texts: dict[int, bytes] = {}
    for piece in pieces:
        number, _, text = piece.partition(b":")
        texts[int(number)] = text
    return Record(read(event), texts)
