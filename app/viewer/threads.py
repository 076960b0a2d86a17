"""A conversation's runs as one thread."""

from typing import NamedTuple

from starlette.datastructures import QueryParams
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...runs.run import Run
from ...store import Store, tables
from ...wire.errors import NotFound
from ...wire.jsontext import Json
from .editing import whole_number
from .rendering import link, page
from .routing import route
from .sub_runs import place_sub_runs
from .transcript import CallLinks, Transcript, figures_of, transcript_of

_PAGE = 20


class Turn(NamedTuple):
    number: int
    run: Run
    summary: Json
    step_rows: dict[int, Json]
    transcript: Transcript
    last_sub_runs: list[Json]


class Neighbours(NamedTuple):
    """A run's place in its conversation."""

    number: int
    total: int
    earlier: str | None
    later: str | None
    address: str  # of its place in the thread


class Threads:
    def __init__(self, store: Store) -> None:
        self._store = store

    def routes(self) -> list[Route]:
        return [route("GET", "/conversation", self.conversation)]

    def conversation(self, query: QueryParams) -> Response:
        name, number = query.get("id", ""), whole_number("The page", query.get("page")) or 1
        start = (number - 1) * _PAGE
        with self._store.database.reading():
            if not (run_ids := turns_of(self._store, name)):
                raise NotFound(f"There is no conversation {name!r} in this store.")
            if start >= len(run_ids):
                return RedirectResponse(link("/conversation", id=name), 303)
            turns = self._read(run_ids[start : start + _PAGE], start)
            shown = {"turns": turns, "total": len(run_ids), "revision": self._store.revision()}
        return page("conversation.html", name=name, number=number, whole=query.getlist("whole"), **shown)

    def _read(self, run_ids: list[str], start: int) -> list[Turn]:
        runs = {run.run_id: run for run in self._store.load_all(run_ids)}
        query = f"FROM runs WHERE parent_id {tables.AMONG} AND origin <> 'replay' ORDER BY run_id"
        sub_runs = self._store.portable_query(query, [tables.listed(run_ids)])
        links, turns, last_system = CallLinks(), [], None
        for number, run_id in enumerate(run_ids, start + 1):
            run = runs[run_id]
            history_at = f"/runs/{run_id}" if turns else ""
            transcript = transcript_of(run, f"turn-{number}-", links, history_at)
            for chapter in transcript.chapters:
                # The thread has shown these already.
                if turns:
                    chapter.history = []
                system = [entry.text for block in chapter.system for entry in block.entries]
                if system == last_system:
                    chapter.system = []
                last_system = system or last_system
            unplaced = place_sub_runs(transcript, run, [row for row in sub_runs if row["parent_id"] == run_id])
            turns.append(Turn(number, run, *figures_of(run), transcript, unplaced))
        return turns


def turns_of(store: Store, conversation: str) -> list[str]:
    """Oldest first. A sub-run has its parent's conversation, and is no turn of it."""
    query = """SELECT run_id, parent_id, steps FROM runs WHERE conversation_id = ? AND origin <> 'replay'
               ORDER BY coalesce(started_at, updated_at), run_id"""
    rows = store.portable_query(query, [conversation])
    # A run with no steps of its own only groups its sub-runs, which are then the turns.
    speaking = {row["run_id"] for row in rows if row["steps"]}
    parents = {row["parent_id"] for row in rows}
    return [
        row["run_id"]
        for row in rows
        if row["parent_id"] not in speaking and (row["steps"] or row["run_id"] not in parents)
    ]


def neighbours_of(store: Store, run: Run) -> Neighbours | None:
    run_ids = turns_of(store, run.conversation_id) if run.conversation_id else []
    if len(run_ids) < 2 or run.run_id not in run_ids:
        return None
    index = run_ids.index(run.run_id)
    address = link("/conversation", id=run.conversation_id, page=index // _PAGE + 1 if index >= _PAGE else None)
    return Neighbours(
        number=index + 1,
        total=len(run_ids),
        earlier=run_ids[index - 1] if index else None,
        later=run_ids[index + 1] if index + 1 < len(run_ids) else None,
        address=f"{address}#turn-{index + 1}",
    )
