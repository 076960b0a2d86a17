"""The fold in ClickHouse: shipped records and this machine's journals, into the same rows as in DuckDB.

Any number of machines may fold at once, and each may be killed: records leave the inbox last, and repeats are harmless.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import FileLock

from ....runs.records import FORMAT_VERSION, Record
from ....tracer.journal.folder import JOURNALS
from ....tracer.journal.otlp_logs import GONE, SILENCE_SECONDS, Parcel
from ....tracer.never_raise import log, report_once
from ....wire.errors import RunbackError
from ....wire.jsontext import Json
from ... import contents, tables
from ...contents import Contents
from ...ingest import journals
from ...ingest.merging import Merged, crash_of, merge
from ...ingest.shipped import record_of
from .. import retention
from ..duckdb.fold import read_traces, sort_by_run, unfolded
from ..locking import wait_for
from . import erasing
from .connection import Connection
from .dialect import in_utc, literal

_BATCH_BYTES, _BATCH_ROWS = 64 * 2**20, 20_000
_PARCEL = "sender, run_id, body, part, presence, format"
_WHOLE = "replaceRegexpOne(part, '-\\\\d+-', '-')"
# What can be read now: all but the parts of a record that has not come whole.
_WAITING = f"""
    part = '' OR (run_id, {_WHOLE}) IN (
        SELECT run_id, {_WHOLE} AS whole FROM runback_inbox WHERE part != ''
        GROUP BY run_id, whole HAVING uniqExact(part) >= toUInt64OrZero(splitByChar('-', whole)[-1]))
    OR arrived < now() - INTERVAL 1 DAY"""
_ORPHANS = """
    SELECT run_id FROM runback_open_runs WHERE writer != '' AND writer NOT IN (
        SELECT sender FROM runback_senders WHERE NOT is_gone AND heard > now() - {0})
    AND writer NOT IN (SELECT sender FROM runback_inbox WHERE arrived > now() - {0})"""


@dataclass
class _Local:
    """What this process knows of a store's folder. A new one reads the zeroed start of a live journal again."""

    folded: dict[str, int] = field(default_factory=dict)
    alive: set[str] = field(default_factory=set)
    told_at: float = 0


_locals: dict[Path, _Local] = defaultdict(_Local)


class Fold:
    def __init__(self, connection: Connection, store: Path) -> None:
        self._db: Any = connection
        self._store = store

    def run(self) -> None:
        if (self._store / JOURNALS).is_dir():
            lock = FileLock(self._store / "fold.lock")
            wait_for(lock.acquire, self._store)
            try:
                self._fold_journals()
            finally:
                lock.release()
        silent = _ORPHANS.format(SILENCE_SECONDS)
        [(started, waiting, newest, orphans, erasures)] = self._db.rows(f"""
            SELECT now64(6, 'UTC'), count(), max(toUInt64OrZero(format)), (SELECT count() FROM ({silent})),
                   (SELECT count() FROM runback_erasures WHERE due <= now64(6))
            FROM runback_inbox""")
        if waiting and newest > FORMAT_VERSION:
            report_once(
                newest, f"records of format {newest} wait in ClickHouse for a newer Runback, and are in no run."
            )
        while waiting and self._fold_inbox(started):
            pass
        if waiting or orphans:
            self.apply({run_id: [crash_of(run_id)] for (run_id,) in self._db.rows(silent)})
        try:
            if erasures:
                erasing.finish(self._db, self.apply, wait=False)
        except RunbackError as error:  # a reader may lack the right to alter a table
            report_once(erasing, f"an erasure is unfinished. {error}")

    def _fold_journals(self) -> None:
        segments, alive = journals.scan(self._store)
        folded = (local := _locals[self._store]).folded
        for batch in unfolded(segments, folded):
            writers: dict[str, str] = {}
            by_run = sort_by_run(batch, writers)
            self._hear({writer: (datetime.now(UTC), writer not in alive) for writer in writers.values()})
            self.apply(by_run, writers)
            folded |= {chunk.segment.path.name: chunk.end for chunk in batch}
            for found in (found for chunk in batch for found in chunk.damage):
                log.warning(
                    "Runback: a torn or corrupt record was skipped: %d bytes of %s.", found.bytes, found.journal
                )
        journals.retire(self._store, segments, folded, alive)
        if alive != local.alive or time.time() - local.told_at > SILENCE_SECONDS / 6:
            self._hear({writer: (datetime.now(UTC), writer not in alive) for writer in alive | local.alive})
            local.alive, local.told_at = alive, time.time()

    def _fold_inbox(self, until: datetime) -> bool:
        """One batch of what had arrived by then. False if there was none."""
        listed = self._db.rows(
            f"SELECT id, arrived, length(body) FROM runback_inbox WHERE arrived <= {literal(until)} AND ({_WAITING}) "
            f"AND toUInt64OrZero(format) <= {FORMAT_VERSION} "
            f"ORDER BY arrived LIMIT {_BATCH_ROWS}"
        )
        if not listed:
            return False
        size = 0
        batch = [row for row in listed if (size := size + row[2]) - row[2] < _BATCH_BYTES]
        these = f"arrived <= {literal(batch[-1][1])} AND id IN {literal([row[0] for row in batch])}"
        with_parts = f"(run_id, {_WHOLE}) IN (SELECT run_id, {_WHOLE} FROM runback_inbox WHERE part != '' AND {these})"
        rows = self._db.rows(
            f"SELECT id, arrived, {_PARCEL} FROM runback_inbox WHERE ({these}) OR (part != '' AND {with_parts}) ORDER BY arrived"
        )
        parcels = [Parcel(*row[2:]) for row in rows]
        by_run, writers = defaultdict[str, list[Record]](list), dict[str, str]()
        for parcel, record in _records(parcels):
            by_run[parcel.run].append(record)
            writers[parcel.run] = parcel.sender
        self._hear(
            {parcel.sender: (row[1], parcel.presence == GONE) for row, parcel in zip(rows, parcels, strict=True)}
        )
        self.apply(by_run, writers)
        self._db.delete("inbox", f"id IN {literal([row[0] for row in rows])}")
        return True

    def _hear(self, senders: dict[str, tuple[datetime, bool]]) -> None:
        rows = [{"sender": name, "heard": str(in_utc(at)), "is_gone": gone} for name, (at, gone) in senders.items()]
        self._db.insert("senders", rows)

    def apply(
        self, by_run: dict[str, list[Record]], writers: dict[str, str] | None = None, *, drop_transcripts: bool = False
    ) -> None:
        db = self._db
        by_run, traced = read_traces(db, by_run, self._admit)
        if not by_run:
            return
        began = db.rows("SELECT now64(6, 'UTC')")[0][0]
        stored, new = contents.read(db, by_run), defaultdict[str, list[Json]](list)
        merged: dict[str, Merged] = {}
        for run_id, arrived in by_run.items():
            one = merged[run_id] = merge(run_id, stored[run_id], arrived, traced.get(run_id, ()), drop=drop_transcripts)
            one.contents.add_rows(new, run_id, Contents() if one.replaces else stored[run_id])
            one.rows._replace(messages=[_as_arrays(run_id, one.rows.messages)]).add_to(new)
            if (writer := (writers or {}).get(run_id) if one.run.is_open else "") is not None:
                new["open_runs"].append({"run_id": run_id, "writer": writer})
        for table in ("pieces", "events", "open_runs", *reversed(tables.DERIVED)):
            db.insert(table, new[table])
        self._delete_replaced(stored, merged, began)
        pruned = (run_id for run_id, one in merged.items() if one.run.figures and one.run.keep == "all")
        erasing.request(
            db, [run_id for run_id in pruned if any(record.pieces for record in by_run[run_id])], later=True
        )
        self._catch_up(merged)

    def _delete_replaced(self, stored: dict[str, Contents], merged: dict[str, Merged], began: datetime) -> None:
        """Only what this fold read, since another process may have added to the run meanwhile."""
        db, replaced = self._db, {run_id: one for run_id, one in merged.items() if one.replaces}
        emptied = [run_id for run_id, one in replaced.items() if one.run.figures and stored[run_id].pieces]
        counted = " UNION ALL ".join(
            f"SELECT '{table}', run_id, count() FROM runback_{table} WHERE run_id IN {literal(list(merged))} GROUP BY run_id"
            for table in ("step_rows", "call_rows")
        )
        outdated = {table: list(emptied) for table in tables.DERIVED}
        for table, run_id, count in db.rows(counted):
            outdated[table] += [run_id] * (count > len(merged[run_id].rows[tables.DERIVED.index(table)]))
        for table, run_ids in outdated.items():
            if run_ids:
                db.delete(table, f"run_id IN {literal(run_ids)} AND written < {literal(began)}")
        pieces, events = list[str](), list[str]()
        for run_id, one in replaced.items():
            pieces += (f"{run_id}/{number}" for number in stored[run_id].pieces.keys() - one.contents.pieces.keys())
            events += (
                sha256(text.encode()).hexdigest() for text in stored[run_id].events.keys() - one.contents.events.keys()
            )
        for table, key, gone in (
            ("pieces", "concat(run_id, '/', toString(piece))", pieces),
            ("events", "lower(hex(SHA256(body)))", events),
        ):
            if gone:
                db.delete(table, f"run_id IN {literal(list(replaced))} AND {key} IN {literal(gone)}")

    def _catch_up(self, merged: dict[str, Merged]) -> None:
        """Another process may have folded, pruned or forgotten the same runs meanwhile, and neither saw all."""
        if forgotten := [run_id for (run_id,) in tables.rows_of(self._db, "forgotten", "run_id", merged)]:
            erasing.request(self._db, forgotten)
            retention.forget(self._db, forgotten)
        events: dict[str, set[str]] = defaultdict(set)
        for run_id, text in tables.rows_of(self._db, "events", "run_id, body", merged):
            events[run_id].add(text)
        if behind := [run_id for run_id, texts in events.items() if texts != merged[run_id].contents.events.keys()]:
            self.apply({run_id: [] for run_id in behind})

    def _admit(self, by_run: dict[str, list[Record]]) -> dict[str, list[Record]]:
        forgotten = {run_id for (run_id,) in tables.rows_of(self._db, "forgotten", "run_id", by_run)}
        erasing.request(self._db, sorted(forgotten), later=True)
        return {run_id: records for run_id, records in by_run.items() if run_id not in forgotten}


def _records(parcels: list[Parcel]) -> Iterator[tuple[Parcel, Record]]:
    parts: dict[str, dict[int, str]] = defaultdict(dict)
    for parcel in parcels:
        try:
            parcel.check()
            if parcel.part:
                name, number, count = parcel.whole
                is_new, parts[name][number] = number not in parts[name], parcel.body
                if is_new and len(parts[name]) == count:
                    yield parcel, record_of(parcel.run, "".join(body for _, body in sorted(parts[name].items())))
            elif parcel.run:
                yield parcel, record_of(parcel.run, parcel.body)
        except ValueError as error:
            log.warning("Runback: a shipped record of run %r was skipped: %s.", parcel.run[:40], error)


def _as_arrays(run_id: str, messages: list[Json]) -> Json:
    fields = {"roles": "role", "pieces": "piece", "bodies": "body"}
    return {"run_id": run_id} | {array: [row[field] for row in messages] for array, field in fields.items()}
