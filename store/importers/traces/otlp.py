"""OTLP exports as spans."""

import base64
from collections.abc import Iterator
from typing import Any

from ....runs.records import LATEST
from ....wire.errors import BadRecord
from ....wire.jsontext import Json, as_list, as_object, as_text
from .span import Span

_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")


def read_spans(export: Json) -> Iterator[Span | BadRecord]:
    """The spans of an OTLP/JSON export."""
    number = 0
    for resource in as_list(export["resourceSpans"]):
        service = _attributes(as_object(resource.get("resource"))).get("service.name")
        for scoped in as_list(resource.get("scopeSpans")):
            for span in as_list(scoped.get("spans")):
                number += 1
                try:
                    yield _span(span, as_text(as_object(scoped.get("scope")).get("name")), service)
                except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
                    yield BadRecord(f"span {number} is not a span ({type(error).__name__}: {error})")


def _span(span: Json, scope: str, service: Any) -> Span:
    status = as_object(span.get("status"))
    return Span(
        trace_id=_hex(span["traceId"], 16),
        span_id=_hex(span["spanId"], 8),
        parent_id=_hex(span["parentSpanId"], 8) if span.get("parentSpanId") else "",
        name=as_text(span.get("name")),
        scope=scope,
        service=as_text(service) or None,
        start_ns=_time(span.get("startTimeUnixNano")),
        end_ns=_time(span.get("endTimeUnixNano")),
        attributes=_attributes(span),
        error=(as_text(status.get("message")) or "error") if status.get("code") in _ERROR_CODES else None,
        events=[(as_text(event.get("name")), _attributes(event)) for event in as_list(span.get("events"))],
    )


def _time(given: Any) -> int:
    if not 0 <= (nanoseconds := int(given or 0)) < LATEST * 1000:
        raise ValueError(f"{nanoseconds} is no time in nanoseconds")
    return nanoseconds


def _hex(given: str, size: int) -> str:
    """OTLP/JSON says hex, but protobuf's own JSON writer gives base64."""
    data = bytes.fromhex(given) if len(given) == 2 * size else base64.b64decode(given, validate=True)
    if len(data) != size:
        raise ValueError(f"{given!r} is not an id of {size} bytes")
    return data.hex()


def _attributes(holder: Json, key: str = "attributes") -> Json:
    return {entry["key"]: _value(as_object(entry.get("value"))) for entry in as_list(holder.get(key))}


def _value(value: Json) -> Any:
    match next(iter(value.items()), None):
        case ("intValue", number):
            return int(number)
        case ("arrayValue", array):
            return [_value(as_object(item)) for item in as_list(as_object(array).get("values"))]
        case ("kvlistValue", entries):
            return _attributes(as_object(entries), "values")
        case (_, plain):
            return plain
    return None


def read_protobuf(export: Any) -> Iterator[Span | BadRecord]:
    """The spans of an `ExportTraceServiceRequest`."""
    for resource in export.resource_spans:
        service = as_text(protobuf_attributes(resource.resource.attributes).get("service.name")) or None
        for scoped in resource.scope_spans:
            for span in scoped.spans:
                if (len(span.trace_id), len(span.span_id)) != (16, 8):
                    yield BadRecord(f"the span {span.name[:80]!r} lacks a trace id of 16 bytes or a span id of 8")
                    continue
                if max(span.start_time_unix_nano, span.end_time_unix_nano) >= LATEST * 1000:
                    yield BadRecord(f"the span {span.name[:80]!r} has no time in nanoseconds")
                    continue
                yield Span(
                    *(span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
                    *(span.name, scoped.scope.name, service, span.start_time_unix_nano, span.end_time_unix_nano),
                    protobuf_attributes(span.attributes),
                    (span.status.message or "error") if span.status.code in _ERROR_CODES else None,
                    [(event.name, protobuf_attributes(event.attributes)) for event in span.events],
                )


def protobuf_attributes(entries: Any) -> Json:
    return {entry.key: _protobuf_value(entry.value) for entry in entries}


def _protobuf_value(value: Any) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return list(map(_protobuf_value, value.array_value.values))
        case "kvlist_value":
            return protobuf_attributes(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
    return kind and getattr(value, kind)
