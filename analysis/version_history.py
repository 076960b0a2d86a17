"""Each agent's versions of its tools and prompt: when they ran, how often they failed, and what changed."""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import TYPE_CHECKING, Literal, Unpack

from ..runs.versions.differences import prompt_changes, shared_agents, tool_changes
from ..runs.versions.setup import Setup
from ..store import Conditions, Selection, Store
from ..store.backends.protocol import Session, as_objects
from ..store.store import Selector, StoreLike
from ..wire.jsontext import Json
from .coverage import LABEL_FAILURES, verdicts_on

if TYPE_CHECKING:
    from pandas import DataFrame

Kind = Literal["tools", "prompt"]
KINDS: tuple[Kind, ...] = ("tools", "prompt")
NEWEST_COMPARED = 20  # of each name and kind, since a comparison reads two transcripts
_COLUMNS = "name kind version first_seen last_seen runs unchecked failed failure_rate example previous changes"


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
        coverage = _coverage(session, selection, kind)
    for row in rows:
        counts = coverage[row["name"], row["version"]]
        rate = _failure_rate(row["ended"], row["failed"], counts)
        row.update(kind=kind, unchecked=counts["unchecked"], failure_rate=rate, previous=None, changes=None)
    return [{column: row[column] for column in _COLUMNS.split()} for row in rows]


def _coverage(
    session: Session, selection: Selection, kind: Kind
) -> defaultdict[tuple[str | None, str | None], Counter[str]]:
    """For each name and version, its runs with no failure but a label's: `passed`, `failed` or `unchecked`.

    A run is checked if it has a verdict of every label that fails a run of its name.
    """
    counts: defaultdict[tuple[str | None, str | None], Counter[str]] = defaultdict(Counter)
    verdicts = verdicts_on(session, selection)
    if not verdicts:
        return counts
    selected, parameters = selection.query(session, f"run_id, name, {kind}_version, status, failure, steps")
    query = f"""
        SELECT run_id, name, {kind}_version, status FROM ({selected})
        WHERE steps > 0 AND (status IN ('ok', 'unknown') OR failure IN {LABEL_FAILURES})"""
    rows = session.rows(query, parameters)
    required: defaultdict[str | None, set[str]] = defaultdict(set)
    for run_id, name, _, status in rows:
        if status == "failed":
            required[name] |= verdicts[run_id].failed
    for run_id, name, version, status in rows:
        if required[name] <= verdicts[run_id].given:
            counts[name, version]["failed" if status == "failed" else "passed"] += 1
        else:
            counts[name, version]["unchecked"] += 1
    return counts


def _failure_rate(ended: int, failed: int, counts: Counter[str]) -> float | None:
    """Errors and marks count among all ended runs. The rest are taken to fail as often as those that were checked."""
    if not counts["unchecked"]:
        return failed / ended if ended else None
    checked = counts["passed"] + counts["failed"]
    if not checked:
        return None
    failed_otherwise = ended - counts.total()
    return (failed_otherwise + counts.total() * counts["failed"] / checked) / ended


def _add_changes(store: Store, histories: list[list[Json]]) -> None:
    compared = [history[-NEWEST_COMPARED - 1 :] for history in histories if len(history) > 1]
    examples = {row["example"] for history in compared for row in history if row["example"]}
    setups: dict[str, Setup] = {run.run_id: run.setup for run in store.load_all(sorted(examples))}
    for history in histories:
        for place, (earlier, row) in enumerate(pairwise(history), 1):
            row["previous"] = earlier["version"]
            before, after = setups.get(earlier["example"]), setups.get(row["example"])
            if before is None or after is None:
                continue
            if row["kind"] == "tools":
                # Runs take different paths, so the newest version that reached the same agents is the one before.
                known = [one for one in reversed(history[:place]) if one["example"] in setups]
                shared = [len(shared_agents(setups[one["example"]], after)) for one in known]
                nearest = known[shared.index(max(shared))]
                row["previous"] = nearest["version"]
                row["changes"] = tool_changes(setups[nearest["example"]], after)
            else:
                row["changes"] = prompt_changes(before.prompt, after.prompt)
