"""`why` for many runs: what the failed ones show, and what sets them apart from the others."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Unpack

from ...runs.display import html
from ...runs.display.wording import percent, plural
from ...runs.run import Run
from ...store import Conditions, Selection, Store
from ...store.store import Selector, StoreLike
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from .baseline import other_runs
from .differences import Difference, Population, Seen, find_differences
from .features import features_of_figures, features_of_transcript
from .observing import NO_TRANSCRIPT, NOTHING, observe_all
from .signals import Finding

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_OTHERS = 2000
_SHOWN = 10


@dataclass(frozen=True)
class Group:
    """The failed runs with one finding."""

    kind: str
    subject: str | None
    runs: int
    share: float  # of the failed runs
    other_share: float | None  # none: no other run has a transcript
    example: str
    evidence: str
    run_ids: list[str]  # newest first

    @property
    def title(self) -> str:
        return f"{self.kind}: {self.subject}" if self.subject else self.kind

    @property
    def is_ordinary(self) -> bool:
        """Whether runs that did not fail show it about as often, so that it explains nothing."""
        return self.kind != NOTHING and self.other_share is not None and self.other_share >= 0.8 * self.share

    @property
    def excess(self) -> float:
        """How much commoner it is among the failed runs."""
        return -1 if self.kind in (NOTHING, NO_TRANSCRIPT) else self.share - (self.other_share or 0)


@dataclass(frozen=True, repr=False)
class Contrast:
    failed: int
    others: int  # that were read
    others_stored: int
    differences: list[Difference]  # strongest first
    groups: list[Group]  # most particular to the failed runs first

    def headline(self) -> str:
        failed = plural(self.failed, "failed run")
        if not self.others:
            return f"{failed}, and no other run of the same name to set against them."
        others = f"{plural(self.others_stored, 'other run')} of the same name"
        sampled = f"a sample of {self.others:,} of " if self.others < self.others_stored else ""
        ending = "" if self.differences else " Nothing sets them apart by more than chance."
        return f"{failed}, against {sampled}{others}.{ending}"

    def to_json(self) -> Json:
        return asdict(self)

    def __repr__(self) -> str:
        lines = (
            f"{one.feature}: {percent(one.failed_share)} of the failed runs, {percent(one.other_share)} of the others"
            for one in self.differences[:_SHOWN]
        )
        return "\n".join([self.headline(), *lines])

    def _repr_html_(self) -> str:
        differences = [(percent(one.failed_share), percent(one.other_share), one.feature) for one in self.differences]
        groups = [(percent(one.share), percent(one.other_share), one.title, one.evidence) for one in self.groups]
        parts = [html.paragraphs([self.headline()])]
        if differences:
            parts.append(html.table(("failed", "others", "difference"), differences[:_SHOWN]))
        if groups:
            parts.append(html.table(("failed", "others", "finding", "example"), groups[:_SHOWN]))
        return "".join(parts)


def contrast(
    selection: Selector = None,
    *,
    store: StoreLike = None,
    writes: Sequence[str] = (),
    most_others: int = MOST_OTHERS,
    on_run: Callable[[int], object] = lambda total: None,
    **conditions: Unpack[Conditions],
) -> Contrast:
    """Sets the selection's failed runs against the other runs of the same name, or against `most_others` of those."""
    opened, chosen = Store(store), Selection.of(selection, **conditions)
    if chosen.ok and not chosen.failed:
        raise RunbackError("Only failed runs are grouped, so leave out --ok. To read a passing run: runback why RUN")
    failed = opened.select(chosen, failed=True, ok=False)
    others = other_runs(opened, chosen, failed, most_others)
    tally, failed_ids = _Tally(), set(failed)
    for run, findings in observe_all(opened, [*failed, *others.run_ids], writes):
        tally.add(run, findings, has_failed=run.run_id in failed_ids)
        on_run(len(failed) + len(others.run_ids))
    groups = tally.groups(len(failed))
    return Contrast(len(failed), len(others.run_ids), others.stored, find_differences(tally.populations), groups)


def failures(
    selection: Selector = None,
    *,
    store: StoreLike = None,
    writes: Sequence[str] = (),
    **conditions: Unpack[Conditions],
) -> "DataFrame":
    """The selection's failed runs, grouped by finding, with each finding's share among the other runs."""
    from pandas import DataFrame

    groups = contrast(selection, store=store, writes=writes, **conditions).groups
    return DataFrame(map(vars, groups), columns=list(Group.__dataclass_fields__)).astype({"other_share": float})


class _Tally:
    def __init__(self) -> None:
        self.populations: dict[Population, list[Seen]] = defaultdict(list)
        self._evidence: dict[tuple[str, str | None], dict[str, str]] = defaultdict(dict)  # by finding, then by run
        self._among_others: Counter[tuple[str, str | None]] = Counter()
        self._others_with_transcripts = 0

    def add(self, run: Run, findings: list[Finding], *, has_failed: bool) -> None:
        # A pruned run has no arguments or results, and must not count as a run that lacks a value.
        self.populations[run.name, "all"].append(Seen(has_failed, run.unit, features_of_figures(run)))
        if not run.figures:
            self.populations[run.name, "whole"].append(Seen(has_failed, run.unit, features_of_transcript(run)))
        if has_failed:
            for finding in findings:
                self._evidence[finding.kind, finding.subject].setdefault(run.run_id, finding.evidence)
        elif not run.figures:
            self._others_with_transcripts += 1
            self._among_others.update({(finding.kind, finding.subject) for finding in findings})

    def groups(self, failed: int) -> list[Group]:
        groups = []
        for (kind, subject), evidence in self._evidence.items():
            run_ids = sorted(evidence, reverse=True)
            others = self._others_with_transcripts
            other_share = self._among_others[kind, subject] / others if others and kind != NO_TRANSCRIPT else None
            share, example = len(run_ids) / failed, run_ids[0]
            groups.append(Group(kind, subject, len(run_ids), share, other_share, example, evidence[example], run_ids))
        return sorted(groups, key=lambda group: (-group.excess, group.kind, group.subject or ""))
