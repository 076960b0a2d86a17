"""The fold: journal records into the database, in batches that can be killed or repeated."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from duckdb import DuckDBPyConnection as Connection

from ....runs.records import Received, Record, Relayed, Sent, Started, trace_key
from ....tracer.never_raise import log
from ....wire.jsontext import Json
from ... import contents, tables
from ...contents import Contents
from ...ingest import journals
from ...ingest.journals import Held
from ...ingest.merging import crash_of, merge
from ...ingest.rows import WITH_NEGATIVE_DURATIONS
from ...validation import LARGEST_IN_A_ROW, LATEST_IN_A_ROW

_T = TypeVar("_T")
ByRun = dict[str, list[Record]]


def is_due(connection: Connection, store: Path) -> bool:
    segments, alive = journals.scan(store)
    folded, open_runs = _folded(connection), _open_runs(connection)
    unfinished = "SELECT holds_erased_text OR EXISTS (FROM damage WHERE NOT reported) FROM meta"
    return (
        any(segment.sealed or segment.size > folded.get(segment.path.name, 0) for segment in segments)
        or not alive.issuperset(open_runs.values())
        or not Held(store).run_ids() <= open_runs.keys()
        or connection.execute(unfinished).fetchall()[0][0]
        or bool(_with_impossible_rows(connection))
    )


class Fold:
    """With `stored` it leaves the file alone: it reads through that prefix, and writes to temporary tables."""

    def __init__(self, connection: Connection, store: Path, stored: str | None = None) -> None:
        self._db, self._store, self._stored = connection, store, stored
        self._held = Held(store)
        self._open_runs = _open_runs(connection)
        self.touched: set[str] = set()

    def run(self) -> None:
        segments, alive = journals.scan(self._store)
        folded = _folded(self._db)
        for batch in unfolded(segments, folded):
            by_run = sort_by_run(batch, self._open_runs)
            folded |= {chunk.segment.path.name: chunk.end for chunk in batch}
            damage = [found._asdict() | {"reported": False} for chunk in batch for found in chunk.damage]
            self._db.begin()
            self.apply(by_run)
            tables.insert(self._db, "damage", damage)
            self._save_offsets(folded)  # with the rows, or not at all
            self._db.commit()

        if orphans := [run_id for run_id, writer in self._open_runs.items() if writer not in alive]:
            self._db.begin()
            self.apply({run_id: [crash_of(run_id)] for run_id in orphans})
            self._db.commit()
        if impossible := _with_impossible_rows(self._db, self._stored or ""):
            self._db.begin()
            self.apply({run_id: [] for run_id in impossible})
            self._db.commit()
        if self._stored is None:
            journals.retire(self._store, segments, folded, alive)
            self._held.keep_only(set(self._open_runs))
            self._save_offsets({s.path.name: folded.get(s.path.name, 0) for s in segments if not s.sealed})

    def apply(self, by_run: ByRun, *, drop_transcripts: bool = False) -> None:
        """Adds records to their runs, and derives those runs' rows afresh."""
        db = self._db
        by_run, traced = read_traces(db, by_run, self._admit)
        known = {run_id for (run_id,) in tables.rows_of(db, "run_rows", "run_id", by_run)}
        stored, waiting = contents.read(db, known | (by_run.keys() if self._stored else set())), self._held.run_ids()
        new: dict[str, list[Json]] = defaultdict(list)
        emptied: list[str] = []
        for run_id in sorted(by_run):
            before, held = stored[run_id], self._held.read(run_id) if run_id in waiting else []
            merged = merge(run_id, before, [*held, *by_run[run_id]], traced.get(run_id, ()), drop=drop_transcripts)
            rows = merged.rows
            if merged.is_undecided and not self._stored:
                self._held.add(run_id, by_run[run_id])
                rows = rows.without_text()
            else:
                merged.contents.add_rows(new, run_id, Contents() if merged.replaces else before)
            if merged.replaces and before.events:
                emptied.append(run_id)
                if merged.run.figures and before.pieces:
                    db.execute("UPDATE meta SET holds_erased_text = true")
            if not merged.run.is_open:
                self._open_runs.pop(run_id, None)
            rows.add_to(new)
        tables.delete(db, tables.CONTENT, emptied)
        tables.delete(db, tables.DERIVED, known)
        db.execute("DELETE FROM open_runs")
        new["open_runs"] = [{"run_id": run_id, "writer": writer} for run_id, writer in self._open_runs.items()]
        for table, added in new.items():
            tables.insert(db, table, added)

    def _admit(self, by_run: ByRun) -> ByRun:
        for (run_id,) in tables.rows_of(self._db, "forgotten", "run_id", by_run):
            by_run.pop(run_id, None)
            self._open_runs.pop(run_id, None)
        if self._stored:
            self._copy_in([run_id for run_id in by_run if run_id not in self.touched])
        self.touched.update(by_run)
        return by_run

    def _copy_in(self, run_ids: list[str]) -> None:
        for table in tables.CONTENT:
            source = f"{self._stored}{table} WHERE run_id {tables.AMONG}"
            self._db.execute(f"INSERT INTO {table} FROM {source}", [tables.listed(run_ids)])

    def _save_offsets(self, folded: dict[str, int]) -> None:
        self._db.execute("DELETE FROM folded")
        tables.insert(self._db, "folded", [{"journal": name, "bytes": end} for name, end in folded.items()])


def report_damage(connection: Connection) -> None:
    for journal, at_byte, size in connection.execute(
        "SELECT journal, at_byte, bytes FROM damage WHERE NOT reported"
    ).fetchall():
        log.warning("Runback: a torn or corrupt record was skipped: %d bytes at byte %d of %s.", size, at_byte, journal)
    connection.execute("UPDATE damage SET reported = true WHERE NOT reported")


def read_traces(connection: Connection, by_key: ByRun, admit: Callable[[ByRun], ByRun]) -> tuple[ByRun, ByRun]:
    """Stores received spans. Gives the records of every run to fold, and those that the spans now make of some."""
    by_trace = admit({key: records for key, records in by_key.items() if key.startswith(trace_key(""))})
    stored, new, traced = contents.read(connection, by_trace), defaultdict[str, list[Json]](list), ByRun()
    for key, records in by_trace.items():
        from ...ingest.received_spans import runs_of

        after = stored[key] | Contents().add(records)
        after.add_rows(new, key, stored[key])
        traced |= runs_of(after)
    for table, added in new.items():
        tables.insert(connection, table, added)
    own = {key: records for key, records in by_key.items() if not key.startswith(trace_key(""))}
    return admit({run_id: [] for run_id in traced} | own), traced


def unfolded(segments: Iterable[journals.Segment], folded: dict[str, int]) -> Iterator[list[journals.Chunk]]:
    chunks = (chunk for segment in segments for chunk in journals.read(segment, folded.get(segment.path.name, 0)))
    return in_batches(chunks, lambda chunk: chunk.end - chunk.start)


def sort_by_run(chunks: Iterable[journals.Chunk], writers: dict[str, str]) -> ByRun:
    """Also notes in `writers` whose life each run hangs on."""
    by_run: ByRun = defaultdict(list)
    for chunk in chunks:
        for record in chunk.records:
            event = record.event
            by_run[event.run] += [] if isinstance(event, Relayed) else [record]
            if isinstance(event, Started | Sent | Received | Relayed):
                writers[event.run] = event.sender if isinstance(event, Relayed) else chunk.segment.writer
    return by_run


def in_batches(items: Iterable[_T], size_of: Callable[[_T], int]) -> Iterator[list[_T]]:
    batch: list[_T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= journals.BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _with_impossible_rows(connection: Connection, prefix: str = "") -> list[str]:
    """Runs with a time, cost or duration that cannot be, from unchecked records. Deriving them again mends them."""
    is_a_time = f"BETWEEN make_timestamp(0) AND make_timestamp({LATEST_IN_A_ROW})"
    query = f"""
        SELECT run_id FROM {prefix}run_rows
        WHERE started_at NOT {is_a_time} OR updated_at NOT {is_a_time}
           OR abs(cost_usd) > {LARGEST_IN_A_ROW} OR abs(duration_ms) > {LARGEST_IN_A_ROW}
        UNION SELECT run_id FROM {prefix}step_rows WHERE started_at < make_timestamp(0)
        UNION SELECT run_id FROM {prefix}step_rows WHERE started_at > make_timestamp({LATEST_IN_A_ROW})
        UNION {WITH_NEGATIVE_DURATIONS}"""
    return [run_id for (run_id,) in connection.execute(query).fetchall()]


def _folded(connection: Connection) -> dict[str, int]:
    return dict(connection.execute("FROM folded").fetchall())


def _open_runs(connection: Connection) -> dict[str, str]:
    return dict(connection.execute("FROM open_runs").fetchall())
