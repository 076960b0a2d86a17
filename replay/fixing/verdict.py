"""Whether a fix is proved."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..experiments import stats
from ..experiments.stats import Pair
from ..experiments.verdicts import RunResult
from . import net_effect

Verdict = Literal["fixed", "harmful", "unproven"]

_FEWEST_PASSES = 0.25


class Judged(NamedTuple):
    verdict: Verdict
    effect: float | None
    interval: tuple[float, float] | None
    mends_failures: bool  # whether the gain on the failures is shown, whatever became of the passing runs
    by_margin: bool = False


def judge(
    failures: list[Pair],
    passing: list[Pair],
    failure_share: float,
    level: float,
    margin: float | None,
    *,
    held_out: bool,
) -> Judged:
    groups = net_effect.groups_of(failures, passing, failure_share)
    effect = net_effect.effect(groups)
    if held_out:
        interval = net_effect.interval(groups, level)
        mends_failures = net_effect.interval([net_effect.Group(failures, 1)], level)[0] > 0
        gains, loses = interval[0] > 0, interval[1] < 0
    else:  # runs that the edit was chosen on say nothing of others, so there is no interval
        interval, is_positive, is_negative = None, (effect or 0) > 0, (effect or 0) < 0
        mends_failures = _differs(failures, level) == "better"
        together = _differs(failures + passing, level)
        gains = mends_failures and together == "better" and is_positive
        loses = is_negative and "worse" in (together, _differs(passing, level))

    if harm_is_hidden(passing) and not loses:
        return Judged("unproven", effect, interval, mends_failures)
    if margin is not None and passing and not loses:
        lowest = stats.lowest_effect(passing, level)
        if mends_failures and not gains and lowest is not None and 100 * lowest >= -margin:
            return Judged("fixed", effect, interval, mends_failures, by_margin=True)
        gains = gains and 100 * (stats.effect(passing) or 0) >= -margin
    return Judged("fixed" if gains else "harmful" if loses else "unproven", effect, interval, mends_failures)


def harm_is_hidden(passing: Sequence[Pair | RunResult]) -> bool:
    """Whether the passing runs nearly all fail with no edit, so that they would look no worse under any."""
    passed, failed = sum(one.control.passed for one in passing), sum(one.control.failed for one in passing)
    return passed < _FEWEST_PASSES * (passed + failed)


def _differs(pairs: list[Pair], level: float) -> stats.Verdict:
    verdict, p_value = stats.verdict(pairs)
    return verdict if p_value <= level else "inconclusive"
