"""Folding in a child process, because DuckDB is large and does not survive a fork."""

import os
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .. import settings
from ..never_raise import harmless, report_once
from . import folder

_STORE_PACKAGE = "runback.store"
_folds: list[Any] = []


@harmless
def start_fold(store: Path) -> None:
    import subprocess

    from filelock import lock_descriptor

    configured = settings.current()
    if not configured.auto_fold or getattr(sys, "frozen", False) or not sys.executable:
        return
    if find_spec(_STORE_PACKAGE) is None:  # runback-tracer is installed alone, so a reader folds
        if configured.max_bytes:
            advice = "Ship the runs, or install runback."
            report_once(
                start_fold,
                f"max_bytes has no effect here, since runback-tracer has no database to prune. {advice}",
            )
        return
    if (settings.address_of(store) or "").startswith("chdb"):  # it admits one process, so a child would be in the way
        return
    command = [sys.executable, "-P", "-m", _STORE_PACKAGE, str(configured.max_bytes or 0)]
    quiet: Any = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    environment = os.environ | settings.for_child(store)
    # One fold runs and one is next, which holds this lock. It has not begun, so it will see our records too.
    with suppress(FileNotFoundError), open(store / "fold-next.lock", "a+b", opener=folder.private) as place:
        if lock_descriptor(place.fileno(), blocking=False):
            _folds.append(subprocess.Popen(command, stdin=place, start_new_session=True, env=environment, **quiet))


def reap() -> None:
    for fold in list(_folds):
        if fold.poll() is not None:
            _folds.remove(fold)


def disown() -> None:
    """The folds are meant to outlive this process, or belong to its parent, so Popen need not warn of them."""
    for fold in _folds:
        fold.returncode = 0
    _folds.clear()
