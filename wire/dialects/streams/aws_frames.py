"""Bedrock's binary event stream."""

import base64

from ...jsontext import loads


def is_framed(body: bytes, content_type: str) -> bool:
    return body.startswith(b"\0") and "vnd.amazon.eventstream" in content_type


def wrapped_events(body: bytes) -> str:
    """The server-sent events that the frames hold."""
    # Every client of Bedrock brings botocore.
    from botocore.eventstream import EventStreamBuffer  # pyright: ignore[reportMissingImports]

    frames = EventStreamBuffer()
    frames.add_data(body)
    events: list[str] = []
    for frame in frames:
        payload = loads(frame.payload)
        if not payload:
            continue
        failure = b'{"type":"error","error":%b}' % frame.payload
        event = base64.b64decode(payload["bytes"]) if "bytes" in payload else failure
        events.append(f"event: {loads(event).get('type')}\ndata: {event.decode()}\n\n")
    return "".join(events)
