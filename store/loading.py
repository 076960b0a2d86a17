"""Stored runs, made whole again."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

from ..runs.labels import labels_in_force
from ..runs.records import Label, LabelEvent, Unlabelled
from ..runs.run import Run
from ..runs.steps import Step
from . import tables
from .backends.protocol import Backend, Session
from .contents import Contents
from .garbage import collector_paused
from .ingest.folding import by_stored_size

_ANSWERED_BY = f"""
    SELECT response_id, epoch_us(started_at), run_id, step FROM steps
    WHERE response_id {tables.AMONG} AND started_at IS NOT NULL ORDER BY started_at DESC"""


@collector_paused()
def read_whole(session: Session, run_ids: list[str]) -> dict[str, Contents]:
    """Each run's records, with those that are held outside the database. A run that has none is left out."""
    found = session.read_contents(run_ids)
    for run_id, records in session.read_held(run_ids).items():
        found[run_id].add(records)
    return {run_id: found[run_id] for run_id in run_ids if found[run_id].events}


@collector_paused()
def load_runs(session: Session, run_ids: list[str]) -> list[Run]:
    runs = [stored.run(run_id) for run_id, stored in read_whole(session, run_ids).items()]
    _link_to_earlier_runs(session, runs)
    return runs


def read_in_batches(database: Backend, run_ids: Sequence[str]) -> Iterator[dict[str, Contents]]:
    """In the order given. Batches go by size, since each read has a fixed cost and one run can hold a hundred megabytes.

    The database is closed while the caller has one.
    """
    if not run_ids:
        return
    with database.reading() as session:
        first, *later = by_stored_size(session, run_ids)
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
        if not any(map(_awaited_reply, run.steps)):
            yield run
            continue
        rest = [run, *runs]  # so that the database is opened only once more
        with database.reading() as session:
            _link_to_earlier_runs(session, rest)
        yield from rest


def take_scan_labels(stored: Contents) -> list[Label]:
    """Takes what checks and models have said out of a run's records, and gives those of their labels that are in force."""
    scanned = [
        text
        for text, event in stored.events.items()
        if isinstance(event, Label | Unlabelled) and event.given_by in ("check", "model")
    ]
    return labels_in_force([cast(LabelEvent, stored.events.pop(text)) for text in scanned])


def _link_to_earlier_runs(session: Session, runs: list[Run]) -> None:
    """A history that the provider holds may have begun in an earlier run."""
    loaded = {run.run_id: run for run in runs}
    unlinked = [step for run in runs for step in run.steps if step.follows is None]
    seen = set(unlinked)
    while places := _places_of_awaited_replies(session, unlinked):
        if absent := sorted({run_id for run_id, _ in places.values()} - loaded.keys()):
            loaded |= {key: stored.run(key) for key, stored in read_whole(session, absent).items()}
        unlinked = []
        for step, (run_id, number) in places.items():
            earlier = loaded.get(run_id)
            if earlier is None or not earlier.steps:
                continue
            first = earlier.branch(number)[0]
            step.continues = None if first is step else earlier.step(number)
            if first not in seen:
                seen.add(first)
                unlinked.append(first)


def _awaited_reply(step: Step) -> str | None:
    """The id of the reply that it goes on from, if no step of its own run had that."""
    return None if step.follows else step.dialect.continues(step.opening_request)


def _places_of_awaited_replies(session: Session, steps: list[Step]) -> dict[Step, tuple[str, int]]:
    """The run and the step of each. Where ids repeat, the last one before it counts."""
    awaited = {step: reply_id for step in steps if (reply_id := _awaited_reply(step))}
    replies: dict[str, list[tuple[int, str, int]]] = defaultdict(list)
    for reply_id, *place in session.rows(_ANSWERED_BY, [tables.listed(set(awaited.values()))]) if awaited else ():
        replies[reply_id].append(tuple(place))
    places = {}
    for step, reply_id in awaited.items():
        for started_at, run_id, number in replies[reply_id]:
            if step.started_at is not None and started_at <= step.started_at:
                places[step] = run_id, number
                break
    return places
