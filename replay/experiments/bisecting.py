"""`bisect`: the step after which reruns of a failed run stop passing."""

import copy
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from ...runs.display.wording import plural
from ...runs.run import Run
from ...store import Store
from ...store.store import StoreLike
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ..engine.prepared import Options, Setup
from ..engine.trial import Replay, Trial
from ..sending.connections import Connections
from ..sending.pacing import Job, Pool, Throttle
from ..sources.results import Lenders
from . import batch
from .batch import Estimate, Watcher
from .stats import Tally
from .verdicts import Unknown

_REPRODUCING_TRIALS = 6
_PASSES_THAT_DISPROVE = 5  # of those trials
_TRIALS_A_STEP = 7.5  # the default budget: a little under half of trying every step sixteen times
_SMALLEST_BUDGET = 120
_SURE = 0.99  # to stop early: a few lucky passes can look like a step


@dataclass(frozen=True)
class Bisection:
    steps: tuple[int, int] | None  # the first and last step of a range that holds the lost one, nine times in ten
    calls: int
    reason: str
    cost_usd: float
    probes: dict[int, Tally]  # step -> the reruns from it
    unknowns: list[Unknown]
    failure: str | None = None  # the last error, if errors were all that the reruns gave

    def to_json(self) -> Json:
        probes = [{"step": step} | tally._asdict() for step, tally in self.probes.items()]
        return vars(self) | {
            "probes": probes,
            "unknowns": [vars(item) | {"remedy": item.remedy} for item in self.unknowns],
        }


def bisect(
    run: str | Run,
    *,
    max_calls: int | None = None,
    concurrency: int = 4,
    store: StoreLike = None,
    client: Any = None,
    base_url: str | None = None,
    key_env: str | None = None,
    watcher: Watcher = Watcher(),  # noqa: B008 (immutable)
    **options: Any,
) -> Bisection:
    """Reruns from the steps that tell most, within `max_calls` model calls. `options` are `replay`'s keywords."""
    opened, throttle, chosen = Store(store), Throttle(concurrency), Options.of(options)
    if chosen.bounds.from_step is not None or chosen.bounds.until not in (None, "end"):
        raise RunbackError("bisect chooses its own steps and reruns to the end, so it takes no --from-step or --until.")
    if max_calls is not None and max_calls < 1:
        raise RunbackError("--max-calls must be at least 1.")
    connections = Connections(client, base_url, throttle, key_env=key_env)
    search = _Search(opened.load(run), chosen, opened, connections, throttle, max_calls, watcher)
    return search.conclude(*search.find())


class _Search:
    def __init__(
        self,
        run: Run,
        options: Options,
        store: Store,
        connections: Connections,
        throttle: Throttle,
        max_calls: int | None,
        watcher: Watcher,
    ) -> None:
        lenders = Lenders(store, options.sources.borrow)
        self._numbers = [step.number for step in run.branch()] or [1]

        @cache
        def setup_at(index: int) -> Setup:
            bounds = replace(options.bounds, from_step=self._numbers[index])
            return Setup(run, replace(options, bounds=bounds), store, connections, lenders=lenders, judges_prefix=True)

        self._setup_at, self._watcher, self._throttle = setup_at, watcher, throttle
        batch.require_a_standard(first := setup_at(0))
        batch.check_names([first])
        first.connect()
        self._lengths = [
            min(len(first.recorded_steps), len(self._numbers) - index) for index in range(len(self._numbers))
        ]
        self._max_calls = max_calls or max(int(_TRIALS_A_STEP * sum(self._lengths)), _SMALLEST_BUDGET)
        self._most_trials = max_calls or max(int(2 * _TRIALS_A_STEP * len(self._numbers)), _SMALLEST_BUDGET)
        self._pool = Pool(throttle, options.bounds.max_cost)
        self._calls = 0
        self._seen: dict[int, Counter[str]] = {index: Counter() for index in range(len(self._numbers))}
        self._causes: Counter[str] = Counter()
        self._played: Counter[str] = Counter()  # the outcomes of the reruns that called the model
        self._last_error: str | None = None

    def find(self) -> tuple[tuple[int, int] | None, str]:
        from .changepoint import COVERAGE, Belief

        last, whole = len(self._numbers) - 1, self._setup_at(0)
        if whole.original_passes:
            return None, "The failure does not reproduce: the original passes these checks."
        if last == 0:
            return None, "The run has one step, so there is nothing to search."
        a_call = (cost := batch.trial_cost(whole)) and cost / self._lengths[0]
        self._watcher.on_start(
            Estimate(self._most_trials, a_call and a_call * self._max_calls, self._pool.max_cost, at_most=True)
        )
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
            return None, f"The known outcomes point to {where}, but the reruns that diverged could change that."
        ends = [*belief.narrowest_range(), *sceptic.narrowest_range()]
        first, final = min(ends), max(ends)
        where = self._in_words(first, final)
        reason = f"The run was lost at {where}: reruns from there can pass, and from later steps seldom do."
        return (self._numbers[first], self._numbers[final]), reason

    def _in_words(self, first: int, final: int) -> str:
        if first == final:
            return f"step {self._numbers[first]}"
        return f"one of steps {self._numbers[first]} to {self._numbers[final]}"

    def _with_diverged_against(self, belief: Any) -> Any:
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

    def _why_no_step(self, belief: Any) -> str:
        passed, failed = (sum(seen[outcome] for seen in self._seen.values()) for outcome in ("passed", "failed"))
        if not self._trials:
            longest = self._setup_at(len(self._numbers) - 1).limits.steps
            return f"No rerun fits in --max-calls {self._max_calls}: one can take {longest} calls."
        if not self._played["passed"] + self._played["failed"]:
            return "Nothing was learnt."
        said = f"No step stands out: {passed} of {passed + failed} reruns with a known outcome passed."
        if belief.no_step_stands_out < _SURE and not self._pool.stopped and not self._is_settled(belief):
            return f"{said} A --max-calls above {self._max_calls} may show one."
        return said if passed else f"{said} Look at the prompt, the tools and the check."

    def _is_settled(self, belief: Any) -> bool:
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

    def _most_telling(self, belief: Any) -> list[int]:
        def worth(index: int) -> float:
            seen = self._seen[index]
            known = (seen["passed"] + seen["failed"] + 1) / (seen.total() + 1)
            return information[index] * known / self._lengths[index] ** 0.5  # both calls and reruns are limited

        information = belief.information()
        best = sorted(self._seen, key=worth, reverse=True)[:2]
        return [best[n % 2] for n in range(self._throttle.allowed)]

    def _rerun(self, indexes: list[int], belief: Any) -> bool:
        """False once the budget allows nothing more. A trial starts only if its longest course fits."""

        def play(index: int) -> tuple[tuple[int, Replay | None], float | None]:
            setup = self._setup_at(index)
            if setup.standard.is_lost_already:
                return (index, None), 0
            played = Trial(setup).play()
            return (index, played), played.cost_usd

        jobs, reserved = [], self._calls
        for index in indexes[: self._most_trials - self._trials]:
            reserved += self._setup_at(index).limits.steps
            if reserved <= self._max_calls:
                jobs.append(Job(partial(play, index), None))
        for index, played in self._pool.run(jobs):
            outcome = "failed" if played is None else self._count(played)
            self._seen[index][outcome] += 1
            if outcome in ("passed", "failed"):
                belief.see(index, outcome == "passed")
            self._watcher.on_trial()
        return bool(jobs) and not self._pool.stopped

    def _count(self, played: Replay) -> str:
        outcome = "passed" if played.outcome == "finished" else played.outcome
        self._played[outcome] += 1
        self._calls += len(played.run.steps)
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
        if self._pool.stopped:
            reason += f" It stopped early: {self._pool.stopped}."
        if self._causes:
            reason += f" {plural(self._causes.total(), 'rerun')} had no known outcome."
        unknowns = [Unknown(*item) for item in self._causes.most_common()]
        only_errors = self._played["error"] == self._played.total()
        failure = self._last_error if only_errors else None
        return Bisection(steps, self._calls, reason, self._pool.spent_usd, probes, unknowns, failure)
