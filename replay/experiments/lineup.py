"""The order in which a round's trials start, so that they find their text in the provider's cache."""

from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Generic, NamedTuple, Protocol, TypeVar

from ..caching.ledger import Ledger
from ..caching.trial_cache import TrialCache
from ..engine.prepared import PreparedReplay
from ..engine.trial import Replay
from ..trials import play_trial

_Key = TypeVar("_Key")


class _Play(Protocol):
    def __call__(self, prepared: PreparedReplay, /, *, cache: TrialCache | None) -> Replay: ...


class Job(NamedTuple, Generic[_Key]):
    """One trial. It comes back under its key."""

    key: _Key
    prepared: PreparedReplay
    play: _Play = play_trial


class Lineup(Generic[_Key]):
    """The jobs that have not started. With no ledger, or with nothing to cache, they keep their order.

    A run's own jobs always do. The arms take turns there, so neither gets ahead when the other has to wait.
    """

    def __init__(self, jobs: Iterable[Job[_Key]], ledger: Ledger | None) -> None:
        listed, self._ledger = list(jobs), ledger
        if ledger:
            ledger.expect(job.prepared.fork for job in listed if job.prepared.fork)
            listed = _siblings_together(listed, ledger)
        self._waiting = deque(listed)
        self._by_run: dict[str, deque[Job[_Key]]] = {}
        for job in listed:
            self._by_run.setdefault(_run_of(job), deque()).append(job)

    def __len__(self) -> int:
        return len(self._waiting)

    def first_ready(self) -> Job[_Key] | None:
        held: set[str] = set()
        for job in self._waiting:
            if _run_of(job) not in held:
                if not any(map(self._should_wait, islice(self._by_run[_run_of(job)], 2))):  # one for each arm
                    return job
                held.add(_run_of(job))
        return None

    def take(self, job: Job[_Key]) -> TrialCache | None:
        """For the job that `first_ready` gave."""
        del self._waiting[next(place for place, other in enumerate(self._waiting) if other is job)]
        self._by_run[_run_of(job)].popleft()
        fork = job.prepared.fork
        return TrialCache(self._ledger, fork) if self._ledger and fork else None

    def _should_wait(self, job: Job[_Key]) -> bool:
        fork = job.prepared.fork
        return bool(self._ledger and fork and self._ledger.should_wait(fork))


def _run_of(job: Job[_Key]) -> str:
    return job.prepared.run.run_id


def _siblings_together(jobs: list[Job[_Key]], ledger: Ledger) -> list[Job[_Key]]:
    """Where a run's trials can share an entry, those of all its arms move up to its first, before the entry lapses."""
    sharing = {_run_of(job) for job in jobs if job.prepared.fork and ledger.has_siblings(job.prepared.fork)}
    firsts: dict[str, int] = {}
    places = [
        firsts.setdefault(_run_of(job), place) if _run_of(job) in sharing else place for place, job in enumerate(jobs)
    ]
    return [job for _, job in sorted(zip(places, jobs, strict=True), key=lambda both: both[0])]
