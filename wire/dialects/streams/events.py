"""The text of a stream, cut into its events."""

import re
from collections.abc import Iterable

from ...jsontext import Json, dumps, parse_object

# Set on an assembled body whose stream ended before its last event, where the finish reason cannot tell.
INCOMPLETE = "incomplete_stream"

DONE = {"done": True}
_LINE_END = re.compile(r"\r\n|\r|\n")


def read_events(text: str) -> list[Json]:
    """The JSON events of a server-sent stream or of JSON lines. An event that was cut off is left out."""
    events: list[Json | None] = []
    data: list[str] = []
    for line in [*_LINE_END.split(text.removeprefix("\ufeff")), ""]:
        if line.strip() in ("data: [DONE]", "data:[DONE]"):
            events += (parse_object("\n".join(data)), DONE)
            data = []
        elif line.startswith("data:"):
            if data and (whole := _finished_event(data, line[5:])) is not None:
                events.append(whole)
                data = []
            data.append(line[5:])
        elif line.startswith("{"):
            events.append(parse_object(line))
        elif not line and data:
            events.append(parse_object("\n".join(data)))
            data = []
    return [event for event in events if event]


def _finished_event(data: list[str], following: str) -> Json | None:
    """Some servers leave out the blank line after an event. Empty for lines that are no event; `None` if it goes on."""
    if not data[0].lstrip().startswith("{"):
        return {}
    if not following.lstrip().startswith("{"):
        return parse_object(data[0]) if len(data) == 1 else None
    # In an object that is spread over lines, another can only follow one of these.
    if data[-1].rstrip().endswith(("[", ",", ":")):
        return None
    return parse_object("\n".join(data)) or {}


def write_events(events: Iterable[Json]) -> str:
    """Server-sent events, each named by its type if it has one."""
    lines: list[str] = []
    for event in events:
        if "type" in event:
            lines.append(f"event: {event['type']}\n")
        data = "[DONE]" if event is DONE else dumps(event).decode()
        lines.append(f"data: {data}\n\n")
    return "".join(lines)
