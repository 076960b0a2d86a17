"""Each agent's versions of its tools and prompt: when they ran, how often they failed, and what changed."""

from itertools import pairwise
from typing import TYPE_CHECKING, Literal, Unpack

from ..runs.versions.differences import prompt_changes, tool_changes
from ..runs.versions.setup import Setup
from ..store import Conditions, Selection, Store
from ..store.backends.protocol import as_objects
from ..store.store import Selector, StoreLike
from ..wire.jsontext import Json

if TYPE_CHECKING:
    from pandas import DataFrame

Kind = Literal["tools", "prompt"]
KINDS: tuple[Kind, ...] = ("tools", "prompt")
NEWEST_COMPARED = 20  # of each name and kind, since a comparison reads two transcripts
_COLUMNS = "name kind version first_seen last_seen runs failed failure_rate example previous changes"


def versions(selection: Selector = None, *, store: StoreLike = None, **conditions: Unpack[Conditions]) -> "DataFrame":
    """One row for each name and version of its tools or prompt, oldest first, with what changed from the one before."""
    from pandas import DataFrame

    return DataFrame(version_rows(Store(store), Selection.of(selection, **conditions)), columns=_COLUMNS.split())


def version_rows(store: Store, selection: Selection) -> list[Json]:
    histories: dict[tuple[str | None, Kind], list[Json]] = {}
    for kind in KINDS:
        for row in _counted(store, selection, kind):
            histories.setdefault((row["name"], kind), []).append(row)
    # A name that never had tools has no history of them. One that lost them has.
    kept = [history for history in histories.values() if any(row["version"] for row in history)]
    kept.sort(key=lambda history: history[0]["name"] or "")
    _add_changes(store, kept)
    return [row for history in kept for row in history]


def _counted(store: Store, selection: Selection, kind: Kind) -> list[Json]:
    with store.database.reading() as session:
        columns = f"run_id, name, status, steps, has_transcript, {kind}_version, started_at, updated_at"
        selected, parameters = selection.query(session, columns)
        query = f"""
            SELECT name, {kind}_version AS version,
                   min(coalesce(started_at, updated_at)) AS first_seen, max(coalesce(started_at, updated_at)) AS last_seen,
                   count(*) AS runs, count(*) FILTER (status = 'failed') AS failed,
                   count(*) FILTER (status <> 'running') AS ended,
                   max(CASE WHEN has_transcript THEN run_id END) AS example
            FROM ({selected}) WHERE steps > 0 GROUP BY name, {kind}_version ORDER BY first_seen, last_seen, version"""
        rows = as_objects(session.query(query, parameters))
    for row in rows:
        ended = row.pop("ended")
        row.update(kind=kind, failure_rate=row["failed"] / ended if ended else None, previous=None, changes=None)
    return [{column: row[column] for column in _COLUMNS.split()} for row in rows]


def _add_changes(store: Store, histories: list[list[Json]]) -> None:
    compared = [history[-NEWEST_COMPARED - 1 :] for history in histories if len(history) > 1]
    examples = {row["example"] for history in compared for row in history if row["example"]}
    setups: dict[str, Setup] = {run.run_id: run.setup for run in store.load_all(sorted(examples))}
    for history in histories:
        for earlier, row in pairwise(history):
            row["previous"] = earlier["version"]
            before, after = setups.get(earlier["example"]), setups.get(row["example"])
            if before is None or after is None:
                continue
            if row["kind"] == "tools":
                row["changes"] = tool_changes(before.tools, after.tools)
            else:
                row["changes"] = prompt_changes(before.prompt, after.prompt)
