"""Adding imported runs to a store that may have them already."""

from typing import Literal, NamedTuple

from ...runs.assemble import from_records
from ...runs.records import Ended, LabelEvent, Record, Replaced, Sent
from ...wire.errors import RunbackError
from ..store import Store

Outcome = Literal["added", "completed", "unchanged"]


class _Stored(NamedTuple):
    stored_bytes: int
    origin: str
    model: str | None
    name: str | None
    steps: int
    status: str


def size_of(records: list[Record]) -> int:
    return sum(len(text) for record in records for text in record.pieces.values())


def _steps(records: list[Record]) -> int:
    return max((record.event.step for record in records if isinstance(record.event, Sent)), default=0)


def _improves(records: list[Record], stored: _Stored, corrects: bool) -> bool:
    size = size_of(records)
    if stored.origin != "imported" or not stored.stored_bytes:  # a bundle can bring back a transcript that was dropped
        return not stored.stored_bytes and size > 0
    steps = _steps(records)
    if steps < stored.steps:
        return False
    has_ended = any(isinstance(event, Ended) and event.status in ("ok", "failed") for event, _ in records)
    is_fuller = steps > stored.steps or size > stored.stored_bytes
    is_fuller |= size == stored.stored_bytes and has_ended and stored.status == "unknown"
    if not is_fuller and not corrects:
        return False
    run = from_records(records)
    last_model = run.steps[-1].model if run.steps else None
    model = next((step.model for step in reversed(run.branch()) if step.reply), last_model)
    if stored.model and not model:
        raise RunbackError(
            f"Run {run.run_id} was imported with the model {stored.model}. To replace it, pass --model again."
        )
    keeps_its_tools = size + len(stored.model or "") >= stored.stored_bytes
    return is_fuller or (keeps_its_tools and (model, run.name) != (stored.model, stored.name))


def add_batch(store: Store, batch: list[list[Record]], outcomes: dict[str, Outcome], *, corrects: bool) -> None:
    """A run that is there already is replaced only by a fuller copy, or with `corrects` by another model or name."""
    by_id: dict[str, list[Record]] = {}
    for records in batch:
        run_id = records[0].event.run
        if run_id not in by_id or size_of(records) > size_of(by_id[run_id]):
            by_id[run_id] = records
    with store.database.reading() as session:
        rows = session.rows_of("run_rows", ", ".join(("run_id", *_Stored._fields)), by_id)
        forgotten = [run_id for (run_id,) in session.rows_of("forgotten", "run_id", by_id)]
    stored = {row[0]: _Stored(*row[1:]) for row in rows}
    if forgotten:
        with store.database.writing() as session:
            session.readmit(forgotten)
    written: list[list[Record]] = []
    for run_id, records in by_id.items():
        if run_id not in stored:
            outcomes[run_id] = "added"
            written.append(records)
        elif _improves(records, stored[run_id], corrects):
            if outcomes.get(run_id) != "added":
                outcomes[run_id] = "completed"
            written.append([Record(Replaced(run=run_id)), *records])
        else:
            outcomes.setdefault(run_id, "unchanged")
            written.append([Record(event) for event, _ in records if isinstance(event, LabelEvent) and event.at])
    if any(written):
        store.add(written)
