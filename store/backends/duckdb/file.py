"""`runs.duckdb` as a file: opening it, and putting a new one in its place."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection as Connection

from ....wire.errors import RunbackError
from ... import migrations, schema
from ..locking import InUse
from . import tables


def connect(path: Path, *, read_only: bool) -> Connection:
    """Refuses a newer format. If there is no file yet, the connection is to an empty store in memory."""
    if not path.exists():
        return in_memory()
    try:
        connection = _configured(_open(path, read_only))
    except duckdb.ConnectionException:
        raise InUse(f"A read-only connection in this process has {path} open. Close it first.") from None
    except duckdb.Error as error:
        if holder := re.search(r"Conflicting lock is held in (.*?\(PID \d+\))", str(error)):
            advice = "Close it, or open it read-only" if read_only else "Close it"
            raise InUse(f"{path} is open in {holder[1]}. {advice}. Recording is not affected.") from None
        if not os.access(path, os.R_OK if read_only else os.W_OK):
            raise PermissionError(f"cannot open {path}") from None
        raise RunbackError(f"{path} cannot be opened: {error}") from None
    try:
        [(version,)] = connection.execute("SELECT format FROM meta").fetchall()
        migrations.require_format(version, tables.FORMAT, str(path))
    except (duckdb.CatalogException, duckdb.BinderException):
        connection.close()
        raise RunbackError(f"{path} is not Runback's. Name another folder with --store.") from None
    except RunbackError:
        connection.close()
        raise
    return connection


def another(connection: Connection) -> Connection:
    """To the same database, with temporary tables and a search path of its own."""
    return _configured(connection.cursor())


def in_memory() -> Connection:
    connection = _configured(duckdb.connect())
    tables.create(connection)
    return connection


def require_sole(connection: Connection, path: Path) -> None:
    """Another connection would go on using a file that has been replaced."""
    if connection.execute("FROM duckdb_connection_count()").fetchall()[0][0] > 1:
        raise InUse(f"Another connection in this process has {path} open. Close it first.")


@contextmanager
def replacing(path: Path, connection: Connection) -> Iterator[None]:
    """Points a connection at an empty database. When the block ends, that takes the place of `path` in one step.

    The connection is closed afterwards.
    """
    draft = path.with_name(f"{path.name}.new")
    _remove_drafts(draft)
    try:
        with closing(connection):
            attach(connection, draft, "fresh")
            connection.execute("USE fresh")
            yield
            connection.execute("CHECKPOINT fresh")
        Path(f"{path}.wal").unlink(missing_ok=True)  # it would be replayed into the new file
        draft.replace(path)
    finally:
        _remove_drafts(draft)  # half a copy would keep the disk full


def attach(connection: Connection, path: Path, name: str) -> None:
    """For writing. This storage version is one that DuckDB 1.4 can read too, and small blocks keep a small file small."""
    quoted = str(path).replace("'", "''")
    connection.execute(f"ATTACH '{quoted}' AS {name} (READ_WRITE, STORAGE_VERSION 'v1.4.0', BLOCK_SIZE 65536)")
    path.chmod(0o600)


def create(path: Path) -> None:
    connection = duckdb.connect()
    with replacing(path, connection):
        tables.create(connection)


def write_anew(path: Path, connection: Connection) -> None:
    """Copies what has not been deleted. DELETE, CHECKPOINT and VACUUM all leave the deleted text in the file."""
    with replacing(path, connection):
        connection.execute("COPY FROM DATABASE runs TO fresh")
        connection.execute("CHECKPOINT runs")


def copy_users_own(connection: Connection) -> None:
    """Within `replacing`: gives the new file all that users have added to the old one, and nothing of Runback's."""
    own_tables = [table.name for table in tables.declared()]
    query = """SELECT count(*) FROM duckdb_tables()
               WHERE database_name = 'runs' AND NOT (schema_name = 'main' AND list_contains(?, table_name))"""
    [(others,)] = connection.execute(query, [own_tables]).fetchall()
    connection.execute("COPY FROM DATABASE runs TO fresh" if others else "COPY FROM DATABASE runs TO fresh (SCHEMA)")
    own = [("VIEW", name) for name in ("pieces", *schema.VIEWS)] + [("TABLE", name) for name in own_tables]
    for kind, name in own:
        try:
            connection.execute(f"DROP {kind} IF EXISTS fresh.main.{name}")
        except duckdb.CatalogException as error:
            raise RunbackError(f"Runback needs the name {name!r} in its database. Rename yours. {error}") from None


def _remove_drafts(draft: Path) -> None:
    for leftover in draft.parent.glob(f"{draft.name}*"):
        leftover.unlink()


def _open(path: Path, read_only: bool) -> Connection:
    """With DuckDB's default settings, so as to share a connection that the user has open in this process."""
    try:
        return duckdb.connect(path, read_only=read_only)
    except duckdb.ConnectionException:
        if read_only:
            return duckdb.connect(path)
        raise


def _configured(connection: Connection) -> Connection:
    connection.execute("SET autoinstall_known_extensions = false; SET TimeZone = 'UTC'")
    with suppress(duckdb.InvalidInputException):  # in a notebook without ipywidgets it is off, and cannot be set
        connection.execute("SET enable_progress_bar = false")  # it would be drawn in the program's own output
    return connection
