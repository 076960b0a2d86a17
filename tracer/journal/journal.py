"""One journal: a process appends records to files of its own, and never loads the database."""

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from io import FileIO
from pathlib import Path

from msgspec import Struct

from ...runs.records import RECORD_FORMAT, Record, Started, new_run_id, now
from ...wire.errors import RunbackError
from ..never_raise import log, report_once
from . import codec, folder
from .fold_child import start_fold
from .lending import Lender


class _Lending(Struct, frozen=True):
    """A lender, and the state of the journal for which its loans hold."""

    lender: Lender
    writer: str
    losses: int


class Journal:
    """Its lock is held for as long as the process lives, which is how a reader tells a crash from a slow step."""

    repeats_histories = False  # a fold can ask for what is missing

    def __init__(self, store: Path, segment_bytes: int | None = None) -> None:
        self.store = store
        self.segment_bytes = segment_bytes
        self.dropped = 0
        self.losses = 0  # grows whenever something already handed over may not be on disk
        self._mutex = threading.RLock()
        self._lock: FileIO | None = None
        self._file: FileIO | None = None
        self._writer = ""
        self._segment = self._size = 0
        self._unsynced = False
        self._lending: _Lending | None = None
        self._full_segments: list[FileIO] = []  # left to `sync`, so that no call of the agent waits for the disk

    def append(self, record: Record, *, is_last_word: bool = False) -> bool:
        """Writes a record, or counts it as dropped."""
        try:
            with self._mutex:
                if self._file is None:
                    self._check_place()
                if isinstance(record.event, Started) and folder.was_asked_to_lend_again(self.store, self._writer):
                    self.doubt_loans()
                # It is put back once the record is written, so that no later record counts on one that was not.
                lending, self._lending = self._lending, None
                if lending is None or lending.writer != self._writer or lending.losses != self.losses:
                    lender = Lender(self._writer, repeats_histories=self.repeats_histories)
                    lending = _Lending(lender, self._writer, self.losses)
                self._append(lending.lender.share(record), is_last_word)
                self._lending = lending
        except (OSError, RunbackError) as error:
            self.dropped += 1
            self.losses += 1
            report_once(self.store, f"cannot write to {self.store}, so records are being dropped: {error}")
            return False
        return True

    def before_step(self) -> None:
        """Looks for a deleted store, in time for the step's request to be written whole."""
        self.notice_removal()

    def doubt_loans(self) -> None:
        """The store lacks some text that was lent, so each loan's next use brings its text again."""
        with self._mutex:
            if self._lending:
                self._lending.lender.doubt()

    def _check_place(self) -> None:
        """Settles where the next record goes, and so which loans it can use."""
        self.notice_removal()
        if self._lock is None:
            self._take_lock()

    def _append(self, record: Record, is_last_word: bool) -> None:
        self._write(codec.pack(record))
        self._roll_over()

    def write(self, records: Iterable[Record], *, durably: bool = False) -> None:
        """Writes records as they are, or raises."""
        data = b"".join(map(codec.pack, records))
        with self._mutex:
            self._check_place()
            file = self._write(data)
            if durably:
                os.fsync(file.fileno())
            self._roll_over()

    def _roll_over(self) -> None:
        if self.segment_bytes and self._size >= self.segment_bytes and not self.has_moved:
            with suppress(OSError):  # the records are written, and the next ones can follow them
                self._open()
                start_fold(self.store)

    @property
    def has_moved(self) -> bool:
        """Whether its files are somewhere else than the store's path, as after the folder was renamed."""
        lock = self._lock
        if lock is None:
            return False
        try:
            held = os.fstat(lock.fileno())
            return held.st_nlink > 0 and not os.path.samestat(held, os.stat(lock.name))
        except (FileNotFoundError, NotADirectoryError):
            return True
        except (OSError, ValueError):  # closed meanwhile, or it cannot be told
            return False

    def notice_removal(self) -> None:
        """Starts again if the store was deleted under a running process."""
        with self._mutex:
            if (held := self._file or self._lock) and os.fstat(held.fileno()).st_nlink == 0:
                self.abandon()
                self.losses += 1

    def sync(self) -> None:
        with suppress(IndexError):  # another thread took the last one
            while self._full_segments:
                with suppress(OSError), self._full_segments.pop() as full:
                    os.fsync(full.fileno())
        if self._unsynced and (file := self._file):
            self._unsynced = False
            with suppress(OSError, ValueError):  # closed meanwhile, which syncs it too
                os.fsync(file.fileno())

    def flush(self, timeout: float) -> bool:
        self.sync()
        return True

    def finish(self) -> None:
        """At the process's exit."""
        if self.dropped:
            log.warning("Runback: %d records could not be written to %s.", self.dropped, self.store)
        if self.is_open:
            self.close()
            start_fold(self.store)

    def close(self) -> None:
        with self._mutex:
            self.sync()
            self.abandon()

    def abandon(self) -> None:
        for file in filter(None, (self._file, self._lock)):
            file.close()
        self._file = self._lock = None

    @property
    def is_held_here(self) -> bool:
        return self._mutex._is_owned()  # type: ignore[attr-defined]

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def _write(self, data: bytes) -> FileIO:
        file = self._file or self._open()
        written = file.write(data)
        while written < len(data):
            written += file.write(data[written:])
        self._size += written
        self._unsynced = True
        return file

    def _take_lock(self) -> None:
        from filelock import lock_descriptor

        folder.prepare(self.store)
        self._writer, self._segment = f"{new_run_id(now())}-{os.getpid()}", 0
        lock = FileIO(self.store / folder.JOURNALS / f"{self._writer}.lock", "a", opener=folder.private)
        lock_descriptor(lock.fileno())
        self._lock = lock

    def _open(self) -> FileIO:
        journals = self.store / folder.JOURNALS
        name = f"{self._writer}.{self._segment + 1:06}.v{RECORD_FORMAT}.journal"
        previous, self._file = self._file, FileIO(journals / name, "a", opener=folder.private)
        self._segment, self._size = self._segment + 1, 0
        if previous:
            self._full_segments.append(previous)
        return self._file
