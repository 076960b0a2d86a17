"""A file for the overlay's tables, so that the next read beside another reader folds only what is new.

It holds nothing but what the journals and `runs.duckdb` hold too, so it can be deleted at any time. Whoever opens
`runs.duckdb` for writing deletes it, before any journal is retired or any text erased.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection as Connection
from filelock import FileLock

from ... import migrations
from . import file

CATALOG = "runback_overlay"
_PREFIX = "overlay-"
_WAIT_SECONDS = 1.0


def exists(database: Path) -> bool:
    return _path_for(database).exists()


def remove(database: Path) -> None:
    for path in database.parent.glob(f"{_PREFIX}*.duckdb*"):
        path.unlink(missing_ok=True)


@contextmanager
def attached(connection: Connection, database: Path) -> Iterator[None]:
    """As `CATALOG`, for one reader at a time. Raises OSError if another keeps it."""
    with FileLock(database.with_name("overlay.lock"), timeout=_WAIT_SECONDS, mode=0o600):
        path = _path_for(database)
        if not path.exists():
            remove(database)
        try:
            file.attach(connection, path, CATALOG)
            yield
        except duckdb.Error:  # it may be damaged, or the disk full
            remove(database)
            raise
        finally:
            with suppress(duckdb.Error):
                connection.execute(f"DETACH DATABASE IF EXISTS {CATALOG}")


def _path_for(database: Path) -> Path:
    """Another name once a user's own client has written to the database, or Runback or DuckDB is upgraded."""
    status = database.stat()
    versions = f"{migrations.rows_version()}-{duckdb.__version__}"
    return database.with_name(f"{_PREFIX}{status.st_mtime_ns}-{status.st_size}-{versions}.duckdb")
