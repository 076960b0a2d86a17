"""The runs that a trace's spans make."""

import re
from collections import defaultdict

from ....wire.jsontext import Json, as_text
from ..drafts import Draft, Supplied
from .conventions import ModelCall, is_model_call
from .layers import model_calls
from .span import Span

_CONVERSATION_ATTRIBUTES = ("gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id")
# All that is read from a span that is not a model call.
OUTER_ATTRIBUTES = ("runback.run_id", "gen_ai.agent.name", "gen_ai.tool.call.id", *_CONVERSATION_ATTRIBUTES)


def read_trace(
    spans: list[Span],
    supplied: Supplied,
    *,
    name: str | None = None,
    conversation: str | None = None,
    tags: Json | None = None,
) -> list[Draft]:
    """A trace's runs, the root run first. The keywords override what the spans say of it."""
    given = {key: value for key, value in {"name": name, "conversation": conversation, "tags": tags}.items() if value}
    by_id = {span.span_id: span for span in spans}
    runs: dict[str | None, list[list[Span]]] = defaultdict(list)
    for same in model_calls(by_id):
        named = next((span.attributes["runback.run_id"] for span in same if "runback.run_id" in span.attributes), None)
        runs[named if re.fullmatch(r"[0-9a-z]{18}", str(named)) else None].append(same)
    return [_read_run(calls, list(by_id.values()), run_id, supplied, given) for run_id, calls in runs.items()]


def _read_run(calls: list[list[Span]], spans: list[Span], run_id: str | None, supplied: Supplied, given: Json) -> Draft:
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
    draft = Draft(None, supplied, at=root.start_ns // 1000 or None, run_id=run_id, **about | given)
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
        if isinstance(cost := attributes.get("gen_ai.usage.cost"), int | float):
            facts["cost"] = cost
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
