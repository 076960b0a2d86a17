"""A store in ClickHouse."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import clickhouse_connect
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from ....wire.errors import RunbackError
from ...contents import ByRun
from ...ingest.folding import fold_batch, in_batches
from .. import rebuilding
from ..nesting import shared_when_nested
from ..protocol import Progress, Session
from . import erasing, migration
from .connection import Connection
from .dialect import literal
from .fold import Fold
from .session import ClickHouseSession

_FORM = "clickhouse://USER:PASSWORD@HOST:PORT/DATABASE"
_OPTIONS = ("secure", "ca_cert", "fold")
_BYTES_PER_RUN = 16 * 2**10  # what a run weighs in a batch beside its text
_RUNS_AT_ONCE = 20_000
_CHECK_SECONDS = 60  # a process that runs for long must notice a newer Runback's migration
_checked_at: dict[str, float] = {}
# Other keys, which have a dash, have no rows.
_RUNS = """
    SELECT run_id, max(size) AS size FROM (
        SELECT run_id, stored_bytes AS size FROM runback_run_rows
        UNION ALL SELECT run_id, toInt64(0) FROM runback_events WHERE position(run_id, '-') = 0)
    WHERE {condition} GROUP BY run_id"""
_one_at_a_time = threading.RLock()  # a client serves one query at a time


class ClickHouse:
    def __init__(self, address: str, store: Path) -> None:
        self.folder = store
        self._address = address
        self._folds = _options(address).get("fold") not in ("0", "false")

    @shared_when_nested
    @contextmanager
    def reading(self) -> Iterator[ClickHouseSession]:
        with self._connected() as session:
            if self._folds and not session.connection.is_read_only_user:
                Fold(session, self.folder).run()
            yield session

    @contextmanager
    def writing(self) -> Iterator[ClickHouseSession]:
        with self._connected() as session:
            if session.connection.is_read_only_user:
                raise RunbackError("This ClickHouse user is read-only, so nothing was changed.")
            Fold(session, self.folder).run()
            yield session

    def fold(self, *, report: bool = True) -> None:
        with self.reading():
            pass

    def add(self, by_run: ByRun) -> None:
        with self.writing() as session:
            fold_batch(session, by_run)

    def erase(self, find: Callable[[Session], list[str]], *, keep_figures: bool) -> list[str]:
        with self.writing() as session:
            run_ids = find(session)
            if not keep_figures:
                session.connection.insert("forgotten", [{"run_id": run_id} for run_id in run_ids])
            erasing.request(session.connection, run_ids)
            erasing.finish(session.connection, session, wait=True)
        return run_ids

    def least_wanted(self, session: Session, max_bytes: int) -> list[str]:
        raise RunbackError("--max-bytes is for a store in a folder. In ClickHouse, prune by age: --ok --before 30d")

    def migrate(self) -> list[str]:
        with _one_at_a_time:
            session = ClickHouseSession(Connection(client_for(self._address)))
            progress = rebuilding.logged("this ClickHouse database")
            return migration.migrate(session.connection, lambda: _rebuild(session, progress))

    def rebuild(self, on_progress: Progress) -> int:
        with self.writing() as session:
            return _rebuild(session, on_progress)

    @contextmanager
    def _connected(self) -> Iterator[ClickHouseSession]:
        with _one_at_a_time:
            connection = Connection(client_for(self._address))
            checked_at = _checked_at.get(self._address)
            is_due = checked_at is None or time.monotonic() - checked_at > _CHECK_SECONDS
            if is_due and migration.require_schema(connection):
                _checked_at[self._address] = time.monotonic()
            yield ClickHouseSession(connection)


def _rebuild(session: ClickHouseSession, on_progress: Progress) -> int:
    """Run by run and in place, so others can go on reading and folding."""
    [(total,)] = session.connection.rows(f"SELECT count() FROM ({_RUNS.format(condition='true')})")
    done = 0
    on_progress(done, total)
    for batch in in_batches(_runs_with_sizes(session.connection), lambda row: row[1] + _BYTES_PER_RUN):
        fold_batch(session, {run_id: [] for run_id, _ in batch})
        done += len(batch)
        on_progress(done, max(done, total))
    return done


def _runs_with_sizes(connection: Connection) -> Iterator[tuple[str, int]]:
    last = ""
    while True:
        later = _RUNS.format(condition=f"run_id > {literal(last)}")
        page = connection.rows(f"{later} ORDER BY run_id LIMIT {_RUNS_AT_ONCE}")
        yield from page
        if len(page) < _RUNS_AT_ONCE:
            return
        last = page[-1][0]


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
