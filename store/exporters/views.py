"""The views as CSV and Parquet."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import duckdb

from ...wire.errors import RunbackError
from ...wire.jsontext import readable
from .. import loading, tables
from ..backends.protocol import Result, Session
from ..ingest.folding import by_stored_size
from ..schema import VIEWS, messages_query
from ..selection import Selection
from ..store import Store

_Query = tuple[str, list[Any]]  # with its parameters

_HOLDING_TRANSCRIPTS = ("messages", "tool_calls")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "＝", "＋", "－", "＠")


@contextmanager
def read_view(store: Store, selection: Selection, view: str) -> Iterator[Result]:
    """A view's rows for the selected runs, in their natural order."""
    with store.database.reading() as session:
        yield session.query(*_whole(session, selection, view))


def write_parquet(store: Store, selection: Selection, view: str, path: Path) -> None:
    with store.database.reading() as session:
        queries = _in_parts(session, selection, view)
        if len(queries) == 1:
            return session.query(*queries[0]).write_parquet(path)
        with TemporaryDirectory(dir=path.parent, prefix=f"{path.name}-") as folder:  # as private as the draft
            parts = [Path(folder, f"{number}.parquet") for number in range(len(queries))]
            for query, part in zip(queries, parts, strict=True):
                session.query(*query).write_parquet(part)
            _join(parts, path)


def write_csv(store: Store, selection: Selection, view: str, file: TextIO) -> None:
    writer = csv.writer(file)
    with store.database.reading() as session:
        for number, query in enumerate(_in_parts(session, selection, view)):
            result = session.query(*query)
            if number == 0:
                writer.writerow(result.columns)
            writer.writerows(map(_cell, row) for row in result)


def _whole(session: Session, selection: Selection, view: str) -> _Query:
    if view not in VIEWS:
        raise RunbackError(f"There is no view named {view!r}. Choose from {', '.join(VIEWS)}.")
    selected, parameters = selection.query(session)
    return f"FROM {view} WHERE run_id IN ({selected}) ORDER BY {VIEWS[view].order}", parameters


def _in_parts(session: Session, selection: Selection, view: str) -> list[_Query]:
    """One or more. Sorting all of a store's transcripts at once would take several times their size in memory."""
    if view not in _HOLDING_TRANSCRIPTS:
        return [_whole(session, selection, view)]
    queries = []
    for batch in by_stored_size(session, sorted(selection.ids(session)), loading.READ_BYTES) or [[]]:
        source, parameters = view, []
        if view == "messages":
            pieces, parameters = session.pieces_query(batch)
            source = f"({messages_query(f'({pieces})')})"
        query = f"FROM {source} WHERE run_id {tables.AMONG} ORDER BY {VIEWS[view].order}"
        queries.append((query, [*parameters, tables.listed(batch)]))
    return queries


def _join(parts: list[Path], path: Path) -> None:
    """With one thread the rows keep their order, although DuckDB limits a group's size only if they need not."""
    copy = """COPY (FROM read_parquet($parts, hive_partitioning = false)) TO $path
              (FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE_BYTES '32MB', USE_TMP_FILE false)"""
    with duckdb.connect(config={"threads": 1, "preserve_insertion_order": False}) as connection:
        try:
            connection.execute(copy, {"parts": list(map(str, parts)), "path": str(path.absolute())})
        except duckdb.IOException as error:
            raise OSError(str(error)) from None


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. A leading apostrophe keeps it text."""
    if isinstance(value, dict):
        return readable(value)
    is_formula = isinstance(value, str) and (
        value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
    )
    return f"'{value}" if is_formula else value
