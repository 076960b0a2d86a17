"""What a scan says: before it asks a judge, while it runs, and at its end."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...runs.display.wording import dollars, plural, shortened
from ...wire.jsontext import Json
from ..experiments.runner import Stop
from .rates import Rate
from .survey import Skip

_SKIPS: dict[Skip, str] = {
    "open": "still open",
    "pruned": "without a transcript",
    "incomplete": "with no steps or with records missing",
    "no_expectations": "with no stored expectations",
    "no_original": "with no original to compare writes with",
    "not_reached": "left for a later scan",
}


class JudgingEstimate(NamedTuple):
    runs: int
    calls: int  # a long run takes several
    cost_usd: float | None  # none where the model has no known price
    max_cost: float

    def __str__(self) -> str:
        said = f"{plural(self.runs, 'run')} to judge, in {plural(self.calls, 'call')}"
        if self.cost_usd is None:
            return f"{said}. The model has no known price, so there is no estimate and --max-cost cannot stop it."
        limit = "it will stop early" if self.cost_usd > self.max_cost else "it stops"
        return f"{said}: about {dollars(self.cost_usd)}, and {limit} at {dollars(self.max_cost)} (--max-cost)."


class ScanProgress(NamedTuple):
    done: int  # runs
    total: int
    spent_usd: float = 0.0


class Verdicts(NamedTuple):
    passed: int
    failed: int
    unknown: int

    @classmethod
    def of(cls, passes: Iterable[bool | None]) -> "Verdicts":
        found = list(passes)
        return cls(found.count(True), found.count(False), found.count(None))

    def __str__(self) -> str:
        unknown = f", {self.unknown:,} unknown" if self.unknown else ""
        return f"{self.failed:,} failed, {self.passed:,} passed{unknown}"


class Example(NamedTuple):
    run_id: str
    step: int | None
    reason: str  # masked, and other people's text
    place: str | None = None  # the file and line where a check broke


@dataclass(frozen=True, repr=False)
class Scan:
    """What `scan` found.

    Its properties `scanned`, `passed`, `failed` and `unknown` count the runs that this scan checked. `totals`,
    `failed_ids` and `rate` are about the whole selection, with the labels of earlier scans.
    """

    label: str
    new: Verdicts
    totals: Verdicts
    failed_ids: Sequence[str]  # oldest first
    skipped: Mapping[Skip, int]
    replays: int  # among the selected runs
    failures: Sequence[Example]  # the first few new ones
    errors: int  # runs on which a check broke or a judge could not be asked. The next scan tries them again.
    first_error: Example | None
    first_unknown: Example | None  # of the others that are unknown
    rate: Rate
    estimate: JudgingEstimate | None
    cost_usd: float | None
    stopped: Stop | None
    is_dry_run: bool

    @property
    def scanned(self) -> int:
        return sum(self.new)

    @property
    def passed(self) -> int:
        return self.new.passed

    @property
    def failed(self) -> int:
        return self.new.failed

    @property
    def unknown(self) -> int:
        return self.new.unknown

    @property
    def sample(self) -> list[str]:
        return list(self.rate.sample)

    def as_json(self) -> Json:
        """What `runback scan --json` prints."""
        return {
            "label": self.label,
            "scanned": self.scanned,
            **self.new._asdict(),
            "rate": self.rate.as_json(),
            "sample": self.sample,
            "totals": {"labelled": sum(self.totals), **self.totals._asdict(), "replays": self.replays},
            "skipped": dict(self.skipped),
            "failed_ids": list(self.failed_ids),
            "errors": self.errors,
            "first_error": self.first_error._asdict() if self.first_error else None,
            "estimate": self.estimate._asdict() if self.estimate else None,
            "cost_usd": self.cost_usd,
            "stopped": self.stopped.reason if self.stopped else None,
            "dry_run": self.is_dry_run,
        }

    def __repr__(self) -> str:
        return "\n".join([self.headline(), *self.counts(), *self.problems(), *self.rate_lines()])

    def headline(self) -> str:
        if not sum(self.totals) and not self.skipped:
            return f"{self.label}: no run is selected, so nothing was checked."
        if not self.scanned:
            is_waiting = self.skipped.get("not_reached")
            return f"{self.label}: {'no run was checked' if is_waiting else 'no new run to check'}."
        spent = f", for {dollars(self.cost_usd)}" if self.cost_usd else ""
        new = "new run" if sum(self.totals) > self.scanned else "run"
        return f"{self.label}: checked {plural(self.scanned, new)}{spent}. {self.new}."

    def counts(self) -> list[str]:
        lines = []
        if sum(self.totals) > self.scanned:
            lines.append(f"With earlier scans, {plural(sum(self.totals), 'run')}: {self.totals}.")
        if self.replays:
            lines.append(f"The selection includes {plural(self.replays, 'replay')}.")
        if self.skipped:
            listed = ", ".join(f"{number:,} {_SKIPS[why]}" for why, number in self.skipped.items())
            lines.append(f"Not checked: {listed}.")
        return lines

    def problems(self) -> list[str]:
        lines = []
        if error := self.first_error:
            runs = plural(self.errors, "run")
            lines.append(f"An error left {runs} with no new verdict, to be tried again. The first, on {error.run_id}:")
            lines.append(f"  {shortened(error.reason, 400)}")
            if error.place:
                lines.append(f"  at {error.place}")
        if unknown := self.first_unknown:
            lines.append(f"No verdict on some runs, such as {unknown.run_id}: {shortened(unknown.reason, 300)}")
        if self.stopped:
            lines.append(f"Stopped early: {self.stopped.detail}. Run the same scan again to go on.")
        return lines

    def rate_lines(self) -> list[str]:
        rate = self.rate
        if rate.withheld:
            return [f"No failure rate or sample yet: {rate.withheld}"]
        if rate.estimate is not None and rate.interval is None:
            return [f"Failure rate{', uncorrected' if rate.by_model else ''}: {rate.estimate:.1%}."]
        return rate.lines() if rate.estimate is not None or rate.waiting else []
