"""Traces made of spans."""

from collections.abc import Iterator
from typing import Any

from ....wire.errors import BadRecord
from ..drafts import Draft, Supplied
from ..spread import SpreadFormat
from . import console, jaeger, otlp
from .runs import read_trace
from .span import LogEvent, Span, with_log_events

__all__ = ["TRACE_FORMATS", "LogEvent", "Span", "read_trace"]

_READERS = (otlp, jaeger, console)


def _recognises(value: Any) -> bool:
    return any(reader.is_export(value) for reader in _READERS)


def _parts(value: Any) -> Iterator[tuple[str, Span | LogEvent] | BadRecord]:
    reader = next(reader for reader in _READERS if reader.is_export(value))
    for part in reader.read_export(value):
        yield part if isinstance(part, BadRecord) else (part.trace_id, part)


def _read(parts: list[Span | LogEvent], supplied: Supplied) -> list[Draft]:
    if not (spans := with_log_events(parts)):
        raise BadRecord("it has log events but no spans. Import the file of its spans in the same command")
    return read_trace(spans, supplied)


# One format, so that files of different kinds can each hold part of a trace.
TRACE_FORMATS: list[SpreadFormat[Any]] = [SpreadFormat(_recognises, _parts, _read)]
