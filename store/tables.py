"""The schema, and moving many rows in and out of it at once."""

import json
import re
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from duckdb import DuckDBPyConnection as Connection

from ..runs.records import FORMAT_VERSION
from ..wire.jsontext import Json

CONTENT = ("events", "pieces")
DERIVED = ("run_rows", "step_rows", "call_rows", "message_rows")
BOOKKEEPING = ("meta", "folded", "open_runs", "forgotten", "damage")

# `run_id IN …` for a list that is passed as one parameter, made by `listed`.
AMONG = "IN (SELECT unnest(from_json(?, '[\"VARCHAR\"]')))"


@cache
def schema() -> str:
    return Path(__file__).with_name("schema.sql").read_text()


@cache
def columns(table: str) -> dict[str, str]:
    defined = re.search(rf"CREATE TABLE {table} \((.*?)\);", schema(), re.DOTALL)
    assert defined
    return dict(re.findall(r"(\w+) ([A-Z]+(?:\(.*?\))?)(?: USING COMPRESSION \w+)?", defined[1]))


def create(connection: Connection) -> None:
    connection.execute(schema())
    connection.execute("INSERT INTO meta VALUES (?, false)", [FORMAT_VERSION])


def listed(values: Iterable[str]) -> str:
    return json.dumps(list(values))


def insert(connection: Connection, table: str, rows: list[Json]) -> None:
    """One JSON parameter carries the whole batch: no file to leave behind, and no DataFrame library to load."""
    if not rows:
        return
    if not isinstance(connection, Connection):
        return connection.insert(table, rows)
    kinds = columns(table)
    shape = json.dumps([{name: "BIGINT" if kind == "TIMESTAMP" else kind for name, kind in kinds.items()}])
    values = (f'make_timestamp(r."{name}")' if kind == "TIMESTAMP" else f'r."{name}"' for name, kind in kinds.items())
    source = f"SELECT unnest(from_json(?, '{shape}')) AS r"
    connection.execute(f"INSERT INTO {table} SELECT {', '.join(values)} FROM ({source})", [as_json(rows)])


def as_json(rows: list[Json]) -> str:
    try:
        return msgspec.json.encode(rows).decode()
    except UnicodeEncodeError:  # a lone surrogate, which only the stored JSON text can hold
        return json.dumps(rows, ensure_ascii=False).encode("utf-8", "replace").decode()


def delete(connection: Connection, tables: Iterable[str], run_ids: Collection[str]) -> None:
    for table in tables if run_ids else ():
        connection.execute(f"DELETE FROM {table} WHERE run_id {AMONG}", [listed(run_ids)])


def rows_of(connection: Connection, table: str, fields: str, run_ids: Collection[str]) -> list[Any]:
    if len(run_ids) > 1:
        return connection.execute(f"SELECT {fields} FROM {table} WHERE run_id {AMONG}", [listed(run_ids)]).fetchall()
    query = f"SELECT {fields} FROM {table} WHERE run_id = ?"  # which zone maps serve better
    return connection.execute(query, list(run_ids)).fetchall() if run_ids else []
