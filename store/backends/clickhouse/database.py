"""A store in ClickHouse, with the methods of the one in DuckDB."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import clickhouse_connect
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from ....runs.records import Record
from ....wire.errors import RunbackError
from ... import tables
from ..nesting import shared_when_nested
from . import erasing, migration
from .connection import Connection
from .fold import Fold

_FORM = "clickhouse://USER:PASSWORD@HOST:PORT/DATABASE"
_OPTIONS = ("secure", "ca_cert", "fold")
_migrated: set[str] = set()
_one_at_a_time = threading.RLock()  # a client serves one query at a time


class ClickHouse:
    def __init__(self, address: str, store: Path) -> None:
        self.folder, self._address = store, address
        self._folds = _options(address).get("fold") not in ("0", "false")

    @shared_when_nested
    @contextmanager
    def reading(self) -> Iterator[Any]:
        with self._connected() as connection:
            if self._folds and not connection.is_read_only_user:
                Fold(connection, self.folder).run()
            connection.may_write = False
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Any]:
        with self._connected() as connection:
            if connection.is_read_only_user:
                raise RunbackError("This ClickHouse user is read-only, so nothing was changed.")
            Fold(connection, self.folder).run()
            yield connection

    def migrate(self) -> list[str]:
        """Makes the tables that are missing, and says what it did."""
        with _one_at_a_time:
            return migration.migrate(Connection(client_for(self._address)))

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        with _one_at_a_time:
            connection = Connection(client_for(self._address))
            if self._address not in _migrated and migration.require_schema(connection):
                _migrated.add(self._address)
            yield connection

    def fold(self, *, report: bool = True) -> None:
        with self.reading():
            pass

    def add(self, by_run: dict[str, list[Record]]) -> None:
        with self.writing() as connection:
            Fold(connection, self.folder).apply(by_run)

    def drop_transcripts(self, connection: Any, run_ids: list[str]) -> None:
        erasing.request(connection, run_ids)
        erasing.finish(connection, Fold(connection, self.folder).apply, wait=True)

    def forget(self, connection: Any, run_ids: list[str]) -> None:
        tables.insert(connection, "forgotten", [{"run_id": run_id} for run_id in run_ids])
        self.drop_transcripts(connection, run_ids)

    def readmit(self, run_ids: list[str]) -> None:
        with self.writing() as connection:
            tables.delete(connection, ["forgotten", "erasures"], run_ids)

    @property
    def size(self) -> int:
        raise RunbackError("--max-bytes is for a store in a folder. In ClickHouse, prune by age: --ok --before 30d")


def _options(address: str) -> dict[str, str]:
    options = dict(parse_qsl(address.partition("?")[2]))
    if address.partition("://")[0] not in ("clickhouse", "chdb") or options.keys() - _OPTIONS:
        raise RunbackError(f"A store is a folder, or {_FORM} with the options {', '.join(_OPTIONS)}.")
    return options


@cache
def client_for(address: str) -> Client:
    options = _options(address)
    try:
        parts = urlsplit(address)
        if parts.scheme == "chdb":
            return clickhouse_connect.get_client(interface="chdb", path=unquote(parts.netloc + parts.path))
        return clickhouse_connect.get_client(
            host=parts.hostname,
            port=parts.port or 0,
            username=unquote(parts.username or "default"),
            password=unquote(parts.password or "") or os.environ.get("CLICKHOUSE_PASSWORD", ""),
            database=unquote(parts.path.strip("/")) or "default",
            secure=options.get("secure") in ("1", "true") or parts.port in (443, 8443),
            autogenerate_session_id=False,
            ca_cert=options.get("ca_cert"),
        )
    except ValueError:  # its text could quote a password
        raise RunbackError(f"The address is not of the form {_FORM}. Percent-encode the password.") from None
    except (ClickHouseError, ImportError) as error:
        hint = "chdb admits one process at a time" if address.startswith("chdb") else "its HTTP port is usually 8123"
        raise RunbackError(f"Cannot connect to ClickHouse ({hint}): {error}") from None


os.register_at_fork(after_in_child=client_for.cache_clear)
