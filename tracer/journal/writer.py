"""The journal: each process appends records to a file of its own, and never loads the database."""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any

from ...runs.records import FORMAT_VERSION, Record, new_run_id, now
from ...wire.errors import RunbackError
from .. import settings
from ..never_raise import harmless, log, report_once
from . import codec, folder

SEGMENT_BYTES = 64 * 2**20
_SYNC_SECONDS = 1.0


class Journal:
    """Its lock is held for as long as the process lives, which is how a reader tells a crash from a slow step."""

    def __init__(self, store: Path) -> None:
        self.store = store
        self.dropped = 0
        self.losses = 0  # grows whenever something already handed over may not be on disk
        self._mutex = threading.RLock()
        self._lock: FileIO | None = None
        self._file: FileIO | None = None
        self._writer = ""
        self._segment = self._size = 0
        self._unsynced = False

    def append(self, record: Record, *, is_last_word: bool = False) -> bool:
        """Writes a record, or counts it as dropped."""
        try:
            self._append(record, is_last_word)
        except (OSError, RunbackError) as error:
            self.dropped += 1
            self.losses += 1
            report_once(self.store, f"cannot write to {self.store}, so records are being dropped: {error}")
            return False
        return True

    def _append(self, record: Record, is_last_word: bool) -> None:
        self.write([record])

    def write(self, records: Iterable[Record], *, durably: bool = False) -> None:
        data = b"".join(map(codec.pack, records))
        with self._mutex:
            self.notice_removal()
            file = self._write(data)
            if durably:
                os.fsync(file.fileno())
            if self._size >= SEGMENT_BYTES and not self.has_moved:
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

    def _open(self) -> FileIO:
        journals = self.store / folder.JOURNALS
        if self._lock is None:
            from filelock import lock_descriptor

            folder.prepare(self.store)
            self._writer, self._segment = f"{new_run_id(now())}-{os.getpid()}", 0
            lock = FileIO(journals / f"{self._writer}.lock", "a", opener=folder.private)
            lock_descriptor(lock.fileno())
            self._lock = lock
        name = f"{self._writer}.{self._segment + 1:06}.v{FORMAT_VERSION}.journal"
        previous, self._file = self._file, FileIO(journals / name, "a", opener=folder.private)
        self._segment, self._size = self._segment + 1, 0
        if previous:
            _full_segments.append(previous)
        return self._file


_journals: dict[Hashable, Journal] = {}
_full_segments: list[FileIO] = []
_folds: list[Any] = []
_postponed: list[Callable[[], object]] = []
_creating = threading.RLock()
before_exit: list[Callable[[], object]] = []


def journal_for(store: Path) -> Journal:
    """The journal for a run that starts now. If the store was renamed, open runs end there and new ones start afresh."""
    journal = _journals.get(store)
    if journal and not journal.has_moved:
        return journal
    with _creating:
        if journal and _journals.get(store) is journal:
            _journals[journal] = _journals.pop(store)  # still synced, and closed at exit
        return _register(store, lambda: Journal(store))


def shipper_for(configured: settings.Settings) -> Journal:
    from .shipping import Shipper

    key = (configured.store, configured.ship_to, configured.ship_headers)
    return _journals.get(key) or _register(key, lambda: Shipper(configured))


def _register(key: Hashable, make: Callable[[], Journal]) -> Journal:
    with _creating:
        if not _journals:
            with suppress(RuntimeError):  # no new threads while Python exits
                threading.Thread(target=_sync_forever, name="runback-sync", daemon=True).start()
        return _journals.get(key) or _journals.setdefault(key, make())


def flush(timeout: float = 5.0) -> bool:
    """Waits until what has been recorded is shipped, or on disk. For a process that may be frozen without exiting."""
    deadline = time.monotonic() + timeout
    if (configured := settings.current()).ship_to:
        shipper_for(configured)  # for what earlier processes left
    flushed = [journal.flush(max(deadline - time.monotonic(), 0)) for journal in list(_journals.values())]
    return all(flushed)


def outside_writes(function: Callable[..., object], *arguments: object) -> None:
    """Calls it now; or soon, if the garbage collector has brought us here from inside a journal's lock.

    A recorder takes its own lock and then the journal's, so taking them the other way round could deadlock.
    """
    if any(journal.is_held_here for journal in list(_journals.values())):
        _postponed.append(partial(function, *arguments))
    else:
        function(*arguments)


def _run_postponed() -> None:
    with suppress(IndexError):
        while True:
            _postponed.pop(0)()


@harmless
def start_fold(store: Path) -> None:
    """Folds in a child process, because DuckDB is large and does not survive a fork."""
    import subprocess

    from filelock import lock_descriptor

    configured = settings.current()
    if not configured.auto_fold or getattr(sys, "frozen", False) or not sys.executable:
        return
    if (settings.address_of(store) or "").startswith("chdb"):  # it admits one process, so a child would be in the way
        return
    command = [sys.executable, "-P", "-m", "runback.store", str(configured.max_bytes or 0)]
    quiet: Any = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    environment = os.environ | settings.for_child(store)
    # One fold runs and one is next, which holds this lock. It has not begun, so it will see our records too.
    with suppress(FileNotFoundError), open(store / "fold-next.lock", "a+b", opener=folder.private) as place:
        if lock_descriptor(place.fileno(), blocking=False):
            _folds.append(subprocess.Popen(command, stdin=place, start_new_session=True, env=environment, **quiet))


def _reap_folds() -> None:
    for fold in list(_folds):
        if fold.poll() is not None:
            _folds.remove(fold)


def _sync_forever() -> None:
    while True:
        time.sleep(_SYNC_SECONDS)
        _run_postponed()
        _reap_folds()
        _sync_full_segments()
        for journal in list(_journals.values()):
            journal.sync()
            journal.notice_removal()


def _sync_full_segments() -> None:
    with suppress(IndexError):
        while True:
            with suppress(OSError), _full_segments.pop() as file:
                os.fsync(file.fileno())


@atexit.register
def _close_all() -> None:
    for finish in (*before_exit, _run_postponed):
        finish()
    _sync_full_segments()
    for journal in list(_journals.values()):
        journal.finish()
    for fold in _folds:
        fold.returncode = 0  # it is meant to outlive this process, so Popen need not warn


def _leave_to_parent() -> None:
    """A forked child that kept these open would make its dead parent look alive."""
    global _creating
    _creating = threading.RLock()
    for journal in _journals.values():
        journal.abandon()
    for inherited in (_journals, _full_segments, _folds, _postponed):
        inherited.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
