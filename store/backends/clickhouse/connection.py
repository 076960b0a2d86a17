"""A ClickHouse client with Runback's settings and errors. Everything here is in ClickHouse's own SQL."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from ....runs.records import LATEST
from ....wire.errors import RunbackError
from ....wire.jsontext import Json
from ... import schema, tables
from .dialect import in_utc
from .results import Result

_EPOCH = datetime(1970, 1, 1)
# A list of ids is written into the query's text.
_ROOM = {"max_query_size": 2**28, "max_ast_elements": 10**7, "max_expanded_ast_elements": 10**8}
_INSERTING = {"input_format_skip_unknown_fields": 1, "input_format_null_as_default": 1, "async_insert": 0}


class Connection:
    def __init__(self, client: Client) -> None:
        self._client = client

    @property
    def is_read_only_user(self) -> bool:
        return self._client.server_settings["readonly"].value != "0"

    def now(self) -> datetime:
        """By the server's clock, which is the one that dates the rows."""
        [(moment,)] = self.rows("SELECT now64(6, 'UTC')")
        return moment

    def rows(self, text: str) -> list[Any]:
        with _reported():
            return list(self._client.query(text, settings=self._permitted(_ROOM)).result_rows)

    def rows_without_settings(self, text: str) -> list[Any]:
        """A client may send settings as a clause of the query, which EXPLAIN would then list."""
        with _reported():
            return list(self._client.query(text).result_rows)

    def result(self, text: str, *, read_only: bool = False) -> Result:
        settings = self._permitted(_ROOM | {"readonly": 1} if read_only else _ROOM)
        with _reported():
            found = self._client.query(text, settings=settings)
            if not found.column_names:  # no rows come with no header
                described = self._client.query(f"DESCRIBE ({text})", settings=settings).result_rows
                return Result([row[0] for row in described], [_kind(row[1]) for row in described])
            kinds = [_kind(kind.name) for kind in found.column_types]
            columns = [
                list(map(_plain, column)) if kind in ("DateTime", "DateTime64", "Float64") else column
                for kind, column in zip(kinds, found.result_columns, strict=False)
            ]
        return Result(found.column_names, kinds, list(zip(*columns, strict=True)))

    def _permitted(self, settings: dict[str, int]) -> dict[str, int]:
        """Those that this user may change. No read depends on one."""
        known = self._client.server_settings
        return {name: value for name, value in settings.items() if not known[name].readonly}

    def command(self, text: str, *, wait: bool = True) -> None:
        with _reported():
            self._client.command(text, settings=_ROOM | {"mutations_sync": 2 if wait else 0})

    def delete(self, table: str, condition: str) -> None:
        self.command(f"DELETE FROM runback_{table} WHERE {condition}")

    def insert(self, table: str, rows: list[Json]) -> None:
        if rows:
            with _reported():
                body = tables.as_json(rows).encode()
                self._client.raw_insert(f"runback_{table}", None, body, dict(_INSERTING), "JSONEachRow")


def with_times_as_text(table: schema.Table, rows: list[Json]) -> list[Json]:
    """A derived row has its times in microseconds."""
    names = [column.name for column in table.columns if column.kind == "TIMESTAMP"]
    return [row | {name: _timestamp(row.get(name)) for name in names} for row in rows]


def _timestamp(at: int | None) -> str | None:
    if at is None or not 0 <= at < LATEST:
        return None
    return str(_EPOCH + timedelta(microseconds=at))


def _kind(name: str) -> str:
    return re.sub(r"Nullable\(|LowCardinality\(|\(.*|\)", "", name)


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return in_utc(value)
    return None if value is None or math.isnan(value) else value


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except ClickHouseError as error:
        raise RunbackError("ClickHouse: " + re.split(r" In (?:scope|query) ", str(error))[0]) from None
