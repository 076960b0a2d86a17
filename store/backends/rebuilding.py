"""Telling of a rebuild's progress: to the user who set it off, and to the commands that wait for it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...tracer.journal.folder import private
from ...tracer.never_raise import log
from .protocol import Progress

_NOTE = "rebuilding"
_STALE_SECONDS = 120  # a rebuild that was killed leaves its note
_LOGGED_FROM_RUNS = 2000


def logged(database: object) -> Progress:
    """For a rebuild that nobody asked for by name. It logs each tenth of a large one."""
    logged_tenths = -1

    def report(done: int, total: int) -> None:
        nonlocal logged_tenths
        if total >= _LOGGED_FROM_RUNS and 10 * done // total > logged_tenths:
            logged_tenths = 10 * done // total
            log.warning("Runback: bringing %s up to date, which is done once: %s.", database, _in_words(done, total))

    return report


@contextmanager
def noted_in(store: Path, on_progress: Progress) -> Iterator[Progress]:
    """As `on_progress`, and other processes can see it with `progress_in`."""

    def report(done: int, total: int) -> None:
        with open(store / _NOTE, "w", opener=private) as note:
            note.write(_in_words(done, total))
        on_progress(done, total)

    try:
        yield report
    finally:
        (store / _NOTE).unlink(missing_ok=True)


def progress_in(store: Path) -> str:
    """How far the store's rebuild has come, in words. Empty if none is under way."""
    try:
        is_stale = time.time() - (store / _NOTE).stat().st_mtime > _STALE_SECONDS
        return "" if is_stale else (store / _NOTE).read_text()
    except OSError:
        return ""


def _in_words(done: int, total: int) -> str:
    return f"{done:,} of {total:,} runs"
