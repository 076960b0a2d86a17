"""The report of a comparison."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...runs.display import html
from ...runs.display.wording import dollars, duration, plural
from ...runs.records import Skip
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ..engine.costs import total
from . import stats
from .runner import StopReason
from .stats import Tally, Verdict
from .unknowns import NOT_RUN, Unknown, how_to_go_on

_WORTH_DETECTING = 0.2
_REASONS_SHOWN = 3


class TrialResult(NamedTuple):
    """One trial, as it is stored."""

    run_id: str
    outcome: str
    cause: str | None
    cost_usd: float | None
    duration_ms: float | None
    detail: str | None = None
    calls: int = 0  # that a model answered
    saved_usd: float = 0  # by the prompt cache; below zero for a trial that filled it
    input_tokens: int = 0
    cached_tokens: int = 0  # the part of them that was read from the cache

    @property
    def uncached_cost_usd(self) -> float | None:
        """Arms are compared by this, since it is an accident which trial fills the cache and which reads it."""
        return None if self.cost_usd is None else round(self.cost_usd + self.saved_usd, 12)

    @property
    def was_cached(self) -> bool:
        return 2 * self.cached_tokens > self.input_tokens


_ByRun = Sequence[Sequence[TrialResult]]


def tally(outcomes: Sequence[TrialResult], trials: int) -> Tally:
    counts = Counter(trial.outcome for trial in outcomes)
    passed = counts["passed"] + counts["finished"]
    return Tally(passed, counts["failed"], trials - passed - counts["failed"])


@dataclass(frozen=True)
class Arm:
    """The trials on one side of a comparison: the control's, or those with the edit."""

    passed: int
    failed: int
    diverged: int
    error: int
    not_run: int
    cost_usd: float | None  # all that was spent
    # A trial ends as soon as it is judged, so these two count only passing trials, on runs where both arms have some.
    cost_per_trial_usd: float | None  # at the price without a prompt cache
    median_ms: float | None

    @classmethod
    def of(cls, outcomes: Sequence[TrialResult], trials: int, alike: _ByRun, timed: _ByRun) -> "Arm":
        """`alike` has the passing trials of each run on which both arms have some, and `timed` those whose times can
        be compared. Each such run counts once.
        """
        counts, counted = Counter(trial.outcome for trial in outcomes), tally(outcomes, trials)
        costs = _mean_by_run([[trial.uncached_cost_usd for trial in passing] for passing in alike])
        times = _mean_by_run([[trial.duration_ms for trial in passing] for passing in timed])
        return cls(
            passed=counted.passed,
            failed=counted.failed,
            diverged=counts["diverged"],
            error=counts["error"],
            not_run=trials - len(outcomes),
            cost_usd=total(trial.cost_usd for trial in outcomes),
            cost_per_trial_usd=statistics.fmean(costs) if costs else None,
            median_ms=statistics.median(times) if times else None,
        )


def _mean_by_run(runs: Sequence[Sequence[float | None]]) -> list[float]:
    """Empty if any figure is unknown."""
    means = []
    for figures in runs:
        summed = total(figures)
        if summed is None:
            return []
        means.append(summed / len(figures))
    return means


@dataclass(frozen=True)
class RunResult:
    run_id: str
    from_step: int
    control: Tally
    edited: Tally
    example: str | None  # an edited trial, with the commonest outcome
    edited_diverged: int = 0  # those of its unknown trials that are no error

    @property
    def change(self) -> str:
        """By the majority of each arm's trials. With a few trials a run, any one of these can be chance."""
        trials = sum(self.control)
        majorities = []
        for arm in (self.control, self.edited):
            if 2 * arm.passed <= trials and 2 * arm.failed < trials:
                return "unknown"
            majorities.append(2 * arm.passed > trials)
        passed_before, passes_now = majorities
        if passed_before == passes_now:
            return "unchanged"
        return "fixed" if passes_now else "broken"


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. `verdict` is `better`, `worse`, `inconclusive`, or `none` if errors prevented one."""

    verdict: Verdict
    p_value: float
    effect: float | None  # the change in a run's pass rate, from -1 to 1
    interval: tuple[float, float] | None
    trials: int  # an arm, for each run
    control: Arm
    edited: Arm
    runs: list[RunResult]
    unknowns: list[Unknown]
    skipped: dict[str, str]  # run id -> why
    untried: list[str]  # the skipped runs that the edit might have broken unseen
    notes: list[str]
    id: str  # for `comparison`
    arms: tuple[str, str]  # the names of the control and of the edited arm
    edits: list[str]
    conversations: int
    lowest_effect: float | None  # what a no-worse gate is held to
    unchecked_runs: int  # with no check, so that their trials pass by ending cleanly
    runs_passing_in_both: int
    failure: str | None  # the provider's message, where the verdict is `none`
    cost_differs: bool  # whether passing trials cost more or less in one arm than chance explains
    time_differs: bool
    stop_reason: StopReason | None  # if this call ended before its last trial
    used_cache: bool = False  # whether any trial read from the provider's prompt cache

    def ids(self, change: str) -> list[str]:
        """The runs that were `fixed`, `broken`, `unchanged` or `unknown`."""
        return [run.run_id for run in self.runs if run.change == change]

    def meets(self, require: str | None = None, margin: float | None = None) -> bool:
        """Whether it meets `require`, as for the flag `--require`.

        `require` is `better`, or `no-worse` with the drop that you can accept as `margin`. Without one, the verdicts
        `better` and `inconclusive` meet it.
        """
        return self.why_not(require, margin) is None

    def why_not(self, require: str | None = None, margin: float | None = None) -> str | None:
        """Why it does not meet `require`, or `None` if it does."""
        check_gate(require, margin)
        if self.verdict == "none":
            return "there is no verdict"
        if require and self.unchecked_runs:
            return f"--require needs a check, and there is none for {plural(self.unchecked_runs, 'run')}"
        if self.verdict == "worse" or (require == "better" and self.verdict != "better"):
            return f"the verdict is {self.verdict}"
        return self._why_it_may_be_worse(margin or 0) if require == "no-worse" else None

    def _why_it_may_be_worse(self, margin: float) -> str | None:
        if self.untried:
            return f"the edit was not tried on {plural(len(self.untried), 'skipped run')}"
        if not self.edited.passed:  # a check that nothing can pass shows no drop, whatever the edit broke
            return "no edited trial passed"
        if self.lowest_effect is None:
            return too_few_conversations(margin, self.trials)
        if 100 * self.lowest_effect >= -margin:
            return None
        said = f"a drop of {-100 * self.lowest_effect:.1f} points is not ruled out"
        said += f" by {plural(self.conversations, 'conversation')}"
        if 100 * (self.effect or 0) > -margin:
            said += ", which may change " + ("without the unknown trials" if self.unknowns else "with more runs")
        return said

    @property
    def title(self) -> str:
        return "no verdict" if self.verdict == "none" else self.verdict

    def headline(self) -> str:
        """The first line of the report, after the verdict."""
        if self.failure is not None:
            return f"trials kept ending in an error. {self.failure}"
        size = f"from {plural(len(self.runs), 'run')} × {plural(self.trials, 'trial')} on each side"
        if self.effect is None:
            return f"no run had a known outcome both with and without the edit, {size}"
        said = f"{100 * self.effect:+z.0f} points"
        if self.interval:
            said += f" (95% interval {100 * self.interval[0]:+z.0f} to {100 * self.interval[1]:+z.0f})"
        chance = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.2g}"
        return f"{said}, {chance}, {size}"

    def arm_rows(self) -> list[list[object]]:
        return [
            [name, arm.passed, arm.failed, arm.diverged + arm.error + arm.not_run, dollars(arm.cost_usd)]
            for name, arm in ((self.arms[0], self.control), (self.arms[1], self.edited))
        ]

    def remarks(self) -> list[str]:
        """The report's sentences on how to read the result, and on what to do next."""
        said, notes = [], list(self.notes)
        if self.stop_reason:  # the first note then says what stopped it
            not_run = plural(self.control.not_run + self.edited.not_run, "trial")
            said.append(f"{notes.pop(0)} That left {not_run} not run. {how_to_go_on(self.stop_reason)}")
        said += [item.in_words() for item in self.unknowns if item.cause != NOT_RUN or not self.stop_reason]
        if self.verdict != "none":
            said += self._how_to_read_it()
        return [*said, *notes, *self._why_skipped()]

    def _how_to_read_it(self) -> Iterator[str]:
        if self.unchecked_runs:
            yield (
                f'There is no check for {plural(self.unchecked_runs, "run")}, so "passed" only means "ended cleanly". '
                "A wrong answer or a wrong write passes too. For passing runs, add --expect-own-calls."
            )
        yield from self._like_against_like()
        if self.used_cache and self.control.cost_usd != self.edited.cost_usd:
            yield "What each side spent does not show the edit's cost, since either side may have paid to fill the prompt cache."
        if self.interval is None:
            yield f"This holds for the selected runs only. An estimate for other runs needs {stats.FEWEST_CONVERSATIONS} conversations."
        elif self.edited.passed and not self.unknowns and all(run.control == run.edited for run in self.runs):
            share = stats.unseen_share(self.conversations)
            yield f"No run differed. The edit could still break up to {share:.0%} of other runs without showing in these {len(self.runs)}."
        if self.verdict == "inconclusive":
            yield self._what_would_settle_it()

    def _like_against_like(self) -> Iterator[str]:
        where = f"On the {plural(self.runs_passing_in_both, 'run')} that passed on both sides, an edited trial"
        before, after = self.control.cost_per_trial_usd, self.edited.cost_per_trial_usd
        if self.cost_differs and before and after is not None and abs(after / before - 1) >= 0.005:
            change = f"{abs(after / before - 1):.0%} {'less' if after < before else 'more'}"
            basis = ", both without prompt caching" if self.used_cache else ""
            yield f"{where} costs {change}: {dollars(after)} against {dollars(before)}{basis}."
        if self.time_differs and self.control.median_ms is not None and self.edited.median_ms is not None:
            basis = ", where both sides used the prompt cache alike" if self.used_cache else ""
            yield f"{where} takes {duration(self.edited.median_ms)} against {duration(self.control.median_ms)}{basis}."

    def _why_skipped(self) -> list[str]:
        alike: dict[str, list[str]] = {}
        for run_id, reason in self.skipped.items():
            alike.setdefault(reason.replace(run_id, ""), []).append(run_id)
        groups = sorted(alike.values(), key=len, reverse=True)
        said = []
        for first, *others in groups[:_REASONS_SHOWN]:
            reason = self.skipped[first] if first in self.skipped[first] else f"{first}: {self.skipped[first]}"
            said.append(f"Skipped {len(others) + 1:,} runs like this one. {reason}" if others else f"Skipped: {reason}")
        rest = sum(map(len, groups[_REASONS_SHOWN:]))
        if rest:
            said.append(f"Skipped {plural(rest, 'more run')}, which --json lists.")
        return said

    def _what_would_settle_it(self) -> str:
        if self.unknowns:
            return "The unknown trials could have gone either way, so they stand in the way of a verdict. Deal with them first."
        if not self.control.passed + self.edited.passed:
            return f"No trial passed, with or without the edit. See why with: runback show {self.runs[0].example}"
        gain = abs(self.effect or 0) if abs(self.effect or 0) >= 0.05 else _WORTH_DETECTING
        rate = (self.control.passed + self.edited.passed) / (2 * self.trials * len(self.runs))
        needed = stats.trials_to_detect(gain, rate, len(self.runs))
        if needed <= self.trials:
            return f"A change of {100 * gain:.0f} points would probably have shown. A smaller one takes more runs or trials."
        return (
            f"To settle a change of {100 * gain:.0f} points, run it once more with --trials {needed}, or on more runs."
        )

    def to_json(self) -> Json:
        """The result as plain data, as in `runback compare --json`."""
        return vars(self) | {
            "control": vars(self.control),
            "edited": vars(self.edited),
            "runs": [
                vars(run) | {"control": run.control._asdict(), "edited": run.edited._asdict(), "change": run.change}
                for run in self.runs
            ],
            "unknowns": [
                {"cause": item.cause, "trials": item.trials, "runs": item.runs, "remedy": item.remedy}
                for item in self.unknowns
            ],
            **{change: self.ids(change) for change in ("fixed", "broken", "unchanged")},
        }

    def __repr__(self) -> str:
        return "\n".join([f"{self.title}: {self.headline()}", *self.remarks()])

    def _repr_html_(self) -> str:
        changes = ", ".join(f"{len(self.ids(change))} {change}" for change in ("fixed", "broken", "unchanged"))
        table = html.table(ARM_HEADERS, self.arm_rows())
        return (
            html.paragraphs([self.headline()], self.title)
            + table
            + html.paragraphs([f"Runs: {changes}.", *self.remarks()])
        )


ARM_HEADERS = ("", "passed", "failed", "unknown", "spent")


def untried(skipped: Mapping[str, Skip]) -> list[str]:
    return [run_id for run_id, skip in skipped.items() if skip.reason != "left_out"]


def too_few_conversations(margin: float, trials: int) -> str:
    said = f"it needs runs from at least {stats.FEWEST_CONVERSATIONS} conversations"
    needed = stats.conversations_for_margin(margin / 100, trials)
    if needed is None or needed <= stats.FEWEST_CONVERSATIONS:
        return said
    return f"{said}, and from {needed:,} if an edit that changes nothing is to meet --margin {margin:g}"


def check_gate(require: str | None, margin: float | None) -> None:
    if require not in (None, "better", "no-worse"):
        raise RunbackError(f"--require is better or no-worse, not {require!r}.")
    if (require == "no-worse") != (margin is not None) or not 0 <= (margin or 0) <= 100:
        raise RunbackError(
            "--require no-worse goes with --margin POINTS, the drop in pass rate that you can accept, such as 20."
        )
