"""The work that pages have started, each on a thread of its own."""

import logging
import threading
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple, TypedDict

from starlette.responses import RedirectResponse, Response

from ...replay.experiments.tracking import Tracker
from ...replay.sending.connections import Connections
from ...replay.sending.threads import in_background
from ...replay.spec import Spec
from ...store import Store
from ...wire.errors import RunbackError

SERVER_STOPPED = "server_stopped"  # the reason for a cancel
SECONDS_FOR_QUICK_WORK = 0.5  # which leads straight to its result
_SECONDS_TO_STOP = 4.0


class Where(TypedDict):
    store: Store
    base_url: str | None
    key_env: str | None


class _Job(NamedTuple):
    tracker: Tracker
    outcome: Future[object]


class Background:
    def __init__(self, store: Store, base_url: str | None, key_env: str | None) -> None:
        Connections(None, base_url, key_env=key_env)  # a bad address is reported at the start
        self.store = store
        self.where = Where(store=store, base_url=base_url, key_env=key_env)
        self._flags = {"--base-url": base_url, "--key-env": key_env, "--store": str(store)}
        self._jobs: dict[Hashable, _Job] = {}
        self._mutex = threading.Lock()

    def start(self, request: Hashable, work: Callable[[Tracker], object]) -> Response:
        """Leads to the work's page once it has begun. An error before that is raised here, for the form to show.

        A `request` that is under way already, as after a double click, is not paid for twice.
        """
        with self._mutex:
            self._jobs = {key: job for key, job in self._jobs.items() if not job.outcome.done()}
            if request not in self._jobs or self._jobs[request].tracker.note.has_ended:
                tracker = Tracker()
                self._jobs[request] = _Job(tracker, in_background(partial(_run, work, tracker)))
            tracker, outcome = self._jobs[request]
        while not tracker.has_begun.wait(0.02) and not outcome.done():
            pass
        if not tracker.has_begun.is_set():
            outcome.result()
        wait([outcome], SECONDS_FOR_QUICK_WORK)
        return RedirectResponse(f"/comparisons/{tracker.id}", 303)

    def stop(self) -> None:
        """Cancels all work, and gives it time to store what it has."""
        with self._mutex:
            jobs = list(self._jobs.values())
        for job in jobs:
            job.tracker.cancel(SERVER_STOPPED)
        wait([job.outcome for job in jobs], _SECONDS_TO_STOP)

    def command(self, spec: Spec, *words: str, extra: Mapping[str, str | float | bool | None] | None = None) -> str:
        """The command that does the same from any folder."""
        return spec.command(*words, extra={**(extra or {}), **self._flags})

    def words(self, *flags: str) -> list[str]:
        """Those of `--base-url`, `--key-env` and `--store` that are set, each with its value."""
        return [word for flag in flags if (value := self._flags[flag]) for word in (flag, value)]


def _run(work: Callable[[Tracker], object], tracker: Tracker) -> None:
    try:
        work(tracker)
    except Exception as error:
        if tracker.has_begun.is_set() and not isinstance(error, RunbackError):  # its page has only the last line
            logging.getLogger("runback").exception("Work %s ended in an error", tracker.id)
        raise
