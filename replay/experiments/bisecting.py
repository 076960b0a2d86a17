"""`bisect`: the step after which reruns of a failed run stop passing."""

import copy
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Unpack

from ...runs.display.wording import plural
from ...runs.run import Run
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ..engine.prepared import PreparedReplay
from ..engine.trial import Replay
from .batch import Batch, BatchKeywords, Estimate, check_names, require_a_standard
from .lineup import Job
from .runner import StopReason
from .stats import Tally
from .unknowns import Unknown

if TYPE_CHECKING:
    from .changepoint import Belief

BISECT_CONCURRENCY = 4
_REPRODUCING_TRIALS = 6
_PASSES_THAT_DISPROVE = 5  # of those trials
_TRIALS_A_STEP = 7.5  # the default budget: a little under half of trying every step sixteen times
_SMALLEST_BUDGET = 120
_SURE = 0.99  # to stop early: a few lucky passes can look like a step


@dataclass(frozen=True)
class Bisection:
    """What `bisect` found. `steps` is `None` if no step could be named, and `reason` says why."""

    steps: tuple[int, int] | None  # the first and last step of a range that holds the wrong step, nine times in ten
    calls: int
    reason: str
    cost_usd: float
    probes: dict[int, Tally]  # step -> the reruns from it
    unknowns: list[Unknown]
    failure: str | None = None  # the last error, if errors were all that the reruns gave
    stop_reason: StopReason | None = None

    def to_json(self) -> Json:
        """What `runback bisect --json` prints."""
        probes = [{"step": step} | tally._asdict() for step, tally in self.probes.items()]
        return vars(self) | {
            "probes": probes,
            "unknowns": [vars(item) | {"remedy": item.remedy} for item in self.unknowns],
        }


def bisect(run: str | Run, **keywords: Unpack[BatchKeywords]) -> Bisection:
    """Finds the step at which a run went wrong, by replaying it from different steps.

    It makes at most `max_calls` model calls. It takes no `from_step` or `until`.
    """
    keywords.setdefault("concurrency", BISECT_CONCURRENCY)
    batch = Batch(keywords)
    extent = batch.spec.extent
    if extent.from_step is not None or extent.until not in (None, "end"):
        raise RunbackError("bisect chooses its own steps and reruns to the end, so it takes no --from-step or --until.")
    search = _Search(batch.store.load(run), batch, keywords.get("max_calls"))
    return search.conclude(*search.find())


class _Search:
    def __init__(self, run: Run, batch: Batch, max_calls: int | None) -> None:
        self._batch, self._runner = batch, batch.runner
        self._numbers = [step.number for step in run.branch()] or [1]

        @cache
        def prepared_at(index: int) -> PreparedReplay:
            spec = replace(batch.spec, extent=replace(batch.spec.extent, from_step=self._numbers[index]))
            return PreparedReplay(
                run, spec, batch.store, batch.connections, borrowed=batch.borrowed, judges_prefix=True
            )

        self._prepared_at, whole, steps = prepared_at, prepared_at(0), len(self._numbers)
        require_a_standard(whole)
        check_names([whole])
        whole.connect()
        self._lengths = [min(len(whole.standard.cover.covered), steps - index) for index in range(steps)]
        one_of_each = sum(self._lengths) + steps * whole.side_calls(len(whole.requests.user_turns))
        self._max_calls = max_calls or max(int(_TRIALS_A_STEP * one_of_each), _SMALLEST_BUDGET)
        self._most_trials = max_calls or max(int(2 * _TRIALS_A_STEP * steps), _SMALLEST_BUDGET)
        self._runner.budget = self._runner.budget._replace(calls=self._max_calls)
        self._seen: dict[int, Counter[str]] = {index: Counter() for index in range(len(self._numbers))}
        self._causes: Counter[str] = Counter()
        self._played: Counter[str] = Counter()  # the outcomes of the reruns that called the model
        self._last_error: str | None = None

    def find(self) -> tuple[tuple[int, int] | None, str]:
        from .changepoint import COVERAGE, Belief

        last, whole = len(self._numbers) - 1, self._prepared_at(0)
        if whole.standard.original_passes:
            return None, "The failure does not reproduce: the original passes these checks."
        if last == 0:
            return None, "The run has one step, so there is nothing to search."
        self._batch.start([], self._estimate())
        belief = Belief(last + 1)
        self._rerun([last] * _REPRODUCING_TRIALS, belief)
        passed, tried = self._seen[last]["passed"], self._seen[last].total()
        if passed >= _PASSES_THAT_DISPROVE:
            return None, f"The failure does not reproduce: {passed} of {tried} reruns of the last step pass."
        while not self._is_settled(belief) and self._rerun(self._most_telling(belief), belief):
            pass
        if belief.no_step_stands_out > 1 - COVERAGE:
            return None, self._why_no_step(belief)
        sceptic = self._with_diverged_against(belief)
        if sceptic.no_step_stands_out > 1 - COVERAGE:
            where = self._in_words(*belief.narrowest_range())
            return (
                None,
                f"The known outcomes point to {where}, but the reruns with an unknown outcome could change that.",
            )
        ends = [*belief.narrowest_range(), *sceptic.narrowest_range()]
        first, final = min(ends), max(ends)
        where = self._in_words(first, final)
        reason = f"The run went wrong at {where}: reruns from there can pass, and from later steps seldom do."
        return (self._numbers[first], self._numbers[final]), reason

    def _estimate(self) -> Estimate:
        """As if all its calls went to reruns of the whole run."""
        reruns = self._max_calls / self._lengths[0]
        expected = self._batch.forecast([self._prepared_at(0)] * _REPRODUCING_TRIALS)
        each = self._prepared_at(0).estimated_cost_usd
        cost, uncached = (each and each * reruns * share for share in (expected.share, expected.uncached_share))
        return Estimate(self._most_trials, cost, self._runner.budget.cost_usd, at_most=True, uncached_usd=uncached)

    def _in_words(self, first: int, final: int) -> str:
        if first == final:
            return f"step {self._numbers[first]}"
        return f"one of steps {self._numbers[first]} to {self._numbers[final]}"

    def _with_diverged_against(self, belief: "Belief") -> "Belief":
        """The belief had each rerun that diverged gone against the range: a failure up to it, and a pass after it.

        Whether a rerun diverges depends on what the model does, so the known outcomes are no fair sample. Errors are
        the provider's, and stay out.
        """
        sceptic = copy.deepcopy(belief)
        _, final = belief.narrowest_range()
        for index, seen in self._seen.items():
            if index > final:
                sceptic.see(index, True, seen["diverged"])
            elif seen["passed"] or seen["failed"]:  # an early step with no known outcome has misled nobody
                sceptic.see(index, False, seen["diverged"])
        return sceptic

    def _why_no_step(self, belief: "Belief") -> str:
        passed, failed = (sum(seen[outcome] for seen in self._seen.values()) for outcome in ("passed", "failed"))
        if not self._trials and not self._stopped_early:
            longest = self._prepared_at(len(self._numbers) - 1).most_calls
            return f"No rerun fits in --max-calls {self._max_calls}: one can take {longest} calls."
        if not self._played["passed"] + self._played["failed"]:
            return "No rerun passed or failed, so no step can be named."
        said = f"No step stands out: {passed} of {passed + failed} reruns with a known outcome passed."
        if belief.no_step_stands_out < _SURE and not self._stopped_early and not self._is_settled(belief):
            return f"{said} A --max-calls above {self._max_calls} may show one."
        return said if passed else f"{said} Look at the prompt, the tools and the check."

    def _is_settled(self, belief: "Belief") -> bool:
        unknown = self._causes.total()
        if unknown >= 12 and unknown > 0.9 * self._played.total():
            return True
        if belief.no_step_stands_out > 0.995:
            return True
        first, last = belief.narrowest_range(_SURE)
        return first == last and self._with_diverged_against(belief).no_step_stands_out < 1 - _SURE

    @property
    def _trials(self) -> int:
        return sum(seen.total() for seen in self._seen.values())

    def _most_telling(self, belief: "Belief") -> list[int]:
        def worth(index: int) -> float:
            seen = self._seen[index]
            known = (seen["passed"] + seen["failed"] + 1) / (seen.total() + 1)
            return information[index] * known / self._lengths[index] ** 0.5  # both calls and reruns are limited

        information = belief.information()
        best = sorted(self._seen, key=worth, reverse=True)[:2]
        return [best[n % 2] for n in range(self._runner.throttle.allowed)]

    @property
    def _stopped_early(self) -> str | None:
        """Using up its calls is how a search ends anyway."""
        stopped = self._runner.stopped
        return stopped.detail if stopped and stopped.reason != "max_calls" else None

    def _rerun(self, indexes: list[int], belief: "Belief") -> bool:
        """False once the budget allows nothing more."""
        indexes = indexes[: self._most_trials - self._trials]
        jobs = []
        for index in indexes:
            prepared = self._prepared_at(index)
            if prepared.standard.is_lost_already:
                self._see(index, "failed", belief)
            else:
                jobs.append(Job(index, prepared))
        for index, played in self._runner.play(jobs):
            self._see(index, self._count(played), belief)
        return bool(indexes) and not self._runner.stopped

    def _see(self, index: int, outcome: str, belief: "Belief") -> None:
        self._seen[index][outcome] += 1
        if outcome in ("passed", "failed"):
            belief.see(index, outcome == "passed")

    def _count(self, played: Replay) -> str:
        outcome = "passed" if played.outcome == "finished" else played.outcome
        self._played[outcome] += 1
        if played.cause:
            self._causes[played.cause] += 1
        if outcome == "error":
            self._last_error = played.detail
        return outcome

    def conclude(self, steps: tuple[int, int] | None, reason: str) -> Bisection:
        probes = {
            self._numbers[index]: Tally(seen["passed"], seen["failed"], seen["diverged"] + seen["error"])
            for index, seen in self._seen.items()
            if seen
        }
        if self._stopped_early:
            reason += f" It stopped early: {self._stopped_early}."
        if self._causes:
            reason += f" {plural(self._causes.total(), 'rerun')} had no known outcome."
        unknowns = [Unknown(*item) for item in self._causes.most_common()]
        only_errors = self._played["error"] == self._played.total()
        failure = self._last_error if only_errors else None
        spent, stopped = self._runner.progress, self._runner.stopped
        stop_reason = stopped.reason if stopped else None
        return Bisection(steps, spent.calls, reason, spent.spent_usd, probes, unknowns, failure, stop_reason)
