"""The stored records of runs: merged with new ones, and made into runs again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..runs.assemble import assemble
from ..runs.records import Ended, Event, LabelEvent, Record, Started, event_text
from ..runs.run import Run
from ..tracer.never_raise import report_once
from ..wire.jsontext import Json
from .validation import read_stored

ByRun = dict[str, list[Record]]
RowsByTable = dict[str, list[Json]]


@dataclass
class Contents:
    """One run's records. Events are keyed by their text, so that a repeated one counts once."""

    events: dict[str, Event] = field(default_factory=dict)
    pieces: dict[int, bytes] = field(default_factory=dict)

    def add(self, records: Iterable[Record]) -> "Contents":
        for event, pieces in records:
            self.events[event_text(event).decode("utf-8", "replace")] = event
            self.pieces.update(pieces)
        return self

    def __or__(self, other: "Contents") -> "Contents":
        return Contents(self.events | other.events, self.pieces | other.pieces)

    def __sub__(self, stored: "Contents") -> "Contents":
        """What is not `stored` yet."""
        events = {text: event for text, event in self.events.items() if text not in stored.events}
        pieces = {number: text for number, text in self.pieces.items() if number not in stored.pieces}
        return Contents(events, pieces)

    def run(self, run_id: str) -> Run:
        try:
            return assemble(run_id, self.events.values(), self.pieces)
        except Exception as error:  # one run must not stop a command that reads many
            return self.run_without_steps(run_id, error)

    def run_without_steps(self, run_id: str, error: Exception) -> Run:
        """What is left of a run whose steps raised `error`. Its records stay as they are."""
        report_once((assemble, run_id), f"the steps of run {run_id} cannot be read, and are left out: {error!r}")
        outer = [event for event in self.events.values() if isinstance(event, Started | Ended | LabelEvent)]
        run = assemble(run_id, outer, {})
        run.detail = "its steps cannot be read"
        return run

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces.values()))


class RunChange(NamedTuple):
    """What a fold made of one run."""

    run_id: str
    before: Contents  # as it was read
    after: Contents
    replaces: bool  # `after` takes the place of `before`; otherwise it only adds to it
    erases: bool  # text of `before` goes, and must stay in no file
    arrived_too_late: bool  # text came for a run that had been pruned, and is not kept
    rows: RowsByTable  # all that the run now has in the derived tables
    is_open: bool
    writer: str | None  # the process whose life the run hangs on, where this batch tells


def from_rows(
    keys: Iterable[str], events: Iterable[tuple[str, str]], pieces: Iterable[tuple[str, int, bytes]]
) -> dict[str, Contents]:
    found = {key: Contents() for key in keys}
    for key, text in events:
        found[key].events[text] = read_stored(text, key)
    for key, number, body in pieces:
        found[key].pieces[number] = body
    return found


def event_rows(by_key: Mapping[str, Contents]) -> list[Json]:
    return [{"run_id": key, "body": text} for key, contents in by_key.items() for text in contents.events]


def piece_rows(by_key: Mapping[str, Contents]) -> list[Json]:
    return [
        {"run_id": key, "piece": number, "body": text.decode("utf-8", "replace")}
        for key, contents in by_key.items()
        for number, text in contents.pieces.items()
    ]
