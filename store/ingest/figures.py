"""A run whose transcript is dropped: its rows are kept as one record, and steps that come later are added to them."""

from ...runs.labels import without_transcript
from ...runs.records import Ended, Event, Figures, LabelEvent, Received, Record, Sent, Started, Unknown, without_fields
from ...wire.dialects import DIALECTS
from ...wire.jsontext import Json
from ..contents import Contents
from .rows import derive_stored, totals


def figures_only(run_id: str, stored: Contents) -> Contents:
    events = list(stored.events.values())
    earlier = next((event for event in events if isinstance(event, Figures)), None)
    figures = earlier
    if earlier is None or any(isinstance(event, Sent | Received) for event in events):
        # Without its labels, so that the figures hold the status that removing one restores.
        own: dict[str, Event] = {
            text: event for text, event in stored.events.items() if not isinstance(event, Figures | LabelEvent)
        }
        whole = Contents(own, stored.pieces)
        figures = derive_stored(run_id, whole)[1].figures()
        figures = _merged(earlier, figures) if earlier else figures
    kept = [*map(_what_stays, events), figures]
    return Contents().add(Record(event) for event in kept if event)


def _what_stays(event: Event) -> Event | None:
    if isinstance(event, Started | Unknown):
        return event
    if isinstance(event, Ended):
        return event.without_text()
    if isinstance(event, LabelEvent):
        return without_transcript(event)
    # A step that this version cannot count is not among the figures, and must not seem never to have happened.
    if isinstance(event, Sent) and event.api not in DIALECTS:
        return event
    if isinstance(event, Received) and event.api not in DIALECTS:
        return without_fields(event, "body", "error")
    return None


def _merged(earlier: Figures, later: Figures) -> Figures:
    """Later steps resend a history that is gone, so only their own counts are known."""
    known = (
        "run_id",
        "step",
        "api",
        "provider",
        "model",
        "started_at",
        "duration_ms",
        "attempts",
        "finish_reason",
        "answered",
    )
    counts = ("input", "output", "context", "cache_read", "cache_write", "cache_write_1h", "written")
    kept = {*known, *(f"{name}_tokens" for name in counts), "cost_usd", "input_cost_usd", "uncached_cost_usd"}
    steps: dict[int, Json] = {row["step"]: row for row in earlier.steps}
    for row in (row for row in later.steps if not steps.get(row["step"], {}).get("answered")):  # else it is a repeat
        given = {key: value for key, value in row.items() if key in kept and value is not None}
        if row["answered"] or row["step"] not in steps:
            steps[row["step"]] = steps.get(row["step"], {}) | given | {"read_tokens": row["context_tokens"]}
    known_calls = {(row["step"], row["position"]) for row in earlier.calls}
    calls = earlier.calls + [row for row in later.calls if (row["step"], row["position"]) not in known_calls]
    if list(steps.values()) == earlier.steps:
        return earlier
    ending = {key: later.summary[key] for key in ("status", "failure")} if later.summary["status"] == "failed" else {}
    summary = earlier.summary | totals(list(steps.values())) | ending | {"steps": len(steps), "tool_calls": len(calls)}
    return Figures(run=earlier.run, summary=summary, steps=list(steps.values()), calls=calls)
