"""Access to `runs.duckdb`. DuckDB admits one writing process, so every connection here lasts one operation."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection as Connection

from ....runs.records import Record
from ....tracer.journal import folder
from ....wire.errors import RunbackError
from ... import tables
from ...ingest import journals
from .. import retention
from ..locking import InUse, locked
from ..nesting import shared_when_nested
from . import overlay
from .fold import Fold, is_due, report_damage

FILE = "runs.duckdb"
# What DuckDB raises when the disk is full, by where the write failed: a file, a commit or a checkpoint.
_WRITE_ERRORS = (OSError, duckdb.IOException, duckdb.TransactionException, duckdb.FatalException)


class CannotWrite(RunbackError):
    """The disk is full, or the store is read-only."""


class Database:
    def __init__(self, store: Path, max_bytes: int | None = None) -> None:
        self.folder, self.path, self._max_bytes = store, store / FILE, max_bytes

    @shared_when_nested
    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A connection that sees everything recorded so far."""
        self._check_folder()
        if not self._exists:
            with closing(self._connect_to_nothing()) as connection:
                yield connection
            return
        if self.path.exists():
            with locked(self.folder, "read"), closing(self._connect(read_only=True)) as connection:
                if not is_due(connection, self.folder) and not self._is_too_large():
                    yield connection
                    return
        folded = self._try_to_fold()
        with locked(self.folder, "read"), closing(self._connect(read_only=True)) as connection:
            if not folded:
                overlay.shadow(connection, self.folder, "runs" if self.path.exists() else "memory")
                report_damage(connection)
            yield connection

    @contextmanager
    def writing(self, *, report: bool = True, patient: bool = True) -> Iterator[Connection]:
        """The only connection, after a fold. If text is erased through it, the file is then written anew."""
        self._check_folder()
        with self._explaining_write_errors(), locked(self.folder, "write", patient=patient):
            journals.scan(self.folder)  # refuses a newer format before anything is touched
            if not self.path.exists():
                self._write_anew(None)
            with closing(self._connect(read_only=False)) as connection:
                Fold(connection, self.folder).run()
                if report:
                    report_damage(connection)
                yield connection
                self._finish_erasing(connection)
            while self._is_too_large():
                with closing(self._connect(read_only=False)) as connection:
                    if not retention.shrink(connection, self.folder, self.size, self._max_bytes or 0):
                        break
                    self._finish_erasing(connection)

    def fold(self, *, report: bool = True, patient: bool = True) -> None:
        if self._exists:
            with self.writing(report=report, patient=patient):
                pass

    def add(self, by_run: dict[str, list[Record]]) -> None:
        """Raises InUse without waiting, since the records can wait in a journal."""
        with self.writing(patient=False) as connection:
            connection.begin()
            Fold(connection, self.folder).apply(by_run)
            connection.commit()

    def drop_transcripts(self, connection: Connection, run_ids: list[str]) -> None:
        self._require_sole_connection(connection)
        retention.drop_transcripts(connection, Fold(connection, self.folder).apply, run_ids)

    def forget(self, connection: Connection, run_ids: list[str]) -> None:
        self._require_sole_connection(connection)
        connection.begin()
        retention.forget(connection, run_ids)
        connection.execute("UPDATE meta SET holds_erased_text = true")
        connection.commit()
        journals.Held(self.folder).keep_only(
            {run_id for (run_id,) in connection.execute("SELECT run_id FROM open_runs").fetchall()}
        )

    def readmit(self, run_ids: list[str]) -> None:
        """Lets forgotten runs be stored again."""
        with self.writing() as connection:
            tables.delete(connection, ["forgotten"], run_ids)

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    @property
    def _exists(self) -> bool:
        return (self.folder / folder.JOURNALS).is_dir() or self.path.exists()

    def _try_to_fold(self) -> bool:
        """Reading never needs a write: a full disk, a read-only copy or another reader only makes it slower."""
        try:
            self.fold(patient=False)
        except (InUse, CannotWrite):
            return False
        return self.path.exists()

    def _is_too_large(self) -> bool:
        return bool(self._max_bytes) and self.size > (self._max_bytes or 0)

    def _check_folder(self) -> None:
        if self.folder.is_file():
            raise RunbackError(f"{self.folder} is a file. A store is the folder that holds {FILE}.")
        folder.check_format(self.folder)

    @contextmanager
    def _explaining_write_errors(self) -> Iterator[None]:
        try:
            yield
        except _WRITE_ERRORS as error:
            raise CannotWrite(
                f"The store {self.folder} cannot be written: {_reason(error)}. Nothing that it held is lost. "
                "Run the command again once the disk has room and the folder is writable."
            ) from error

    def _connect_to_nothing(self) -> Connection:
        connection = duckdb.connect()
        tables.create(connection)
        return _configured(connection)

    def _connect(self, *, read_only: bool) -> Connection:
        if not self.path.exists():
            return self._connect_to_nothing()
        try:
            connection = _configured(_open(self.path, read_only))
        except duckdb.ConnectionException:
            raise InUse(f"A read-only connection in this process has {self.path} open. Close it first.") from None
        except duckdb.Error as error:
            if holder := re.search(r"Conflicting lock is held in (.*?\(PID \d+\))", str(error)):
                advice = "Close it" if not read_only else "Close it, or open it read-only"
                raise InUse(f"{self.path} is open in {holder[1]}. {advice}. Recording is not affected.") from None
            if not os.access(self.path, os.R_OK if read_only else os.W_OK):
                raise PermissionError(f"cannot open {self.path}") from None
            raise RunbackError(f"{self.path} cannot be opened: {error}") from None
        try:
            folder.require_format(connection.execute("SELECT format FROM meta").fetchall()[0][0], str(self.path))
        except (RunbackError, duckdb.CatalogException, duckdb.BinderException) as error:
            connection.close()
            raise error if isinstance(error, RunbackError) else RunbackError(f"{self.path} is not Runback's.") from None
        return connection

    def _require_sole_connection(self, connection: Connection) -> None:
        if connection.execute("FROM duckdb_connection_count()").fetchall()[0][0] > 1:
            raise InUse(f"Another connection in this process has {self.path} open. Close it first.")

    def _finish_erasing(self, connection: Connection) -> None:
        """DELETE, CHECKPOINT and VACUUM all leave the deleted text in the file."""
        if connection.execute("SELECT holds_erased_text FROM meta").fetchall()[0][0]:
            self._require_sole_connection(connection)
            try:
                self._write_anew(connection)
            except _WRITE_ERRORS as error:
                raise CannotWrite(
                    f"An erasure is unfinished, because {self.path} cannot be written anew: {_reason(error)}. "
                    "The erased text is gone from every query but is still in the file. Other changes were saved. "
                    f"Free about {self.size / 1e6:,.1f} MB, and any command will finish it."
                ) from error

    def _write_anew(self, old: Connection | None) -> None:
        fresh = self.folder / f"{FILE}.new"
        self._remove_drafts()
        try:
            self._copy(old, fresh)
            with suppress(FileNotFoundError):  # a log without its file would be replayed into the new one
                os.unlink(f"{self.path}.wal")
            fresh.replace(self.path)
        finally:
            self._remove_drafts()  # half a copy would keep the disk full

    def _remove_drafts(self) -> None:
        for leftover in self.folder.glob(f"{FILE}.new*"):
            leftover.unlink()

    def _copy(self, old: Connection | None, fresh: Path) -> None:
        with closing(old or duckdb.connect()) as connection:
            # This storage version is one that DuckDB 1.4 can read too. Small blocks keep a small store small.
            quoted = str(fresh).replace("'", "''")
            connection.execute(f"ATTACH '{quoted}' AS fresh (STORAGE_VERSION 'v1.4.0', BLOCK_SIZE 65536); USE fresh")
            fresh.chmod(0o600)
            tables.create(connection)
            for table in (*tables.CONTENT, *tables.DERIVED, *tables.BOOKKEEPING[1:]) if old else ():
                connection.execute(f"INSERT INTO fresh.main.{table} FROM runs.main.{table}")
            connection.execute("CHECKPOINT fresh" + ("; CHECKPOINT runs" if old else ""))


def _reason(error: Exception) -> str:
    """The system's own words, which DuckDB puts last."""
    return getattr(error, "strerror", None) or str(error).rpartition('": ')[2].strip('". \n')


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
    return connection
