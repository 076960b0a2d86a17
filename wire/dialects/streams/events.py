"""The text of a stream, cut into its events."""

import re

from ...jsontext import Json, parse_object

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
            if data and (whole := parse_object("\n".join(data))):  # some servers leave out the blank line
                events.append(whole)
                data = []
            data.append(line[5:])
        elif line.startswith("{"):
            events.append(parse_object(line))
        elif not line and data:
            events.append(parse_object("\n".join(data)))
            data = []
    return [event for event in events if event]
