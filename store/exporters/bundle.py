"""Writing bundles: runs with everything that the store holds of them, one JSON object a line."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from ...runs.pieces import Pieces
from ...runs.records import RECORD_FORMAT, Ended, Unreadable, event_text
from ...runs.run import Run
from ...wire.jsontext import dumps
from .. import loading
from ..contents import Contents
from ..importers.bundle import KEY
from ..proof import Proof

if TYPE_CHECKING:
    from ..store import Store


class Case(NamedTuple):
    run_id: str
    line: bytes
    history: dict[str, bytes]  # the lines of earlier runs, where it goes on from history which the provider held


def cases(
    store: "Store", run_ids: list[str], proofs: Mapping[str, Proof], *, each_alone: bool = False
) -> Iterator[Case]:
    """Unless each is for a file of its own, a case leaves out the history that those before it have brought."""
    brought: set[str] = set()
    for found in loading.read_in_batches(store.database, run_ids):
        for run in loading.one_at_a_time(store.database, found.copy()):
            earlier = sorted(_continued_runs(run, brought))
            history = {key: _line(held.run(key), held, None) for key, held in store.records(earlier)}
            yield Case(run.run_id, _line(run, found[run.run_id], proofs.get(run.run_id)), history)
            if not each_alone:
                brought.update(earlier, [run.run_id])


def lines_of(listed: Iterable[Case]) -> Iterator[bytes]:
    """One bundle, with each run once."""
    written: set[str] = set()
    for case in listed:
        for run_id, line in (case.history | {case.run_id: case.line}).items():
            if run_id not in written:
                written.add(run_id)
                yield line


def export(store: "Store", run_ids: list[str], proofs: Mapping[str, Proof] | None = None) -> Iterator[bytes]:
    return lines_of(cases(store, run_ids, proofs or {}))


def _continued_runs(run: Run, besides: set[str]) -> set[str]:
    found = set()
    for step in run.steps:
        earlier = None if step.follows else step.continues
        while earlier and not (earlier.sent and earlier.sent.run in besides):
            if earlier.sent:
                found.add(earlier.sent.run)
            earlier = earlier.continues
    return found - {run.run_id}


def _line(run: Run, contents: Contents, proof: Proof | None) -> bytes:
    run_id = run.run_id
    events = [event for event in contents.events.values() if not isinstance(event, Unreadable)]
    if run.is_open:  # its process will never add to the copy
        events.append(Ended(run=run_id, at=None, status="unknown", detail="it was still running when it was exported"))
    pieces = {str(number): value for number, value in Pieces(contents.pieces).values.items()}
    # Put together by hand, so that each event is the very text that is stored.
    return b'{"%b":%d,"run_id":%b,%b"events":[%b],"pieces":%b}\n' % (
        KEY.encode(),
        RECORD_FORMAT,
        dumps(run_id),
        b'"proof":%b,' % dumps(proof) if proof else b"",
        b",".join(map(event_text, events)),
        dumps(pieces),
    )
