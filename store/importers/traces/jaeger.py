"""Jaeger's JSON: a download from its UI, an answer of its query API, or one trace of either."""

from collections.abc import Iterator
from typing import Any

from ....wire.errors import BadRecord
from ....wire.jsontext import Json, as_list, as_object, as_text
from .span import Span, checked_time, read_id, read_or_fault


def is_export(value: Any) -> bool:
    return any(as_object(trace).keys() >= {"traceID", "spans"} for trace in _traces(value)[:1])


def _traces(value: Any) -> list[Any]:
    return as_list(as_object(value).get("data")) or [value]


def read_export(value: Any) -> Iterator[Span | BadRecord]:
    spans = ((span, trace) for trace in map(as_object, _traces(value)) for span in as_list(trace.get("spans")))
    for number, (span, trace) in enumerate(spans, 1):
        yield read_or_fault(f"span {number}", _span, span, trace)


def _span(span: Json, trace: Json) -> Span:
    tags, trace_id = _tags(span.get("tags")), read_id(span["traceID"], 16)
    process = as_object(span.get("process") or as_object(trace.get("processes")).get(span.get("processID", "")))
    references = sorted(as_list(span.get("references")), key=lambda one: one.get("refType") != "CHILD_OF")
    parents = (one["spanID"] for one in references if read_id(one["traceID"], 16) == trace_id)
    parent_id = next(parents, span.get("parentSpanID"))
    start_ns = _nanoseconds(span["startTime"], "startTime")
    failed = tags.get("otel.status_code") == "ERROR" or tags.get("error") in (True, "true")
    logs = [_tags(log.get("fields")) for log in as_list(span.get("logs"))]
    return Span(
        trace_id=trace_id,
        span_id=read_id(span["spanID"], 8),
        parent_id=read_id(parent_id, 8) if parent_id else "",
        name=as_text(span.get("operationName")),
        scope=as_text(tags.get("otel.scope.name") or tags.get("otel.library.name")),
        service=as_text(process.get("serviceName")) or None,
        start_ns=checked_time(start_ns),
        end_ns=checked_time(start_ns + _nanoseconds(span.get("duration") or 0, "duration")),
        attributes=tags,
        error=(as_text(tags.get("otel.status_description")) or "error") if failed else None,
        events=[(as_text(fields.pop("event", None)), fields) for fields in logs],
    )


def _nanoseconds(microseconds: Any, field: str) -> int:
    try:
        return int(microseconds) * 1000
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"its {field} is {microseconds!r:.40}, and not a number of microseconds") from None


def _tags(listed: Any) -> Json:
    return {str(tag["key"]): tag.get("value") for tag in as_list(listed)}
