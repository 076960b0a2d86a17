"""A ClickHouse client that also takes Runback's own queries, which are in DuckDB's SQL."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import duckdb
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError
from sqlglot.errors import SqlglotError

from ....runs.records import LATEST
from ....wire.errors import RunbackError
from ....wire.jsontext import Json
from ... import schema, tables
from ..duckdb.results import RelationResult
from . import dialect, guard

_EPOCH = datetime(1970, 1, 1)
_TIMES = {
    table.name: [column.name for column in table.columns if column.kind == "TIMESTAMP"] for table in schema.DERIVED
}
_MESSAGES = """
    SELECT run_id, toInt32(position) AS position, role, piece, body FROM runback_message_rows FINAL
    ARRAY JOIN arrayEnumerate(roles) AS position, roles AS role, pieces AS piece, bodies AS body"""
_STORED = {
    table: f"SELECT {', '.join(tables.columns(table))} FROM runback_{table} FINAL"
    for table in (*tables.CONTENT, *tables.DERIVED)
} | {
    "forgotten": "SELECT run_id FROM runback_forgotten FINAL",
    "message_rows": _MESSAGES,
    "open_runs": "SELECT run_id, writer FROM runback_open_runs FINAL WHERE writer != ''",
}
_VIEWS = {name: view.query for name, view in schema.VIEWS.items()}
_COLUMNS = {table.name: tuple(table.names) for table in (*schema.CONTENT, *schema.DERIVED)}
_COLUMNS |= {"forgotten": ("run_id",), "open_runs": ("run_id", "writer")}
# A list of ids is written into the query's text.
_ROOM = {"max_query_size": 2**28, "max_ast_elements": 10**7, "max_expanded_ast_elements": 10**8}
_DUCKDB_TYPES = {"String": "VARCHAR", "Map": "MAP(VARCHAR, VARCHAR)", "DateTime64": "TIMESTAMP", "Bool": "BOOLEAN"}
_DUCKDB_TYPES |= {"Int32": "INTEGER", "Int64": "BIGINT", "UInt64": "BIGINT", "Float64": "DOUBLE"}


class Result:
    def __init__(self, columns: Sequence[str], kinds: Sequence[str], rows: Sequence[Any] = ()) -> None:
        self.columns = [name.rpartition(".")[2] if re.fullmatch(r"\w+\.\w+", name) else name for name in columns]
        self._kinds, self._rows = kinds, rows

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return iter(self._rows)

    def dataframe(self) -> Any:
        if all(kind in _DUCKDB_TYPES for kind in self._kinds) and len(set(self.columns)) == len(self.columns):
            return self._in_duckdb().df()  # for the same dtypes
        from pandas import DataFrame

        return DataFrame(list(self._rows), columns=self.columns)

    def write_parquet(self, path: Path) -> None:
        RelationResult(self._in_duckdb()).write_parquet(path)

    def _in_duckdb(self) -> duckdb.DuckDBPyRelation:
        shape = json.dumps([dict(zip(self.columns, map(_DUCKDB_TYPES.get, self._kinds), strict=True))])
        rows = json.dumps([dict(zip(self.columns, row, strict=True)) for row in self._rows], default=str)
        return duckdb.connect().sql("SELECT r.* FROM (SELECT unnest(from_json(?, ?)) AS r)", params=[rows, shape])


class Connection:
    """Named queries become WITH clauses, so it keeps nothing on the server."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._defined = {name: dialect.Statement(text, columns=_COLUMNS[name]) for name, text in _STORED.items()}
        self._defined |= {view: self._translate(query) for view, query in _VIEWS.items()}

    @property
    def is_read_only_user(self) -> bool:
        return self._client.server_settings["readonly"].value != "0"

    def query(self, query: str, parameters: Sequence[Any] = ()) -> Result:
        """One of Runback's own queries, in DuckDB's SQL."""
        statement = self._bound(query, parameters)
        return self._result(self._with_definitions(statement.text, statement.relations), _ROOM)

    def define(self, name: str, query: str, parameters: Sequence[Any]) -> None:
        self._defined[name] = self._bound(query, parameters)

    def _bound(self, query: str, parameters: Sequence[Any]) -> dialect.Statement:
        with _readable():
            statement = self._translate(query)
            return statement._replace(text=dialect.bind(statement.text, parameters))

    def user_query(self, query: str, parameters: Sequence[Any]) -> Result:
        """In ClickHouse's own SQL, with the views defined."""
        if parameters:  # otherwise a `?` is ClickHouse's conditional operator
            with _readable():
                query = dialect.bind(dialect.with_slots(query, "clickhouse"), parameters)
        enclosed = guard.checked(query, lambda text: list(self._result(text, {})))
        text = self._with_definitions(enclosed, frozenset(_VIEWS))
        # chdb takes an unknown table's name for a file's, except in read-only mode.
        return self._result(text, _ROOM | {"readonly": 1})

    def rows(self, text: str) -> list[Any]:
        """In ClickHouse's own SQL."""
        with _reported():
            return list(self._client.query(text, settings=self._permitted(_ROOM | {"final": 1})).result_rows)

    def _result(self, text: str, wanted: dict[str, int]) -> Result:
        settings = self._permitted(wanted)
        with _reported():
            found = self._client.query(text, settings=settings)
            kinds = [_kind(kind.name) for kind in found.column_types]
            columns = [
                list(map(_plain, column)) if kind in ("DateTime", "DateTime64", "Float64") else column
                for kind, column in zip(kinds, found.result_columns, strict=False)
            ]
            if not found.column_names:  # no rows come with no header
                described = self._client.query(f"DESCRIBE ({text})", settings=settings).result_rows
                return Result([row[0] for row in described], [_kind(row[1]) for row in described])
        return Result(found.column_names, kinds, list(zip(*columns, strict=True)))

    def _permitted(self, settings: dict[str, int]) -> dict[str, int]:
        """Those that this user may change. No read depends on one."""
        known = self._client.server_settings
        return {name: value for name, value in settings.items() if not known[name].readonly}

    def command(self, text: str, *, wait: bool = True) -> None:
        with _reported():
            self._client.command(text, settings=_ROOM | {"mutations_sync": 2 * wait})

    def delete(self, table: str, condition: str) -> None:
        self.command(f"DELETE FROM runback_{table} WHERE {condition}")

    def insert(self, table: str, rows: list[Json]) -> None:
        if not rows:
            return
        for name in _TIMES.get(table, ()):
            rows = [row | {name: _timestamp(row.get(name))} for row in rows]
        body = tables.as_json(rows).encode()
        settings = {"input_format_skip_unknown_fields": 1, "input_format_null_as_default": 1, "async_insert": 0}
        with _reported():
            self._client.raw_insert(f"runback_{table}", None, body, settings, "JSONEachRow")

    def _translate(self, query: str) -> dialect.Statement:
        known = tuple((name, defined.columns) for name, defined in self._defined.items())
        return dialect.translate(query, known)

    def _with_definitions(self, text: str, relations: frozenset[str]) -> str:
        clauses = ", ".join(f"{name} AS ({self._defined[name].text})" for name in self._needed(relations))
        if not clauses:
            return text
        return f"WITH {clauses}, {text[5:]}" if text.startswith("WITH ") else f"WITH {clauses} {text}"

    def _needed(self, names: frozenset[str]) -> list[str]:
        needed: dict[str, None] = {}
        for name in sorted(names & self._defined.keys()):
            needed |= dict.fromkeys([*self._needed(self._defined[name].relations), name])
        return list(needed)


def _timestamp(at: int | None) -> str | None:
    return str(_EPOCH + timedelta(microseconds=at)) if at is not None and 0 <= at < LATEST else None


def _kind(name: str) -> str:
    return re.sub(r"Nullable\(|LowCardinality\(|\(.*|\)", "", name)


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return dialect.in_utc(value)
    return None if value is None or math.isnan(value) else value


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except SqlglotError as error:
        raise RunbackError("The query cannot be read: " + re.sub(r"\x1b\[\d+m", "", str(error))) from None
    except IndexError:
        raise RunbackError("The query has more ? marks than parameters.") from None


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except ClickHouseError as error:
        raise RunbackError("ClickHouse: " + re.split(r" In (?:scope|query) ", str(error))[0]) from None
