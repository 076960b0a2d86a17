"""A session on a DuckDB connection."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection as Connection

from ....runs.records import Record
from ....wire.jsontext import Json
from ... import contents, schema
from ...contents import ByRun, Contents, RowsByTable, RunChange
from ...ingest.journals import Held
from ...schema import Table
from . import extending, guard, tables, texts
from .results import RelationResult, StreamedResult, explained

_CACHE = "64MB"


class DuckDBSession:
    def __init__(self, connection: Connection, store: Path) -> None:
        self.connection = connection
        self.folder = store
        self.held = Held(store)

    def rows(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self.connection.execute(query, parameters).fetchall()

    def query(self, query: str, parameters: Sequence[Any] = ()) -> StreamedResult:
        return StreamedResult(self.connection, query, parameters)

    def rows_of(self, table: str, fields: str, keys: Collection[str]) -> list[Any]:
        if not keys:
            return []
        return self.rows(f"SELECT {fields} FROM {table} WHERE {tables.among('run_id', keys)}")

    def pieces_query(self, keys: Collection[str]) -> tuple[str, list[Any]]:
        return texts.query(self.connection, keys), []

    def define(self, name: str, query: str, parameters: Sequence[Any] = (), *, materialized: bool = False) -> None:
        kind = "TABLE" if materialized else "VIEW"
        self.connection.execute(f"CREATE OR REPLACE TEMP {kind} {name} AS {query}", parameters)

    def user_query(self, query: str, parameters: Sequence[Any] = ()) -> RelationResult:
        with explained():
            guard.check(query, parameters)
            return RelationResult(self.connection.sql(query, params=parameters or None))

    def read_contents(self, keys: Collection[str]) -> dict[str, Contents]:
        if not keys:
            return {}
        events = self.rows_of("events", "run_id, body", keys)
        stored = {key for key, _ in events}  # looking for a new key's pieces would decompress other keys' text
        return contents.from_rows(keys, events, self._read_pieces(stored) if stored else [])

    def write_contents(self, added: Mapping[str, Contents]) -> None:
        self.insert(schema.EVENTS, contents.event_rows(added))
        self._write_pieces(added)

    def delete_contents(self, keys: Collection[str]) -> None:
        self._delete(schema.EVENTS, keys)
        self._delete_pieces(keys)

    def read_held(self, keys: Collection[str]) -> ByRun:
        return {run_id: self.held.read(run_id) for run_id in self.held.run_ids().intersection(keys)}

    def hold(self, run_id: str, records: list[Record]) -> bool:
        self.held.add(run_id, records)
        return True

    def admit(self, keys: Collection[str]) -> set[str]:
        return set(keys) - {key for (key,) in self.rows_of("forgotten", "run_id", keys)}

    def extend_run(self, run_id: str, records: list[Record], writer: str | None) -> bool:
        run = extending.extend(self.connection, run_id, records)
        if run:
            self._note_writers([(run_id, run.is_open, writer)])
        return run is not None

    def save_runs(self, changes: Sequence[RunChange]) -> list[str]:
        self.delete_contents([change.run_id for change in changes if change.replaces and change.before.events])
        self.write_contents(
            {change.run_id: change.after if change.replaces else change.after - change.before for change in changes}
        )
        if any(change.erases for change in changes):
            self._note_erasure()

        known = [run_id for (run_id,) in self.rows_of("run_rows", "run_id", [change.run_id for change in changes])]
        for table in schema.DERIVED:
            self._delete(table, known)
            self.insert(table, [row for change in changes for row in change.rows.get(table.name, ())])

        self._note_writers([(change.run_id, change.is_open, change.writer) for change in changes])
        return []  # no other process writes meanwhile

    def discard(self, keys: Collection[str]) -> None:
        if not keys:
            return
        self.insert(tables.FORGOTTEN, [{"run_id": key} for key in keys])
        self.delete_contents(keys)
        for table in (*schema.DERIVED, tables.OPEN_RUNS):
            self._delete(table, keys)
        self._note_erasure()

    def readmit(self, keys: Collection[str]) -> None:
        self._delete(tables.FORGOTTEN, keys)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.connection.begin()
        try:
            yield
        except BaseException:
            with suppress(duckdb.Error):  # the first error says more
                self.connection.rollback()
            raise
        self.connection.commit()

    @cached_property
    def _memory_limit(self) -> str:
        """Read once, since DuckDB rounds it down each time."""
        return self.rows("SELECT current_setting('memory_limit')")[0][0]

    def trim_cache(self) -> None:
        """DuckDB keeps every block that it has used until it nears its limit. A lasting limit could refuse a large run."""
        limit = self._memory_limit
        with suppress(duckdb.OutOfMemoryException):
            self.connection.execute(f"SET memory_limit = '{_CACHE}'")
        self.connection.execute(f"SET memory_limit = '{limit}'")  # in DuckDB 1.4, RESET leaves the low limit in force

    @contextmanager
    def in_bulk(self) -> Iterator[None]:
        """For writing many batches in little memory. Each of DuckDB's threads would keep buffers of its own.

        Groups of rows are not merged for the rest of the session, and no text spills to a file that a kill would leave.
        """
        self.connection.execute("SET threads = 1; SET max_vacuum_tasks = 0; SET temp_directory = ''")
        try:
            yield
        finally:
            with suppress(duckdb.Error):  # the first error says more
                self.connection.execute("RESET threads")

    def insert(self, table: Table, rows: list[Json]) -> None:
        tables.insert(self.connection, table, rows)

    def insert_rows(self, rows: RowsByTable) -> None:
        for table in schema.DERIVED:
            self.insert(table, rows.get(table.name, []))

    def open_runs(self) -> dict[str, str]:
        """The writer of each."""
        return dict(self.rows("FROM open_runs"))

    def release_held(self) -> None:
        """Removes what was held for runs that are no longer open."""
        self.held.keep_only(set(self.open_runs()))

    def _note_writers(self, runs: list[tuple[str, bool, str | None]]) -> None:
        """For each run: whether it is open, and its writer if this batch tells."""
        self._delete(tables.OPEN_RUNS, [run_id for run_id, is_open, writer in runs if writer or not is_open])
        opened = [{"run_id": run_id, "writer": writer} for run_id, is_open, writer in runs if writer and is_open]
        self.insert(tables.OPEN_RUNS, opened)

    def _delete(self, table: Table, keys: Collection[str]) -> None:
        tables.delete(self.connection, table.name, keys)

    def _read_pieces(self, keys: Collection[str]) -> list[tuple[str, int, bytes]]:
        return texts.read(self.connection, keys)

    def _write_pieces(self, added: Mapping[str, Contents]) -> None:
        texts.write(self.connection, added)

    def _delete_pieces(self, keys: Collection[str]) -> None:
        texts.delete(self.connection, keys)

    def _note_erasure(self) -> None:
        """Whoever finds this set writes the file anew."""
        self.connection.execute("UPDATE meta SET holds_erased_text = true")
