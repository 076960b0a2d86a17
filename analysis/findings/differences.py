"""What sets failed runs apart from the other runs of the same name."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from . import association
from .association import Counts
from .features import Feature, Features

_FEWEST_CONVERSATIONS = 2.0  # what fewer have, such as an order's id, is not worth testing
_MOST_CUTS = 24
_FEWEST_DISTINCT_NUMBERS = 6
# A cut in a number is the best of many, and a large amount is as often the failure itself as its cause.
_WEIGHT_OF_A_CUT = 0.5


Population = tuple[str | None, Literal["all", "whole"]]  # runs of one name: all, or those with a transcript


class Seen(NamedTuple):
    """One run."""

    has_failed: bool
    conversation: Hashable
    features: Features


@dataclass(frozen=True)
class Difference:
    feature: str
    failed_share: float
    other_share: float
    name: str | None  # of the runs
    p_value: float


class _Tally(NamedTuple):
    runs: Counts = Counts()
    conversations: Counts = Counts()

    def plus(self, more: "_Tally") -> "_Tally":
        return _Tally(self.runs + more.runs, self.conversations + more.conversations)

    def without(self, part: "_Tally") -> "_Tally":
        return _Tally(self.runs.without(part.runs), self.conversations.without(part.conversations))


class _Tested(NamedTuple):
    feature: Feature
    difference: Difference
    strength: float
    step: int


def find_differences(populations: Mapping[Population, Sequence[Seen]]) -> list[Difference]:
    """Strongest first. Of those reported, at most one in twenty is expected to be chance."""
    tested = [one for (name, _), runs in populations.items() for one in _test_all(name, runs)]
    limit = association.threshold([one.difference.p_value for one in tested])
    found = (one for one in tested if one.difference.p_value <= limit)
    best: dict[Hashable, Difference] = {}
    # Among equals the earliest goes first, since a cause comes before its effects.
    for one in sorted(found, key=lambda one: (-round(one.strength, 6), one.step, one.feature)):
        feature = one.feature
        key = (feature.subject, feature.relation) if feature.relation in ("≥", "≤") else feature
        best.setdefault((one.difference.name, key), one.difference)
    return list(best.values())


def _test_all(name: str | None, runs: Sequence[Seen]) -> Iterator[_Tested]:
    sizes = Counter(run.conversation for run in runs)
    weighted = [(run.features, _tally_of(run, 1 / sizes[run.conversation])) for run in runs]
    everyone = _sum([tally for _, tally in weighted])
    if not all(everyone.runs):
        return
    for feature, step, having in (*_values(weighted, everyone), *_cuts(weighted)):
        lacking = everyone.without(having)
        if min(having.conversations.total, lacking.conversations.total) < _FEWEST_CONVERSATIONS - 1e-9:
            continue
        failed_share, other_share = having.runs.failed / everyone.runs.failed, having.runs.other / everyone.runs.other
        p_value = association.p_value(having.conversations, everyone.conversations)
        strength = association.strength(having.conversations, everyone.conversations)
        if feature.relation in ("≥", "≤"):
            strength *= _WEIGHT_OF_A_CUT
        yield _Tested(feature, Difference(str(feature), failed_share, other_share, name, p_value), strength, step)


def _values(weighted: Sequence[tuple[Features, _Tally]], everyone: _Tally) -> Iterator[tuple[Feature, int, _Tally]]:
    having: dict[Feature, list[_Tally]] = defaultdict(list)
    steps: dict[Feature, int] = {}
    for features, tally in weighted:
        for feature, step in features.steps.items():
            having[feature].append(tally)
            steps[feature] = min(step, steps.get(feature, step))
    for feature, tallies in having.items():
        if len(tallies) > 1:
            yield feature, steps[feature], _sum(tallies)
    for tool in {tool for features, _ in weighted for tool in features.tools}:
        called = Feature(f"{tool} is called")
        yield Feature(f"{tool} is never called"), steps[called], everyone.without(_sum(having[called]))


def _cuts(weighted: Sequence[tuple[Features, _Tally]]) -> Iterator[tuple[Feature, int, _Tally]]:
    """For each number that varies, the runs above and below each of a few evenly spread values."""
    by_side: dict[tuple[str, str], list[tuple[float, _Tally]]] = defaultdict(list)
    steps: dict[str, int] = {}
    for features, tally in weighted:
        for subject, extent in features.numbers.items():
            by_side[subject, "≥"].append((extent.most, tally))
            by_side[subject, "≤"].append((extent.least, tally))
            steps[subject] = min(extent.step, steps.get(subject, extent.step))
    for (subject, relation), values in by_side.items():
        if len({value for value, _ in values}) < _FEWEST_DISTINCT_NUMBERS:
            continue
        values.sort(key=lambda pair: pair[0], reverse=relation == "≥")
        having, last_cut = _Tally(), 0
        for count, (value, tally) in enumerate(values, 1):
            having = having.plus(tally)
            is_last_of_value = count == len(values) or values[count][0] != value
            # Closer together at the extreme, where a rare failure would be.
            if is_last_of_value and count - last_cut >= min(len(values) / _MOST_CUTS, count / 4):
                last_cut = count
                yield Feature(subject, relation, f"{value:.12g}"), steps[subject], having


def _tally_of(run: Seen, weight: float) -> _Tally:
    if run.has_failed:
        return _Tally(Counts(failed=1), Counts(failed=weight))
    return _Tally(Counts(other=1), Counts(other=weight))


def _sum(tallies: Sequence[_Tally]) -> _Tally:
    runs, conversations = zip(*tallies, strict=True)
    return _Tally(*(Counts(*map(sum, zip(*counts, strict=True))) for counts in (runs, conversations)))
