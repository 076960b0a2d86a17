"""Pacing the model calls of many trials to what the provider takes."""

import contextvars
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import TypeVar

from ...wire.errors import RunbackError
from . import retrying
from .threads import in_background

DEFAULT_MAX_COST = 5.0
CANCELLED = "cancelled"  # a cause of an unknown outcome
FIRST_PAUSE_SECONDS = 1.0
GRACE_SECONDS = 1.0  # for calls that are under way at a cancel; one that hangs is not waited for
_POLL_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 60.0
_MOST_PAUSES = 7
_MOST_REFUSED_IN_A_ROW = 4

_T = TypeVar("_T")


class Cancelled(Exception):
    """The work was cancelled before this call."""


class CallFailed(Exception):
    """A model call brought no reply. This sets the SDK's error apart from a fault in Runback or in a user's code."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error

    @property
    def cause(self) -> str:
        if isinstance(self.error, Cancelled):
            return CANCELLED
        status = getattr(self.error, "status_code", None)
        return f"HTTP {status}" if status else type(self.error).__name__


class Throttle:
    """When one call is rate-limited, every trial waits, and fewer run from then on.

    When waiting cannot help, `refusal` says why, and the runner starts no more trials.
    """

    def __init__(self, concurrency: int, cancel: threading.Event | None = None) -> None:
        if concurrency < 1:
            raise RunbackError("--concurrency must be at least 1.")
        self.most = self.allowed = concurrency
        self.cancel = cancel or threading.Event()
        self.refusal: str | None = None
        self._resume_at, self._calm_calls, self._refused_calls = 0.0, 0, 0
        self._mutex = threading.Lock()
        self._sent_at: dict[int, float] = {}  # by thread: when its call under way began

    @property
    def seconds_waited(self) -> float:
        """For the oldest call that has no answer yet."""
        now = time.monotonic()
        return now - min(self._sent_at.copy().values(), default=now)

    @property
    def is_paused(self) -> bool:
        return self._resume_at > time.monotonic()

    def call(self, send: Callable[[], _T], retries: int = 0) -> _T:
        """`retries` is for passing faults other than rate limits, where the SDK does not retry them itself."""
        pauses = faults = 0
        while True:
            if (waiting := self._resume_at - time.monotonic()) > 0:
                self._pause(waiting * random.uniform(1, 1.25))
            if self.cancel.is_set():
                raise Cancelled
            try:
                answer = self._timed(send)
            except Exception as error:
                asked = retrying.seconds_to_wait(error)
                if asked > _LONGEST_PAUSE_SECONDS:
                    error.add_note(f"The provider asks for a wait of {asked:,.0f} s. Try again after that.")
                    self._give_up(error)
                    raise
                if retrying.is_rate_limit(error):
                    if pauses == _MOST_PAUSES or self.refusal:
                        self._give_up(error)
                        raise
                    self._slow_down(max(asked, min(FIRST_PAUSE_SECONDS * 2**pauses, _LONGEST_PAUSE_SECONDS)))
                    pauses += 1
                elif retrying.may_pass(error) and faults < retries and not self.refusal:
                    self._pause(asked or FIRST_PAUSE_SECONDS * 2**faults * random.uniform(0.4, 0.5))
                    faults += 1
                else:
                    self._count_failure(error)
                    raise
            else:
                self._speed_up()
                return answer

    def unless_cancelled(self, work: Callable[[], _T]) -> _T:
        """Raises `Cancelled` soon after a cancel even if a call hangs, and leaves `work` to end by itself."""
        outcome = in_background(partial(contextvars.copy_context().run, work))
        while not wait([outcome], _POLL_SECONDS).done:
            if self.cancel.is_set() and not wait([outcome], GRACE_SECONDS).done:
                raise Cancelled
        return outcome.result()

    def _timed(self, send: Callable[[], _T]) -> _T:
        self._sent_at[threading.get_ident()] = time.monotonic()
        try:
            return send()
        finally:
            del self._sent_at[threading.get_ident()]

    def _pause(self, seconds: float) -> None:
        self.cancel.wait(seconds)

    def _give_up(self, error: Exception) -> None:
        self.refusal = self.refusal or f"the provider refuses all calls: {retrying.explain(error)}"

    def _count_failure(self, error: Exception) -> None:
        if retrying.holds_for_any_request(error):
            with self._mutex:
                self._refused_calls += 1
                if self._refused_calls >= _MOST_REFUSED_IN_A_ROW:
                    self._give_up(error)

    def _slow_down(self, seconds: float) -> None:
        with self._mutex:
            if self._resume_at <= time.monotonic():  # the calls of one burst count once
                self.allowed, self._calm_calls = max(self.allowed // 2, 1), 0
            self._resume_at = max(self._resume_at, time.monotonic() + seconds)

    def _speed_up(self) -> None:
        with self._mutex:
            self._refused_calls = 0
            self._calm_calls += 1
            if self._calm_calls >= 4 * self.allowed:
                self.allowed, self._calm_calls = min(self.allowed + 1, self.most), 0
