"""A span, whichever file or protocol brought it, and the log events that complete one."""

import base64
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ....runs.records import LATEST
from ....wire.errors import BadRecord
from ....wire.jsontext import Json

DROPPED_EVENTS = "otel.dropped_events_count"  # as formats without such a field have it, among the attributes

_T = TypeVar("_T")
_HEX = re.compile(r"[0-9a-fA-F]+")


@dataclass
class Span:
    trace_id: str
    span_id: str
    parent_id: str
    name: str
    scope: str
    service: str | None
    start_ns: int
    end_ns: int
    attributes: Json
    error: str | None = None
    events: list[tuple[str, Json]] = field(default_factory=list)

    @property
    def ms(self) -> float:
        return max(self.end_ns - self.start_ns, 0) / 1e6


@dataclass
class LogEvent:
    """An event of a span that was sent apart from it, as a log record."""

    trace_id: str
    span_id: str
    name: str
    at_ns: int
    number: int  # among its span's events of the same time, since JavaScript's clock counts only milliseconds
    fields: Json


def with_log_events(parts: Iterable[Span | LogEvent]) -> list[Span]:
    """Each span once, with its log events among its own. Exporters repeat what they are not sure has arrived."""
    spans: dict[str, Span] = {}
    logged: dict[str, dict[tuple[int, int, str], Json]] = defaultdict(dict)
    for part in parts:
        if isinstance(part, Span):
            spans[part.span_id] = part
        else:
            logged[part.span_id][part.at_ns, part.number, part.name] = part.fields
    for span_id in logged.keys() & spans.keys():
        events = [(name, fields) for (_, _, name), fields in sorted(logged[span_id].items())]
        spans[span_id] = replace(spans[span_id], events=spans[span_id].events + events)
    return list(spans.values())


def read_or_fault(what: str, read: Callable[..., _T], *given: Any) -> _T | BadRecord:
    """So that one bad span costs that span alone."""
    try:
        return read(*given)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        cause = f"it lacks the field {error}" if isinstance(error, KeyError) else error
        return BadRecord(f"{what} cannot be read ({cause})")


def read_id(given: bytes | str, size: int) -> str:
    """An id in hex, from bytes, from base64, or from hex, whose leading zeros Jaeger and Tempo may leave out."""
    if isinstance(given, bytes):
        data = given
    elif _HEX.fullmatch(digits := given.removeprefix("0x")):
        data = int(digits, 16).to_bytes(size) if len(digits) <= 2 * size else b""
    else:
        try:
            data = base64.b64decode(given)
        except ValueError:
            data = b""
    if len(data) != size:
        raise ValueError(f"{given[:40]!r} is not an id of {size} bytes")
    return data.hex()


def checked_time(nanoseconds: int) -> int:
    if not 0 <= nanoseconds < LATEST * 1000:
        raise ValueError(f"{nanoseconds} is no time in nanoseconds")
    return nanoseconds
