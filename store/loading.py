"""Stored runs, made whole again."""

from collections import defaultdict
from collections.abc import Iterator

from ..runs.labels import labels_in_force
from ..runs.records import Label, Unlabelled
from ..runs.run import Run
from ..runs.steps import Step
from . import tables
from .backends.protocol import Backend, Session
from .contents import Contents
from .garbage import collector_paused

_ANSWERED_BY = f"""
    SELECT response_id, epoch_us(started_at), run_id, step FROM steps
    WHERE response_id {tables.AMONG} AND started_at IS NOT NULL ORDER BY started_at DESC"""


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


def load_each(database: Backend, run_ids: list[str]) -> Iterator[Run]:
    """As `load_runs`, but a run is put together only when it is wanted, and with the database closed.

    That is quicker than making them all, which the garbage collector would then look through.
    """
    with database.reading() as session, collector_paused():
        found = read_whole(session, run_ids)
    runs = (found.pop(run_id).run(run_id) for run_id in list(found))
    for run in runs:
        if not any(map(_awaited_reply, run.steps)):
            yield run
            continue
        rest = [run, *runs]  # so that the database is opened only once more
        with database.reading() as session:
            _link_to_earlier_runs(session, rest)
        yield from rest


@collector_paused()
def load_unscanned(session: Session, run_ids: list[str]) -> list[tuple[Run, list[Label]]]:
    """Each run as it would be with no label from a check or a model, and those labels apart."""
    loaded = []
    for run_id, stored in read_whole(session, run_ids).items():
        scanned = {
            text: event
            for text, event in stored.events.items()
            if isinstance(event, Label | Unlabelled) and event.given_by in ("check", "model")
        }
        others = {text: event for text, event in stored.events.items() if text not in scanned}
        loaded.append((Contents(others, stored.pieces).run(run_id), labels_in_force(scanned.values())))
    _link_to_earlier_runs(session, [run for run, _ in loaded])
    return loaded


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
