"""Writing bundles: runs with everything that the store holds of them, one JSON object a line."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from ...runs.pieces import Pieces
from ...runs.records import RECORD_FORMAT, Ended, Unreadable, event_text
from ...runs.run import Run
from ...wire.jsontext import dumps
from ..contents import Contents
from ..importers.bundle import KEY
from ..proof import Proof

if TYPE_CHECKING:
    from ..store import Store


class Case(NamedTuple):
    run_id: str
    line: bytes
    history: dict[str, bytes]  # the lines of earlier runs, where it goes on from history which the provider held


def cases(store: "Store", run_ids: list[str], proofs: Mapping[str, Proof]) -> Iterator[Case]:
    for run_id, contents in store.records(run_ids):
        run = contents.run(run_id)
        history = {}
        if any(step.follows is None and step.dialect.continues(step.recent_request) for step in run.steps):
            earlier = sorted(set(_continued_runs(store.load(run_id))) - {run_id})
            history = {key: _line(held.run(key), held, None) for key, held in store.records(earlier)}
        yield Case(run_id, _line(run, contents, proofs.get(run_id)), history)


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


def _continued_runs(run: Run) -> Iterator[str]:
    for step in run.steps:
        earlier = None if step.follows else step.continues
        while earlier:
            if earlier.sent:
                yield earlier.sent.run
            earlier = earlier.continues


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
