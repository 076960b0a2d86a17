"""The text of a stream, cut into its events."""

from collections.abc import Iterable, Iterator

from ...jsontext import Json, dumps, parse_object

# Set on an assembled body whose stream ended before its last event, where the finish reason cannot tell.
INCOMPLETE = "incomplete_stream"

DONE = {"done": True}


def read_events(text: str) -> Iterator[Json]:
    """The JSON events of a server-sent stream or of JSON lines. An event that was cut off is left out.

    They come one at a time, since the garbage collector would go through a list of them again and again.
    """
    return filter(None, _events_in(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")))


def _events_in(text: str) -> Iterator[Json | None]:
    data: list[str] = []
    for line in [*text.split("\n"), ""]:
        if line.strip() in ("data: [DONE]", "data:[DONE]"):
            yield parse_object("\n".join(data))
            yield DONE
            data = []
        elif line.startswith("data:"):
            if data and (whole := _finished_event(data, line[5:])) is not None:
                yield whole
                data = []
            data.append(line[5:])
        elif line.startswith("{"):
            yield parse_object(line)
        elif not line and data:
            yield parse_object("\n".join(data))
            data = []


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
