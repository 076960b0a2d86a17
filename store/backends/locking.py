"""Taking turns at a store. A wait is announced, has an end, and does not hold up those who could go on."""

import math
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

from filelock import ReadWriteLock, Timeout

from ...tracer.never_raise import log
from ...wire.errors import RunbackError
from . import rebuilding

LONGEST_WAIT_SECONDS = 120.0
# A writer that waits keeps new readers out, so it waits in short tries and lets them in between. The tries grow, or
# readers who overlap would never let it in.
_FIRST_TRY_SECONDS, _LONGEST_TRY_SECONDS, _PAUSE_SECONDS = 0.05, 0.4, 0.2
_SILENT_SECONDS = 1.0
_TELL_SECONDS = 15


class InUse(RunbackError):
    """Someone else's connection has the file."""


def wait_for(acquire: Callable[[float], object], store: Path, *, patient: bool = True, pause: float = 0) -> None:
    """`acquire(seconds)` takes a lock or raises filelock's Timeout. Unless `patient`, it is tried only once.

    A rebuild is awaited for as long as it makes progress.
    """
    started = time.monotonic()
    deadline, try_seconds, is_announced = started + LONGEST_WAIT_SECONDS, _FIRST_TRY_SECONDS, False
    progress, told_at = "", -math.inf
    while True:
        try:
            acquire(try_seconds)
            return
        except Timeout:
            try_seconds = min(try_seconds + _FIRST_TRY_SECONDS, _LONGEST_TRY_SECONDS)
        latest = rebuilding.progress_in(store) if patient else ""
        if latest and latest != progress:
            progress = latest
            deadline = time.monotonic() + LONGEST_WAIT_SECONDS
            if time.monotonic() - told_at > _TELL_SECONDS:
                told_at = time.monotonic()
                log.warning("Runback: waiting for another process to bring %s up to date: %s.", store, progress)
        if not patient or time.monotonic() > deadline:
            raise InUse(
                f"{store} is still in use by another Runback process. Try again once that has ended. "
                "Recording is not affected."
            )
        if not (is_announced or progress) and time.monotonic() - started > _SILENT_SECONDS:
            is_announced = True
            message = "Runback: waiting up to %d seconds for another Runback process to finish with %s."
            log.warning(message, LONGEST_WAIT_SECONDS, store)
        time.sleep(pause)


@contextmanager
def locked(store: Path, mode: Literal["read", "write"], *, patient: bool = True) -> Iterator[None]:
    """Many readers or one writer, among processes and threads. The lock is a file of its own: see docs/architecture.md."""
    if not os.access(store, os.W_OK):
        if mode == "write":
            raise PermissionError(f"cannot write to {store}")
        yield
        return
    with closing(ReadWriteLock(store / "runs.lock", is_singleton=False)) as lock:
        try:
            if mode == "read":
                wait_for(lock.acquire_read, store)
            else:
                wait_for(lock.acquire_write, store, patient=patient, pause=_PAUSE_SECONDS)
        except sqlite3.Error as error:  # the lock is an SQLite file
            raise OSError(f"cannot lock {store}: {error}") from None
        with suppress(OSError):  # older releases of filelock let everyone read it
            os.chmod(store / "runs.lock", 0o600)
        yield
