"""OTLP traces: which spans are model calls, which of them describe the same call, and the run that they make."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ....runs.records import LATEST
from ....wire.errors import BadRecord
from ....wire.jsontext import Json, as_list, as_object, as_text
from ..drafts import Draft, Supplied
from .conventions import ModelCall, is_model_call, response_id

_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")
_CONVERSATION_ATTRIBUTES = ("gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id")
# All that is read from a span that is not a model call.
OUTER_ATTRIBUTES = ("runback.run_id", "gen_ai.agent.name", "gen_ai.tool.call.id", *_CONVERSATION_ATTRIBUTES)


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


def read_trace(spans: list[Span], supplied: Supplied) -> list[Draft]:
    """A trace is one run; or, where Runback made its spans, the runs that they name."""
    by_id = {span.span_id: span for span in spans}
    runs: dict[str | None, list[list[Span]]] = defaultdict(list)
    for same in _calls(by_id):
        named = next((span.attributes["runback.run_id"] for span in same if "runback.run_id" in span.attributes), None)
        runs[named if re.fullmatch(r"[0-9a-z]{18}", str(named)) else None].append(same)
    return [_read_run(calls, list(by_id.values()), run_id, supplied) for run_id, calls in runs.items()]


def _calls(spans: dict[str, Span]) -> list[list[Span]]:
    """The model calls in order, each as all the spans that describe it: a framework's, a library's, the SDK's own."""
    calls: list[list[Span]] = []
    running: list[list[Span]] = []
    for span in sorted(
        (s for s in spans.values() if is_model_call(s.attributes)), key=lambda s: (s.start_ns, -s.end_ns)
    ):
        running = [same for same in running if same[0].end_ns >= span.start_ns]
        ancestors = set(_ancestors(span, spans))
        nested = (same for same in running if same[-1].span_id in ancestors)
        beside = (same for same in running if _tell_of_one_call(same, span))
        if same := next(nested, None) or next(beside, None):
            same.append(span)
        else:
            calls.append([span])
            running.append(calls[-1])
    return calls


def _ancestors(span: Span, spans: dict[str, Span]) -> Iterator[str]:
    for _ in range(8):  # wrappers around one call are few, and parent ids can form a loop
        yield span.parent_id
        if (parent := spans.get(span.parent_id)) is None:
            return
        span = parent


def _tell_of_one_call(same: list[Span], span: Span) -> bool:
    if any(other.scope == span.scope for other in same):
        return False
    ids = {found for other in same if (found := response_id(other.attributes))}
    if ids and (found := response_id(span.attributes)):
        return found in ids
    return span.end_ns <= same[0].end_ns and span.parent_id == same[0].parent_id


def _read_run(calls: list[list[Span]], spans: list[Span], run_id: str | None, supplied: Supplied) -> Draft:
    first = calls[0][0]
    own = [span for span in spans if run_id is None or span.attributes.get("runback.run_id") == run_id]
    known = {span.span_id for span in own}
    root = min((span for span in own if span.parent_id not in known), key=lambda span: span.start_ns, default=first)
    is_call = is_model_call(root.attributes)
    name = as_text(root.attributes.get("gen_ai.agent.name")) or (root.service if is_call else root.name)
    conversation = next(
        (span.attributes[key] for span in own for key in _CONVERSATION_ATTRIBUTES if key in span.attributes), None
    )
    # The id comes from the trace alone, so that spans which arrive later complete the same run.
    run_id = run_id or Draft(first.trace_id, supplied).run_id
    about = {"name": name, "trace": first.trace_id, "conversation": conversation, "tags": {"service": root.service}}
    draft = Draft(None, supplied, at=root.start_ns // 1000 or None, run_id=run_id, **about)
    tool_spans = {
        span.attributes.get("gen_ai.tool.call.id"): span
        for span in own
        if isinstance(span.attributes.get("gen_ai.tool.call.id"), str)
    }

    earlier: ModelCall | None = None
    for same in calls:
        attributes: Json = {}
        for span in reversed(same):  # the outermost has the content; the SDK's own span fills in figures
            attributes |= {key: value for _, fields in span.events for key, value in fields.items()} | span.attributes
        call = earlier = ModelCall(attributes, [event for span in same for event in span.events], supplied, earlier)
        timed, status = same[-1], attributes.get("http.response.status_code")
        facts: Json = {"at": timed.start_ns // 1000 or None, "ms": max(timed.end_ns - timed.start_ns, 0) / 1e6}
        if error := timed.error or same[0].error:
            facts |= {"error": error, "status": status if isinstance(status, int) and status >= 400 else None}
        response = ({"message": error} if facts["status"] else None) if error else call.response
        draft.exchange(call.dialect, call.request, response, **facts)
        for position, made in enumerate([] if error else call.calls, 1):
            if (tool := tool_spans.get(made.optional_id or made.id)) and tool.end_ns > tool.start_ns:
                draft.tool_ran(position, ms=(tool.end_ns - tool.start_ns) / 1e6, is_error=True if tool.error else None)
    if root.error and not is_call:
        draft.end(at=root.end_ns // 1000, status="failed", failure="exception", detail=root.error)
    return draft
