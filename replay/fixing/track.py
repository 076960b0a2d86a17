"""The trials of a fix's search: playing them, scoring them, and counting what they cost.

A trial that an earlier command stored is not played again, but it counts as spent. So a search that goes on after a
stop makes the choices that it would have made in one go.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...wire.paths import value_at
from ..experiments.batch import Batch
from ..experiments.diverging import DivergenceWatch
from ..experiments.reporting import Place
from ..experiments.runner import Budget
from ..experiments.stats import Tally
from ..experiments.stored import ExperimentLog
from ..experiments.verdicts import TrialResult, tally
from .attempts import Attempt, Turn
from .budget import Allowance, cost_of, less, times_within
from .candidates import Candidate
from .cases import Case

# Below this share of the traffic, chance on the passing runs would drown out any gain on the failures.
_LEAST_FAILURE_WEIGHT = 0.25
_DIVERGED = 0.01  # of a pass: it may have been one
_FEWEST_REPEATS, _FEWEST_FAILURE_HEATS = 5, 12
_PROBES = 5
_SAFETY = 1.15
_STEADY = 0.1  # the share of reruns that may come out otherwise, as they do even at temperature 0


class Heat(NamedTuple):
    case: Case
    number: int


class SearchTrack:
    def __init__(self, batch: Batch, log: ExperimentLog, allowance: Allowance, watch: DivergenceWatch) -> None:
        self._batch, self._log, self._allowance, self._watch = batch, log, allowance, watch
        self._cases = _interleaved(allowance.split.search)
        self._counted: dict[Place, TrialResult] = {}
        self._turns: dict[str, Turn] = {}  # by trial
        self.is_noisy = True  # until the trials show otherwise

        failures = sum(case.is_failed for case in self._cases)
        share = max(allowance.split.failure_share, _LEAST_FAILURE_WEIGHT)
        self._weights = {True: share / failures, False: (1 - share) / max(len(self._cases) - failures, 1)}
        self._repeats = max(_FEWEST_REPEATS, math.ceil(_FEWEST_FAILURE_HEATS / failures))

    @property
    def first_heats(self) -> list[Heat]:
        return [Heat(case, 0) for case in self._cases]

    @property
    def unused_number(self) -> int:
        """The first that no heat of the races has."""
        return max(self._repeats, _PROBES + 1)

    @property
    def heats(self) -> list[Heat]:
        repeats = self._repeats if self.is_noisy else 1
        return [Heat(case, number) for number in range(repeats) for case in self._cases]

    def play(self, entrants: Sequence[Candidate], heats: Sequence[Heat]) -> bool:
        log, runner = self._log, self._batch.runner
        wanted = {_place(entrant, heat): (entrant, heat.case) for entrant in entrants for heat in heats}
        prepared = {
            place: case.with_edit(entrant.edit)
            for place, (entrant, case) in wanted.items()
            if place not in self._counted and log.is_due(place)
        }
        for replay in dict.fromkeys(prepared.values()):
            replay.connect()
        jobs = [log.job(*due) for due in prepared.items()]
        for place, played in runner.play(jobs, keep_back=self._allowance.for_proof(self.is_noisy)):
            log.add(place, played)
            self._turns[played.run_id] = Turn.of(played.run.steps)
            self._watch.see(prepared[place], played)
        self._counted |= {place: log.results[place] for place in wanted if place in log.results}
        self._learn_overrun()
        return not runner.stopped and all(place in self._counted for place in wanted)

    def points(self, entrant: Candidate, heat: Heat) -> float:
        result = self._counted[_place(entrant, heat)]
        worth = {"passed": 1, "finished": 1, "diverged": _DIVERGED}.get(result.outcome, 0)
        return worth * self._weights[heat.case.is_failed]

    def trials_left(self) -> int:
        allowance, spent, count = self._allowance, self.spent, len(self._counted)
        each = Budget(spent.cost_usd / count, spent.calls / count) if spent.calls else allowance.search_trial
        left = less(allowance.limit, spent, allowance.for_proof(self.is_noisy))
        return max(math.floor(min(times_within(left, each), allowance.search_trials - count)), 0)

    @property
    def spent(self) -> Budget:
        results = self._counted.values()
        return Budget(sum(result.cost_usd or 0 for result in results), sum(result.calls for result in results))

    def _learn_overrun(self) -> None:
        """A mended run often takes more steps than its recording, which gave up early. Half of a proof is such runs."""
        recorded = {case.run.run_id: cost_of([case]).calls for case in self._cases}
        made, expected = Counter[str](), defaultdict[str, float](float)
        for place, result in self._counted.items():
            made[place.arm] += result.calls
            expected[place.arm] += recorded[place.run_id]
        most = max((made[arm] / expected[arm] for arm in made), default=1)
        self._allowance.overrun = (1 + most) / 2 * _SAFETY if most > 1 else 1

    # What the trials showed

    def results(self, entrant: Candidate) -> dict[Heat, TrialResult]:
        by_id = {case.run.run_id: case for case in self._cases}
        return {
            Heat(by_id[place.run_id], place.number): result
            for place, result in self._counted.items()
            if place.arm == entrant.name
        }

    def score(self, entrant: Candidate, *, on_failures: bool) -> Tally:
        results = [result for heat, result in self.results(entrant).items() if heat.case.is_failed == on_failures]
        return tally(results, len(results))

    def misses(self, entrant: Candidate) -> list[Heat]:
        return [heat for heat, result in self.results(entrant).items() if not _passed(result)]

    def weak_cases(self, entrant: Candidate) -> list[Case]:
        """Those that it failed more often than not, the worst first. Where replies vary, a few misses are chance."""
        balance, results = Counter[Case](), self.results(entrant)
        for heat, result in results.items():
            balance[heat.case] += -1 if _passed(result) else 1
        weak = sorted((case for case in balance if balance[case] < 0), key=balance.__getitem__)
        return [] if self.is_noisy and len(self.misses(entrant)) <= _STEADY * len(results) else weak

    def failed_attempts(self, entrant: Candidate) -> list[Attempt]:
        """One for each run that it failed."""
        failed = {heat.case: result for heat, result in self.results(entrant).items() if result.outcome == "failed"}
        stored = [result.run_id for result in failed.values() if result.run_id not in self._turns]
        if stored:
            self._turns |= {run.run_id: Turn.of(run.steps) for run in self._batch.store.load_all(stored)}
        return [Attempt(case, self._turns[result.run_id], False, result.detail) for case, result in failed.items()]

    # Whether repeats would tell anything

    def learn_from_control(self, control: Candidate) -> None:
        if self._repeats_the_recordings(control, _STEADY) and all(map(_asks_for_no_variation, self._cases)):
            self.is_noisy = False

    def learn_from_leader(self, control: Candidate, leader: Candidate) -> None:
        """Failures that always fail say nothing of how an edit varies, so a few of the leader's passes are repeated."""
        if not self.is_noisy or not self._repeats_the_recordings(control, 0):
            return
        self.play([leader], self.first_heats[:_PROBES])
        first = {heat.case: _passed(result) for heat, result in self.results(leader).items() if heat.case.is_failed}
        cases = [case for case, passed in first.items() if passed] or list(first)
        probes = [Heat(case, number) for number in range(1, _PROBES + 1) for case in cases][:_PROBES]
        if probes and self.trials_left() >= len(probes) and self.play([leader], probes):
            again = self.results(leader)
            self.is_noisy = any(_passed(again[heat]) != first[heat.case] for heat in probes)

    def _repeats_the_recordings(self, control: Candidate, but_for_share: float) -> bool:
        if self._batch.spec.edits.model:  # another model's outcomes are not expected to be the recorded ones
            return True
        results = self.results(control)
        others = sum(_passed(result) == heat.case.is_failed for heat, result in results.items())
        return others <= but_for_share * len(results)


def _place(entrant: Candidate, heat: Heat) -> Place:
    return Place(heat.case.run.run_id, entrant.name, heat.number)


def _passed(result: TrialResult) -> bool:
    return result.outcome in ("passed", "finished")


def _asks_for_no_variation(case: Case) -> bool:
    requests = case.unchanged.requests
    body = requests.request(requests.start)
    return any(value_at(body, path) == 0 for path in requests.target.parameters.get("temperature", ()))


def _interleaved(cases: Sequence[Case]) -> list[Case]:
    """So that any first part has failures and passing runs in the proportion of the whole. A failure comes first."""
    failures = [case for case in cases if case.is_failed]
    passing = [case for case in cases if not case.is_failed]
    places = {case: number / len(failures) for number, case in enumerate(failures)}
    places |= {case: (number + 0.5) / len(passing) for number, case in enumerate(passing)}
    return sorted(cases, key=places.__getitem__)
