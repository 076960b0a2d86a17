"""What `compare`, `test` and `bisect` share: their keywords, preparing many runs, and starting the runner."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypedDict, TypeVar

from ...runs.display.wording import dollars, plural
from ...runs.labels import ended_cleanly
from ...runs.run import Run
from ...store import Store
from ...store.store import StoreLike
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ..engine.prepared import PreparedReplay
from ..rerun.program import WARNING, Program
from ..sending.connections import Connections
from ..sending.pacing import Throttle
from ..sending.request_plan import prompt_warning
from ..sources.borrowing import BorrowedResults
from ..spec import Spec, SpecKeywords
from ..spec.aim import require_one_agent
from ..trials import prepare_trials
from .forecast import Forecast, forecast
from .lineup import Job
from .runner import DEFAULT_CONCURRENCY, Progress, Runner
from .stored import ExperimentLog
from .tracking import Asked, Tracker

_WORTH_SAYING = 0.98  # of the full price

_T = TypeVar("_T")
_Key = TypeVar("_Key")


class Estimate(NamedTuple):
    """What `on_start` is given, before the first model call: the trials to run, and their likely cost."""

    trials: int  # still to run
    cost_usd: float | None  # none where the model has no known price
    max_cost: float
    stored: int = 0  # from an earlier call with the same arguments
    at_most: bool = False  # a search ends when it has its answer
    opaque_code: str | None = None  # what keeps a later call from going on from these trials
    warning: str | None = None
    uncached_usd: float | None = None  # what they would cost with `prompt_cache=False`

    def __str__(self) -> str:
        if not self.trials:
            return f"All {self.stored:,} trials are stored already. Pass --fresh to run new ones."
        said = f"{plural(self.trials, 'trial')} to run"
        if self.at_most:
            said = f"At most {said}"
        if self.stored:
            said += f", besides {self.stored:,} that are stored"
        if self.cost_usd is None:
            said += ". The model has no known price, so there is no estimate and --max-cost cannot stop it."
        else:
            limit = "it will stop early" if self.cost_usd > self.max_cost else "it stops"
            said += f": about {dollars(self.cost_usd)}"
            if self.uncached_usd and self.cost_usd < _WORTH_SAYING * self.uncached_usd:
                said += f" with prompt caching ({dollars(self.uncached_usd)} without)"
            said += f", and {limit} at {dollars(self.max_cost)} (--max-cost)."
        if self.opaque_code:
            said += f" If stopped, it starts over, since Runback cannot tell whether {self.opaque_code} has changed."
        return f"{said}\n{self.warning}" if self.warning else said


class Watching(TypedDict, total=False):
    """The functions are called on the caller's thread."""

    on_start: Callable[[Estimate], object] | None  # before the first model call
    on_progress: Callable[[Progress], object] | None  # then, and after each trial
    cancel: threading.Event | None  # set it from any thread, and the call returns with what it has


class RunningKeywords(Watching, total=False):
    concurrency: int
    max_calls: int | None
    prompt_cache: bool | None  # `False` adds no cache marks and keeps the trials' order; unset: RUNBACK_PROMPT_CACHE
    store: StoreLike
    client: Any
    base_url: str | None
    key_env: str | None


class BatchKeywords(RunningKeywords, SpecKeywords, total=False):
    """A spec's keywords, and where and how its trials run."""


class Batch:
    """The trials of one command, with their store, connections and budget."""

    def __init__(self, keywords: BatchKeywords, *, besides: Iterable[str] = (), program: Program | None = None) -> None:
        """The keywords named in `besides` are the caller's to read. With a `program`, each trial is a run of it."""
        self.program = program
        not_for_spec = {*RunningKeywords.__annotations__, *besides}
        self.spec = Spec.of({name: value for name, value in keywords.items() if name not in not_for_spec})
        max_calls = keywords.get("max_calls")
        if max_calls is not None and max_calls < 1:
            raise RunbackError("--max-calls must be at least 1.")
        throttle = Throttle(keywords.get("concurrency", DEFAULT_CONCURRENCY), keywords.get("cancel"))
        uses_cache = _uses_cache(keywords.get("prompt_cache"))
        self.runner = Runner(throttle, self.spec.extent.max_cost, max_calls, self._report, uses_cache=uses_cache)
        self.store = Store(keywords.get("store"))
        self.connections = Connections(
            keywords.get("client"), keywords.get("base_url"), throttle, key_env=keywords.get("key_env")
        )
        self.borrowed = BorrowedResults(self.store, self.spec.sources.borrow)
        self._on_start, self._on_progress = keywords.get("on_start"), keywords.get("on_progress")
        self._tracker: Tracker | None = None

    def prepare(self, run: Run, spec: Spec) -> PreparedReplay:
        """One turn of a run, from where it went wrong, unless the spec says otherwise."""
        prepared = prepare_trials(
            self.program, run, spec, self.store, self.connections, borrowed=self.borrowed, focused=True
        )
        require_a_standard(prepared)
        return prepared

    @property
    def pace(self) -> Json:
        """The keywords that say how its trials run, for work that goes on later."""
        return {"concurrency": self.runner.throttle.most} | ({} if self.runner.uses_cache else {"prompt_cache": False})

    def forecast(self, trials: Iterable[PreparedReplay]) -> Forecast:
        return forecast(trials, self.runner.throttle.most, uses_cache=self.runner.uses_cache)

    def estimate(self, jobs: Sequence[Job[Any]]) -> Estimate:
        cost, uncached, *_ = self.forecast(job.prepared for job in jobs)
        warning = prompt_warning(list(dict.fromkeys(job.prepared.requests for job in jobs)))
        if self.program:
            warning = f"{WARNING}\n{warning}" if warning else WARNING
        return Estimate(len(jobs), cost, self.runner.budget.cost_usd, warning=warning, uncached_usd=uncached)

    def start(self, jobs: Iterable[Job[Any]], estimate: Estimate) -> None:
        """Reports a missing key or a doubtful endpoint, and else the estimate, before anything is sent."""
        for prepared in dict.fromkeys(job.prepared for job in jobs):
            prepared.connect()
        if self._on_start:
            self._on_start(estimate)
        self.runner.expect(estimate.trials)

    @contextmanager
    def tracked(self, tracker: Tracker, log: ExperimentLog, asked: Asked, estimate: Estimate) -> Iterator[None]:
        """Keeps the experiment's note, whose figures take in the trials that are stored already."""
        spent = sum(result.cost_usd or 0 for result in log.results.values())
        self._tracker, budget = tracker, self.runner.budget
        tracker.id = log.id
        tracker.start_from(estimate.stored, spent)
        more_usd = budget.cost_usd - spent if asked.kind == "fix" else budget.cost_usd  # a fix's limit covers all
        tracker.set_limit(more_usd, is_priced=estimate.cost_usd is not None)
        tracker.note.limit_calls = None if budget.calls == math.inf else int(budget.calls)
        tracker.advance(0, estimate.trials, 0)
        with tracker.running(self.store, asked, self.connections, self.runner.throttle):
            yield
            tracker.conclude(self.runner.stopped)

    def _report(self, now: Progress) -> None:
        if self._tracker:
            self._tracker.advance(now.done, now.total, now.spent_usd)
        if self._on_progress:
            self._on_progress(now)


def _uses_cache(given: bool | None) -> bool:
    if given is not None:
        if not isinstance(given, bool):
            raise RunbackError(f"prompt_cache is True or False, not {given!r}.")
        return given
    said = (os.environ.get("RUNBACK_PROMPT_CACHE") or "1").lower()
    if said not in ("1", "true", "0", "false"):
        raise RunbackError(f"RUNBACK_PROMPT_CACHE is 0 or 1, not {said!r}.")
    return said in ("1", "true")


def prepare_each(runs: Mapping[_Key, Run], set_up: Callable[[Run], _T]) -> tuple[dict[_Key, _T], dict[_Key, str]]:
    """What could be set up, and why each other run could not. An error for every run is an error in the command."""
    ready: dict[_Key, _T] = {}
    skipped: dict[_Key, str] = {}
    for key, run in runs.items():
        try:
            ready[key] = set_up(run)
        except RunbackError as error:
            skipped[key] = str(error)
    if not ready:
        raise RunbackError(next(iter(skipped.values())))
    return ready, skipped


def require_a_standard(prepared: PreparedReplay) -> None:
    """Without a check, a clean ending passes only where the original's was unclean, or was right.

    A mistyped stored check is no standard either: it would pass or fail every trial in silence.
    """
    run = prepared.run
    if not prepared.standard.has_checks and run.status != "ok" and ended_cleanly(run):
        scanned = (label for label in run.labels if label.passed is False and label.given_by in ("check", "model"))
        if label := next(scanned, None):
            raise RunbackError(
                f"Run {run.run_id} failed the scan {label.name}, whose check or judge is not stored with it. "
                f"Pass {'--check' if label.given_by == 'check' else '--judge'} again, to tell a pass from a failure."
            )
        raise RunbackError(
            f"Run {run.run_id} ended cleanly and has no check, so nothing tells a pass from a failure. "
            f"Pass one, or store one with: runback mark {run.run_id} --expect-call …"
        )
    is_typed = run.origin != "imported" or run.marked_step or run.failure == "marked"
    if is_typed and not prepared.spec.checks:
        try:
            prepared.check_patterns(prepared.standard.expectations, prepared.requests.tool_names)
        except RunbackError as error:
            raise RunbackError(f"The check stored with run {run.run_id} does not fit it. {error}") from None


def check_names(replays: Sequence[PreparedReplay]) -> None:
    names = {name for prepared in replays for name in (*prepared.requests.tool_names, *prepared.run.writes)}
    for prepared in replays:
        prepared.check_names(names)
    require_one_agent([prepared.requests.aim for prepared in replays])
