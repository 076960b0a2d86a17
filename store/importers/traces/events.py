"""The events of the GenAI conventions, whether they came inside a span or as log records."""

from dataclasses import replace
from typing import Any

from ....wire.jsontext import Json, as_count, dumps, without
from .attributes import parsed
from .span import DROPPED_EVENTS, Span

DETAILS = "gen_ai.client.inference.operation.details"
EVALUATION = "gen_ai.evaluation.result"
CHOICE = "gen_ai.choice"
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_ELIDED = "<elided>"  # Google ADK 1, when it is told to capture no content


def is_strands(attributes: Json) -> bool:
    return "strands-agents" in (attributes.get("gen_ai.system"), attributes.get("gen_ai.provider.name"))


def unpacked(span: Span) -> Span:
    """The span with what its details event holds as attributes, and with no JSON left as text in Strands' events."""
    if not span.events:
        return span
    attributes, events = span.attributes, list[tuple[str, Json]]()
    for name, fields in span.events:
        if name == DETAILS:
            attributes = attributes | {
                key: _fuller(attributes[key], value) if key in attributes else value
                for key, value in without(fields, "gen_ai.operation.name").items()
            }
        elif is_strands(span.attributes):
            events.append((name, fields | {key: parsed(fields[key]) for key in fields.keys() & {"content", "message"}}))
        else:
            events.append((name, fields))
    return replace(span, attributes=attributes, events=events)


def _fuller(one: Any, other: Any) -> Any:
    """Google ADK lists the tools in both places, and leaves out their schemas where it is to capture no content."""
    return max(one, other, key=lambda value: len(dumps(parsed(value))))


def sent_messages(span: Span, before: list[Json]) -> list[Json]:
    """There are none where content was not captured: the events then still come, empty."""
    messages = [
        {"role": _ROLES[name], "tool_call_id": fields.get("id") if _ROLES[name] == "tool" else None} | fields
        for name, fields in span.events
        if name in _ROLES
    ]
    if not any(_is_content(message.get("content")) for message in messages):
        return []
    dropped = as_count(span.attributes.get(DROPPED_EVENTS))
    return _with_opening(messages, dropped, before) if dropped else messages


def _with_opening(messages: list[Json], dropped: int, before: list[Json]) -> list[Json]:
    """SDKs keep a span's last 128 events. The call before has the rest, or else the history is unknown."""
    shared = before[dropped:]
    return before[:dropped] + messages if shared and shared == messages[: len(shared)] else []


def reply_message(span: Span) -> Json | None:
    fields = next((fields for name, fields in span.events if name == CHOICE), {})
    message = parsed(fields.get("message"))
    if isinstance(message, dict):
        return {"role": "assistant"} | message
    content = fields.get("message", fields.get("content"))
    return {"role": "assistant", "content": content} if _is_content(content) else None


def _is_content(value: Any) -> bool:
    return bool(value) and value != _ELIDED
