"""Writing bundles: runs with everything that the store holds of them, one JSON object a line."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from ...runs.pieces import Pieces
from ...runs.records import RECORD_FORMAT, Ended, Unreadable, event_text
from ...runs.run import Run
from ...wire.jsontext import dumps
from ..contents import Contents
from ..importers.bundle import KEY
from ..proof import Proof

if TYPE_CHECKING:
    from ..store import Store


def export(store: "Store", run_ids: list[str], proofs: Mapping[str, Proof] | None = None) -> Iterator[bytes]:
    """The lines of a bundle. A run that goes on from history which the provider held brings that history's runs."""
    history = {run_id for run in store.load_all(run_ids) for run_id in _continued_runs(run)} - set(run_ids)
    for run_id, contents in store.records([*sorted(history), *run_ids]):
        yield _line(run_id, contents, proofs.get(run_id) if proofs and run_id not in history else None)


def _continued_runs(run: Run) -> Iterator[str]:
    for step in run.steps:
        earlier = None if step.follows else step.continues
        while earlier:
            if earlier.sent:
                yield earlier.sent.run
            earlier = earlier.continues


def _line(run_id: str, contents: Contents, proof: Proof | None) -> bytes:
    events = [event for event in contents.events.values() if not isinstance(event, Unreadable)]
    if contents.run(run_id).is_open:  # its process will never add to the copy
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
