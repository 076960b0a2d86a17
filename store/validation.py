"""What a record must be to enter a store. Imports, bundles, shipped records and spans all pass through `check`.

Types and ranges are declared with the events, in `runs/records.py`. This adds what a type cannot say.
"""

import json
from typing import Any

import msgspec

from ..runs.pieces import PATCH
from ..runs.records import (
    EVENT_KINDS,
    LARGEST,
    LATEST,
    Event,
    Figures,
    Record,
    Spanned,
    Started,
    Unreadable,
    event_text,
    history_lengths,
    read_event,
)
from ..tracer.never_raise import report_once
from ..wire.errors import BadRecord
from ..wire.jsontext import Json, dumps
from . import tables

_MOST_MESSAGES = 1_000_000
_SUMMARY_FIELDS = "status failure api provider model duration_ms input_tokens output_tokens cost_usd".split()
_COLUMN_TYPES = {"VARCHAR": (str,), "BOOLEAN": (bool,), "DOUBLE": (int, float), "MAP(VARCHAR, VARCHAR)": (dict,)}
# No row that is derived from valid records goes past these. A run ends at most one longest duration after `LATEST`.
LATEST_IN_A_ROW, LARGEST_IN_A_ROW = 2 * LATEST, 1e30


def check(record: Record) -> None:
    """Raises BadRecord for one that later commands could not read."""
    try:
        _checked(read_event(event_text(record.event)))
    except (ValueError, TypeError, RecursionError) as error:
        raise BadRecord(f"its {record.event.__struct_config__.tag!r} record is not valid: {error}") from None
    for number, text in record.pieces.items():
        if abs(number) > LARGEST and not isinstance(record.event, Spanned):  # a span's pieces are named by digest
            raise BadRecord(f"the number of its piece {number} is out of range")
        if text.startswith(b"+") and not PATCH.match(text):
            raise BadRecord(f"its piece {number} is not JSON")


def read_stored(text: bytes | str, run_id: str = "") -> Event:
    """An event that is in a store or a journal already, without whatever `check` would have refused in it."""
    try:
        return _checked(read_event(text))
    except (ValueError, RecursionError) as error:
        event = _salvaged(text, run_id)
        report_once((read_stored, event.run), f"run {event.run} is read without a damaged part of a record: {error}")
        return event


def _salvaged(text: bytes | str, run_id: str) -> Event:
    try:
        given = json.loads(text)
        run_id, kind = run_id or str(given["run"]), EVENT_KINDS[given["kind"]]
        types = {field.name: field.type for field in msgspec.structs.fields(kind)}
        fields = {name: value for name, value in given.items() if _is_a(types.get(name, Any), value)}
        if "at" in types:
            fields.setdefault("at", None)
        return _checked(read_event(dumps(fields)))
    except (ValueError, TypeError, KeyError, RecursionError):
        if not run_id:
            raise BadRecord("it belongs to no run") from None
        return Unreadable(run=run_id)


def _is_a(kind: Any, value: Any) -> bool:
    try:
        msgspec.convert(value, kind)
    except ValueError:
        return False
    return True


def _checked(event: Event) -> Event:
    if sum(history_lengths(event)) > _MOST_MESSAGES:
        raise BadRecord(f"it names more than {_MOST_MESSAGES:,} messages")
    if isinstance(event, Started) and len({key.encode("utf-8", "replace") for key in event.tags}) < len(event.tags):
        raise BadRecord("the names of its tags are not Unicode text")
    if isinstance(event, Figures):
        _check_figures(event)
    return event


def _check_figures(figures: Figures) -> None:
    """They go into the tables as they are."""
    _check_row(figures.summary, figures.run, "run_rows", ("status", "steps", "tool_calls", "updated_at"))
    if missing := [name for name in _SUMMARY_FIELDS if name not in figures.summary]:
        raise BadRecord(f"its figures lack {missing[0]}")
    for row in figures.steps:
        _check_row(row, figures.run, "step_rows", ("step", "answered"))
    for row in figures.calls:
        _check_row(row, figures.run, "call_rows", ("step", "position", "name"))


def _check_row(row: Json, run_id: str, table: str, required: tuple[str, ...]) -> None:
    if row.get("run_id") != run_id:
        raise BadRecord("its figures are those of another run")
    for name, column in tables.columns(table).items():
        value = row.get(name)
        if value is None and name not in required:
            continue
        if not _fits(value, column):
            raise BadRecord(f"{name} in its figures cannot be {value!r:.40}")


def _fits(value: Any, column: str) -> bool:
    if type(value) not in _COLUMN_TYPES.get(column, (int,)):
        return False
    match column:
        case "TIMESTAMP":
            return 0 <= value <= LATEST_IN_A_ROW
        case "DOUBLE" | "BIGINT":
            return abs(value) <= LARGEST_IN_A_ROW
        case "INTEGER":
            return abs(value) <= LARGEST
    return True
