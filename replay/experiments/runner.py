"""Playing many trials at once under one budget, with progress and a way to cancel."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple, TypeVar

from ..caching.ledger import Ledger
from ..caching.trial_cache import TrialCache
from ..engine.prepared import PreparedReplay
from ..engine.trial import Replay
from ..sending.pacing import CANCELLED, DEFAULT_MAX_COST, GRACE_SECONDS, Throttle
from ..sending.threads import in_background
from ..spec import Spec
from .lineup import Job, Lineup

DEFAULT_CONCURRENCY = 8
_POLL_SECONDS = 0.1

_Key = TypeVar("_Key")
StopReason = Literal["cancelled", "max_cost", "max_calls", "provider_refused", "errors", "ruled_out"]


class Stop(NamedTuple):
    reason: StopReason
    detail: str


class Budget(NamedTuple):
    cost_usd: float = 0
    calls: float = 0  # to any model, a judge and a simulated user included


class Progress(NamedTuple):
    """What `on_progress` is given after each trial."""

    done: int  # trials
    total: int  # as far as is known; a search may need fewer
    spent_usd: float
    calls: int


class Runner:
    """Call `play` once for each round of trials. All rounds share the budget, and a stop ends them all."""

    def __init__(
        self,
        throttle: Throttle,
        max_cost: float | None = None,
        max_calls: int | None = None,
        on_progress: Callable[[Progress], object] | None = None,
        *,
        uses_cache: bool = False,
    ) -> None:
        self.throttle, self._on_progress = throttle, on_progress
        self.uses_cache = uses_cache
        self._ledger = Ledger() if uses_cache else None
        self.budget = Budget(max_cost or DEFAULT_MAX_COST, max_calls or math.inf)
        self.progress = Progress(0, 0, 0.0, 0)
        self.stopped: Stop | None = None

    def stop(self, reason: StopReason, detail: str) -> None:
        """No more trials start. The first reason stands."""
        self.stopped = self.stopped or Stop(reason, detail)

    def expect(self, trials: int) -> None:
        """Says that this many trials are still to come, over all rounds."""
        self._report(self.progress._replace(total=self.progress.done + trials))

    def charge(self, cost_usd: float | None) -> None:
        """For a model call that is no part of a trial."""
        done, total, spent_usd, calls = self.progress
        self._report(Progress(done, total, spent_usd + (cost_usd or 0), calls + 1))

    def play(self, jobs: Iterable[Job[_Key]], keep_back: Budget | None = None) -> Iterator[tuple[_Key, Replay]]:
        """Starts the jobs as `Lineup` orders them, and yields each as it ends.

        On Ctrl-C, those under way finish and are stored.
        With `keep_back`, the round ends where only that much would be left, and later rounds can still spend it.
        """
        waiting = Lineup(jobs, self._ledger)
        if self.progress.done + len(waiting) > self.progress.total:
            self.expect(len(waiting))
        running: dict[Future[Replay], Job[_Key]] = {}
        try:
            while (running or (waiting and not self.stopped)) and not self.throttle.cancel.is_set():
                while waiting and not self.stopped and len(running) < self.throttle.allowed:
                    job = waiting.first_ready()
                    if job is None:
                        break  # until a trial under way has filled the cache
                    limit = self._limit_reached(job, running.values(), keep_back or Budget())
                    if limit is None:
                        trial = partial(_play, job, waiting.take(job))
                        running[in_background(trial, must_end=job.prepared.runs_a_program)] = job
                    elif running:
                        break  # they may cost less than was set aside for them
                    elif keep_back:
                        return
                    else:
                        self.stop(*limit)
                yield from self._collect(running, wait(running, _POLL_SECONDS, FIRST_COMPLETED).done)
            if self.throttle.cancel.is_set() and (running or waiting):
                self.stop("cancelled", "it was cancelled")
                yield from self._collect(running, wait(running, GRACE_SECONDS).done)
        finally:
            if not self.throttle.cancel.is_set():
                wait(running)

    def _limit_reached(self, job: Job[_Key], running: Iterable[Job[_Key]], keep_back: Budget) -> Stop | None:
        """A trial starts while money is left, and only if its longest course fits in the calls that are left."""
        under_way = [other.prepared for other in running]
        cost = self.progress.spent_usd + sum(map(self._set_aside, under_way))
        if cost + keep_back.cost_usd >= self.budget.cost_usd:
            return Stop("max_cost", f"the limit of ${self.budget.cost_usd:g} (--max-cost) was reached")
        calls = self.progress.calls + sum(prepared.most_calls for prepared in (*under_way, job.prepared))
        if calls + keep_back.calls > self.budget.calls:
            detail = (
                f"a trial can take {job.prepared.most_calls} calls, and --max-calls {self.budget.calls} leaves fewer"
            )
            return Stop("max_calls", detail)
        return None

    def _set_aside(self, prepared: PreparedReplay) -> float:
        """For a trial under way: its cost were it to find nothing in the cache, and to write all its text there."""
        fork = prepared.fork if self.uses_cache else None
        write_price = fork.prefixes.rules.write_price if fork and fork.prefixes else 1
        return write_price * (prepared.estimated_cost_usd or 0)

    def _collect(
        self, running: dict[Future[Replay], Job[_Key]], ended: Iterable[Future[Replay]]
    ) -> Iterator[tuple[_Key, Replay]]:
        for future in ended:
            job, played = running.pop(future), future.result()
            done, total, spent_usd, calls = self.progress
            if played.cause == CANCELLED:
                self.stop("cancelled", "it was cancelled")
            else:
                done += 1
            if self.throttle.refusal:
                self.stop("provider_refused", self.throttle.refusal)
            self._report(Progress(done, total, spent_usd + (played.cost_usd or 0), calls + played.calls))
            if played.cause != CANCELLED:
                yield job.key, played

    def _report(self, progress: Progress) -> None:
        self.progress = progress
        if self._on_progress:
            self._on_progress(progress)


def _play(job: Job[_Key], cache: TrialCache | None) -> Replay:
    try:
        return job.play(job.prepared, cache=cache)
    finally:
        if cache:
            cache.close()


def within_default_budget(spec: Spec, estimate_usd: float | None) -> Spec:
    """Gives a single replay the limit that many trials have, where its model has a price to count by."""
    if estimate_usd is None or spec.extent.max_cost:
        return spec
    return replace(spec, extent=replace(spec.extent, max_cost=DEFAULT_MAX_COST))
