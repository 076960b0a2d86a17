"""What becomes of a stored run when records arrive. It is the same in every database, and does no I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...runs.records import Ended, Event, Label, LabelEvent, Received, Record, Replaced, Sent, Started, Unknown
from ...runs.run import Run
from ..contents import Contents
from .figures import figures_only
from .rows import Rows, derive_stored

# Said about a run, and no part of what it did. They outlast a fuller copy, and do not reopen a decision about it.
_Annotation = LabelEvent | Unknown


class Merged(NamedTuple):
    contents: Contents
    run: Run
    rows: Rows
    replaces: bool  # what was stored, in place of adding to it
    is_undecided: bool  # it is open under keep="failed", so its text may yet be dropped


def crash_of(run_id: str) -> Record:
    return Record(Ended(run=run_id, at=None, status="failed", failure="crashed", detail="its process ended first"))


def merge(
    run_id: str, before: Contents, arrived: Sequence[Record], traced: Sequence[Record] = (), *, drop: bool = False
) -> Merged:
    """`traced` is what its received spans make of it, and `drop` asks to keep only its figures."""
    arrived = _outranking(before, list(arrived), list(traced))
    if replaces := any(isinstance(record.event, Replaced) for record in arrived):
        kept = [Record(event) for event in before.events.values() if isinstance(event, _Annotation)]
        if traced:  # its spans give their labels again, perhaps to another step or to a sub-run
            kept = [record for record in kept if not _is_imported_label(record.event)]
        before = Contents()
        arrived = kept + [record for record in arrived if not isinstance(record.event, Replaced)]
    crash = crash_of(run_id)
    after = before | Contents().add(record for record in arrived if record != crash)
    if crash in arrived:
        told = (event for event in after.events.values() if isinstance(event, Sent | Received | Ended))
        heard = sum(not isinstance(event, Ended) or (event.heard is None and not event.by_exit) for event in told)
        after.add([Record(replace(crash.event, heard=heard))])
    run, rows = derive_stored(run_id, after)
    undecided = run.keep == "failed" and not run.figures and not (before.pieces and _was_kept(run_id, before, arrived))
    is_unwanted = drop or (undecided and run.status == "ok" and not run.needs_upgrade)
    if run.figures or (is_unwanted and not run.is_open):
        after = figures_only(run_id, after)
        return Merged(after, *derive_stored(run_id, after), True, False)
    return Merged(after, run, rows, replaces, undecided and run.is_open)


def _is_imported_label(event: Event) -> bool:
    return isinstance(event, Label) and event.given_by == "import"


def _was_kept(run_id: str, stored: Contents, arrived: list[Record]) -> bool:
    """Whether keep="failed" has had its say. A crash that was only inferred gives way to the run's own records."""
    if any(isinstance(event, Ended) and event.heard is not None for event in stored.events.values()):
        return all(isinstance(record.event, _Annotation) for record in arrived)
    run = derive_stored(run_id, stored)[0]
    return run.keep == "failed" and not run.is_open


def _outranking(before: Contents, arrived: list[Record], traced: list[Record]) -> list[Record]:
    """The records to add. A run's own, recorded or imported, outrank what was made of its spans, whichever came first."""
    events = [event for event in before.events.values() if not isinstance(event, _Annotation)]
    from_spans = any(isinstance(event, Started) and event.from_spans for event in events)
    replacing = [Record(Replaced(run=events[0].run))] if from_spans else []
    if any(not isinstance(record.event, _Annotation) for record in arrived):
        return replacing + arrived
    if traced and (from_spans or not events):
        return replacing + traced + arrived
    return arrived
