"""The results of queries on ClickHouse."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

if TYPE_CHECKING:
    from pandas import DataFrame

_DUCKDB_TYPES = {
    "String": "VARCHAR",
    "Map": "MAP(VARCHAR, VARCHAR)",
    "DateTime64": "TIMESTAMP",
    "Bool": "BOOLEAN",
    "Int32": "INTEGER",
    "Int64": "BIGINT",
    "UInt64": "BIGINT",
    "Float64": "DOUBLE",
}


class Result:
    """DataFrames and Parquet are made by DuckDB's library, so that they have the types of a folder's."""

    def __init__(self, columns: Sequence[str], kinds: Sequence[str], rows: Sequence[Any] = ()) -> None:
        self.columns = [name.rpartition(".")[2] if re.fullmatch(r"\w+\.\w+", name) else name for name in columns]
        self._kinds = kinds
        self._rows = rows

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return iter(self._rows)

    def dataframe(self) -> "DataFrame":
        has_known_types = all(kind in _DUCKDB_TYPES for kind in self._kinds)
        if has_known_types and len(set(self.columns)) == len(self.columns):
            return self._typed().df()
        from pandas import DataFrame

        return DataFrame(list(self._rows), columns=self.columns)

    def write_parquet(self, path: Path) -> None:
        try:
            # In place: a temporary file would not be private.
            self._typed().write_parquet(str(path.absolute()), compression="zstd", use_tmp_file=False)
        except duckdb.IOException as error:
            raise OSError(str(error)) from None

    def _typed(self) -> duckdb.DuckDBPyRelation:
        shape = json.dumps([dict(zip(self.columns, map(_DUCKDB_TYPES.get, self._kinds), strict=True))])
        rows = json.dumps([dict(zip(self.columns, row, strict=True)) for row in self._rows], default=str)
        return duckdb.connect().sql("SELECT r.* FROM (SELECT unnest(from_json(?, ?)) AS r)", params=[rows, shape])
