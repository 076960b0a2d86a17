"""Telling before any model call whether `--require` can be met."""

import math
from collections.abc import Sequence

from ...runs.display.wording import plural
from ...runs.records import Skip
from ...runs.run import Run
from ...wire.errors import RunbackError
from . import stats
from .sides import Case
from .stats import Pair, Tally
from .verdicts import too_few_conversations, untried


def refuse_a_hopeless_gate(require: str, cases: list[Case], skipped: dict[str, Skip]) -> None:
    if unchecked := [case.run.run_id for case in cases if not case.edited.standard.has_checks]:
        raise RunbackError(
            f"--require needs a check, and there is none for {plural(len(unchecked), 'run')}, such as {unchecked[0]}. "
            "Without one, any trial that ends cleanly passes, whatever it did.\n"
            "For passing runs, add --expect-own-calls. Or pass a check, such as --expect-same-writes or "
            "--expect-call TOOL, or store one with `runback mark`."
        )
    if require == "no-worse" and (missing := untried(skipped)):
        raise RunbackError(
            f"--require no-worse must cover every selected run, and {len(missing):,} cannot be tried. "
            f"Narrow the selection, or remove the cause. For {missing[0]}: {skipped[missing[0]].detail}"
        )


def least_margin(runs: Sequence[Run], trials: int) -> float | None:
    """In points: what a no-worse gate needs on these runs where every trial passes. None if they are too few."""
    lowest = stats.lowest_effect([Pair(Tally(trials), Tally(trials), run.unit) for run in runs])
    return None if lowest is None else -100 * lowest


def margin_warning(cases: list[Case], trials: int, margin: float | None) -> str | None:
    """No refusal, since an edit that helps can meet a narrower margin."""
    if margin is None:
        return None
    least = least_margin([case.run for case in cases], trials)
    if least is None:
        return f"--require no-worse cannot be met: {too_few_conversations(margin, trials)}."
    if least <= margin:
        return None
    return (
        f"An edit that changes nothing will not meet --margin {margin:g} on so few conversations. "
        f"Select more of them, or pass --margin {math.ceil(least)} or higher."
    )
