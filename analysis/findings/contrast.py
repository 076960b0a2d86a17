"""`why` for many runs: what the failed ones show, and what sets them apart from the others."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Unpack

from ...runs.display import html
from ...runs.display.wording import percent, plural
from ...runs.run import Run
from ...runs.versions.differences import tool_changes
from ...runs.versions.setup import Setup
from ...store import Conditions, Selection, Store
from ...store.halves import list_search_half
from ...store.store import Selector, StoreLike
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from .baseline import other_runs
from .differences import Difference, Population, Seen, find_differences
from .features import TOOLS_VERSION, equal_to, features_of_figures, features_of_transcript
from .observing import NO_TRANSCRIPT, NOTHING, observe_all
from .signals import Finding

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_OTHERS = 2000
_SHOWN = 10

_Name = str | None  # a run's
_Key = tuple[str, str | None]  # a finding's kind and subject


@dataclass(frozen=True)
class Group:
    """The failed runs with one finding."""

    kind: str
    subject: str | None
    runs: int
    share: float  # of the failed runs
    other_share: float | None  # none: no other run of their names has a transcript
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
    """What `contrast` found: the `differences` between failed and other runs, and the failures in `groups`."""

    failed: int
    names: list[str | None]  # of the failed runs, the commonest first
    others: int  # that were read
    others_stored: int
    others_unchecked: int  # left out, since a label that found the failures has no verdict on them
    failed_set_aside: int  # in the groups but not the differences, since they were not checked as the others were
    differences: list[Difference]  # strongest first
    groups: list[Group]  # most particular to the failed runs first

    def headline(self) -> str:
        sentences = [self._compared()]
        if self.others_unchecked:
            sentences.append(
                f"Left out as never checked: {plural(self.others_unchecked, 'run')} with no verdict from the check "
                "or judge that found the failures."
            )
        if self.failed_set_aside:
            sentences.append(
                f"The differences leave out {plural(self.failed_set_aside, 'failed run')}, "
                "not checked in the same way as the other runs."
            )
        return " ".join(sentences)

    def _compared(self) -> str:
        failed = plural(self.failed, "failed run")
        if not self.others:
            return f"{failed}, and no other run of the same name to compare them with."
        others = f"{plural(self.others_stored, 'other run')} of the same name"
        sampled = f"a sample of {self.others:,} of " if self.others < self.others_stored else ""
        ending = "" if self.differences else " Nothing sets them apart by more than chance."
        return f"{failed}, against {sampled}{others}.{ending}"

    def to_json(self) -> Json:
        """What `runback why --json` prints for a selection."""
        return asdict(self)

    def _title(self, difference: Difference) -> str:
        """Its shares are among the runs of one name."""
        if len(self.names) == 1:
            return difference.feature
        return f"{difference.feature} in {difference.name or 'runs with no name'}"

    def __repr__(self) -> str:
        lines = (
            f"{self._title(one)}: {percent(one.failed_share)} of the failed runs, {percent(one.other_share)} of the others"
            for one in self.differences[:_SHOWN]
        )
        return "\n".join([self.headline(), *lines])

    def _repr_html_(self) -> str:
        differences = [
            (percent(one.failed_share), percent(one.other_share), self._title(one)) for one in self.differences
        ]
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
    search_half: bool = False,
    on_run: Callable[[int], object] = lambda total: None,
    **conditions: Unpack[Conditions],
) -> Contrast:
    """What sets the selection's failed runs apart from the other runs of the same name, as `runback why` shows it.

    Of the other runs, it reads a sample of at most `most_others`. `writes` names tools that change something. With
    `search_half`, it reads none of the runs that `fix` holds out.
    """
    opened, chosen = Store(store), Selection.of(selection, **conditions)
    if chosen.ok and not chosen.failed:
        raise RunbackError("`why` explains failed runs, so leave out --ok. To read a passing run: runback why RUN")
    only_failed = replace(chosen, failed=True, ok=False)
    if search_half:
        newest_first = list_search_half(opened, only_failed)
        failed = [row["run_id"] for row in reversed(newest_first)]
    else:
        failed = opened.select(only_failed)
    others = other_runs(opened, chosen, failed, most_others, search_half=search_half)
    tally, failed_ids = _Tally(), set(failed)
    for run, findings in observe_all(opened, [*failed, *others.run_ids], writes, search_half=search_half):
        tally.add(run, findings, has_failed=run.run_id in failed_ids, is_compared=run.run_id not in others.set_aside)
        on_run(len(failed) + len(others.run_ids))
    tally.drop_versions_that_are_paths()
    return Contrast(
        failed=len(failed),
        names=[name for name, _ in tally.failed.most_common()],
        others=len(others.run_ids),
        others_stored=others.stored,
        others_unchecked=others.unchecked,
        failed_set_aside=len(others.set_aside),
        differences=find_differences(tally.populations),
        groups=tally.groups(),
    )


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
        self.failed: Counter[_Name] = Counter()
        self._others: Counter[_Name] = Counter()  # with a transcript
        self._evidence: dict[_Key, dict[str, str]] = defaultdict(dict)  # by run
        self._names_failing_with: dict[_Key, set[_Name]] = defaultdict(set)
        self._others_with: dict[_Key, Counter[_Name]] = defaultdict(Counter)
        self._setups: dict[_Name, dict[str | None, Setup | None]] = defaultdict(dict)  # by the tools' version

    def add(self, run: Run, findings: list[Finding], *, has_failed: bool, is_compared: bool) -> None:
        # A pruned run has no arguments or results, and must not count as a run that lacks a value.
        if is_compared:
            self.populations[run.name, "all"].append(Seen(has_failed, run.unit, features_of_figures(run)))
            setups = self._setups[run.name]
            setups[run.tools_version] = setups.get(run.tools_version) if run.figures else run.setup
        if is_compared and not run.figures:
            self.populations[run.name, "whole"].append(Seen(has_failed, run.unit, features_of_transcript(run)))
        if has_failed:
            self.failed[run.name] += 1
            for finding in findings:
                self._evidence[finding.kind, finding.subject].setdefault(run.run_id, finding.evidence)
                self._names_failing_with[finding.kind, finding.subject].add(run.name)
        elif not run.figures:
            self._others[run.name] += 1
            for key in {(finding.kind, finding.subject) for finding in findings}:
                self._others_with[key][run.name] += 1

    def drop_versions_that_are_paths(self) -> None:
        """A version that differs from the others only in the agents that its runs reached is no change of the tools."""
        for name, by_version in self._setups.items():
            setups = list(filter(None, by_version.values()))
            if len(setups) < len(by_version):  # one is known only from pruned runs
                continue
            for setup in setups:
                if not any(tool_changes(other, setup) for other in setups):
                    feature = equal_to(TOOLS_VERSION, setup.tools_version)
                    for seen in self.populations[name, "all"]:
                        seen.features.steps.pop(feature, None)

    def groups(self) -> list[Group]:
        groups = []
        for (kind, subject), evidence in self._evidence.items():
            run_ids = sorted(evidence, reverse=True)
            other_share = None if kind == NO_TRANSCRIPT else self._other_share((kind, subject))
            share, example = len(run_ids) / self.failed.total(), run_ids[0]
            groups.append(Group(kind, subject, len(run_ids), share, other_share, example, evidence[example], run_ids))
        return sorted(groups, key=lambda group: (-group.excess, group.kind, group.subject or ""))

    def _other_share(self, key: _Key) -> float | None:
        """Each name weighs as it does among the failures, or an agent's habit would pass for the cause of its failures."""
        weights = {name: failed for name, failed in self.failed.items() if self._others[name]}
        if self._names_failing_with[key].isdisjoint(weights):
            return None
        having = self._others_with[key]
        expected = sum(failed * having[name] / self._others[name] for name, failed in weights.items())
        return expected / sum(weights.values())
