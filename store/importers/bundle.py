"""Bundles: runs with everything that the store holds of them, one JSON object a line."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ...runs.assemble import from_records
from ...runs.pieces import Pieces
from ...runs.records import (
    FORMAT_VERSION,
    Ended,
    Event,
    Received,
    Record,
    Relayed,
    Replaced,
    Sent,
    Spanned,
    Started,
    Unreadable,
    history_lengths,
)
from ...runs.run import Run
from ...tracer.journal.folder import require_format
from ...tracer.masking.redactor import Redactor
from ...wire.dialects import DIALECTS
from ...wire.errors import BadRecord, RunbackError
from ...wire.jsontext import Json, dumps
from ..contents import Contents
from ..store import Store
from ..validation import check
from .reading import read_documents

KEY = "runback_bundle"
_RUN_ID = re.compile(r"[0-9a-z]{18}")
_MOST_LOST_PIECES = 10_000


def export(store: Store, run_ids: list[str]) -> Iterator[bytes]:
    """The lines of a bundle. A run that goes on from history which the provider held brings that history's runs."""
    earlier: set[str] = set()
    for run in store.load_all(run_ids):
        for step in (step for step in run.steps if step.follows is None):
            while step := step.continues:
                earlier.update([step.sent.run] if step.sent else [])
    for run_id, contents in store.records([*sorted(earlier - set(run_ids)), *run_ids]):
        yield _line(run_id, contents)


def _line(run_id: str, contents: Contents) -> bytes:
    events: list[Event] = [event for event in contents.events.values() if not isinstance(event, Unreadable)]
    if contents.run(run_id).is_open:  # its process will never add to the copy
        events.append(Ended(run=run_id, at=None, status="unknown", detail="it was still running when it was exported"))
    pieces = {str(number): value for number, value in Pieces(contents.pieces).values.items()}
    return dumps({KEY: FORMAT_VERSION, "run_id": run_id, "events": events, "pieces": pieces}) + b"\n"


def read_bundle(bundle: Json, mask: Redactor) -> list[Record]:
    require_format(int(bundle[KEY]), "This bundle")
    run_id = bundle["run_id"]
    try:
        events = msgspec.convert(bundle["events"], list[Event])
    except msgspec.ValidationError as error:
        raise BadRecord(f"its events are damaged: {error}") from None
    is_foreign = any(e.run != run_id or isinstance(e, Replaced | Relayed | Spanned | Unreadable) for e in events)
    if not _RUN_ID.fullmatch(run_id) or not events or is_foreign:
        raise BadRecord("its events are not those of one run")
    for api in {event.api for event in events if isinstance(event, Sent | Received)} - DIALECTS.keys():
        raise BadRecord(f"it has a step on {api!r}, which is no API that Runback knows")
    fields = {at: key for e in events if isinstance(e, Sent) for key, at in e.body.items() if isinstance(at, int)}
    pieces = {
        int(number): mask.piece(dumps(value), fields.get(int(number))) for number, value in bundle["pieces"].items()
    }
    if any(length > len(pieces) + _MOST_LOST_PIECES for event in events for length in history_lengths(event)):
        raise BadRecord("it refers to messages that it does not hold")
    events = [replace(event, keep="all", from_spans=False) if isinstance(event, Started) else event for event in events]
    records = [Record(event, {} if index else pieces) for index, event in enumerate(events)]
    for record in records:
        check(record)
    return records


def read_records(path: str | os.PathLike[str]) -> Iterator[list[Record]]:
    for place, value, fault in read_documents(Path(path)):
        for bundle in value if isinstance(value, list) else [value]:
            if fault or not isinstance(bundle, dict) or KEY not in bundle:
                raise RunbackError(
                    f"{place}: {fault or 'it is not a bundle. Make one with: runback export --as bundle'}."
                )
            try:
                yield read_bundle(bundle, Redactor())
            except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
                raise RunbackError(f"{place}: the bundle is damaged: {error}.") from None


def read_runs(path: str | os.PathLike[str]) -> list[Run]:
    """The runs of a bundle file, without a store."""
    runs = list(map(from_records, read_records(path)))
    replies = {step.reply.id: step for run in runs for step in run.steps if step.reply and step.reply.id}
    for run in runs:
        for step in run.steps:
            earlier = None if step.follows else replies.get(step.dialect.continues(step.recent_request) or "")
            if earlier and (earlier.started_at or 0) < (step.started_at or 0):
                step.continues = earlier
    return runs
