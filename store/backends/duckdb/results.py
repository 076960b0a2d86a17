"""The results of queries on DuckDB."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from duckdb import DuckDBPyConnection as Connection
from duckdb import DuckDBPyRelation as Relation

from ....wire.errors import RunbackError
from .guard import VIEW_NAMES

if TYPE_CHECKING:
    from pandas import DataFrame

_ROWS_AT_ONCE = 2048


class StreamedResult:
    """Of one of Runback's own queries. It runs when it is first read, and the connection's next query ends it."""

    def __init__(self, connection: Connection, query: str, parameters: Sequence[Any]) -> None:
        self._connection = connection
        self._query = query
        self._parameters = parameters

    @cached_property
    def _cursor(self) -> Connection:
        return self._connection.execute(self._query, self._parameters)

    @property
    def columns(self) -> list[str]:
        return [column[0] for column in self._cursor.description]

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        while rows := self._cursor.fetchmany(_ROWS_AT_ONCE):
            yield from rows

    def dataframe(self) -> "DataFrame":
        return self._cursor.df()

    def write_parquet(self, path: Path) -> None:
        RelationResult(self._connection.sql(self._query, params=self._parameters or None)).write_parquet(path)


class RelationResult:
    """Of a user's query, which can fail at any point and give any type."""

    def __init__(self, relation: Relation) -> None:
        self._relation = relation
        self.columns: list[str] = relation.columns

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        with explained():
            return iter(_without_zones(self._relation).fetchall())

    def dataframe(self) -> "DataFrame":
        with explained():
            return self._relation.df()

    def write_parquet(self, path: Path) -> None:
        try:
            # In place: DuckDB's own temporary file would not be private.
            self._relation.write_parquet(str(path.absolute()), compression="zstd", use_tmp_file=False)
        except duckdb.IOException as error:
            raise OSError(str(error)) from None


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise RunbackError(f"{error}\nThe views are {VIEW_NAMES}; queries are read-only.") from None


def _without_zones(relation: Relation) -> Relation:
    """DuckDB needs pytz to hand a zoned time to Python. The connection's zone is UTC, as the views' times are."""
    zoned = [str(kind) == "TIMESTAMP WITH TIME ZONE" for kind in relation.types]
    if not any(zoned):
        return relation
    picks = (f"#{number}::TIMESTAMP" if is_zoned else f"#{number}" for number, is_zoned in enumerate(zoned, 1))
    return relation.project(", ".join(picks))
