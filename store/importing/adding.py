"""Adding imported runs to a store that may have them already.

One rule keeps every model call, and counts it once: a copy replaces stored runs only if it holds all of their calls.
"""

from collections import defaultdict
from typing import Literal

from msgspec.structs import replace

from ...runs.display.wording import plural
from ...runs.records import LabelEvent, Record, Replaced, event_text
from .. import tables
from ..loading import read_whole
from ..store import Store
from .carrying import carried_over
from .files import Copy
from .relabelling import changes_labels, dated_labels, label_events, relabelled
from .versions import Version, calls_of, count_missing, loses_messages

Outcome = Literal["added", "completed", "unchanged"]

_RUNS_OF_TRACES = f"SELECT trace_id, run_id FROM runs WHERE origin = 'imported' AND trace_id {tables.AMONG}"


class Adder:
    def __init__(self, store: Store, *, corrects: bool) -> None:
        """With `corrects`, the user gave tools, a model or a name, which take the place of the stored ones."""
        self._store, self._corrects = store, corrects
        self.outcomes: dict[str, Outcome] = {}
        self.left_erased: set[str] = set()
        self.refused: dict[str, list[str]] = defaultdict(list)  # what to tell the user, by the run's id

    def add(self, copies: list[Copy]) -> None:
        batch = _Batch(self._store, copies)
        for copy in copies:
            if copy.spares_erased and batch.is_erased(copy.runs[0]):
                self.left_erased.add(copy.runs[0].run_id)
            else:
                self._add(copy, batch)
        batch.save()

    def _add(self, copy: Copy, batch: "_Batch") -> None:
        if copy.former_id in batch.stored and copy.runs[0].run_id not in batch.stored:
            self._add_under_former_id(copy.runs[0], batch.stored[copy.former_id], batch)
        elif lacking := _what_it_lacks(copy, batch):
            self._keep_stored(copy, batch, *lacking)
        else:
            for new in copy.runs:
                if old := batch.stored.get(new.run_id):
                    self._update(new, old, batch, is_bundle=copy.is_bundle)
                else:
                    self.outcomes[new.run_id] = "added"
                    batch.put(new)

    def _update(self, new: Version, old: Version, batch: "_Batch", *, is_bundle: bool) -> None:
        if old.run.origin == "imported":
            new = carried_over(new, old)
        if _improves(new, old, corrects=self._corrects):
            self._replace(new, old, batch, label_records=None if is_bundle else relabelled(new, old))
        else:
            self._label(old, dated_labels(new) if is_bundle else relabelled(new, old), batch)

    def _add_under_former_id(self, new: Version, old: Version, batch: "_Batch") -> None:
        """The stored run was made of this very file. It keeps its id, by which its replays name it."""
        new = Version([Record(replace(event, run=old.run_id), pieces) for event, pieces in new.records])
        new = carried_over(new, old, keeps_name=True)
        if (new.size, new.calls, _settings(new)) == (old.size, old.calls, _settings(old)):
            self._label(old, [], batch)
        else:
            self._replace(new, old, batch, label_records=None)

    def _keep_stored(self, copy: Copy, batch: "_Batch", kept: Version, lack: str) -> None:
        """A copy that is only a part of what is stored is no problem. One that also holds something new is."""
        stored = batch.runs_beside(copy)
        pairs = [(new, batch.stored[new.run_id]) for new in copy.runs if new.run_id in batch.stored]
        has_news = count_missing(calls_of(copy.runs), calls_of(stored)) > 0
        for new, old in pairs:
            # An undated label is known only by its place among the run's, which is not the same in a part of the run.
            undated = [Record(event) for event in label_events(new) if not event.at]
            if undated and not copy.is_bundle and changes_labels(relabelled(Version(undated), old), old):
                has_news = True
        if has_news:
            self.refused[kept.run_id].append(
                f"{copy.place}: it was not imported, since it {lack}. "
                "Import all the files of that run in one command, or forget the run first."
            )
        else:
            for new, old in pairs:
                self._label(old, dated_labels(new), batch)

    def _replace(self, new: Version, old: Version, batch: "_Batch", label_records: list[Record] | None) -> None:
        if label_records:
            new = Version(
                [record for record in new.records if not isinstance(record.event, LabelEvent)] + label_records
            )
        batch.put(new, in_place_of=old)
        self._note_update(old.run_id)

    def _label(self, old: Version, records: list[Record], batch: "_Batch") -> None:
        self.outcomes.setdefault(old.run_id, "unchanged")
        if changes_labels(records, old):
            self._note_update(old.run_id)
        batch.add_labels(old, records)

    def _note_update(self, run_id: str) -> None:
        if self.outcomes.get(run_id) != "added":
            self.outcomes[run_id] = "completed"


class _Batch:
    """What the store has of some copies' runs, as it will be once the batch is saved."""

    def __init__(self, store: Store, copies: list[Copy]) -> None:
        self._store = store
        self._written: dict[str, list[Record]] = {}
        self._of_trace: dict[str | None, list[str]] = defaultdict(list)
        run_ids = {version.run_id for copy in copies for version in copy.runs}
        run_ids.update(copy.former_id for copy in copies if copy.former_id)
        parents = {_parent_of(copy.runs[0]) for copy in copies if copy.spares_erased}
        with store.database.reading() as session:
            if traces := {copy.trace for copy in copies if copy.trace}:
                for trace, run_id in session.rows(_RUNS_OF_TRACES, [tables.listed(traces)]):
                    self._of_trace[trace].append(run_id)
                    run_ids.add(run_id)
            known = sorted(run_id for (run_id,) in session.rows_of("run_rows", "run_id", run_ids))
            contents = read_whole(session, known) if known else {}
            forgotten = session.rows_of("forgotten", "run_id", run_ids.union(filter(None, parents)))
        self.stored = {run_id: Version.of(found) for run_id, found in contents.items()}
        self._forgotten = {run_id for (run_id,) in forgotten}

    def is_erased(self, new: Version) -> bool:
        if old := self.stored.get(new.run_id):
            return old.run.figures is not None
        return new.run_id in self._forgotten or _parent_of(new) in self._forgotten

    def runs_beside(self, copy: Copy) -> list[Version]:
        """The imported runs that may hold the same calls: those with its ids, and the others of its trace."""
        run_ids = dict.fromkeys([*(version.run_id for version in copy.runs), *self._of_trace[copy.trace]])
        found = (self.stored[run_id] for run_id in run_ids if run_id in self.stored)
        return [version for version in found if version.run.origin == "imported"]

    def put(self, new: Version, in_place_of: Version | None = None) -> None:
        if in_place_of:
            new = Version([*new.records, *map(Record, label_events(in_place_of))])
        self.stored[new.run_id] = new
        self._written[new.run_id] = [Record(Replaced(run=new.run_id)), *new.records] if in_place_of else new.records

    def add_labels(self, old: Version, records: list[Record]) -> None:
        known = set(map(event_text, label_events(old)))
        if added := [record for record in records if event_text(record.event) not in known]:
            self.stored[old.run_id] = Version([*old.records, *added])
            self._written[old.run_id] = [*self._written.get(old.run_id, ()), *added]

    def save(self) -> None:
        if returning := self._forgotten.intersection(self._written):
            with self._store.database.writing() as session:
                session.readmit(returning)
        if self._written:
            self._store.add(list(self._written.values()))


def _parent_of(version: Version) -> str | None:
    return version.started.parent if version.started else None


def _what_it_lacks(copy: Copy, batch: _Batch) -> tuple[Version, str] | None:
    """A stored run that the copy cannot replace, and why. A trace's calls may move from one of its runs to another."""
    stored = batch.runs_beside(copy)
    if not stored:
        return None
    own_ids, calls = {version.run_id for version in copy.runs}, calls_of(copy.runs)
    for old in stored:
        if old.run_id not in own_ids:
            timed = [call for call in old.calls if call.at]
            if count_missing(timed, calls) < len(timed):
                return old, f"would count model calls again that run {old.run_id} has"
        elif missing := count_missing(old.calls, calls, copy.source_times):
            return old, f"lacks {plural(missing, 'model call')} that run {old.run_id} has"
        elif loses_messages(old.calls, calls):
            return old, f"lacks messages that run {old.run_id} has"
    return None


def _improves(new: Version, old: Version, *, corrects: bool) -> bool:
    """Whether to replace a run, once it is known that none of its calls would be lost."""
    if old.run.origin != "imported" or not old.size:  # a bundle can bring back a transcript that was dropped
        return not old.size and new.size > 0
    if len(new.calls) != len(old.calls) or count_missing(old.calls, new.calls):
        return True
    if new.run.replay_api and not old.run.replay_api and not corrects:
        return False  # without `--model` it is spelled for another API, so its size says nothing
    if new.size > old.size or (new.size == old.size and new.has_ended and not old.has_ended):
        return True
    # A reply can name its model, so a shorter name makes the conversation that much smaller.
    longest_model = max((len(step.model or "") for step in old.run.steps), default=0)
    is_as_full = new.conversation_size + longest_model >= old.conversation_size
    return corrects and is_as_full and _settings(new) != _settings(old)


def _settings(version: Version) -> tuple[object, ...]:
    """What the flags of `import` can set."""
    run = version.run
    return run.name, run.tools_version, run.replay_api, [step.model for step in run.steps]
