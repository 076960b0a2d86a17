"""Asking a judge about many runs at once, under one budget."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

from ..checks.base import Judgement
from ..experiments.runner import Stop
from ..sending.pacing import Throttle

_POLL_SECONDS = 0.1
_T = TypeVar("_T")


class JudgePool(Generic[_T]):
    """`keep` is given each answer soon after it comes, on the caller's thread, even on the way out with an error."""

    def __init__(
        self,
        ask: Callable[[_T], Judgement],
        keep: Callable[[list[tuple[_T, Judgement]]], None],
        throttle: Throttle,
        max_cost: float,
    ) -> None:
        self._ask, self._keep, self._throttle, self._max_cost = ask, keep, throttle, max_cost
        self._running: dict[Future[Judgement], tuple[_T, float]] = {}
        self._answers: list[tuple[_T, Judgement]] = []
        self.spent_usd = 0.0

    def run(self, jobs: Iterable[tuple[_T, float]]) -> Stop | None:
        """Each job comes with its estimated cost. Says why it stopped, if it left some."""
        with ThreadPoolExecutor(self._throttle.most, "runback-judge") as executor:
            try:
                for job, cost in jobs:
                    if stop := self._wait_for_room():
                        return stop
                    self._running[executor.submit(self._ask, job)] = (job, cost)
                while self._running:
                    self._keep_answers()
                    self._collect()
            except BaseException:
                self._throttle.cancel.set()
                raise
            finally:
                self._finish()
        return self._refusal()

    def _wait_for_room(self) -> Stop | None:
        while True:
            if stop := self._refusal():
                return stop
            set_aside = sum(cost for _, cost in self._running.values())
            has_money = self.spent_usd + set_aside < self._max_cost
            if has_money and len(self._running) < self._throttle.allowed:
                return None
            if not self._running:
                return Stop("max_cost", f"--max-cost {self._max_cost:g} was reached")
            self._keep_answers()  # now, while as many calls as may be are under way
            self._collect()

    def _refusal(self) -> Stop | None:
        if self._throttle.cancel.is_set():
            return Stop("cancelled", "it was interrupted")
        return Stop("provider_refused", self._throttle.refusal) if self._throttle.refusal else None

    def _collect(self) -> None:
        for future in wait(self._running, _POLL_SECONDS, FIRST_COMPLETED).done:
            self._take(future)

    def _take(self, future: Future[Judgement]) -> None:
        job, _ = self._running.pop(future)
        judgement = future.result()
        self._answers.append((job, judgement))
        self.spent_usd += sum(cost or 0 for cost in judgement.costs)

    def _keep_answers(self) -> None:
        if self._answers:
            self._keep(self._answers)
            self._answers = []

    def _finish(self) -> None:
        """Calls that are under way are paid for, so their answers are waited for."""
        try:
            while self._running:
                self._keep_answers()
                for future in wait(self._running, _POLL_SECONDS, FIRST_COMPLETED).done:
                    if future.exception() and self._throttle.cancel.is_set():
                        del self._running[future]  # the first error is on its way up
                    else:
                        self._take(future)
        finally:
            self._keep_answers()
