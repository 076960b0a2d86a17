"""Giving each run the pieces that its records only named. `runs/loans.py` describes loans.

A loan is stored as contents under a name of its own, and is only ever added to. Each of its events is a sealed box that
holds pieces, or the runs that asked for pieces which had not come. Any record that names the loan brings the key, so
records can come in any order, twice, or to several folds at once.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import msgspec

from ...runs.loans import LOAN_SECONDS, places_in, tag_of_key, tag_of_writer
from ...runs.records import (
    Event,
    Lent,
    Loan,
    LoanUsed,
    Received,
    Record,
    Sealed,
    Sent,
    event_text,
    now,
    without_fields,
)
from ...tracer.never_raise import report_once
from ..contents import ByRun, Contents
from ..validation import read_stored
from . import sealing

if TYPE_CHECKING:
    from ..backends.protocol import Session

_RUNS_AT_ONCE = 250
_PART_BYTES = 16 * 2**20
LOAN = "loan-"  # how the name of each loan begins
_USES = "loans-"
_HOUR = 3600 * 10**6
_IDLE = LOAN_SECONDS * 10**6  # after this long without a use, a writer has left a loan
_MARGIN = _HOUR // 6  # for what a local writer wrote while the fold ran
# Another machine's records can wait in its spool, as after a refusal, while later ones arrive.
_DAYS_KEPT_FOR_SENDERS = 7
_KEPT_FOR_SENDERS = _DAYS_KEPT_FOR_SENDERS * 24 * _HOUR


class _Request(msgspec.Struct, frozen=True):
    """A record that came before pieces which it names."""

    event: bytes
    places: tuple[tuple[int, int], ...]  # each piece's number in the loan, and in the run


class _Box(msgspec.Struct):
    pieces: dict[int, bytes] = {}
    requests: list[_Request] = []


_read_box = msgspec.msgpack.Decoder(_Box).decode


class _OpenLoan:
    """What is known of a loan while its key is at hand."""

    def __init__(self, key: str) -> None:
        self.key, self.name = key, LOAN + sealing.name_of(key)
        self.pieces: dict[int, bytes] = {}
        self.missed: set[int] = set()  # the pieces that records have just asked for
        self._requests: dict[_Request, None] = {}
        self._arrived: set[int] = set()
        self._opened: set[str] = set()
        self._new = _Box()

    def read(self, stored: Contents) -> None:
        for event in stored.events.values():
            if not isinstance(event, Sealed) or event.text in self._opened:
                continue
            self._opened.add(event.text)
            try:
                box = _read_box(sealing.unseal(self.key, event.text))
            except ValueError as error:
                report_once(self.name, f"some text that runs share cannot be read, and they will lack it: {error}")
                continue
            self.pieces.update(box.pieces)
            self._requests.update(dict.fromkeys(box.requests))

    def put(self, number: int, text: bytes) -> None:
        self._arrived.add(number)
        if number not in self.pieces:
            self.pieces[number] = self._new.pieces[number] = text

    def ask(self, event: Event, places: dict[int, int]) -> None:
        """Leaves word for whoever brings the pieces that are missing."""
        missing = tuple((shared, own) for shared, own in places.items() if shared not in self.pieces)
        if not missing:
            return
        self.missed.update(shared for shared, _ in missing)
        if isinstance(event, Sent) and event.at and event.at < now() - _KEPT_FOR_SENDERS + _IDLE:
            report_once(
                (expire, tag_of_key(self.key)),
                f"run {event.run} arrived after the text that it shares with earlier runs had expired, and lacks it. "
                f"Such text is kept for {_DAYS_KEPT_FOR_SENDERS} days. Other late runs of its sender may lack some too.",
            )
        request = _Request(event_text(_without_loans(event)), missing)
        if request not in self._requests:
            self._requests[request] = None
            self._new.requests.append(request)

    def sealed_news(self) -> list[Record]:
        if not self._new.pieces and not self._new.requests:
            return []
        text = sealing.seal(self.key, msgspec.msgpack.encode(self._new))
        self._opened.add(text)
        return [Record(Sealed(run=self.name, text=text))]

    def fetch(self, places: Iterable[tuple[int, int]]) -> dict[int, bytes]:
        return {own: self.pieces[shared] for shared, own in places if shared in self.pieces}

    def answers(self) -> Iterator[Record]:
        """Each record that asked for what has just arrived, again. A repeat answers too, since a fold can be killed."""
        for request in self._requests:
            if any(shared in self._arrived for shared, _ in request.places):
                yield Record(read_stored(request.event), self.fetch(request.places))


def resolve(session: "Session", by_run: ByRun, missed: dict[str, set[int]]) -> Iterator[ByRun]:
    """The same records with no loans and all their pieces, and those that had waited for them.

    They come in parts, since a few bytes of a journal can stand for a long history. The records of runs that were
    forgotten must come through here too: later runs count on what they lend. `missed` is given the pieces that
    these records name and that have not come, by their loan's key.
    """
    part: ByRun = {}
    size = 0
    run_ids = list(by_run)
    for start in range(0, len(run_ids), _RUNS_AT_ONCE):
        group = {run_id: by_run[run_id] for run_id in run_ids[start : start + _RUNS_AT_ONCE]}
        for run_id, records in _resolved(session, group, missed):
            part.setdefault(run_id, []).extend(records)
            size += sum(len(text) for record in records for text in record.pieces.values())
            if size >= _PART_BYTES:
                yield part
                part, size = {}, 0
    if part:
        yield part


def _resolved(session: "Session", by_run: ByRun, missed: dict[str, set[int]]) -> Iterator[tuple[str, list[Record]]]:
    loans = _settle(session, [record for records in by_run.values() for record in records if _loans_of(record.event)])
    for run_id, records in by_run.items():
        own = [_whole(record, loans) for record in records if not isinstance(record.event, Lent)]
        if own or not records:  # a run with no records is asked for to derive it again
            yield run_id, own
    for loan in loans.values():
        missed[loan.key] = loan.missed.union(missed.get(loan.key, ())).difference(loan.pieces)
        for record in loan.answers():
            yield record.event.run, [record]


def _settle(session: "Session", records: list[Record]) -> dict[str, _OpenLoan]:
    """Stores what these records lend and what they lack. Gives their loans, by key."""
    uses = [(record, loan, places_in(loan)) for record in records for loan in _loans_of(record.event)]
    keys = {loan.key for _, loan, _ in uses}
    loans = {key: _OpenLoan(key) for key in sorted(keys)}
    if not loans:
        return loans
    notes = _notes_of_use([loan for _, loan, _ in uses], loans)
    stored = _read_into(session, loans.values(), also=notes)
    for record, loan, places in uses:
        for shared, own in places.items():
            if own in record.pieces:
                loans[loan.key].put(shared, record.pieces[own])
    for record, loan, places in uses:
        is_part_of_run = not isinstance(record.event, Lent)
        if is_part_of_run:
            loans[loan.key].ask(record.event, places)

    added: dict[str, Contents] = {}
    changed: list[_OpenLoan] = []
    for loan in loans.values():
        if news := loan.sealed_news():
            added[loan.name] = Contents().add(news)
            changed.append(loan)
    for key, used in notes.items():
        noted = {event.loan for event in stored[key].events.values() if isinstance(event, LoanUsed)}
        if unnoted := sorted(used - noted):
            added[key] = Contents().add(Record(LoanUsed(run=key, loan=name, at=now())) for name in unnoted)
    if added:
        session.write_contents(added)
    if changed:  # of two folds at once, one that asks and one that brings, at least one then sees the other
        _read_into(session, changed)
    return loans


def _read_into(session: "Session", loans: Collection[_OpenLoan], also: Iterable[str] = ()) -> Mapping[str, Contents]:
    stored = session.read_contents([*(loan.name for loan in loans), *also])
    for loan in loans:
        loan.read(stored[loan.name])
    return stored


def _notes_of_use(used: list[Loan], loans: dict[str, _OpenLoan]) -> dict[str, set[str]]:
    """The names of the loans, under a key for their writer and the hour."""
    notes: dict[str, set[str]] = defaultdict(set)
    for loan in used:
        tag = tag_of_key(loan.key)
        notes[f"{_USES}{tag}-{loan.hour}"].add(loans[loan.key].name)
    return notes


def _whole(record: Record, loans: dict[str, _OpenLoan]) -> Record:
    if not _loans_of(record.event):
        return record
    pieces: dict[int, bytes] = {}
    for loan in _loans_of(record.event):
        pieces.update(loans[loan.key].fetch(places_in(loan).items()))
    return Record(_without_loans(record.event), pieces | record.pieces)


def _loans_of(event: Event) -> list[Loan]:
    return event.loans if isinstance(event, Sent | Received | Lent) else []


def _without_loans(event: Event) -> Event:
    return without_fields(event, "loans")


def expire(session: "Session", local_writers: Collection[str] = (), alive: Collection[str] = ()) -> int:
    """Deletes the loans that no record can name any more, and gives their size.

    All that `local_writers` had written is folded. They read the store's own clock, and no other writer's is trusted.
    """
    hours: dict[str, dict[str, int]] = defaultdict(dict)
    for (key,) in session.rows(f"SELECT DISTINCT run_id FROM events WHERE starts_with(run_id, '{_USES}')"):
        tag, _, hour = key.removeprefix(_USES).rpartition("-")
        hours[tag][key] = int(hour)
    local = {tag_of_writer(writer): writer for writer in local_writers}
    size = 0
    for tag, keys in hours.items():
        if tag not in local:
            over = {key for key, hour in keys.items() if _was_heard_long_ago(session, key, hour)}
        elif local[tag] in alive:
            over = {key for key, hour in keys.items() if (hour + 1) * _HOUR + _IDLE + _MARGIN < now()}
        else:
            over = set(keys)
        if over:
            in_use = {use.loan for use in _uses(session, keys.keys() - over)}
            unused = {use.loan for use in _uses(session, over)} - in_use
            size += sum(length for (length,) in session.rows_of("events", "length(body)", unused))
            session.delete_contents(unused)
            session.delete_contents(over)  # last, since they are how the loans are found
    return size


def _was_heard_long_ago(session: "Session", key: str, hour: int) -> bool:
    long_ago = now() - _KEPT_FOR_SENDERS
    if long_ago < hour * _HOUR <= now():  # most are, and need not be read
        return False
    return all(use.at < long_ago for use in _uses(session, [key]))


def _uses(session: "Session", keys: Collection[str]) -> list[LoanUsed]:
    events = (event for stored in session.read_contents(keys).values() for event in stored.events.values())
    return [event for event in events if isinstance(event, LoanUsed)]
