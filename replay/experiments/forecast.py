"""What a round of trials is likely to cost, found by going through its order without sending anything."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ...wire.reply import Usage
from ..caching.ledger import CacheUse, Ledger
from ..caching.prefixes import Fork, Prefixes
from ..engine import costs
from ..engine.prepared import PreparedReplay
from .lineup import Job, Lineup


class Forecast(NamedTuple):
    cost_usd: float | None  # none where a model has no known price
    uncached_usd: float | None  # with only the caching that the recorded requests ask for themselves
    full_price_usd: float | None
    changes: list[str]  # to the requests, in words

    @property
    def share(self) -> float:
        """Of the full price."""
        return self.cost_usd / self.full_price_usd if self.cost_usd and self.full_price_usd else 1

    @property
    def uncached_share(self) -> float:
        return self.uncached_usd / self.full_price_usd if self.uncached_usd and self.full_price_usd else 1


def forecast(trials: Iterable[PreparedReplay], concurrency: int, *, uses_cache: bool) -> Forecast:
    """Were each trial to take the recorded steps, all to take equally long, and no entry to lapse."""
    jobs = [Job(None, prepared) for prepared in trials]
    full_price = costs.total(job.prepared.estimated_cost_usd for job in jobs)
    uncached, _ = _spending(jobs, concurrency, adds_marks=False)
    cost, changes = _spending(jobs, concurrency, adds_marks=True) if uses_cache else (uncached, [])
    return Forecast(cost, uncached, full_price, changes)


def _spending(jobs: list[Job[None]], concurrency: int, *, adds_marks: bool) -> tuple[float | None, list[str]]:
    """And the changes to the requests."""
    changes: dict[str, None] = {}
    played = Counter(_rehearse(jobs, concurrency, Ledger(lambda: 0, adds_marks=adds_marks)))
    spent: list[float | None] = []
    for (prepared, use, is_marked), count in played.items():
        if is_marked:
            changes[prepared.requests.target.cache.change] = None
        cost = _cost(prepared, use, adds_marks)
        spent.append(None if cost is None else count * cost)
    return costs.total(spent), list(changes)


def _rehearse(
    jobs: list[Job[None]], concurrency: int, ledger: Ledger
) -> Iterator[tuple[PreparedReplay, CacheUse, bool]]:
    """Each trial, with what its first request does in the cache, and whether Runback changes it for that."""
    lineup = Lineup(jobs, ledger)
    while lineup:
        started = []
        while len(started) < concurrency and (job := lineup.first_ready()):
            started.append((job.prepared, lineup.take(job)))
        for prepared, cache in started:
            fork = prepared.fork
            if cache is None or fork is None or fork.prefixes is None:
                yield prepared, CacheUse(), False
            else:
                yield prepared, cache.first_use, cache.marked(fork.first_request, cache.first_use) != fork.first_request
                ledger.see_answer(fork.prefixes, cache.first_use)
            if cache:
                cache.close()


def _cost(prepared: PreparedReplay, use: CacheUse, adds_marks: bool) -> float | None:
    fork = prepared.fork
    if fork is None or fork.prefixes is None or fork.prefixes.rules.is_best_effort:
        return prepared.estimated_cost_usd
    usages = _with_cache(prepared.expected_usages, fork, fork.prefixes, use, adds_marks)
    return costs.of_usages(prepared.requests, prepared.expected_steps, usages, prepared.base_url)


def _with_cache(
    usages: list[Usage], fork: Fork, prefixes: Prefixes, use: CacheUse, adds_marks: bool
) -> Iterator[Usage]:
    """The first request reads and writes as `use` says. A later one reads what the one before it left."""
    first, *later = usages
    scale = (first.input or 0) / max(prefixes.tokens, 1)
    read = int(scale * use.read.tokens) if use.read else 0
    held = int(scale * use.written[-1].tokens) if use.written else read
    for_an_hour = max(min(int(scale * prefixes.tokens_for_an_hour), held) - read, 0)
    yield replace(first, cache_read=read, cache_write=held - read, cache_write_1h=for_an_hour)

    end = prefixes.listed[-1] if prefixes.listed else None
    marks_its_own_end = end is not None and end.place is None and end.tokens == prefixes.tokens
    for number, usage in enumerate(later, 1):
        tokens = usage.input or 0
        read = min(held, tokens) if fork.recording_resends(number - 1) else 0
        is_written = marks_its_own_end or (adds_marks and prefixes.room > 0 and fork.is_likely_resent(number))
        held = tokens if is_written and tokens >= prefixes.rules.least_tokens else read
        yield replace(usage, cache_read=read, cache_write=held - read)
