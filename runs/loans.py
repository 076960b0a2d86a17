"""Text that runs share is written once: a chat's history, and a prompt or tools that many runs send.

A *loan* is a numbered list of pieces under a random key. A record that carries a shared piece puts it into the loan,
and later records of the same writer name its number instead (`tracer/journal/lending.py`). The fold gives each run its
own pieces back (`store/ingest/loans.py`).

The store keeps a loan apart from every run, encrypted, and never keeps its key. So erasing a run leaves no readable
text and takes nothing from a later run. If a loan lacks a piece all the same, because a record was lost, the store
asks the writer to lend again. The piece then comes under the same key and number, which mends the runs that lacked it.
"""

import secrets
from collections.abc import Mapping
from hashlib import sha256

from .pieces import extended, spans
from .records import Lent, Loan, Received, Record, Sent

# A writer does not come back to a loan that it has not used for this long.
LOAN_SECONDS = 3600
_TAG_LENGTH = 8


def tag_of_writer(writer: str) -> str:
    """How each of a writer's keys begins, by which the store knows whose loans it can let go."""
    return sha256(writer.encode()).hexdigest()[:_TAG_LENGTH]


def tag_of_key(key: str) -> str:
    return key[:_TAG_LENGTH]


def new_key(writer: str) -> str:
    return tag_of_writer(writer) + secrets.token_urlsafe(16)


def loan_of(key: str, places: Mapping[int, int], at: float) -> Loan:
    """`places` gives, for pieces of the loan, their numbers in the run. `at` is in seconds since 1970."""
    own, shared = extended([], list(places.values())), extended([], list(places))
    return Loan(key, own, shared, hour=int(at // 3600))


def places_in(loan: Loan) -> dict[int, int]:
    shared = (number for span in spans(loan.shared) for number in span)
    own = (number for span in spans(loan.own) for number in span)
    return dict(zip(shared, own, strict=False))


def lent_in(record: Record) -> Record | None:
    """What a request or a reply put into loans, as a record of its own."""
    event = record.event
    if not isinstance(event, Sent | Received):
        return None
    named = (own for loan in event.loans for own in places_in(loan).values())
    pieces = {own: record.pieces[own] for own in named if own in record.pieces}
    return Record(Lent(run=event.run, loans=event.loans), pieces) if pieces else None
