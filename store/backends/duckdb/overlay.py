"""Reading a file that cannot be written. Changes go to tables of their own, and views lay those over the file's.

The file may be an earlier Runback's. A table or column that it lacks is then empty for the runs that stay as they are.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from ....runs.records import Record
from ....wire.jsontext import Json
from ... import contents, schema
from ...contents import Contents
from ...ingest.folding import fold_batch, in_batches
from ...schema import Table
from ...tables import rows_query
from . import file, tables
from .fold import fold_journals, report_damage
from .session import DuckDBSession

_LAID_OVER = (*schema.CONTENT, *schema.DERIVED)


class OverlaySession(DuckDBSession):
    def __init__(self, connection: Connection, store: Path, kept_in: str | None = None) -> None:
        """`kept_in` names an attached database for the changes, where an earlier session may have left some."""
        super().__init__(connection, store)
        [(catalog,)] = self.rows("SELECT current_database()")
        self._stored = f"{catalog}.main"
        self._present: dict[str, set[str]] = defaultdict(set)
        query = "SELECT table_name, column_name FROM duckdb_columns() WHERE database_name = ?"
        for table, column in self.rows(query, [catalog]):
            self._present[table].add(column)

        if kept_in:  # the user's own tables stay in reach
            connection.execute(f"SET search_path = '{kept_in}.main,{self._stored}'")
        create = "CREATE TABLE IF NOT EXISTS" if kept_in else "CREATE TEMP TABLE"
        statements = [
            f"{create} {table.name} AS {self._as_declared(table)}" for table in (*tables.BOOKKEEPING, tables.META)
        ]
        for table in _LAID_OVER:
            statements.append(f"""
                {create} new_{table.name} ({tables.definition(table, compressed=bool(kept_in))});
                {create} gone_{table.name} (run_id VARCHAR);
                CREATE TEMP VIEW {table.name} AS
                    FROM ({self._as_declared(table)}) WHERE run_id NOT IN (FROM gone_{table.name})
                    UNION ALL FROM new_{table.name}""")
        statements += [f"CREATE TEMP VIEW {name} AS {view.query}" for name, view in schema.VIEWS.items()]
        with self.transaction():
            connection.execute(";".join(statements))

    def catch_up(self) -> None:
        """Folds the journals, and leaves them as they are."""
        if schema.LABEL_ROWS.name not in self._present:
            marked = """SELECT run_id FROM events WHERE starts_with(body, '{"kind":"mark"')"""
            sizes = self.rows(f"SELECT run_id, stored_bytes FROM run_rows WHERE run_id IN ({marked})")
            for batch in in_batches(sizes, lambda row: row[1]):
                fold_batch(self, {run_id: [] for run_id, _ in batch})
        fold_journals(self, retire=False)
        report_damage(self)

    def pieces_query(self, keys: Collection[str]) -> tuple[str, list[Any]]:
        return rows_query("pieces", keys)

    def hold(self, run_id: str, records: list[Record]) -> bool:
        return False  # nothing that is stored here outlasts the journals that it came from

    def extend_run(self, run_id: str, records: list[Record], writer: str | None) -> bool:
        return False  # a run's rows are laid over the file's as a whole

    def insert(self, table: Table, rows: list[Json]) -> None:
        if table in _LAID_OVER:
            table = table._replace(name=f"new_{table.name}")
        super().insert(table, rows)

    def _delete(self, table: Table, keys: Collection[str]) -> None:
        if table in _LAID_OVER:
            super().insert(tables.FORGOTTEN._replace(name=f"gone_{table.name}"), [{"run_id": key} for key in keys])
            table = table._replace(name=f"new_{table.name}")
        super()._delete(table, keys)

    def _read_pieces(self, keys: Collection[str]) -> list[tuple[str, int, bytes]]:
        if tables.PIECE_ROWS.name not in self._present:
            return self._plain_pieces("pieces", keys)
        # The view would find the same, but it reads every stored text to do so.
        gone = {key for (key,) in self.rows_of("gone_pieces", "run_id", keys)}
        return super()._read_pieces(set(keys) - gone) + self._plain_pieces("new_pieces", keys)

    def _plain_pieces(self, table: str, keys: Collection[str]) -> list[tuple[str, int, bytes]]:
        rows = self.rows_of(table, "run_id, piece, body", keys)
        return [(key, number, body.encode()) for key, number, body in rows if number is not None]

    def _write_pieces(self, added: Mapping[str, Contents]) -> None:
        self.insert(schema.PIECES, contents.piece_rows(added))

    def _delete_pieces(self, keys: Collection[str]) -> None:
        self._delete(schema.PIECES, keys)

    def _as_declared(self, table: Table) -> str:
        """A query for the file's rows of a table, with today's columns."""
        present = self._present.get(table.name, set())
        values = []
        for name, kind, *_ in table.columns:
            values.append(f'"{name}"' if name in present else f'NULL::{kind} AS "{name}"')
        source = f"FROM {self._stored}.{table.name}" if present else "WHERE false"
        return f"SELECT {', '.join(values)} {source}"


@contextmanager
def held_runs(store: Path, run_ids: Collection[str]) -> Iterator[OverlaySession]:
    """A store in memory with these of a folder's held runs, text and all."""
    with closing(file.in_memory()) as connection:
        session = OverlaySession(connection, store)
        fold_batch(session, {run_id: [] for run_id in run_ids})
        yield session
