"""The views as CSV and Parquet."""

import csv
from pathlib import Path
from typing import Any, TextIO

import duckdb

from ...wire.errors import RunbackError
from ...wire.jsontext import readable
from ..selection import Selection
from ..store import Store

VIEWS = {
    "runs": "coalesce(started_at, updated_at), run_id",
    "steps": "run_id, step",
    "tool_calls": "run_id, step, position",
    "messages": "run_id, position",
}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "＝", "＋", "－", "＠")


def view_query(view: str, selected: str) -> str:
    if view not in VIEWS:
        raise RunbackError(f"There is no view named {view!r}. Choose from {', '.join(VIEWS)}.")
    return f"FROM {view} WHERE run_id IN ({selected}) ORDER BY {VIEWS[view]}"


def write_parquet(store: Store, selection: Selection, view: str, path: Path) -> None:
    with store.database.reading() as connection:
        selected, parameters = selection.query(connection)
        found = connection.sql(view_query(view, selected), params=parameters)
        try:
            # In place: DuckDB's own temporary file would not be private.
            found.write_parquet(str(path.absolute()), compression="zstd", use_tmp_file=False)
        except duckdb.IOException as error:
            raise OSError(str(error)) from None


def write_csv(store: Store, selection: Selection, view: str, file: TextIO) -> None:
    with store.database.reading() as connection:
        selected, parameters = selection.query(connection)
        result = connection.execute(view_query(view, selected), parameters)
        writer = csv.writer(file)
        writer.writerow(column[0] for column in result.description)
        while rows := result.fetchmany(2048):
            writer.writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. A leading apostrophe keeps it text."""
    if isinstance(value, dict):
        return readable(value)
    is_formula = isinstance(value, str) and (
        value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
    )
    return f"'{value}" if is_formula else value
