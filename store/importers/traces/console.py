"""What the `ConsoleSpanExporter` of OpenTelemetry's Python SDK prints: one object for each span."""

from collections.abc import Iterator
from typing import Any

from ....wire.errors import BadRecord
from ....wire.jsontext import Json, as_list, as_object, as_text
from ..drafts import microseconds
from .span import Span, read_id, read_or_fault


def is_export(value: Any) -> bool:
    return "span_id" in as_object(as_object(value).get("context")) and "start_time" in value


def read_export(value: Any) -> Iterator[Span | BadRecord]:
    yield read_or_fault("the span", _span, value)


def _span(span: Json) -> Span:
    status, resource = as_object(span.get("status")), as_object(span.get("resource"))
    events = as_list(span.get("events"))
    return Span(
        trace_id=read_id(span["context"]["trace_id"], 16),
        span_id=read_id(span["context"]["span_id"], 8),
        parent_id=read_id(span["parent_id"], 8) if span.get("parent_id") else "",
        name=as_text(span.get("name")),
        scope=as_text(as_object(span.get("instrumentation_scope")).get("name")),
        service=as_text(as_object(resource.get("attributes")).get("service.name")) or None,
        start_ns=(microseconds(span["start_time"]) or 0) * 1000,
        end_ns=(microseconds(span.get("end_time")) or 0) * 1000,
        attributes=as_object(span.get("attributes")),
        error=(as_text(status.get("description")) or "error") if status.get("status_code") == "ERROR" else None,
        events=[(as_text(event.get("name")), as_object(event.get("attributes"))) for event in events],
    )
