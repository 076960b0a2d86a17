"""What `compare`, `test` and `bisect` share: preparing many runs, and saying what their trials will cost."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

from ...runs.display.wording import dollars, plural
from ...runs.prices import cost_usd
from ...runs.run import Run
from ...store import Selection, Store
from ...store.ingest import growth
from ...store.store import Selector
from ...wire.errors import RunbackError
from ...wire.reply import Usage
from ..engine.prepared import Setup

_T = TypeVar("_T")
_Key = TypeVar("_Key")
_USUAL_OUTPUT_TOKENS = 200


class Estimate(NamedTuple):
    trials: int  # still to run
    cost_usd: float | None  # none where the model has no known price
    max_cost: float
    stored: int = 0  # from an earlier call with the same arguments
    at_most: bool = False  # a search ends when it has its answer
    opaque_code: str | None = None  # what keeps a later call from going on from these trials

    def __str__(self) -> str:
        if not self.trials:
            return f"All {self.stored:,} trials are stored already. Pass --fresh to run new ones."
        said = f"{plural(self.trials, 'trial')} to run"
        if self.at_most:
            said = f"At most {said}"
        if self.stored:
            said += f", after {self.stored:,} that are stored"
        if self.cost_usd is None:
            said += ". The model has no known price, so there is no estimate and --max-cost cannot stop it."
        else:
            limit = "it will stop early" if self.cost_usd > self.max_cost else "it stops"
            said += f": about {dollars(self.cost_usd)}, and {limit} at {dollars(self.max_cost)} (--max-cost)."
        if self.opaque_code:
            said += f" If stopped, it starts over, since {self.opaque_code} cannot be shown to be unchanged."
        return said


class Watcher(NamedTuple):
    on_start: Callable[[Estimate], object] = lambda estimate: None
    on_trial: Callable[[], object] = lambda: None


def choose(store: Store, given: Selector | Sequence[Run], options: dict[str, Any]) -> list[Run]:
    """Takes the selection's conditions out of `options`."""
    conditions = {field.name: options.pop(field.name) for field in fields(Selection) if field.name in options}
    listed: Any = [given] if isinstance(given, Run) else given
    is_loaded = isinstance(listed, list | tuple) and listed and isinstance(listed[0], Run)
    found = listed if is_loaded else store.load_all(listed, **conditions)
    runs = list({run.run_id: run for run in found}.values())
    if not runs:
        raise RunbackError("No run is selected.")
    return runs


def prepare(runs: Mapping[_Key, Run], set_up: Callable[[Run], _T]) -> tuple[dict[_Key, _T], dict[_Key, str]]:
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


def require_a_standard(setup: Setup) -> None:
    """Without a check, a clean ending passes only where the original's was unclean, or was right.

    A mistyped stored check is no standard either: it would pass or fail every trial in silence.
    """
    run = setup.run
    if not setup.has_checks and run.status != "ok" and run.failure in (None, "check", "marked"):
        raise RunbackError(
            f"Run {run.run_id} ended cleanly and has no check, so nothing tells a pass from a failure. "
            f"Pass one, or store one with: runback mark {run.run_id} --expect-call …"
        )
    is_typed = run.origin != "imported" or run.marked_step or run.failure == "marked"
    if is_typed and not setup.options.checks:
        try:
            setup.check_patterns(setup.expectations, setup.script.tool_names)
        except RunbackError as error:
            raise RunbackError(f"The check stored with run {run.run_id} does not fit it. {error}") from None


def check_names(setups: Sequence[Setup]) -> None:
    names = {name for setup in setups for name in (*setup.script.tool_names, *setup.run.writes)}
    for setup in setups:
        setup.check_names(names)


def trial_cost(setup: Setup) -> float | None:
    """What the recorded steps that a trial stands in for would cost on its model, with no cache hits."""
    script, steps = setup.script, setup.recorded_steps or setup.script.steps[-1:]
    grown = {} if all(step.usage.input for step in steps) else growth.measure(setup.run)
    costs: list[float | None] = []
    for step in steps:
        read = step.usage.input or (round(sum(grown[step].size) / growth.CHARACTERS_PER_TOKEN) if step in grown else 0)
        usage = Usage(read, step.usage.output or _USUAL_OUTPUT_TOKENS)
        costs.append(cost_usd(usage, script.model, script.target.provider, base_url=setup.base_url))
    return total(costs)


def total(costs: Iterable[float | None]) -> float | None:
    listed = list(costs)
    return None if None in listed else sum(filter(None, listed))
