"""Giving a file's labels to a run that the store has."""

from msgspec.structs import replace

from ...runs.labels import labels_in_force
from ...runs.records import Label, LabelEvent, Record, Unlabelled, now
from ..importers.drafts import SAME_MOMENT
from .versions import Version


def label_events(version: Version) -> list[LabelEvent]:
    return [event for event, _ in version.records if isinstance(event, LabelEvent)]


def dated_labels(version: Version) -> list[Record]:
    """Their times say which is in force, so they can always be added."""
    return [Record(event) for event in label_events(version) if event.at]


def relabelled(new: Version, old: Version) -> list[Record]:
    """The new version's labels. One that differs from the stored label replaces it, unless it is known to be older."""
    stored = {label.name: label for label in labels_in_force(label_events(old)) if label.given_by == "import"}
    events = label_events(new)
    for label in [event for event in events if isinstance(event, Label)]:
        before = stored.get(label.name)
        if before is None or before.at < label.at or _says_the_same(label, before):
            continue
        if label.at and before.at - label.at >= SAME_MOMENT:
            continue
        at = max(label.at or now(), before.at + 1)
        events += [Unlabelled(run=label.run, name=label.name, given_by="import", at=at - 1), replace(label, at=at)]
    return list(map(Record, events))


def changes_labels(added: list[Record], old: Version) -> bool:
    before = label_events(old)
    after = [*before, *(event for event, _ in added if isinstance(event, LabelEvent))]
    return _statements(before) != _statements(after)


def _statements(events: list[LabelEvent]) -> dict[tuple[str, str], Label]:
    return {(label.name, label.given_by): _statement(label) for label in labels_in_force(events)}


def _says_the_same(label: Label, other: Label) -> bool:
    return _statement(label) == _statement(other)


def _statement(label: Label) -> Label:
    return replace(label, at=0, author=None)
