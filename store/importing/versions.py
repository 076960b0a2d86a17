"""Two versions of a run, the stored one and a file's, and what each holds that the other does not."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from ...runs.pieces import patched_piece
from ...runs.records import Ended, Record, Sent, Started
from ...runs.run import Run
from ..contents import Contents
from ..importers.logs.threads import is_unique_id


class ModelCall(NamedTuple):
    """What a step is known by in every version of its run."""

    at: int | None
    reply_id: str | None  # only one that no other reply has
    has_messages: bool


class Version:
    def __init__(self, records: list[Record]) -> None:
        self.records = records
        self.run_id = records[0].event.run

    @classmethod
    def of(cls, stored: Contents) -> "Version":
        first, *rest = stored.events.values()
        return cls([Record(first, stored.pieces), *map(Record, rest)])

    @cached_property
    def started(self) -> Started | None:
        return next((event for event, _ in self.records if isinstance(event, Started)), None)

    @cached_property
    def pieces(self) -> dict[int, bytes]:
        return {number: text for record in self.records for number, text in record.pieces.items()}

    @cached_property
    def run(self) -> Run:
        return Contents().add(self.records).run(self.run_id)

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces.values()))

    @property
    def conversation_size(self) -> int:
        """Without the fields of its requests that are no history, such as the tools and the model."""
        layouts = (event.body for event, _ in self.records if isinstance(event, Sent))
        fields = {at for layout in layouts for at in layout.values() if isinstance(at, int)}
        bases = {patched_piece(self.pieces.get(at, b"")) for at in fields}
        return sum(len(self.pieces[number]) for number in self.pieces.keys() - fields - bases)

    @property
    def has_ended(self) -> bool:
        return any(isinstance(event, Ended) and event.status in ("ok", "failed") for event, _ in self.records)

    @cached_property
    def calls(self) -> list[ModelCall]:
        if figures := self.run.figures:
            return [ModelCall(row.get("started_at"), _unique(row.get("response_id")), False) for row in figures.steps]
        return [
            ModelCall(
                step.started_at,
                _unique(step.reply.id if step.reply else None),
                has_messages=bool(step.sent and step.sent.body.get(step.dialect.history_key)),
            )
            for step in self.run.steps
        ]


def _unique(reply_id: str | None) -> str | None:
    return reply_id if reply_id and is_unique_id(reply_id) else None


def calls_of(versions: Iterable[Version]) -> list[ModelCall]:
    return [call for version in versions for call in version.calls]


def count_missing(wanted: Sequence[ModelCall], among: Sequence[ModelCall], other_times: Iterable[int] = ()) -> int:
    """A call is found by its reply's id, or else by its time. Calls that have neither can only be counted."""
    reply_ids = {call.reply_id for call in among if call.reply_id}
    times = Counter(call.at for call in among) | Counter(other_times)
    missing = 0
    for call in wanted:
        if call.reply_id and reply_ids:
            if call.reply_id not in reply_ids:
                missing += 1
        elif times[call.at]:
            times[call.at] -= 1
        else:
            missing += 1
    return missing


def loses_messages(old: Sequence[ModelCall], new: Sequence[ModelCall]) -> bool:
    """As when spans come without the file of their log events."""
    bare = {call.at for call in new} - {call.at for call in new if call.has_messages}
    return any(call.has_messages and call.at in bare for call in old)
