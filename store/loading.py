"""Stored runs, made whole again."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

from ..runs.labels import labels_in_force
from ..runs.records import Label, LabelEvent, Unlabelled
from ..runs.run import Run
from .backends.protocol import Backend, Session
from .contents import Contents
from .garbage import collector_paused
from .held_histories import awaited_reply, link_to_earlier_runs
from .ingest.folding import by_stored_size

# DuckDB decompresses 2,048 texts at a time. Where those are screenshots, a smaller batch would read them again and again.
READ_BYTES = 64 * 2**20


@collector_paused()
def read_whole(session: Session, run_ids: list[str]) -> dict[str, Contents]:
    """Each run's records, with those that are held outside the database. A run that has none is left out."""
    found = session.read_contents(run_ids)
    for run_id, records in session.read_held(run_ids).items():
        found[run_id].add(records)
    return {run_id: found[run_id] for run_id in run_ids if found[run_id].events}


@collector_paused()
def load_runs(session: Session, run_ids: list[str]) -> list[Run]:
    runs = _assembled(session, run_ids)
    _link(session, runs)
    return runs


def read_in_batches(database: Backend, run_ids: Sequence[str]) -> Iterator[dict[str, Contents]]:
    """In the order given. Batches go by size, since each read has a fixed cost and one run can hold a hundred megabytes.

    The database is closed while the caller has one.
    """
    if not run_ids:
        return
    with database.reading() as session:
        first, *later = by_stored_size(session, run_ids, READ_BYTES)
        found = read_whole(session, first)
    yield found
    for batch in later:
        with database.reading() as session:
            found = read_whole(session, batch)
        yield found


def one_at_a_time(database: Backend, found: dict[str, Contents]) -> Iterator[Run]:
    """Puts each run together only when it is wanted, so that the garbage collector never looks through many.

    It empties `found`.
    """
    runs = (found.pop(run_id).run(run_id) for run_id in list(found))
    for run in runs:
        if not any(map(awaited_reply, run.steps)):
            yield run
            continue
        rest = [run, *runs]  # so that the database is opened only once more
        with database.reading() as session:
            _link(session, rest)
        yield from rest


def take_scan_labels(stored: Contents) -> list[Label]:
    """Takes what checks and models have said out of a run's records, and gives those of their labels that are in force."""
    scanned = [
        text
        for text, event in stored.events.items()
        if isinstance(event, Label | Unlabelled) and event.given_by in ("check", "model")
    ]
    return labels_in_force([cast(LabelEvent, stored.events.pop(text)) for text in scanned])


def _assembled(session: Session, run_ids: list[str]) -> list[Run]:
    return [stored.run(run_id) for run_id, stored in read_whole(session, run_ids).items()]


@collector_paused()
def _link(session: Session, runs: list[Run]) -> None:
    link_to_earlier_runs(session, runs, partial(_assembled, session))
