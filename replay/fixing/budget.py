"""Sharing a fix's budget between its search and its proof."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...runs.display.wording import dollars
from ...wire.errors import RunbackError
from ..experiments.runner import Budget
from .cases import Case
from .split import Split

_PROOF_SHARE = 0.5  # of the budget, at most
_PROOF_TRIALS_AN_ARM = 200
_MOST_REPEATS = 5
_FEWEST_TRIALS_AN_ARM = 20  # where no run is held out, and the test is across trials
_FEWEST_FAILURES = 3
_SEARCH_TRIALS_A_RUN = 24
_FEWEST_SEARCH_TRIALS, _MOST_SEARCH_TRIALS = 120, 720


def cost_of(cases: Sequence[Case], trials_each: float = 1) -> Budget:
    """Were each trial to take the recorded steps that it stands in for."""
    replays = [case.unchanged for case in cases]
    cost = sum(prepared.estimated_cost_usd or 0 for prepared in replays)
    calls = sum(max(len(prepared.standard.cover.covered), 1) + prepared.side_calls(0) for prepared in replays)
    return Budget(cost * trials_each, calls * trials_each)


def times_within(limit: Budget, each: Budget) -> float:
    return min((most / one for most, one in zip(limit, each, strict=True) if one), default=math.inf)


def less(budget: Budget, *spent: Budget) -> Budget:
    return Budget(budget.cost_usd - sum(cost for cost, _ in spent), budget.calls - sum(calls for _, calls in spent))


class Allowance:
    def __init__(self, split: Split, limit: Budget, trials: int | None) -> None:
        """`split` comes to hold fewer runs for the proof, if the budget cannot try them all."""
        # A trial starts only if its longest course fits, so the last few calls of a budget are out of reach.
        headroom = Budget(0, max(case.unchanged.most_calls for case in (*split.search, *split.proof)))
        self.limit, self._given_trials = less(limit, headroom), trials
        self.split = self._fitted(split, limit)

    def proof_trials(self, is_noisy: bool) -> int:
        """For each run and arm."""
        if self._given_trials:
            return self._given_trials
        proof = self.split.proof
        failures = sum(case.is_failed for case in proof)
        if self.split.is_held_out:
            wanted = min(math.ceil(_PROOF_TRIALS_AN_ARM / len(proof)), _MOST_REPEATS) if is_noisy else 1
        elif is_noisy:
            wanted = max(math.ceil(_FEWEST_TRIALS_AN_ARM / failures), _MOST_REPEATS)
        else:  # just enough for the test to tell a steady change in half of the failures from chance
            wanted = 4 if failures < 3 else 3 if failures < 6 else 2
        return max(math.floor(min(wanted, self._affordable_trials(proof))), 1)

    def for_proof(self, is_noisy: bool) -> Budget:
        return cost_of(self.split.proof, 2 * self.proof_trials(is_noisy))

    @property
    def search_trials(self) -> int:
        """At most, however large the budget."""
        return min(max(_SEARCH_TRIALS_A_RUN * len(self.split.search), _FEWEST_SEARCH_TRIALS), _MOST_SEARCH_TRIALS)

    @property
    def search_trial(self) -> Budget:
        return cost_of(self.split.search, 1 / len(self.split.search))

    def _affordable_trials(self, proof: Sequence[Case]) -> float:
        return _PROOF_SHARE * times_within(self.limit, cost_of(proof, 2))

    def _fitted(self, split: Split, limit: Budget) -> Split:
        failures = [case for case in split.proof if case.is_failed]
        passing = [case for case in split.proof if not case.is_failed]
        trials = self._given_trials or 1
        while self._affordable_trials(failures + passing) < trials:
            if len(passing) > max(len(failures), 1):
                passing.pop()
            elif len(failures) > _FEWEST_FAILURES:
                failures.pop()
            else:
                raise RunbackError(self._too_small(cost_of(failures + passing, 2 * trials / _PROOF_SHARE), limit))
        return replace(split, proof=failures + passing)

    def _too_small(self, needed: Budget, limit: Budget) -> str:
        if needed.calls > self.limit.calls:
            least = math.ceil(needed.calls + limit.calls - self.limit.calls)
            return f"--max-calls {limit.calls:g} is too few for a search and a proof. It takes at least {least}."
        least = dollars(1.01 * needed.cost_usd)
        return f"--max-cost {limit.cost_usd:g} is too little for a search and a proof. It takes at least {least}."
