"""Whether something is commoner among failed runs than among the others, by more than chance."""

import math
from collections.abc import Sequence
from typing import NamedTuple

LEVEL = 0.05


class Counts(NamedTuple):
    """In conversations. The runs of one conversation share a count of one, so these need not be whole."""

    failed: float = 0
    other: float = 0

    def __add__(self, more: "Counts") -> "Counts":  # type: ignore[override]
        return Counts(self.failed + more.failed, self.other + more.other)

    def without(self, part: "Counts") -> "Counts":
        return Counts(max(self.failed - part.failed, 0), max(self.other - part.other, 0))

    @property
    def total(self) -> float:
        return self.failed + self.other


def p_value(having: Counts, everyone: Counts) -> float:
    """Fisher's exact test, one-sided: the chance that so many of those who have it would be among the failed."""
    lacking = everyone.without(having)
    if having.failed * lacking.other <= having.other * lacking.failed:
        return 1.0
    a, b, c, d = *having, *lacking
    margins = (having.total, lacking.total, everyone.failed, everyone.other)
    chance = math.exp(sum(map(_log_factorial, margins)) - sum(map(_log_factorial, (a, b, c, d, everyone.total))))
    total = chance
    while min(b, c) > 0 and chance > total * 1e-9:  # each more extreme table's chance follows from the last one's
        chance *= b * c / ((a + 1) * (d + 1))
        a, b, c, d = a + 1, b - 1, c - 1, d + 1
        total += chance
    return min(total, 1.0)


def strength(having: Counts, everyone: Counts) -> float:
    """How much it tells about failing: the log-likelihood ratio, which unlike a p-value never rounds to zero."""
    return _log_likelihood(having) + _log_likelihood(everyone.without(having)) - _log_likelihood(everyone)


def threshold(p_values: Sequence[float]) -> float:
    """The largest p-value that counts as a discovery, by Benjamini and Hochberg's rule."""
    passing = (p for rank, p in enumerate(sorted(p_values), 1) if p <= LEVEL * rank / len(p_values))
    return max(passing, default=-1.0)


def _log_factorial(count: float) -> float:
    return math.lgamma(count + 1)


def _log_likelihood(counts: Counts) -> float:
    return sum(count * math.log(count / counts.total) for count in counts if count > 0)
