"""What is believed about the step where a run was lost, given reruns from some of its steps.

A rerun from the lost step or an earlier one recovers at some rate, and from a later one at a much lower rate. Neither
rate is known, so each is one of a few values. The rival belief is that every step has the same rate.
"""

from collections.abc import Sequence
from typing import Any

import numpy

_BEFORE = (0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 0.95)
_AFTER = (0.005, 0.03, 0.08, 0.15, 0.3)
_FLAT = (0.005, 0.03, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 0.95)
COVERAGE = 0.9


class Belief:
    def __init__(self, steps: int) -> None:
        rates = [(before, after) for before in _BEFORE for after in _AFTER if 2.5 * after <= before]
        cuts = [(lost, *both) for lost in range(steps - 1) for both in rates]
        self._lost, self._before, self._after = (
            numpy.array(column) for column in zip(*cuts, *((-1, rate, rate) for rate in _FLAT), strict=True)
        )
        self._log_weights = -numpy.log(numpy.where(self._lost < 0, len(_FLAT), len(cuts)))
        self.steps = steps

    def _pass_rates(self, index: int) -> Any:
        return numpy.where(index <= self._lost, self._before, self._after)

    @property
    def _weights(self) -> Any:
        weights = numpy.exp(self._log_weights - self._log_weights.max())
        return weights / weights.sum()

    def see(self, index: int, passed: bool, times: int = 1) -> None:
        rates = self._pass_rates(index)
        self._log_weights += times * numpy.log(rates if passed else 1 - rates)

    @property
    def no_step_stands_out(self) -> float:
        return float(self._weights[self._lost < 0].sum())

    def narrowest_range(self, coverage: float = COVERAGE) -> tuple[int, int]:
        """The fewest steps in a row that hold the lost one this surely, supposing that there is one."""
        chances = self._by_step(self._weights)[1:]
        totals = numpy.concatenate([[0], numpy.cumsum(chances / chances.sum())])
        for width in range(1, len(totals)):
            held = totals[width:] - totals[:-width]
            if held.max() >= coverage:
                return int(held.argmax()), int(held.argmax()) + width - 1
        return 0, self.steps - 2

    def information(self) -> Sequence[float]:
        """For each step, what one more rerun from it is expected to tell of where the run was lost."""
        weights = self._weights
        each = numpy.maximum(self._by_step(weights), 1e-300)
        early, late = self._by_step(weights * self._before) / each, self._by_step(weights * self._after) / each
        # Rows are the steps to rerun from, and columns the beliefs: first "none", then each lost step.
        rates = numpy.where(numpy.arange(self.steps)[:, None] <= numpy.arange(-1, self.steps - 1), early, late)
        return (_entropy(rates @ each) - _entropy(rates) @ each).tolist()

    def _by_step(self, values: Any) -> Any:
        return numpy.bincount(self._lost + 1, values, self.steps)


def _entropy(chance: Any) -> Any:
    chance = numpy.clip(chance, 1e-12, 1 - 1e-12)
    return -chance * numpy.log(chance) - (1 - chance) * numpy.log(1 - chance)
