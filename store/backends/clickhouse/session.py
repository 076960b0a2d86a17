"""A session in ClickHouse. There are no transactions: writes are ordered so that one cut short can be repeated."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any

from ....runs.records import Record
from ....wire.jsontext import Json
from ... import contents, schema, tables
from ...contents import Contents
from ...ingest import erasure
from ..protocol import ByRun, RunChange
from . import ddl, erasing
from .connection import Connection, Result
from .dialect import literal


class ClickHouseSession:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def rows(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return list(self.query(query, parameters))

    def query(self, query: str, parameters: Sequence[Any] = ()) -> Result:
        return self.connection.query(query, parameters)

    def rows_of(self, table: str, fields: str, keys: Collection[str]) -> list[Any]:
        if not keys:
            return []
        return self.rows(f"SELECT {fields} FROM {table} WHERE run_id {tables.AMONG}", [tables.listed(keys)])

    def define(self, name: str, query: str, parameters: Sequence[Any] = (), *, materialized: bool = False) -> None:
        self.connection.define(name, query, parameters)

    def user_query(self, query: str, parameters: Sequence[Any] = ()) -> Result:
        return self.connection.user_query(query, parameters)

    def read_contents(self, keys: Collection[str]) -> dict[str, Contents]:
        events = self.rows_of("events", "run_id, body", keys)
        pieces = self.rows_of("pieces", "run_id, piece, body", keys)
        return contents.from_rows(keys, events, ((key, number, body.encode()) for key, number, body in pieces))

    def write_contents(self, added: Mapping[str, Contents]) -> None:
        self.connection.insert("pieces", contents.piece_rows(added))
        self.connection.insert("events", contents.event_rows(added))

    def delete_contents(self, keys: Collection[str]) -> None:
        self._delete(tables.CONTENT, keys)

    def read_held(self, keys: Collection[str]) -> ByRun:
        return {}

    def hold(self, run_id: str, records: list[Record]) -> bool:
        return False  # any machine may fold the run's next records

    def admit(self, keys: Collection[str]) -> set[str]:
        forgotten = self._forgotten(keys)
        erasing.request(self.connection, forgotten, later=True)
        return set(keys).difference(forgotten)

    def save_runs(self, changes: Sequence[RunChange]) -> list[str]:
        db = self.connection
        [(began,)] = db.rows("SELECT now64(6, 'UTC')")
        self.write_contents(
            {change.run_id: change.after if change.replaces else change.after - change.before for change in changes}
        )
        told = [change for change in changes if change.writer or not change.is_open]
        db.insert("open_runs", [{"run_id": one.run_id, "writer": one.writer if one.is_open else ""} for one in told])
        db.insert("message_rows", [_messages_as_arrays(change) for change in changes])
        for table in reversed(ddl.TABLES):  # a run is listed last
            db.insert(table.name, [row for change in changes for row in change.rows.get(table.name, ())])
        self._delete_outdated_rows(changes, began)
        self._delete_replaced_contents([change for change in changes if change.replaces])
        erasing.request(db, [change.run_id for change in changes if change.arrived_too_late], later=True)
        return self._behind(changes)

    def discard(self, keys: Collection[str]) -> None:
        self.connection.insert("forgotten", [{"run_id": key} for key in keys])
        self._delete((*tables.CONTENT, *reversed(tables.DERIVED), "open_runs"), keys)

    def readmit(self, keys: Collection[str]) -> None:
        self._delete(("forgotten", "erasures"), keys)

    def _delete(self, names: Sequence[str], keys: Collection[str]) -> None:
        if keys:
            for table in names:
                self.connection.delete(table, f"run_id IN {literal(list(keys))}")

    def _forgotten(self, keys: Collection[str]) -> list[str]:
        return sorted(key for (key,) in self.rows_of("forgotten", "run_id", keys))

    def _delete_outdated_rows(self, changes: Sequence[RunChange], began: datetime) -> None:
        """Rows that held erased text, and those of a run that now has fewer."""
        by_id = {change.run_id: change for change in changes}
        erased = [change.run_id for change in changes if change.erases]
        outdated = {table: list(erased) for table in tables.DERIVED}
        counted = " UNION ALL ".join(
            f"SELECT '{table.name}', run_id, count() FROM runback_{table.name} "
            f"WHERE run_id IN {literal(list(by_id))} GROUP BY run_id"
            for table in ddl.TABLES
            if table is not schema.RUN_ROWS
        )
        for table, run_id, count in self.connection.rows(counted):
            if count > len(by_id[run_id].rows.get(table, ())):
                outdated[table].append(run_id)
        for table, run_ids in outdated.items():
            if run_ids:
                self.connection.delete(table, f"run_id IN {literal(run_ids)} AND written < {literal(began)}")

    def _delete_replaced_contents(self, changes: Sequence[RunChange]) -> None:
        """Only what this fold read, since another process may have added to the run meanwhile."""
        pieces: list[str] = []
        events: list[str] = []
        for change in changes:
            gone = change.before - change.after
            pieces += (f"{change.run_id}/{number}" for number in gone.pieces)
            events += (sha256(text.encode()).hexdigest() for text in gone.events)
        runs = f"run_id IN {literal([change.run_id for change in changes])}"
        if pieces:
            self.connection.delete("pieces", f"{runs} AND concat(run_id, '/', toString(piece)) IN {literal(pieces)}")
        if events:
            self.connection.delete("events", f"{runs} AND lower(hex(SHA256(body))) IN {literal(events)}")

    def _behind(self, changes: Sequence[RunChange]) -> list[str]:
        """Another process may have folded, pruned or forgotten the same runs meanwhile, and neither saw all."""
        written = {change.run_id: change.after.events.keys() for change in changes}
        if forgotten := self._forgotten(written):
            erasing.request(self.connection, forgotten)
            erasure.forget(self, forgotten)
        stored: dict[str, set[str]] = defaultdict(set)
        for run_id, text in self.rows_of("events", "run_id, body", written):
            stored[run_id].add(text)
        return [run_id for run_id, texts in stored.items() if texts != written[run_id]]


def _messages_as_arrays(change: RunChange) -> Json:
    messages = change.rows.get("message_rows", [])
    fields = {"roles": "role", "pieces": "piece", "bodies": "body"}
    return {"run_id": change.run_id} | {array: [row[field] for row in messages] for array, field in fields.items()}
