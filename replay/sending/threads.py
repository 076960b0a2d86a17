"""Model calls on threads of their own. Those of an executor would keep a process from ending while a call hangs."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_T = TypeVar("_T")


def in_background(work: Callable[[], _T], *, must_end: bool = False) -> Future[_T]:
    """With `must_end`, the process does wait for it before it exits."""
    outcome: Future[_T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="runback-trial", daemon=not must_end).start()
    return outcome
