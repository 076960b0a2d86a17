"""The failure rate that a scan's labels give, and what a report says of it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...runs.display.wording import percent, plural
from ...store import Store
from ...wire.jsontext import Json
from .correction import Checked, Outcome, corrected_rate, plain_rate
from .sampling import JudgedRun, Sample, judged_runs, labelled_sample

_IDS_IN_A_LINE = 5


class Share(NamedTuple):
    part: int
    whole: int

    @property
    def value(self) -> float | None:
        return self.part / self.whole if self.whole else None


class Correction(NamedTuple):
    """What a labelled sample shows of the judge."""

    size: int
    precision: Share  # of the runs that it failed, those that a person failed
    recall: Share  # of the runs that a person failed, those that it failed
    later: Share  # of the runs that were judged after the sample was drawn, those that it failed


@dataclass(frozen=True)
class Rate:
    estimate: float | None  # none if no run has a verdict
    interval: tuple[float, float] | None  # 95%
    runs: int  # how many the estimate is about
    raw: Share  # of the runs with a verdict, those that failed
    by_model: bool
    sample: Sequence[str]  # the drawn runs
    waiting: Sequence[str]  # those of them with no mark
    correction: Correction | None = None
    withheld: str | None = None  # why the verdicts give no rate

    @property
    def corrected(self) -> bool:
        return self.correction is not None

    @property
    def precision(self) -> float | None:
        return self.correction.precision.value if self.correction else None

    @property
    def recall(self) -> float | None:
        return self.correction.recall.value if self.correction else None

    def as_json(self) -> Json:
        return {
            "estimate": self.estimate,
            "interval": list(self.interval) if self.interval else None,
            "corrected": self.corrected,
            "runs": self.runs,
            "uncorrected": self.raw.value,
            "precision": self.precision,
            "recall": self.recall,
            "waiting": list(self.waiting),
            "withheld": self.withheld,
        }

    def lines(self) -> list[str]:
        return [*self.figures(), *self._next_step()]

    def figures(self) -> list[str]:
        if self.estimate is None or self.interval is None:
            return ["No failure rate, since no run has a verdict."]
        low, high = self.interval
        rate, interval = f"{self.estimate:.1%}", f"95% interval {low:.1%} to {high:.1%}"
        if self.correction is None:
            counted = f"{self.raw.part:,} of {plural(self.raw.whole, 'run')} with a verdict"
            if self.by_model:  # an interval would suggest that chance is all that can be wrong with it
                return [f"Failure rate, uncorrected: {rate} ({counted}). This is the judge's opinion."]
            return [f"Failure rate: {rate} ({counted}; {interval})."]

        size, precision, recall, later = self.correction
        lines = [
            f"Failure rate, corrected: {rate} of {plural(self.runs, 'run')} ({interval}).",
            f"The judge alone says {_percent(self.raw)}. Against your marks on a random sample of {size:,}:",
            f"  precision {_percent(precision)}: of the {precision.whole} runs that the judge failed, you marked {precision.part} failed",
            f"  recall {_percent(recall)}: of the {recall.whole} runs that you marked failed, the judge failed {recall.part}",
        ]
        if later.whole:
            lines.append(
                f"This leaves out {plural(later.whole, 'run')} judged after the sample was drawn, of which the judge failed "
                f"{later.part:,} ({_percent(later)}, uncorrected)."
            )
        return lines

    def _next_step(self) -> list[str]:
        if self.waiting:
            starts = range(0, len(self.waiting), _IDS_IN_A_LINE)
            return [
                f"Still to mark: {len(self.waiting):,} of the {len(self.sample):,} in the sample. "
                "A sample counts once all its runs are marked.",
                *("  " + " ".join(self.waiting[start : start + _IDS_IN_A_LINE]) for start in starts),
                "Read each with `runback show RUN`, give it `runback mark RUN --ok` or `--failed`, then scan again.",
            ]
        if self.correction and self.correction.later.whole:
            return [f"To include them, scan with --sample {self.correction.size}. It reuses the marks that it can."]
        if self.correction or not self.by_model:
            return []
        return ["To correct it, add --sample 100 and mark the runs that are drawn."]


def failure_rate(store: Store, name: str, run_ids: Collection[str]) -> Rate:
    """Over those of the runs that have a scan's label of this name."""
    runs = judged_runs(store, name, run_ids)
    decided = [_outcome(run) for run in runs if run.passed is not None]
    estimate, interval = plain_rate(decided) if decided else (None, None)
    drawn = [run for run in runs if run.drawn_at is not None]
    rate = Rate(
        estimate=estimate,
        interval=interval,
        runs=len(decided),
        raw=Share(sum(outcome.failed for outcome in decided), len(decided)),
        by_model=any(run.by_model for run in runs),
        sample=[run.run_id for run in drawn],
        waiting=[run.run_id for run in drawn if run.marked_ok is None],
    )
    sample = labelled_sample(runs) if drawn else None
    return _corrected(rate, sample, runs) if sample else rate


def _corrected(rate: Rate, sample: Sample, runs: Sequence[JudgedRun]) -> Rate:
    """A run that the judge left unknown stays in, as one that it did not flag. Such runs may well fail more often."""
    checked = [Checked(run.conversation, _is_flagged(run), failed=not run.marked_ok) for run in sample.runs]
    estimate, interval = corrected_rate([_outcome(run) for run in sample.drawn_from], checked)
    caught = sum(run.flagged and run.failed for run in checked)
    flagged_later = rate.raw.part - sum(map(_is_flagged, sample.drawn_from))
    correction = Correction(
        size=len(checked),
        precision=Share(caught, sum(run.flagged for run in checked)),
        recall=Share(caught, sum(run.failed for run in checked)),
        later=Share(flagged_later, len(runs) - len(sample.drawn_from)),
    )
    return replace(rate, estimate=estimate, interval=interval, runs=len(sample.drawn_from), correction=correction)


def _outcome(run: JudgedRun) -> Outcome:
    return Outcome(run.conversation, _is_flagged(run))


def _is_flagged(run: JudgedRun) -> bool:
    return run.passed is not None and not run.passed


def _percent(share: Share) -> str:
    return "unknown" if share.value is None else percent(share.value)
