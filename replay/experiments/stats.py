"""The statistics of a comparison. Nothing here knows what a trial is."""

import math
import statistics
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from ...analysis.student_t import t_quantile

Verdict = Literal["better", "worse", "inconclusive", "none"]

LEVEL = 0.05
FEWEST_CONVERSATIONS = 6
_MOST_CONVERSATIONS = 5000  # that are worth asking for


class Tally(NamedTuple):
    passed: int = 0
    failed: int = 0
    unknown: int = 0

    @property
    def least_rate(self) -> float:
        """With the unknown trials counted against it."""
        return self.passed / (sum(self) or 1)

    @property
    def rate(self) -> float | None:
        return self.passed / (self.passed + self.failed) if self.passed + self.failed else None


class Pair(NamedTuple):
    """One run's trials. Both arms have the same number; those not yet run are unknown."""

    control: Tally
    edited: Tally
    conversation: Hashable

    @property
    def trials(self) -> int:
        return sum(self.control)

    def passes(self, favouring_edit: bool) -> tuple[int, int]:
        """The control's and the edit's, had every unknown gone one way."""
        control, edited = self.control, self.edited
        return (
            (control.passed, edited.passed + edited.unknown)
            if favouring_edit
            else (control.passed + control.unknown, edited.passed)
        )

    def gain(self, favouring_edit: bool) -> float:
        control, edited = self.passes(favouring_edit)
        return (edited - control) / self.trials


def verdict(pairs: Sequence[Pair]) -> tuple[Verdict, float]:
    """The verdict that holds whichever way the unknowns would have gone, and its two-sided p-value."""
    better = p_value([(pair.trials, *pair.passes(False)) for pair in pairs])
    worse = p_value([(pair.trials, pair.passes(True)[1], pair.passes(True)[0]) for pair in pairs])
    if min(better, worse) > LEVEL:
        return "inconclusive", min(better, worse)
    return ("better", better) if better <= LEVEL else ("worse", worse)


def p_value(tables: Sequence[tuple[int, int, int]]) -> float:
    """Twice the chance that the second arm passes this often, were the arms' labels shuffled within each run.

    Each table is (trials an arm, the first arm's passes, the second's). The permutation distribution is exact: a sum
    of hypergeometric ones. For one run this is Fisher's test.
    """
    import numpy

    chances, observed = numpy.ones(1), 0
    for trials, first, second in tables:
        if 0 < first + second < 2 * trials:
            chances, observed = numpy.convolve(chances, _shuffled(trials, first + second)), observed + second
    return min(2 * float(chances[observed:].sum()), 1.0)


@lru_cache(maxsize=1024)
def _shuffled(trials: int, passes: int) -> list[float]:
    ways = (
        math.comb(trials, own) * math.comb(trials, passes - own) if own <= passes else 0 for own in range(trials + 1)
    )
    return [count / math.comb(2 * trials, passes) for count in ways]


def effect(pairs: Sequence[Pair]) -> float | None:
    """The mean change in a run's pass rate, among the trials whose outcome is known."""
    rates = [(pair.control.rate, pair.edited.rate) for pair in pairs]
    gains = [edited - control for control, edited in rates if control is not None and edited is not None]
    return sum(gains) / len(gains) if gains else None


def interval(pairs: Sequence[Pair], level: float = LEVEL) -> tuple[float, float] | None:
    """Across conversations, with the unknowns against each end. It says how far the effect carries to other runs."""
    conversations = count_conversations(pairs)
    if conversations < FEWEST_CONVERSATIONS:
        return None
    # Runs that all agree show no spread, but so few trials cannot show that there is none.
    least_error = math.sqrt(2) / (sum(pair.trials for pair in pairs) + 2)
    ends: list[float] = []
    for sign in (-1, 1):
        mean, variance = _mean_and_its_variance(pairs, favouring_edit=sign > 0)
        ends.append(mean + sign * _critical_t(conversations, level) * max(math.sqrt(variance), least_error))
    return max(ends[0], -1.0), min(ends[1], 1.0)


def lowest_effect(pairs: Sequence[Pair], level: float = LEVEL) -> float | None:
    """The lowest effect on other runs that cannot be ruled out, allowing for breaks too rare to have been seen."""
    seen = interval(pairs, level)
    if seen is None:
        return None
    return min(score_bound(pairs, _critical_t(count_conversations(pairs), level)), seen[0])


def conversations_for_margin(margin: float, trials: int) -> int | None:
    """How many must pass every trial in both arms to rule out a drop of `margin`. None if it would take very many."""

    def is_enough(count: int) -> bool:
        lowest = lowest_effect([Pair(Tally(trials), Tally(trials), number) for number in range(count)])
        return lowest is not None and lowest >= -margin

    needed = bisect_left(range(_MOST_CONVERSATIONS), True, key=is_enough)
    return needed if needed < _MOST_CONVERSATIONS else None


def score_bound(pairs: Sequence[Pair], errors: float) -> float:
    """An interval trusts the spread that it sees, and a few runs that all pass show none.

    This finds the largest share of wholly broken conversations which, mixed in with those seen, would leave the observed
    mean within so many standard `errors`. Where each conversation is unchanged or wholly broken, that is Wilson's bound.
    """
    mean, variance = _mean_and_its_variance(pairs, favouring_edit=False)
    room = 1 + mean  # down to a gain of -1
    if room <= 0:
        return -1.0
    sizes = Counter(pair.conversation for pair in pairs).values()
    worth = len(pairs) ** 2 / sum(size**2 for size in sizes)  # this many conversations of equal size (Kish)
    unseen, spread = errors**2 / worth, errors**2 * variance / room**2
    # The positive root of: share² = (1 - share) * (spread + share * unseen)
    share = (unseen - spread + math.sqrt((unseen - spread) ** 2 + 4 * spread * (1 + unseen))) / (2 * (1 + unseen))
    return mean - share * room


def count_conversations(pairs: Sequence[Pair]) -> int:
    return len({pair.conversation for pair in pairs})


def _mean_and_its_variance(pairs: Sequence[Pair], *, favouring_edit: bool) -> tuple[float, float]:
    gains = [pair.gain(favouring_edit) for pair in pairs]
    mean = sum(gains) / len(gains)
    deviations = defaultdict[Hashable, float](float)
    for pair, gain in zip(pairs, gains, strict=True):
        deviations[pair.conversation] += gain - mean
    squares = sum(total**2 for total in deviations.values())
    return mean, squares * len(deviations) / max(len(deviations) - 1, 1) / len(pairs) ** 2


def _critical_t(conversations: int, level: float = LEVEL) -> float:
    return t_quantile(1 - level / 2, conversations - 1)


def differs(runs: Sequence[tuple[Sequence[float], Sequence[float]]]) -> bool:
    """Whether a 95% interval for the mean gap between two arms' figures, such as their costs, leaves out zero.

    Each item holds one run's figures in both arms. The interval is across runs, or for a few runs across their trials.
    """
    gaps = [statistics.fmean(second) - statistics.fmean(first) for first, second in runs]
    if len(runs) >= FEWEST_CONVERSATIONS:
        variance, count = statistics.variance(gaps) / len(gaps), len(gaps)
    else:
        arms = [figures for both in runs for figures in both]
        count = min(map(len, arms), default=0)
        if count < 2:
            return False
        variance = sum(statistics.variance(figures) / len(figures) for figures in arms) / len(runs) ** 2
    return abs(statistics.fmean(gaps)) > _critical_t(count) * math.sqrt(variance)


def unseen_share(conversations: int) -> float:
    """The largest share of all conversations that a sample of this size misses wholly one time in twenty."""
    return 1 - LEVEL ** (1 / conversations)


def trials_to_detect(gain: float, rate: float, runs: int) -> int:
    """Trials an arm for each run that would show a change of `gain` around `rate` four times in five."""
    rate = min(max(rate, 0.1), 0.9)
    return max(math.ceil(2 * rate * (1 - rate) * (2.8 / gain) ** 2 / runs + 2 / abs(gain) / runs), 2)
