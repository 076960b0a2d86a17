"""After a comparison of failed runs alone: the comparison that would show what the edit does to the passing ones.

Each passing run is set up here as that comparison would set it up, so that the advice is known to run.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...runs.display.wording import dollars, plural
from ...runs.run import Run
from ...store import Selection
from ...wire.errors import RunbackError
from ..engine.prepared import PreparedReplay
from ..spec import Checks, Spec
from . import stats
from .batch import Batch, prepare_each
from .gates import least_margin
from .implying import check_given_names, with_own_calls

_MOST_RUNS = 100
_TRIALS = 3
_ROOM_FOR_CHANCE = 10  # points of margin, since passing runs do not pass every time either
_WIDEST_MARGIN = 50
_OF_THE_BUDGET = 0.8


class RegressionCheck(NamedTuple):
    flags: list[str]  # to go with the edit, the result sources and the endpoint
    keeps_checks: bool  # whether the given checks go with them too
    summary: str


def regression_check(batch: Batch, failed: Sequence[Run]) -> RegressionCheck:
    """Raises, with the reason, if no passing run can be tried."""
    names = {run.name for run in failed}
    name = names.pop() if len(names) == 1 else None
    spec = replace(batch.spec, extent=replace(batch.spec.extent, from_step=None, until=None))
    if spec.edits.result:
        raise RunbackError("--result edits one run's own calls, so it cannot be tried on others.")
    runs = list(batch.store.load_all(Selection(ok=True, name=name, limit=_MOST_RUNS)))[::-1]
    if not runs:
        raise RunbackError(
            "The store has no passing run to try it on. Label some with `runback scan` or `runback mark RUN --ok`."
        )

    keeps_checks = _suits_passing_runs(batch, spec, runs)
    if not keeps_checks:
        spec = replace(spec, checks=Checks())
    ready, _ = prepare_each(dict(enumerate(runs)), lambda run: batch.prepare(run, with_own_calls(run, spec)))
    limit = _affordable(ready, batch.runner.budget.cost_usd) or len(runs)
    tried = [prepared for place, prepared in ready.items() if place < limit]
    check_given_names(tried, spec.checks)

    flags = ["--ok", *(["--name", name] if name else [])]
    if limit < len(runs) or limit == _MOST_RUNS:
        flags += ["--limit", str(limit)]
    if not keeps_checks:
        flags.append("--expect-own-calls")
    trials = _TRIALS if len(tried) >= stats.FEWEST_CONVERSATIONS else math.ceil(20 / len(tried))
    flags += ["--trials", str(trials)]
    if len(tried) == limit and (margin := _margin(tried, trials)):
        flags += ["--require", "no-worse", "--margin", str(margin)]
    cost = batch.forecast(tried * trials).cost_usd  # of one arm
    summary = plural(len(tried), "passing run") + (f", for about {dollars(2 * cost)}" if cost else "")
    return RegressionCheck(flags, keeps_checks, summary)


def _suits_passing_runs(batch: Batch, spec: Spec, runs: Sequence[Run]) -> bool:
    """What the failures lack may be wrong for other questions, so the checks stay only if these runs meet them.

    A judge cannot be asked for free, and a forbidden call alone would miss most breaks.
    """
    checks = spec.checks
    if checks.judge or not replace(checks, forbid_call=()):
        return False
    try:
        ready, _ = prepare_each(dict(enumerate(runs)), lambda run: batch.prepare(run, spec))
        return all(prepared.standard.original_passes for prepared in ready.values())
    except RunbackError:
        return False


def _affordable(ready: dict[int, PreparedReplay], max_cost: float) -> int | None:
    """How many of the newest runs fit the budget, if not all do."""
    spent = 0.0
    for count, (place, prepared) in enumerate(ready.items()):
        spent += 2 * _TRIALS * (prepared.estimated_cost_usd or 0)
        if count and spent > _OF_THE_BUDGET * max_cost:
            return place
    return None


def _margin(tried: Sequence[PreparedReplay], trials: int) -> int | None:
    """One that a harmless edit can meet. None if a gate would be refused, or too wide to mean much."""
    least = least_margin([prepared.run for prepared in tried], trials)
    if least is None or not all(prepared.standard.has_checks for prepared in tried):
        return None
    margin = 5 * math.ceil((least + _ROOM_FOR_CHANCE) / 5)
    return margin if margin <= _WIDEST_MARGIN else None
