"""The fold that an agent starts in a child process: `python -m runback.store MAX_BYTES`, on RUNBACK_STORE.

Its standard input is the locked file that marks it as next in line. See `tracer.journal.start_fold`.
"""

import os
import sys

from filelock import FileLock

from ..tracer import settings
from .backends.locking import wait_for
from .backends.opening import open_database

if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(10)
    store = settings.current().store
    running = FileLock(store / "fold-running.lock", mode=0o600)
    wait_for(running.acquire, store)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # gives up its place in line
    open_database(store, int(sys.argv[1]) or None).fold(report=False)
