"""The stored records of runs: read in bulk, merged with new ones, and rebuilt."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from duckdb import DuckDBPyConnection as Connection

from ..runs.assemble import assemble
from ..runs.records import Ended, Event, Marked, Record, Started
from ..runs.run import Run
from ..tracer.never_raise import report_once
from ..wire.jsontext import Json, dumps
from . import tables
from .validation import read_stored


@dataclass
class Contents:
    """One run's records. Events are keyed by their text, so that a repeated one counts once."""

    events: dict[str, Event] = field(default_factory=dict)
    pieces: dict[int, bytes] = field(default_factory=dict)

    def add(self, records: Iterable[Record]) -> "Contents":
        for event, pieces in records:
            self.events[dumps(event).decode()] = event
            self.pieces.update(pieces)
        return self

    def __or__(self, other: "Contents") -> "Contents":
        return Contents(self.events | other.events, self.pieces | other.pieces)

    def add_rows(self, rows: dict[str, list[Json]], run_id: str, stored: "Contents") -> None:
        """Adds to `rows`, by table, what is not `stored` yet."""
        rows["events"] += ({"run_id": run_id, "body": text} for text in self.events if text not in stored.events)
        rows["pieces"] += (
            {"run_id": run_id, "piece": number, "body": text.decode("utf-8", "replace")}
            for number, text in self.pieces.items()
            if number not in stored.pieces
        )

    def run(self, run_id: str) -> Run:
        try:
            return assemble(run_id, self.events.values(), self.pieces)
        except Exception as error:  # one run must not stop a command that reads many
            report_once((assemble, run_id), f"the steps of run {run_id} cannot be read, and are left out: {error!r}")
            return self.run_without_steps(run_id)

    def run_without_steps(self, run_id: str) -> Run:
        outer = [event for event in self.events.values() if isinstance(event, Started | Ended | Marked)]
        run = assemble(run_id, outer, {})
        run.detail = "its steps cannot be read"
        return run

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces.values()))


def read(connection: Connection, run_ids: Collection[str]) -> dict[str, Contents]:
    found: dict[str, Contents] = defaultdict(Contents)
    for run_id, text in tables.rows_of(connection, "events", "run_id, body", run_ids):
        found[run_id].events[text] = read_stored(text, run_id)
    for run_id, number, text in tables.rows_of(connection, "pieces", "run_id, piece, body", run_ids):
        if number is not None:  # it was too large for its column
            found[run_id].pieces[number] = text.encode()
    return found
