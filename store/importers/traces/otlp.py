"""The spans and log events of an OTLP export: a protobuf message, or a `JsonMessage` that stands for one."""

import base64
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ....wire.errors import BadRecord
from ....wire.jsontext import Json, as_object, as_text
from .attributes import parsed
from .otlp_json import JsonMessage, spellings
from .span import DROPPED_EVENTS, LogEvent, Span, checked_time, read_id, read_or_fault

_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")
_EXPORT_FIELDS = (*spellings("resource_spans"), *spellings("resource_logs"))


def is_export(value: Any) -> bool:
    export = _unwrapped(value)
    if "batches" in export:  # a common word
        return isinstance(batches := export["batches"], list) and all(map(_is_batch, batches[:1]))
    return any(name in export for name in _EXPORT_FIELDS)


def _is_batch(value: Any) -> bool:
    return any(name in as_object(value) for name in ("resource", *spellings("scope_spans")))


def _unwrapped(value: Any) -> Json:
    """Tempo's API v2 has the export under `trace`, and Jaeger's v3 under `result`."""
    fields = as_object(value)
    return as_object(fields.get("trace")) or as_object(fields.get("result")) or fields


def read_export(value: Any) -> Iterator[Span | LogEvent | BadRecord]:
    """What a file's document holds."""
    export = JsonMessage(_unwrapped(value))
    yield from read_spans(export)
    yield from read_log_events(export)


def read_spans(export: Any) -> Iterator[Span | BadRecord]:
    number = 0
    for resource in export.resource_spans:
        service = as_text(read_attributes(resource.resource.attributes).get("service.name")) or None
        for scoped in resource.scope_spans:
            scope = scoped.scope.name
            for span in scoped.spans:
                number += 1
                yield read_or_fault(f"span {number}", _span, span, scope, service)


def _span(span: Any, scope: str, service: str | None) -> Span:
    status, parent_id, attributes = span.status, span.parent_span_id, read_attributes(span.attributes)
    if dropped := span.dropped_events_count:
        attributes[DROPPED_EVENTS] = dropped
    return Span(
        trace_id=read_id(span.trace_id, 16),
        span_id=read_id(span.span_id, 8),
        parent_id=read_id(parent_id, 8) if parent_id else "",
        name=span.name,
        scope=scope,
        service=service,
        start_ns=checked_time(span.start_time_unix_nano),
        end_ns=checked_time(span.end_time_unix_nano),
        attributes=attributes,
        error=(status.message or "error") if status.code in _ERROR_CODES else None,
        events=[(event.name, read_attributes(event.attributes)) for event in span.events],
    )


def read_log_events(export: Any) -> Iterator[LogEvent | BadRecord]:
    """The GenAI events among an export's log records."""
    records = (r for resource in export.resource_logs for scoped in resource.scope_logs for r in scoped.log_records)
    simultaneous = Counter[tuple[str, int]]()
    for number, record in enumerate(records, 1):
        if found := read_or_fault(f"log record {number}", _log_event, record, simultaneous):
            yield found


def _log_event(record: Any, simultaneous: Counter[tuple[str, int]]) -> LogEvent | None:
    attributes = read_attributes(record.attributes)
    # Before version 1.5 of the protocol, an event's name was an attribute.
    name = as_text(attributes.pop("event.name", None)) or getattr(record, "event_name", "")
    if not name.startswith("gen_ai."):
        return None
    if not record.span_id:
        raise ValueError(f"its {name} event names no span")
    span_id = read_id(record.span_id, 8)
    at_ns = checked_time(record.time_unix_nano or record.observed_time_unix_nano)
    simultaneous[span_id, at_ns] += 1
    fields = attributes | as_object(parsed(_value(record.body)))
    return LogEvent(read_id(record.trace_id, 16), span_id, name, at_ns, simultaneous[span_id, at_ns], fields)


def read_attributes(entries: Any) -> Json:
    return {entry.key: _value(entry.value) for entry in entries}


def _value(value: Any) -> Any:
    match kind := value.WhichOneof("value"):
        case "string_value":
            return value.string_value
        case "array_value":
            return list(map(_value, value.array_value.values))
        case "kvlist_value":
            return read_attributes(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
    return kind and getattr(value, kind)
