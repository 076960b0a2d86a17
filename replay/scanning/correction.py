"""The statistics of a failure rate: a judge's as it stands, and corrected by a person's labels on a random sample."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)
_CONVERSATIONS_TO_MEASURE = 30  # with fewer, how alike their runs are cannot be measured


class Outcome(NamedTuple):
    conversation: Hashable
    failed: bool


class Checked(NamedTuple):
    """A sampled run."""

    conversation: Hashable
    flagged: bool  # by the judge
    failed: bool  # in truth


class Estimate(NamedTuple):
    rate: float
    interval: tuple[float, float]  # 95%


class _Group(NamedTuple):
    """Runs that the judge answered alike."""

    share: float  # of all runs
    rate: float  # of failure, among the sampled ones
    size: float  # how many independent runs those are worth


def plain_rate(outcomes: Sequence[Outcome]) -> Estimate:
    """With Wilson's interval, widened for runs that share a conversation."""
    rate = fmean(outcome.failed for outcome in outcomes)
    return _estimate([_Group(1, rate, _effective_size(outcomes))], extra_variance=0)


def corrected_rate(judged: Sequence[Outcome], sample: Sequence[Checked]) -> Estimate:
    """PPI++ (arXiv 2311.01453): the sample's rate, plus a weight times how far the judge's rate is from its sample's.

    `judged` holds the judge's answers on all runs, the sample's too. For answers of yes or no, the weight with the
    least variance is the gap between the true rates of the flagged and the other runs. The estimate is then the mean
    of those two rates, weighted by the shares of all runs that the judge flagged and did not.
    """
    flagged = [run.failed for run in sample if run.flagged]
    others = [run.failed for run in sample if not run.flagged]
    if not flagged or not others or fmean(flagged) <= fmean(others):  # the judge tells nothing, so its weight is 0
        return plain_rate([Outcome(run.conversation, run.failed) for run in sample])

    true_rates = {True: fmean(flagged), False: fmean(others)}
    weight = true_rates[True] - true_rates[False]
    share = fmean(outcome.failed for outcome in judged)
    inflation = _inflation([(run.conversation, run.failed - true_rates[run.flagged]) for run in sample])
    groups = [
        _Group(share, true_rates[True], len(flagged) / inflation),
        _Group(1 - share, true_rates[False], len(others) / inflation),
    ]
    variance_of_share = share * (1 - share) / _effective_size(judged)
    return _estimate(groups, extra_variance=weight**2 * variance_of_share)


def _estimate(groups: Sequence[_Group], extra_variance: float) -> Estimate:
    rate = sum(group.share * group.rate for group in groups)
    mirrored = [group._replace(rate=1 - group.rate) for group in groups]
    low = rate - _reach_below(groups, extra_variance)
    high = rate + _reach_below(mirrored, extra_variance)
    return Estimate(rate, (max(round(low, 12), 0.0), min(round(high, 12), 1.0)))


def _reach_below(groups: Sequence[_Group], extra_variance: float) -> float:
    """How far below the estimate a score test still accepts the rate. For one group, this gives Wilson's bound.

    The usual interval takes its variance from the sample, and so has no width where the sample has no failure or no
    disagreement. A score test takes it from the rate under test. `pull` is the Lagrange multiplier that moves the
    groups' rates down in the likeliest way, and is found by bisection.
    """
    accepted, rejected = 1e-3, 1e15
    gap = 0.0
    for _ in range(50):
        pull = math.sqrt(accepted * rejected)
        gap, variance = 0.0, extra_variance
        for group in groups:
            force = pull * group.share / group.size
            # The root in [0, 1] of: group.rate - rate = force * rate * (1 - rate).
            root = math.sqrt((1 - force) ** 2 + 4 * force * (1 - group.rate))
            rate = min(2 * group.rate / (1 + force + root), 1)
            gap += group.share * (group.rate - rate)
            variance += group.share**2 * rate * (1 - rate) / group.size
        if gap <= _Z * math.sqrt(variance) + 1e-12:
            accepted = pull
        else:
            rejected = pull
    return gap


def _effective_size(outcomes: Sequence[Outcome]) -> float:
    rate = fmean(outcome.failed for outcome in outcomes)
    return len(outcomes) / _inflation([(outcome.conversation, outcome.failed - rate) for outcome in outcomes])


def _inflation(residuals: Sequence[tuple[Hashable, float]]) -> float:
    """By what factor shared conversations raise the variance of a mean: the design effect.

    Where the data cannot tell, it leans to the worst case, in which all runs of a conversation go the same way.
    """
    sizes = Counter(conversation for conversation, _ in residuals)
    worst = sum(size**2 for size in sizes.values()) / len(residuals)
    if len(sizes) < _CONVERSATIONS_TO_MEASURE:
        return worst
    totals = defaultdict[Hashable, float](float)
    for conversation, residual in residuals:
        totals[conversation] += residual
    together = sum(total**2 for total in totals.values())
    apart = sum(residual**2 for _, residual in residuals)
    return max((together + worst) / (apart + 1), 1)
