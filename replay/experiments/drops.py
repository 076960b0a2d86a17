"""Whether cases pass less often than they were proved to. Nothing here knows what a trial is.

A proof of 5 in 5 does not show a rate of 100%, so each case's rate stays uncertain. It is learnt from the case's own
counts and from those of the other runs of its proof, which count for more the more alike those runs are.

The evidence for a drop is a Bayes factor: how much better "some cases pass less often" foretold today's outcomes than
"nothing changed" did. If nothing changed, it reaches 20 at most one time in 20, however long the trials go on and
whichever cases get them (Ville's inequality). That is an average over the rates that the proof leaves possible.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from .stats import LEVEL

_Array = NDArray[numpy.float64]

_MOST_EXTRA_TRIALS = 30  # of one case
_CLEARED = 0.5  # evidence below which a case needs no more trials
_WIDESPREAD = 1.0  # evidence for a fall in all cases, above which all get more trials

_RATES = 1 / (1 + numpy.exp(-numpy.linspace(-7, 7, 57)))
# What is left of a case's rate: unchanged, and then after each size of drop.
_KEPT = numpy.array([1, 0.75, 0.6, 0.4, 0.2, 0.01])
# How likely each size is beforehand. A fall in all cases is mostly slight, and a break in a few mostly whole.
_SIZES_IN_ALL = numpy.array([0.3, 0.4, 0.2, 0.05, 0.05])
_SIZES_IN_FEW = numpy.array([0, 0.05, 0.1, 0.15, 0.7])
_TINY = 1e-300


def _populations() -> _Array:
    """The ways in which rates may be spread over runs, from all alike to each either 0 or 1: Beta distributions."""
    shapes = 2 ** numpy.arange(-3, 6.5, 0.5)
    logs = numpy.array([a * numpy.log(_RATES) + b * numpy.log1p(-_RATES) for a in shapes for b in shapes])
    weights = numpy.exp(logs - logs.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


_POPULATIONS = _populations()


class Count(NamedTuple):
    passed: int = 0
    trials: int = 0


class Record(NamedTuple):
    """Of one case."""

    proof: Hashable
    proved: Count
    was_fixed: bool  # if not, further trials could hardly show a drop
    today: Count


class Finding(NamedTuple):
    """Cases are named by their place."""

    dropped: list[int]  # empty if chance explains the failures
    in_doubt: list[int]  # those that should have another trial


def judge(cases: Sequence[Record], proofs: Mapping[Hashable, Mapping[Count, int]], first_trials: int) -> Finding:
    """`proofs` says how many runs of each proof had each count, whether they became cases or not."""
    failing = [
        place for place, case in enumerate(cases) if case.proved.passed and case.today.passed < case.today.trials
    ]
    if not failing:
        return Finding([], [])
    fixed = [place for place, case in enumerate(cases) if case.was_fixed]
    open_to_more = {place for place in fixed if cases[place].today.trials < first_trials + _MOST_EXTRA_TRIALS}
    never_passed = {place for place in failing if cases[place].was_fixed and not cases[place].today.passed}

    evidence = _Evidence(cases, proofs)
    in_all, _ = evidence.of_a_drop(1, _SIZES_IN_ALL)
    in_few, blame = evidence.of_a_drop(1 / len(cases), _SIZES_IN_FEW)
    if numpy.logaddexp(in_all, in_few) >= numpy.log(2 / LEVEL):  # their mean
        dropped = never_passed | {place for place in failing if blame[place] > 0.5}
        if in_all > in_few:
            dropped |= set(failing).intersection(fixed)
        return Finding(sorted(dropped) or [max(failing, key=lambda place: blame[place])], [])
    # A proof of very few trials can leave even this within chance, but such a case is of no use as it stands.
    if hopeless := never_passed - open_to_more:
        return Finding(sorted(hopeless), [])

    if in_all > numpy.log(_WIDESPREAD) and len(failing) > 1:
        return Finding([], sorted(open_to_more))
    alone = evidence.of_each_alone(_SIZES_IN_FEW)
    suspects = {place for place in failing if max(alone[place], in_all) > numpy.log(_CLEARED)}
    return Finding([], sorted((suspects | never_passed) & open_to_more))


class _Evidence:
    """Bayes factors against "nothing changed", as logarithms."""

    def __init__(self, cases: Sequence[Record], proofs: Mapping[Hashable, Mapping[Count, int]]) -> None:
        self._size = len(cases)
        # For each proof: its cases' places; each population's weight if nothing changed; and by case, drop and
        # population, how much better that drop explains the case.
        self._groups: list[tuple[list[int], _Array, _Array]] = []
        for proof, counts in proofs.items():
            places = [place for place, case in enumerate(cases) if case.proof == proof]
            if not places:
                continue
            foretold = numpy.array([_foretold(cases[place]) for place in places])
            weights = foretold[:, 0].sum(axis=0)
            for count, runs in counts.items():
                weights += runs * _over_populations(_log_chance(count, _RATES))
            self._groups.append((places, weights - _log_sum(weights), foretold[:, 1:] - foretold[:, :1]))

    def of_a_drop(self, share: float, sizes: _Array) -> tuple[float, _Array]:
        """For a drop that hits each case with the chance `share`; and were it so, each case's chance of being hit."""
        by_size = numpy.log(sizes + _TINY)
        hit = numpy.zeros((self._size, len(sizes)))
        for places, weights, gains in self._groups:
            if_hit = gains + numpy.log(share)
            either = numpy.logaddexp(if_hit, numpy.log(1 - share + _TINY))
            joint = weights + either.sum(axis=0)
            by_size += _log_sum(joint)
            hit[places] = numpy.exp(if_hit - either + joint - _log_sum(joint)[:, None]).sum(axis=-1)
        return float(_log_sum(by_size)), hit @ numpy.exp(by_size - _log_sum(by_size))

    def of_each_alone(self, sizes: _Array) -> _Array:
        alone = numpy.zeros(self._size)
        for places, weights, gains in self._groups:
            alone[places] = _log_sum(_log_sum(weights + gains) + numpy.log(sizes + _TINY))
        return alone


def _foretold(case: Record) -> _Array:
    """The log chance of today's outcomes given the proof's, by drop and population."""
    proved = _log_chance(case.proved, _RATES)
    return _over_populations(proved + _log_chance(case.today, _KEPT[:, None] * _RATES)) - _over_populations(proved)


def _log_chance(count: Count, rates: _Array) -> _Array:
    return count.passed * numpy.log(rates) + (count.trials - count.passed) * numpy.log1p(-rates)


def _over_populations(by_rate: _Array) -> _Array:
    largest = by_rate.max(axis=-1, keepdims=True)
    return numpy.log(numpy.exp(by_rate - largest) @ _POPULATIONS.T + _TINY) + largest


def _log_sum(logs: _Array) -> _Array:
    largest = logs.max(axis=-1, keepdims=True)
    return numpy.log(numpy.exp(logs - largest).sum(axis=-1)) + largest[..., 0]
