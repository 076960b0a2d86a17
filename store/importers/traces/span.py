"""A span, whichever file or protocol brought it."""

from dataclasses import dataclass, field

from ....wire.jsontext import Json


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
