"""A session in ClickHouse. There are no transactions: writes are ordered so that one cut short can be repeated."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any

from ....runs.records import Record
from ....wire.jsontext import Json
from ... import contents, schema, tables
from ...contents import ByRun, Contents, RunChange
from ...ingest import erasure
from . import ddl, dialect, erasing, guard, texts
from .connection import Connection, with_times_as_text
from .dialect import literal
from .relations import Relations, readable_errors
from .results import Result


class ClickHouseSession:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._relations = Relations()
        self._unsettled: set[bytes] = set()  # see `texts.Found`

    def rows(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return list(self.query(query, parameters))

    def query(self, query: str, parameters: Sequence[Any] = ()) -> Result:
        return self.connection.result(self._relations.translated(query, parameters))

    def rows_of(self, table: str, fields: str, keys: Collection[str]) -> list[Any]:
        if not keys:
            return []
        return self.rows(f"SELECT {fields} FROM {table} WHERE run_id {tables.AMONG}", [tables.listed(keys)])

    def pieces_query(self, keys: Collection[str]) -> tuple[str, list[Any]]:
        return tables.rows_query("pieces", keys)

    def define(self, name: str, query: str, parameters: Sequence[Any] = (), *, materialized: bool = False) -> None:
        self._relations.define(name, query, parameters)

    def user_query(self, query: str, parameters: Sequence[Any] = ()) -> Result:
        if parameters:  # otherwise a `?` is ClickHouse's conditional operator
            with readable_errors():
                query = dialect.bind(dialect.with_slots(query, "clickhouse"), parameters)
        enclosed = guard.checked(query, self.connection.rows_without_settings)
        # chdb takes an unknown table's name for a file's, except in read-only mode.
        return self.connection.result(self._relations.prefixed(enclosed, schema.VIEWS), read_only=True)

    def read_contents(self, keys: Collection[str]) -> dict[str, Contents]:
        if not keys:
            return {}
        events = self.rows_of("events", "run_id, body", keys)  # first, since they are written last
        found = texts.read(self.connection, keys)
        self._unsettled |= found.unsettled
        return contents.from_rows(keys, events, found.pieces)

    def write_contents(self, added: Mapping[str, Contents]) -> None:
        texts.write(self.connection, added, again=self._unsettled)
        self._unsettled.clear()
        self.connection.insert("events", contents.event_rows(added))

    def delete_contents(self, keys: Collection[str]) -> None:
        self._delete(["events"], keys)
        if keys:
            self._delete_pieces(f"run_id IN {literal(list(keys))}")

    def read_held(self, keys: Collection[str]) -> ByRun:
        return {}

    def hold(self, run_id: str, records: list[Record]) -> bool:
        return False  # any machine may fold the run's next records

    def admit(self, keys: Collection[str]) -> set[str]:
        forgotten = self._forgotten(keys)
        erasing.request(self.connection, forgotten, later=True)
        return set(keys).difference(forgotten)

    def extend_run(self, run_id: str, records: list[Record], writer: str | None) -> bool:
        return False  # another machine may be folding the same run

    def save_runs(self, changes: Sequence[RunChange]) -> list[str]:
        began = self.connection.now()
        self.write_contents({change.run_id: _to_write(change) for change in changes})
        open_runs = [
            {"run_id": change.run_id, "writer": change.writer if change.is_open else ""}
            for change in changes
            if change.writer or not change.is_open
        ]
        self.connection.insert("open_runs", open_runs)
        for table in reversed(schema.DERIVED):  # a run is listed last
            self.connection.insert(table.name, [row for change in changes for row in _stored_rows(table, change)])
        self._delete_outdated_rows(changes, began)
        self._delete_replaced_contents([change for change in changes if change.replaces])
        too_late = [change.run_id for change in changes if change.arrived_too_late]
        erasing.request(self.connection, too_late, later=True)
        return self._behind(changes)

    def discard(self, keys: Collection[str]) -> None:
        self.connection.insert("forgotten", [{"run_id": key} for key in keys])
        self.delete_contents(keys)
        self._delete((*reversed(tables.DERIVED), "open_runs"), keys)

    def readmit(self, keys: Collection[str]) -> None:
        self._delete(("forgotten", "erasures"), keys)

    def _delete(self, names: Sequence[str], keys: Collection[str]) -> None:
        if keys:
            for table in names:
                self.connection.delete(table, f"run_id IN {literal(list(keys))}")

    def _delete_pieces(self, condition: str) -> None:
        """Their texts go with the next sweep, unless another run names them."""
        if self.connection.rows(f"SELECT 1 FROM runback_piece_rows WHERE {condition} LIMIT 1"):
            erasing.request_sweep(self.connection)
            self.connection.delete("piece_rows", condition)

    def _forgotten(self, keys: Collection[str]) -> list[str]:
        return sorted(key for (key,) in self.rows_of("forgotten", "run_id", keys))

    def _delete_outdated_rows(self, changes: Sequence[RunChange], began: datetime) -> None:
        """Rows that held erased text, and those of a run that now has fewer."""
        by_id = {change.run_id: change for change in changes}
        erased = [change.run_id for change in changes if change.erases]
        outdated = {table: list(erased) for table in tables.DERIVED}
        counted = " UNION ALL ".join(
            f"SELECT '{table.name}', run_id, count() FROM runback_{table.name} FINAL "
            f"WHERE run_id IN {literal(list(by_id))} GROUP BY run_id"
            for table in schema.DERIVED
            if table is not schema.RUN_ROWS and not ddl.is_one_row_a_run(table)
        )
        for table, run_id, count in self.connection.rows(counted):
            if count > len(by_id[run_id].rows.get(table, ())):
                outdated[table].append(run_id)
        for table, run_ids in outdated.items():
            if run_ids:
                self.connection.delete(table, f"run_id IN {literal(run_ids)} AND written < {literal(began)}")

    def _delete_replaced_contents(self, changes: Sequence[RunChange]) -> None:
        """Only what this fold read, since another process may have added to the run meanwhile."""
        if not changes:
            return
        pieces: list[str] = []
        events: list[str] = []
        for change in changes:
            gone = change.before - change.after
            pieces += (f"{change.run_id}/{number}" for number in gone.pieces)
            events += (sha256(text.encode()).hexdigest() for text in gone.events)
        runs = f"run_id IN {literal([change.run_id for change in changes])}"
        # A run without a transcript loses unread pieces too, such as those whose text a killed fold never wrote.
        bare = [change.run_id for change in changes if not change.rows["run_rows"][0]["has_transcript"]]
        was_read = f"concat(run_id, '/', toString(piece)) IN {literal(pieces)}"
        self._delete_pieces(f"{runs} AND (run_id IN {literal(bare)} OR {was_read})")
        if events:
            self.connection.delete("events", f"{runs} AND lower(hex(SHA256(body))) IN {literal(events)}")

    def _behind(self, changes: Sequence[RunChange]) -> list[str]:
        """Another process may have folded, pruned or forgotten the same runs meanwhile, and neither saw all."""
        written = {change.run_id: change.after.events.keys() for change in changes}
        forgotten = self._forgotten(written)
        if forgotten:
            erasing.request(self.connection, forgotten)
            erasure.forget(self, forgotten)
        stored: dict[str, set[str]] = defaultdict(set)
        for run_id, text in self.rows_of("events", "run_id, body", written):
            stored[run_id].add(text)
        behind = [run_id for run_id, events in stored.items() if events != written[run_id]]
        if behind:  # a prune may have swept just before this fold wrote its texts
            erasing.request_sweep(self.connection)
        return behind


def _to_write(change: RunChange) -> Contents:
    return change.after if change.replaces else change.after - change.before


def _stored_rows(table: schema.Table, change: RunChange) -> list[Json]:
    rows = with_times_as_text(table, change.rows.get(table.name, []))
    if not ddl.is_one_row_a_run(table):
        return rows
    arrays = {name: [row.get(name) for row in rows] for name in ddl.arrays_of(table)}
    return [{"run_id": change.run_id, **arrays}]
