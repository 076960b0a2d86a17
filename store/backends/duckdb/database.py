"""A store in `runs.duckdb`. DuckDB admits one writing process, so every session here lasts one operation."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import duckdb

from ....tracer.journal import folder
from ....tracer.never_raise import report_once
from ....wire.errors import RunbackError
from ...contents import ByRun
from ...ingest import erasure, journals
from ...ingest.folding import fold_batch
from ...ingest.journals import BATCH_BYTES
from ...migrations import NewerRows
from .. import rebuilding
from ..locking import InUse, locked
from ..nesting import shared_when_nested
from ..protocol import Progress, Session
from . import file, overlay_file, relabelling, shrinking, tables, upgrading
from .fold import fold_journals, is_due, report_damage, unfolded_bytes
from .overlay import OverlaySession
from .session import DuckDBSession

FILE = "runs.duckdb"
_WORTH_KEEPING_BYTES = 2**19  # of journals; fewer are folded again in less time than a file takes
_ALWAYS_MERGED_BYTES = 32 * 2**20
_MOST_MERGED_BYTES_PER_PIECE = 4096
# What DuckDB raises when the disk is full, by where the write failed: a file, a commit or a checkpoint.
_WRITE_ERRORS = (OSError, duckdb.IOException, duckdb.TransactionException, duckdb.FatalException)


class CannotWrite(RunbackError):
    """The disk is full, or the store is read-only."""


class DuckDBBackend:
    def __init__(self, store: Path, max_bytes: int | None = None) -> None:
        self.folder = store
        self.path = store / FILE
        self._max_bytes = max_bytes
        self._is_bulk_loading = False

    @shared_when_nested
    @contextmanager
    def reading(self) -> Iterator[DuckDBSession]:
        self._check_folder()
        if not self._exists:
            with self._session(read_only=True) as session:
                yield session
            return
        if self.path.exists():
            with locked(self.folder, "read"), self._session(read_only=True) as session:
                if self._is_up_to_date(session) and not self._is_too_large():
                    yield session
                    return
        is_folded = self._try_to_fold()
        with locked(self.folder, "read"), ExitStack() as stack:
            session = stack.enter_context(self._session(read_only=True))
            # Whoever was in the way may have been folding.
            yield session if is_folded or self._is_up_to_date(session) else self._overlaid(session, stack)

    @contextmanager
    def writing(self, *, report: bool = True, patient: bool = True) -> Iterator[DuckDBSession]:
        """The only session, after a fold. If text is erased through it, the file is then written anew."""
        with self._alone(patient=patient):
            with self._current_session() as session:
                session.connection.execute(f"SET max_vacuum_tasks = {1 if self._may_merge_rows(session) else 0}")
                fold_journals(session)
                if report:
                    report_damage(session)
                yield session
                self._finish_erasing(session)
            self._keep_under_limit()

    def fold(self, *, report: bool = True, patient: bool = True) -> None:
        if self._exists:
            with self.writing(report=report, patient=patient):
                pass

    def add(self, by_run: ByRun) -> None:
        texts = (text for records in by_run.values() for record in records for text in record.pieces.values())
        self._is_bulk_loading |= sum(map(len, texts)) >= BATCH_BYTES
        with self.writing(patient=False) as session, session.transaction():
            fold_batch(session, relabelling.add_labels(session, by_run))

    def erase(self, find: Callable[[Session], list[str]], *, keep_figures: bool) -> list[str]:
        with self.writing() as session:
            file.require_sole(session.connection, self.path)
            run_ids = find(session)
            with session.transaction():
                if keep_figures:
                    erasure.drop_transcripts(session, run_ids)
                else:
                    erasure.forget(session, run_ids)
            session.release_held()
        return run_ids

    def least_wanted(self, session: Session, max_bytes: int) -> list[str]:
        return shrinking.least_wanted(session, self.size, max_bytes)

    def migrate(self) -> list[str]:
        if not self._exists:
            return []
        with self._alone(), self._session(read_only=False) as session:
            return self._upgrade(session)

    def rebuild(self, on_progress: Progress) -> int:
        if not self._exists:
            return 0
        with self._alone():
            with self._session(read_only=False) as session:
                self._apply_migrations(session)
                self._rebuild(session, on_progress)
            with self._session(read_only=False) as session:
                fold_journals(session)
                [(count,)] = session.rows("SELECT count(*) FROM run_rows")
                self._finish_erasing(session)
        return count

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    @property
    def _exists(self) -> bool:
        return (self.folder / folder.JOURNALS).is_dir() or self.path.exists()

    @contextmanager
    def _session(self, *, read_only: bool) -> Iterator[DuckDBSession]:
        with closing(file.connect(self.path, read_only=read_only)) as connection:
            if not read_only:
                overlay_file.remove(self.path)
            yield DuckDBSession(connection, self.folder)

    @contextmanager
    def _current_session(self) -> Iterator[DuckDBSession]:
        """For writing, on today's schema."""
        with self._session(read_only=False) as session:
            if upgrading.is_current(session, self.path):
                yield session
                return
            self._upgrade(session)
        with self._session(read_only=False) as session:
            yield session

    @contextmanager
    def _alone(self, *, patient: bool = True) -> Iterator[None]:
        """Holds the store for writing, with a file in it."""
        self._check_folder()
        try:
            with locked(self.folder, "write", patient=patient):
                journals.scan(self.folder)  # refuses a newer format before anything is touched
                if not self.path.exists():
                    file.create(self.path)
                yield
        except _WRITE_ERRORS as error:
            raise CannotWrite(
                f"The store {self.folder} cannot be written: {_reason(error)}. Nothing that it held is lost. "
                "Run the command again once the disk has room and the folder is writable."
            ) from error

    def _check_folder(self) -> None:
        if self.folder.is_file():
            raise RunbackError(f"{self.folder} is a file. A store is the folder that holds {FILE}.")
        folder.check_format(self.folder)

    def _is_up_to_date(self, session: DuckDBSession) -> bool:
        return upgrading.is_current(session, self.path) and not is_due(session)

    def _try_to_fold(self) -> bool:
        """Reading never needs a write: a full disk, a read-only copy or another reader only makes it slower."""
        try:
            self.fold(patient=False)
        except (InUse, CannotWrite, NewerRows):
            return False
        return self.path.exists()

    def _overlaid(self, session: DuckDBSession, stack: ExitStack) -> OverlaySession:
        if not upgrading.is_current(session, self.path):
            report_once(
                (upgrading, self.path),
                f"{self.path} is from another version of Runback and cannot be written now. "
                "Its stored runs are shown with the figures that they were given then.",
            )
        elif self.path.exists() and (overlay_file.exists(self.path) or unfolded_bytes(session) >= _WORTH_KEEPING_BYTES):
            with suppress(OSError, duckdb.Error), ExitStack() as attempt:  # then it is done in memory
                attempt.enter_context(overlay_file.attached(session.connection, self.path))
                connection = attempt.enter_context(closing(file.another(session.connection)))
                overlay = OverlaySession(connection, self.folder, overlay_file.CATALOG)
                overlay.catch_up()
                stack.enter_context(attempt.pop_all())
                return overlay
        overlay = OverlaySession(session.connection, self.folder)
        overlay.catch_up()
        return overlay

    def _upgrade(self, session: DuckDBSession) -> list[str]:
        """Says what it did. The session is of no use afterwards."""
        done = self._apply_migrations(session)
        if not upgrading.is_current(session, self.path):
            count = self._rebuild(session, rebuilding.logged(self.folder))
            done.append(f"Derived the rows of every run again ({count:,}).")
        return done

    def _apply_migrations(self, session: DuckDBSession) -> list[str]:
        file.require_sole(session.connection, self.path)
        upgrading.refuse_newer_rows(session, self.path)
        migrations = upgrading.pending(session, self.path)
        for migration in migrations:
            upgrading.apply(session, migration)
        return [migration.summary for migration in migrations]

    def _rebuild(self, session: DuckDBSession, on_progress: Progress) -> int:
        """Into a new file, so that a kill leaves the old one whole. It closes the session."""
        old = DuckDBSession(session.connection.cursor(), self.folder)  # it stays with the old file
        with rebuilding.noted_in(self.folder, on_progress) as report, file.replacing(self.path, session.connection):
            file.copy_users_own(session.connection)
            tables.create(session.connection)
            count = upgrading.rebuild(old, session, report)
            old.connection.execute("CHECKPOINT")
        return count

    def _may_merge_rows(self, session: DuckDBSession) -> bool:
        """A checkpoint merges small groups of rows, and holds each merged group's text in memory.

        So it gets one merge, or none while a large import lasts, or where the texts are as long as screenshots.
        """
        if self._is_bulk_loading:
            return False
        if self.size < _ALWAYS_MERGED_BYTES:
            return True
        [(pieces,)] = session.rows("SELECT count(*) FROM piece_rows")
        return self.size < pieces * _MOST_MERGED_BYTES_PER_PIECE

    def _is_too_large(self) -> bool:
        return bool(self._max_bytes) and self.size > (self._max_bytes or 0)

    def _keep_under_limit(self) -> None:
        while self._max_bytes and self._is_too_large():
            with self._session(read_only=False) as session:
                run_ids = self.least_wanted(session, self._max_bytes)
                if not run_ids:
                    return
                with session.transaction():
                    erasure.drop_transcripts(session, erasure.with_judge_calls(session, run_ids))
                self._finish_erasing(session)

    def _finish_erasing(self, session: DuckDBSession) -> None:
        [(holds_erased_text,)] = session.rows("SELECT holds_erased_text FROM meta")
        if not holds_erased_text:
            return
        file.require_sole(session.connection, self.path)
        try:
            file.write_anew(self.path, session.connection)
        except _WRITE_ERRORS as error:
            raise CannotWrite(
                f"An erasure is unfinished, because {self.path} cannot be rewritten: {_reason(error)}. "
                "The erased text is gone from every query but is still in the file. Other changes were saved. "
                f"Free about {self.size / 1e6:,.1f} MB, and any command will finish it."
            ) from error


def _reason(error: Exception) -> str:
    """The system's own words, which DuckDB puts last."""
    return getattr(error, "strerror", None) or str(error).rpartition('": ')[2].strip('". \n')
