"""Bringing `runs.duckdb` up to date: its migrations, and deriving its rows again."""

from collections.abc import Iterator
from pathlib import Path

from ... import migrations
from ...garbage import collector_paused
from ...ingest.folding import by_table, in_batches
from ...ingest.rows import Rows, derive_stored
from ...migrations.for_duckdb import MIGRATIONS
from ..protocol import Progress
from . import tables
from .session import DuckDBSession

# What a key weighs in a batch beside its text: its events, and the rows that are made of it.
_BYTES_PER_KEY = 16 * 2**10


def pending(session: DuckDBSession, path: Path) -> list[migrations.Migration]:
    [(version,)] = session.rows("SELECT format FROM meta")
    applied = [name for (name,) in session.rows("FROM migrations")] if version > 1 else []
    return migrations.pending(MIGRATIONS, applied, str(path))


def is_current(session: DuckDBSession, path: Path) -> bool:
    return not pending(session, path) and _rows_version(session) == migrations.rows_version()


def refuse_newer_rows(session: DuckDBSession, path: Path) -> None:
    if not pending(session, path):
        migrations.refuse_newer_rows(_rows_version(session), str(path))


def _rows_version(session: DuckDBSession) -> str | None:
    [(noted,)] = session.rows("SELECT rows_fingerprint FROM meta")
    return noted


def apply(session: DuckDBSession, migration: migrations.Migration) -> None:
    with session.transaction():
        for statement in migration.statements:
            session.connection.execute(statement)
        session.insert(tables.APPLIED, [{"name": migration.name}])
        if migration.rebuilds:
            session.connection.execute("UPDATE meta SET rows_fingerprint = NULL")


def rebuild(old: DuckDBSession, new: DuckDBSession, on_progress: Progress) -> int:
    """Copies the records into an empty database and derives their rows there. Gives the number of runs."""
    # No text may spill to a file that a kill would leave behind. Each thread would keep buffers of its own.
    new.connection.execute("SET temp_directory = ''; SET threads = 1")
    [(total,)] = old.rows("SELECT count(*) FROM run_rows")
    done = 0
    on_progress(done, total)
    for batch in in_batches(_keys(old), lambda row: row[2] + _BYTES_PER_KEY):
        stored = old.read_contents([key for key, _, _ in batch])
        run_ids = [key for key, is_run, _ in batch if is_run]
        held = old.read_held(run_ids)
        derived: list[Rows] = []
        with new.transaction(), collector_paused():
            new.write_contents(stored)
            for run_id in run_ids:
                _, rows = derive_stored(run_id, stored[run_id].add(held.get(run_id, ())))
                derived.append(rows.without_text() if run_id in held else rows)
            new.insert_rows(by_table(derived))
        new.trim_cache()
        done += len(run_ids)
        on_progress(done, max(done, total))
    for table in tables.BOOKKEEPING:
        new.insert(table, [dict(zip(table.names, row, strict=True)) for row in old.rows(f"FROM {table.name}")])
    return done


def _keys(session: DuckDBSession) -> Iterator[tuple[str, bool, int]]:
    """Each key, whether it is a run's, and its size. They come in the file's order, so each part of it is read once."""
    query = """
        WITH places AS (
            SELECT run_id, rowid AS place FROM events
            UNION ALL SELECT run_id, NULL FROM (SELECT DISTINCT run_id FROM piece_rows)
            UNION ALL SELECT run_id, NULL FROM run_rows)
        SELECT run_id, stored_bytes IS NOT NULL OR NOT contains(run_id, '-'), coalesce(stored_bytes, 0)
        FROM (SELECT run_id, min(place) AS place FROM places GROUP BY run_id) LEFT JOIN run_rows USING (run_id)
        ORDER BY place, run_id"""
    with session.connection.cursor() as cursor:  # of its own, since other queries run in between
        cursor.execute(query)
        while rows := cursor.fetchmany(2048):
            yield from rows
