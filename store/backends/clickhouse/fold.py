"""The fold in ClickHouse: shipped records and this machine's journals, into the same rows as in DuckDB.

Any number of machines may fold at once, and each may be killed: records leave the inbox last, and repeats are harmless.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from ....runs.records import RECORD_FORMAT, Record
from ....tracer.journal.folder import JOURNALS, ask_to_lend_again
from ....tracer.journal.otlp_logs import GONE, SILENCE_SECONDS, Parcel
from ....tracer.never_raise import log, report_once
from ....wire.errors import RunbackError
from ...ingest import journals, loans
from ...ingest.folding import fold_batch, sort_by_run, unfolded
from ...ingest.merging import crash_of
from ...ingest.shipped import record_of
from ..locking import wait_for
from . import erasing
from .dialect import in_utc, literal
from .session import ClickHouseSession

_BATCH_BYTES = 64 * 2**20
_BATCH_ROWS = 5_000  # their ids stand twice in one query, and not every client may raise its limit of 256 KiB
_PARCEL = "sender, run_id, body, part, presence, format"
_WHOLE = "replaceRegexpOne(part, '-\\\\d+-', '-')"
# What can be read now: all but the parts of a record that has not come whole.
_WAITING = f"""
    part = '' OR (run_id, {_WHOLE}) IN (
        SELECT run_id, {_WHOLE} AS whole FROM runback_inbox WHERE part != ''
        GROUP BY run_id, whole HAVING uniqExact(part) >= toUInt64OrZero(splitByChar('-', whole)[-1]))
    OR arrived < now() - INTERVAL 1 DAY"""
_ORPHANS = """
    SELECT run_id FROM runback_open_runs FINAL WHERE writer != '' AND writer NOT IN (
        SELECT sender FROM runback_senders FINAL WHERE NOT is_gone AND heard > now() - {0})
    AND writer NOT IN (SELECT sender FROM runback_inbox WHERE arrived > now() - {0})"""


@dataclass
class _Local:
    """What this process knows of a store's folder. A new one reads the zeroed start of a live journal again."""

    folded: dict[str, int] = field(default_factory=dict)
    alive: set[str] = field(default_factory=set)
    told_at: float = 0


_locals: dict[Path, _Local] = defaultdict(_Local)


class Fold:
    def __init__(self, session: ClickHouseSession, store: Path) -> None:
        self._session = session
        self._db = session.connection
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
        [(started, waiting, newest, orphans)] = self._db.rows(f"""
            SELECT now64(6, 'UTC'), count(), max(toUInt64OrZero(format)), (SELECT count() FROM ({silent}))
            FROM runback_inbox""")
        if newest > RECORD_FORMAT:
            message = f"records of format {newest} wait in ClickHouse for a newer Runback. Upgrade to see their runs."
            report_once(newest, message)
        while waiting and self._fold_inbox(started):
            pass
        if waiting or orphans:
            fold_batch(self._session, {run_id: [crash_of(run_id)] for (run_id,) in self._db.rows(silent)})
        if waiting and newest <= RECORD_FORMAT:  # records that still wait may name any loan
            self._expire_loans()
        try:
            erasing.finish_what_is_due(self._db, self._session)
        except RunbackError as error:  # a reader may lack the right to alter a table
            report_once(erasing, f"an erasure is unfinished. {error}")

    def _expire_loans(self, local_writers: Collection[str] = (), alive: Collection[str] = ()) -> None:
        try:
            loans.expire(self._session, local_writers, alive)
        except RunbackError as error:  # a reader may lack the right to delete
            report_once(
                loans, f"shared text that has expired could not be deleted, and a later command will try again. {error}"
            )

    def _fold_journals(self) -> None:
        segments, alive = journals.scan(self._store)
        local = _locals[self._store]
        for batch in unfolded(segments, local.folded):
            by_run, writers = sort_by_run(batch)
            self._hear_of_local(writers.values(), alive)
            lacking = fold_batch(self._session, by_run, writers)
            ask_to_lend_again(self._store, lacking)
            for chunk in batch:
                local.folded[chunk.segment.path.name] = chunk.end
                for found in chunk.damage:
                    message = "Runback: a half-written or corrupt record was skipped: %d bytes of %s."
                    log.warning(message, found.bytes, found.journal)
        journals.retire(self._store, segments, local.folded, alive)
        if segments:
            self._expire_loans({segment.writer for segment in segments}, alive)
        if alive != local.alive or time.time() - local.told_at > SILENCE_SECONDS / 6:
            self._hear_of_local(alive | local.alive, alive)
            local.alive = alive
            local.told_at = time.time()

    def _fold_inbox(self, until: datetime) -> bool:
        """One batch of what had arrived by then. False if there was none.

        The rows of one insert arrive at once. They are taken by run, or every batch would derive every run again.
        """
        listed = self._db.rows(f"""
            SELECT id, arrived, length(body) FROM runback_inbox
            WHERE arrived <= {literal(until)} AND ({_WAITING}) AND toUInt64OrZero(format) <= {RECORD_FORMAT}
            ORDER BY arrived, run_id LIMIT {_BATCH_ROWS}""")
        if not listed:
            return False
        batch = []
        size = 0
        for row in listed:
            batch.append(row)
            size += row[2]
            if size >= _BATCH_BYTES:
                break
        these = f"arrived <= {literal(batch[-1][1])} AND id IN {literal([row[0] for row in batch])}"
        with_parts = f"(run_id, {_WHOLE}) IN (SELECT run_id, {_WHOLE} FROM runback_inbox WHERE part != '' AND {these})"
        rows = self._db.rows(f"""
            SELECT id, arrived, {_PARCEL} FROM runback_inbox
            WHERE ({these}) OR (part != '' AND {with_parts}) ORDER BY arrived""")
        parcels = [Parcel(*row[2:]) for row in rows]
        by_run: dict[str, list[Record]] = defaultdict(list)
        writers: dict[str, str] = {}
        for parcel, record in _records(parcels):
            by_run[parcel.run].append(record)
            writers[parcel.run] = parcel.sender
        self._hear(
            {parcel.sender: (row[1], parcel.presence == GONE) for row, parcel in zip(rows, parcels, strict=True)}
        )
        fold_batch(self._session, by_run, writers)
        self._db.delete("inbox", f"id IN {literal([row[0] for row in rows])}")
        return True

    def _hear_of_local(self, writers: Iterable[str], alive: Collection[str]) -> None:
        self._hear({writer: (datetime.now(UTC), writer not in alive) for writer in writers})

    def _hear(self, senders: dict[str, tuple[datetime, bool]]) -> None:
        rows = [{"sender": name, "heard": str(in_utc(at)), "is_gone": gone} for name, (at, gone) in senders.items()]
        self._db.insert("senders", rows)


def _records(parcels: list[Parcel]) -> Iterator[tuple[Parcel, Record]]:
    parts: dict[str, dict[int, str]] = defaultdict(dict)
    for parcel in parcels:
        try:
            parcel.check()
            if parcel.part:
                name, number, count = parcel.whole
                is_new = number not in parts[name]
                parts[name][number] = parcel.body
                if is_new and len(parts[name]) == count:
                    yield parcel, record_of(parcel.run, "".join(body for _, body in sorted(parts[name].items())))
            elif parcel.run:
                yield parcel, record_of(parcel.run, parcel.body)
        except ValueError as error:
            log.warning("Runback: a shipped record of run %r was skipped: %s.", parcel.run[:40], error)
