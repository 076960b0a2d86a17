"""What an edit does to all the traffic: its gain on the failures, and its loss on the runs that passed."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ...analysis.student_t import t_quantile
from ..experiments import stats
from ..experiments.stats import Pair

_MOST_DEGREES = 1000


class Group(NamedTuple):
    pairs: Sequence[Pair]
    share: float  # of the traffic


def groups_of(failures: Sequence[Pair], passing: Sequence[Pair], failure_share: float) -> list[Group]:
    if not passing:
        return [Group(failures, 1.0)]
    return [Group(failures, failure_share), Group(passing, 1 - failure_share)]


def level_after(earlier_proofs: int) -> float:
    """The two-sided level of a proof. However many are tried on the same runs, a false `fixed` stays below 5%."""
    number = earlier_proofs + 1
    return stats.LEVEL * 2 / (number * (number + 1))


def effect(groups: Sequence[Group]) -> float | None:
    total = 0.0
    for pairs, share in groups:
        own = stats.effect(pairs)
        if own is None:
            return None
        total += share * own
    return total


def interval(groups: Sequence[Group], level: float) -> tuple[float, float]:
    """Across conversations, with the unknown trials against each end. The failures are the first group."""
    low, high = _end(groups, level, upper=False), _end(groups, level, upper=True)
    if len(groups) > 1:  # a break that is rare among the passing runs can still outweigh rare failures
        failures, passing = groups
        gain = statistics.fmean(pair.gain(favouring_edit=False) for pair in failures.pairs)
        loss = stats.score_bound(passing.pairs, statistics.NormalDist().inv_cdf(1 - level / 2))
        low = min(low, failures.share * gain + passing.share * loss)
    return max(low, -1.0), min(high, 1.0)


def _end(groups: Sequence[Group], level: float, *, upper: bool) -> float:
    mean = unseen = degrees_divisor = 0.0
    by_conversation = defaultdict[Hashable, float](float)  # one can hold both a failure and a run that passed
    for pairs, share in groups:
        gains = [pair.gain(favouring_edit=upper) for pair in pairs]
        own_mean, count = sum(gains) / len(gains), stats.count_conversations(pairs)
        freedom = max(count - 1, 1)
        deviations = defaultdict[Hashable, float](float)
        for pair, gain in zip(pairs, gains, strict=True):
            deviations[pair.conversation] += share * (gain - own_mean) / len(pairs) * math.sqrt(count / freedom)
        for conversation, deviation in deviations.items():
            by_conversation[conversation] += deviation
        seen = sum(deviation**2 for deviation in deviations.values())
        mean += share * own_mean
        # Conversations that all agree show no spread, but the next one might have differed wholly.
        unseen += max((share / (count + 2)) ** 2 - seen, 0)
        degrees_divisor += seen**2 / freedom

    variance = sum(deviation**2 for deviation in by_conversation.values()) + unseen
    # Welch and Satterthwaite's degrees of freedom
    degrees = min(variance**2 / degrees_divisor, _MOST_DEGREES) if degrees_divisor else _MOST_DEGREES
    reach = t_quantile(1 - level / 2, max(round(degrees), 1)) * math.sqrt(variance)
    return mean + reach if upper else mean - reach
