"""The tables by name, and passing many values to a query at once."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec

from ..wire.jsontext import Json
from . import schema

CONTENT = tuple(table.name for table in schema.CONTENT)
DERIVED = tuple(table.name for table in schema.DERIVED)

# `run_id IN …` for a list that is passed as one parameter, made by `listed`.
AMONG = "IN (SELECT unnest(from_json(?, '[\"VARCHAR\"]')))"


def columns(name: str) -> dict[str, str]:
    """The type of each column of a table."""
    table = next(table for table in (*schema.CONTENT, *schema.DERIVED) if table.name == name)
    return {column.name: column.kind for column in table.columns}


def listed(values: Iterable[str]) -> str:
    return json.dumps(list(values))


def rows_query(table: str, keys: Iterable[str]) -> tuple[str, list[Any]]:
    return f"FROM {table} WHERE run_id {AMONG}", [listed(keys)]


def as_json(rows: list[Json]) -> str:
    try:
        return msgspec.json.encode(rows).decode()
    except UnicodeEncodeError:  # a lone surrogate, which only the stored JSON text can hold
        return json.dumps(rows, ensure_ascii=False).encode("utf-8", "replace").decode()
