"""Linking steps to the earlier runs whose history the provider held for them."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ..runs.run import Run
from ..runs.steps import Step
from . import tables
from .backends.protocol import Session

_ANSWERED_BY = f"""
    SELECT response_id, epoch_us(started_at), run_id, step FROM steps
    WHERE response_id {tables.AMONG} AND started_at IS NOT NULL ORDER BY started_at DESC"""
_LINKS_BEFORE = """
    SELECT response_id, continues FROM step_rows
    WHERE continues IS NOT NULL AND started_at <= make_timestamp(?) ORDER BY started_at DESC LIMIT {limit}"""
_FIRST_LINKS_READ, _MOST_LINKS_READ = 8, 2**17
_MOST_GUESSED = 5000  # ClickHouse limits a query's length


class _Reply(NamedTuple):
    started_at: int
    run_id: str
    step: int


def awaited_reply(step: Step) -> str | None:
    """The id of the reply that it goes on from, if no step of its own run had that."""
    return None if step.follows else step.continued_reply


def link_to_earlier_runs(session: Session, runs: list[Run], load: Callable[[list[str]], list[Run]]) -> None:
    loaded: dict[str, Run | None] = {run.run_id: run for run in runs}
    replies = _Replies(session)
    unlinked = [step for run in runs for step in run.steps if awaited_reply(step)]
    seen = set(unlinked)
    while unlinked:
        likely = replies.look_up(unlinked)
        places = {step: place for step in unlinked if (place := replies.before(step))}
        if absent := sorted({*likely, *(place.run_id for place in places.values())} - loaded.keys()):
            loaded |= dict.fromkeys(absent) | {run.run_id: run for run in load(absent)}
        unlinked = []
        for step, place in places.items():
            earlier = loaded[place.run_id]
            if earlier is None or not earlier.steps:
                continue
            first = earlier.branch(place.step)[0]
            step.continues = None if first is step else earlier.step(place.step)
            if first not in seen and awaited_reply(first):
                seen.add(first)
                unlinked.append(first)


class _Replies:
    """The stored steps that had some replies. A chat has a run for each turn, so it also looks ahead, further each time."""

    def __init__(self, session: Session) -> None:
        self._session, self._links_read = session, _FIRST_LINKS_READ
        self._by_id: dict[str | None, list[_Reply]] = {}

    def look_up(self, steps: list[Step]) -> list[str]:
        """Finds the replies that these await. Gives the runs that will probably be wanted for those."""
        unknown = {reply_id for step in steps if (reply_id := awaited_reply(step)) and reply_id not in self._by_id}
        if not unknown:
            return []
        wanted = unknown | self._leading_to(unknown, max(step.started_at or 0 for step in steps))
        found: dict[str | None, list[_Reply]] = defaultdict(list)
        for reply_id, *place in self._session.rows(_ANSWERED_BY, [tables.listed(wanted)]):
            found[reply_id].append(_Reply(*place))
        self._by_id |= {reply_id: found[reply_id] for reply_id in wanted}
        return [places[0].run_id for places in found.values() if len(places) == 1]

    def before(self, step: Step) -> _Reply | None:
        """Where ids repeat, the last one before it counts."""
        replies = self._by_id[awaited_reply(step)]
        return next((reply for reply in replies if reply.started_at <= (step.started_at or -1)), None)

    def _leading_to(self, reply_ids: set[str], until: int) -> set[str]:
        """The replies before these in their histories, as far as the latest steps up to then tell."""
        links = dict(self._session.rows(_LINKS_BEFORE.format(limit=self._links_read), [until]))
        self._links_read = min(8 * self._links_read, _MOST_LINKS_READ)
        earlier: set[str] = set()
        for reply_id in reply_ids:
            while len(earlier) < _MOST_GUESSED and (reply_id := links.pop(reply_id, None)):
                earlier.add(reply_id)
        return earlier
