"""Folding a batch of records into a database. It is the same in every backend, and can be repeated."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from ...runs.loans import tag_of_key
from ...runs.records import Ended, Received, Record, Relayed, Replaced, Sent, Started, is_trace_key
from .. import schema, tables
from ..contents import ByRun, Contents, RowsByTable, RunChange
from ..garbage import collector_paused
from . import journals, loans
from .merging import Merged, merge
from .rows import Rows

if TYPE_CHECKING:
    from ..backends.protocol import Session

_T = TypeVar("_T")
_BYTES_PER_RUN = 4 * 2**10  # what a run weighs in a batch beside its text
_RUNS_IN_A_QUERY = 5000  # ClickHouse limits a query's length


@collector_paused()
def fold_batch(
    session: "Session", by_key: ByRun, writers: Mapping[str, str] | None = None, *, drop_transcripts: bool = False
) -> set[str]:
    """Adds records to their runs, and derives those runs' rows afresh. `writers` says whose life each run hangs on.

    Gives the tags of the writers whose loans lack text that these records name.
    """
    missed: dict[str, set[int]] = {}
    for part in loans.resolve(session, by_key, missed):
        _fold_part(session, part, writers or {}, drop_transcripts)
    return {tag_of_key(key) for key, pieces in missed.items() if pieces}


def _fold_part(session: "Session", by_key: ByRun, writers: Mapping[str, str], drop_transcripts: bool) -> None:
    by_run, traced = _store_spans(session, by_key)
    run_ids = []
    for run_id in sorted(session.admit(by_run)):
        is_extended = not drop_transcripts and session.extend_run(run_id, by_run[run_id], writers.get(run_id))
        if not is_extended:
            run_ids.append(run_id)
    for batch in by_stored_size(session, run_ids):
        _fold_whole_runs(session, {run_id: by_run[run_id] for run_id in batch}, traced, writers, drop_transcripts)


def _fold_whole_runs(
    session: "Session", by_run: ByRun, traced: ByRun, writers: Mapping[str, str], drop_transcripts: bool
) -> None:
    run_ids = list(by_run)
    stored = session.read_contents(run_ids)
    held = session.read_held(run_ids)
    changes: list[RunChange] = []
    for run_id in run_ids:
        before, arrived = stored[run_id], by_run[run_id]
        records = [*held.get(run_id, ()), *arrived]
        if records and not before.events and all(map(_is_exit, records)):  # the run is gone, or is in another store
            continue
        merged = merge(run_id, before, records, traced.get(run_id, ()), drop=drop_transcripts)
        if merged.is_undecided and session.hold(run_id, arrived):
            kept = Contents() if merged.replaces else before
            merged = merged._replace(contents=kept, rows=merged.rows.without_text())
        changes.append(_change(run_id, before, arrived, merged, writers.get(run_id)))
    behind = session.save_runs(changes)
    if behind:
        fold_batch(session, {run_id: [] for run_id in behind})


def _is_exit(record: Record) -> bool:
    return isinstance(record.event, Ended) and record.event.by_exit


def _change(run_id: str, before: Contents, arrived: list[Record], merged: Merged, writer: str | None) -> RunChange:
    run = merged.run
    is_imported_again = any(isinstance(record.event, Replaced) for record in arrived)
    erases = False
    if run.figures or is_imported_again:
        erases = not set(before.pieces.values()) <= set(merged.contents.pieces.values())
    was_pruned = run.figures is not None and run.keep == "all"
    return RunChange(
        run_id=run_id,
        before=before,
        after=merged.contents,
        replaces=merged.replaces,
        erases=erases,
        arrived_too_late=was_pruned and any(record.pieces for record in arrived),
        rows=by_table([merged.rows]),
        is_open=run.is_open,
        writer=writer,
    )


def by_table(derived: Iterable[Rows]) -> RowsByTable:
    found: RowsByTable = defaultdict(list)
    for run, *others in derived:
        for table, rows in zip(schema.DERIVED, ([run], *others), strict=True):
            found[table.name] += rows
    return found


def _store_spans(session: "Session", by_key: ByRun) -> tuple[ByRun, ByRun]:
    """Gives the records of every run to fold, and those that their traces' spans now make of some."""
    trace_keys = {key for key in by_key if is_trace_key(key)}
    own = {key: records for key, records in by_key.items() if key not in trace_keys}
    if not trace_keys:
        return own, {}
    from .received_spans import runs_of, superseded  # it loads every importer, which most folds do not need

    added: dict[str, Contents] = {}
    traced: ByRun = {}
    for key, before in session.read_contents(sorted(session.admit(trace_keys))).items():
        after = before | Contents().add(by_key[key])
        added[key] = after - before
        traced |= runs_of(after)
    session.write_contents(added)
    if stale := superseded(session, traced):
        session.discard(stale)
        session.readmit(stale)
    return {run_id: [] for run_id in traced} | own, traced


def unfolded(segments: Iterable[journals.Segment], folded: dict[str, int]) -> Iterator[list[journals.Chunk]]:
    """What the journals hold past the offsets in `folded`, a batch at a time."""
    chunks = (chunk for segment in segments for chunk in journals.read(segment, folded.get(segment.path.name, 0)))
    return in_batches(chunks, lambda chunk: chunk.end - chunk.start)


def sort_by_run(chunks: Iterable[journals.Chunk]) -> tuple[ByRun, dict[str, str]]:
    """Each run's records, and the writer whose life it hangs on."""
    by_run: ByRun = {}
    writers: dict[str, str] = {}
    for chunk in chunks:
        for record in chunk.records:
            event = record.event
            records = by_run.setdefault(event.run, [])
            if isinstance(event, Relayed):
                writers[event.run] = event.sender
                continue
            records.append(record)
            if isinstance(event, Started | Sent | Received):
                writers[event.run] = chunk.segment.writer
    return by_run, writers


def by_stored_size(session: "Session", run_ids: Sequence[str], most: int | None = None) -> list[list[str]]:
    """Batches of runs whose records can be in memory together, each of about `most` bytes."""
    if len(run_ids) == 1:
        return [list(run_ids)]
    query = f"SELECT run_id, stored_bytes FROM run_rows WHERE run_id {tables.AMONG}"
    batches: list[list[str]] = []
    for start in range(0, len(run_ids), _RUNS_IN_A_QUERY):
        named = run_ids[start : start + _RUNS_IN_A_QUERY]
        sizes = dict.fromkeys(named, 0) | dict(session.rows(query, [tables.listed(named)]))
        sized = in_batches(sizes.items(), lambda run: run[1] + _BYTES_PER_RUN, most)
        batches += ([run_id for run_id, _ in batch] for batch in sized)
    return batches


def in_batches(items: Iterable[_T], size_of: Callable[[_T], int], most: int | None = None) -> Iterator[list[_T]]:
    batch: list[_T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= (most or journals.BATCH_BYTES):
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
