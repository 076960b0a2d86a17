"""Stored runs, made whole again."""

from ..runs.labels import labels_in_force
from ..runs.records import Label, Unlabelled
from ..runs.run import Run
from .backends.protocol import Session
from .contents import Contents
from .garbage import collector_paused

_ANSWERED_BY = """
    SELECT run_id, step FROM steps WHERE response_id = ? AND started_at <= make_timestamp(?)
    ORDER BY started_at DESC LIMIT 1"""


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
    while unlinked:
        step = unlinked.pop()
        reply_id = step.dialect.continues(step.opening_request)
        found = session.rows(_ANSWERED_BY, [reply_id, step.started_at]) if reply_id else []
        if not found:
            continue
        [(run_id, number)] = found
        if run_id not in loaded:
            loaded |= {key: stored.run(key) for key, stored in read_whole(session, [run_id]).items()}
        earlier = loaded.get(run_id)
        if earlier is None or not earlier.steps:
            continue
        first = earlier.branch(number)[0]
        step.continues = None if first is step else earlier.step(number)
        if first not in seen:
            seen.add(first)
            unlinked.append(first)
