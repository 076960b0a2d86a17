"""The views as CSV and Parquet."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ...wire.errors import RunbackError
from ...wire.jsontext import readable
from ..backends.protocol import Result
from ..schema import VIEWS
from ..selection import Selection
from ..store import Store

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "＝", "＋", "－", "＠")


@contextmanager
def read_view(store: Store, selection: Selection, view: str) -> Iterator[Result]:
    """A view's rows for the selected runs, in their natural order."""
    if view not in VIEWS:
        raise RunbackError(f"There is no view named {view!r}. Choose from {', '.join(VIEWS)}.")
    with store.database.reading() as session:
        selected, parameters = selection.query(session)
        yield session.query(f"FROM {view} WHERE run_id IN ({selected}) ORDER BY {VIEWS[view].order}", parameters)


def write_parquet(store: Store, selection: Selection, view: str, path: Path) -> None:
    with read_view(store, selection, view) as result:
        result.write_parquet(path)


def write_csv(store: Store, selection: Selection, view: str, file: TextIO) -> None:
    with read_view(store, selection, view) as result:
        writer = csv.writer(file)
        writer.writerow(result.columns)
        writer.writerows(map(_cell, row) for row in result)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. A leading apostrophe keeps it text."""
    if isinstance(value, dict):
        return readable(value)
    is_formula = isinstance(value, str) and (
        value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
    )
    return f"'{value}" if is_formula else value
