"""This process as a writer: which journals it has, the thread that syncs them, and what happens at exit and fork."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path

from .. import settings
from . import fold_child
from .journal import Journal

SEGMENT_BYTES = 64 * 2**20
_SYNC_SECONDS = 1.0

_journals: dict[Hashable, Journal] = {}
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
        return _register(store, lambda: Journal(store, SEGMENT_BYTES))


def shipper_for(configured: settings.Settings) -> Journal:
    from .shipping import Shipper  # protobuf and urllib are slow to import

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
    for journal in list(_journals.values()):
        if journal.is_held_here:
            _postponed.append(partial(function, *arguments))
            return
    function(*arguments)


def _run_postponed() -> None:
    with suppress(IndexError):
        while True:
            _postponed.pop(0)()


def _sync_forever() -> None:
    while True:
        time.sleep(_SYNC_SECONDS)
        _run_postponed()
        fold_child.reap()
        for journal in list(_journals.values()):
            journal.sync()
            journal.notice_removal()


@atexit.register
def _close_all() -> None:
    for finish in (*before_exit, _run_postponed):
        finish()
    for journal in list(_journals.values()):
        journal.finish()
    fold_child.disown()


def _leave_to_parent() -> None:
    """A forked child that kept these open would make its dead parent look alive."""
    global _creating
    _creating = threading.RLock()
    for journal in _journals.values():
        journal.abandon()
    _journals.clear()
    _postponed.clear()
    fold_child.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
