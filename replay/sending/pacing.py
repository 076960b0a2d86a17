"""Running many trials at once, within a limit on concurrency, on cost and on the provider's patience."""

import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Generic, NamedTuple, TypeVar

from ...wire.errors import RunbackError
from . import retrying

DEFAULT_CONCURRENCY = 8
DEFAULT_MAX_COST = 5.0
FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 60.0
_MOST_PAUSES = 7
_MOST_REFUSED_IN_A_ROW = 4

_T = TypeVar("_T")


class Throttle:
    """When one call is rate-limited, every trial waits, and fewer run from then on.

    When waiting cannot help, `refusal` says why, and the pool starts no more trials.
    """

    def __init__(self, concurrency: int) -> None:
        if concurrency < 1:
            raise RunbackError("--concurrency must be at least 1.")
        self.most = self.allowed = concurrency
        self.refusal: str | None = None
        self._resume_at, self._calm_calls, self._refused_calls = 0.0, 0, 0
        self._mutex = threading.Lock()

    def call(self, send: Callable[[], _T], retries: int = 0) -> _T:
        """`retries` is for passing faults other than rate limits, where the SDK does not retry them itself."""
        pauses = faults = 0
        while True:
            if (waiting := self._resume_at - time.monotonic()) > 0:
                time.sleep(waiting * random.uniform(1, 1.25))
            try:
                answer = send()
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
                    time.sleep(asked or FIRST_PAUSE_SECONDS * 2**faults * random.uniform(0.4, 0.5))
                    faults += 1
                else:
                    self._count_failure(error)
                    raise
            else:
                self._speed_up()
                return answer

    def _give_up(self, error: Exception) -> None:
        self.refusal = self.refusal or f"the provider takes no calls: {retrying.explain(error)}"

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


class Job(NamedTuple, Generic[_T]):
    play: Callable[[], tuple[_T, float | None]]  # gives a result and what it cost
    estimate_usd: float | None


class Pool:
    def __init__(self, throttle: Throttle, max_cost: float | None) -> None:
        self._throttle = throttle
        self.max_cost = max_cost or DEFAULT_MAX_COST
        self.spent_usd = 0.0
        self.stopped: str | None = None  # set it to start no more jobs

    def run(self, jobs: Iterable[Job[_T]]) -> Iterator[_T]:
        """Results as they end. On Ctrl-C, trials under way finish and are stored."""
        pending = iter(jobs)
        running: dict[Future[tuple[_T, float | None]], float] = {}
        job = next(pending, None)
        with ThreadPoolExecutor(self._throttle.most, "runback-trial") as executor:
            while running or (job and not self.stopped):
                while job and not self.stopped and len(running) < self._throttle.allowed:
                    if self.spent_usd + sum(running.values()) >= self.max_cost:
                        self.stopped = None if running else f"--max-cost {self.max_cost:g} was reached"
                        break
                    running[executor.submit(job.play)] = job.estimate_usd or 0
                    job = next(pending, None)
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    del running[future]
                    result, cost = future.result()
                    self.spent_usd += cost or 0
                    self.stopped = self.stopped or self._throttle.refusal
                    yield result
