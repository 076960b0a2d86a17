"""Reading bundles, which `store/exporters/bundle.py` writes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ...runs.assemble import from_records
from ...runs.records import Event, Lent, Record, Sent, Started, StoreEvent, history_lengths, read_event, without_fields
from ...runs.run import Run
from ...tracer.journal.folder import require_format
from ...tracer.masking.redactor import Redactor
from ...wire.errors import BadRecord, RunbackError
from ...wire.jsontext import Json, dumps
from ..proof import Proof
from ..validation import check
from .reading import read_documents

KEY = "runback_bundle"
_RUN_ID = re.compile(r"[0-9a-z]{18}")
_MOST_LOST_PIECES = 10_000


def read_bundle(bundle: Json, mask: Redactor) -> list[Record]:
    require_format(int(bundle[KEY]), "This bundle")
    run_id = bundle["run_id"]
    events = [_read_event(fields, position) for position, fields in enumerate(bundle["events"])]
    is_foreign = any(event.run != run_id or isinstance(event, StoreEvent | Lent) for event in events)
    if not _RUN_ID.fullmatch(run_id) or not events or is_foreign:
        raise BadRecord("its events are not those of one run")
    layouts = (event.body for event in events if isinstance(event, Sent))
    fields = {at: key for layout in layouts for key, at in layout.items() if isinstance(at, int)}
    pieces = {
        int(number): mask.piece(dumps(value), fields.get(int(number))) for number, value in bundle["pieces"].items()
    }
    if any(length > len(pieces) + _MOST_LOST_PIECES for event in events for length in history_lengths(event)):
        raise BadRecord("it refers to messages that it does not hold")
    records = [Record(events[0], pieces), *map(Record, events[1:])]
    for record in records:
        check(record)
    return records


def _read_event(fields: Json, position: int) -> Event:
    try:
        event = read_event(dumps(fields))
    except ValueError as error:
        raise BadRecord(f"its event {position + 1} is damaged: {error}") from None
    if isinstance(event, Started):  # whoever imports a run wants to keep it
        return without_fields(event, "keep", "from_spans")
    return event


def _read_file(path: str | os.PathLike[str]) -> Iterator[tuple[list[Record], Proof | None]]:
    for place, value, fault, _ in read_documents(Path(path)):
        for bundle in value if isinstance(value, list) else [value]:
            if fault or not isinstance(bundle, dict) or KEY not in bundle:
                raise RunbackError(
                    f"{place}: {fault or 'it is not a bundle. Make one with: runback export --as bundle'}."
                )
            try:
                yield read_bundle(bundle, Redactor()), _read_proof(bundle)
            except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
                raise RunbackError(f"{place}: the bundle is damaged: {error}.") from None


def _read_proof(bundle: Json) -> Proof | None:
    try:
        return msgspec.convert(bundle.get("proof"), Proof | None)
    except msgspec.ValidationError as error:
        raise ValueError(f"in its proof, {error}") from None


def read_runs(path: str | os.PathLike[str]) -> list[Run]:
    """The runs of a bundle file, without a store."""
    return [run for run, _ in read_cases(path)]


def read_cases(path: str | os.PathLike[str]) -> list[tuple[Run, Proof | None]]:
    """Each run, with its proof if it was exported with one."""
    cases = [(from_records(records), proof) for records, proof in _read_file(path)]
    runs = [run for run, _ in cases]
    replies = {step.reply.id: step for run in runs for step in run.steps if step.reply and step.reply.id}
    for run in runs:
        for step in run.steps:
            earlier = None if step.follows else replies.get(step.continued_reply or "")
            if earlier and (earlier.started_at or 0) < (step.started_at or 0):
                step.continues = earlier
    return cases
