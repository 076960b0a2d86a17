"""Sharing a fix's budget between its search and its proof."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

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
    def __init__(self, split: Split, limit: Budget, trials: int | None, for_proposer: Budget) -> None:
        """Its own `split` has fewer runs for the proof, if the budget cannot try them all."""
        # A trial starts only if its longest course fits, so the last few calls of a budget are out of reach.
        headroom = Budget(0, max(case.unchanged.most_calls for case in (*split.search, *split.proof)))
        self.limit, self._given_trials = less(limit, headroom, for_proposer), trials
        self.overrun = 1.0  # how many times its recorded steps a trial of the proof is now expected to take
        self.split = replace(split, proof=self._trimmed(split.proof, self._proof_share))
        if times_within(self._proof_share, self._cost_of_proof(self.split.proof, trials or 1)) < 1:
            raise RunbackError(self._too_small(limit))

    def for_proof(self, is_noisy: bool) -> Budget:
        return self._cost_of_proof(self.split.proof, self.proof_trials(is_noisy))

    def proof_trials(self, is_noisy: bool) -> int:
        """For each run and arm."""
        return self._trials_within(self._proof_share, self.split.proof, is_noisy)

    def fit_proof(self, spent: Budget, is_noisy: bool) -> tuple[list[Case], int]:
        """The runs and the trials that the budget still carries, once the search has `spent` its part."""
        left = less(self.limit, spent)
        proof = self._trimmed(self.split.proof, left)
        return proof, min(self.proof_trials(is_noisy), self._trials_within(left, proof, is_noisy))

    @property
    def search_trials(self) -> int:
        """At most, however large the budget."""
        return min(max(_SEARCH_TRIALS_A_RUN * len(self.split.search), _FEWEST_SEARCH_TRIALS), _MOST_SEARCH_TRIALS)

    @property
    def search_trial(self) -> Budget:
        each = cost_of(self.split.search, 1 / len(self.split.search))
        return each._replace(cost_usd=each.cost_usd * self.search_share)

    @cached_property
    def search_share(self) -> float:
        """Of the full price, with prompt caching. Each candidate fills the cache anew, and tries each run once.

        The proof's part is set aside at the full price, so that a cache that misses cannot cut the proof short.
        """
        cases = self.split.search
        return cases[0].batch.forecast(case.unchanged for case in cases).share

    @property
    def _proof_share(self) -> Budget:
        return Budget(*(_PROOF_SHARE * most for most in self.limit))

    def _cost_of_proof(self, proof: Sequence[Case], trials: int) -> Budget:
        return cost_of(proof, 2 * trials * self.overrun)

    def _trials_within(self, budget: Budget, proof: Sequence[Case], is_noisy: bool) -> int:
        if self._given_trials:
            return self._given_trials
        failures = sum(case.is_failed for case in proof)
        if self.split.is_held_out:
            wanted = min(math.ceil(_PROOF_TRIALS_AN_ARM / len(proof)), _MOST_REPEATS) if is_noisy else 1
        elif is_noisy:
            wanted = max(math.ceil(_FEWEST_TRIALS_AN_ARM / failures), _MOST_REPEATS)
        else:  # just enough for the test to tell a steady change in half of the failures from chance
            wanted = 4 if failures < 3 else 3 if failures < 6 else 2
        return max(math.floor(min(wanted, times_within(budget, self._cost_of_proof(proof, 1)))), 1)

    def _trimmed(self, proof: Sequence[Case], budget: Budget) -> list[Case]:
        failures = [case for case in proof if case.is_failed]
        passing = [case for case in proof if not case.is_failed]
        while times_within(budget, self._cost_of_proof(failures + passing, self._given_trials or 1)) < 1:
            if len(passing) > len(failures):
                passing.pop()
            elif len(failures) > _FEWEST_FAILURES:
                failures.pop()
            else:
                break
        return failures + passing

    def _too_small(self, given: Budget) -> str:
        lacking = less(cost_of(self.split.proof, 2 * (self._given_trials or 1) / _PROOF_SHARE), self.limit)
        if lacking.calls > 0:
            least = math.ceil(given.calls + lacking.calls)
            return f"--max-calls {given.calls:g} is too few for a search and a proof. Raise it to at least {least}."
        least = dollars(1.05 * (given.cost_usd + lacking.cost_usd))
        return f"--max-cost {given.cost_usd:g} is too little for a search and a proof. Raise it to at least {least}."
