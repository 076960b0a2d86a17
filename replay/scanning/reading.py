"""The runs that a scan's checks are given."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ...runs.records import Label
from ...runs.run import Run
from ...store import Store, loading, tables
from ...wire.errors import RunbackError, unknown
from ..spec import Checks

_RUNS_SEARCHED_FOR_A_TOOL = 1000
_NAMES_LISTED = 20


class Subject(NamedTuple):
    run: Run  # without what checks and models have said of it, so that no scan depends on an earlier one
    original: Run | None
    earlier: dict[str, Label]  # the labels that this scan gave it before, by their `given_by`

    @property
    def standing(self) -> Label | None:
        """The earlier label that counts."""
        return self.earlier.get("check") or self.earlier.get("model")


def subjects(store: Store, run_ids: Sequence[str], name: str, *, with_originals: bool = False) -> Iterator[Subject]:
    """The store is closed while the caller has them, so a slow check holds up nobody."""
    for found in loading.read_in_batches(store.database, run_ids):
        labels = {run_id: loading.take_scan_labels(stored) for run_id, stored in found.items()}
        originals = _originals(store, found) if with_originals else {}
        for run in loading.one_at_a_time(store.database, found):
            earlier = {label.given_by: label for label in labels[run.run_id] if label.name == name}
            yield Subject(run, originals.get(run.replay_of or ""), earlier)


def _originals(store: Store, run_ids: Collection[str]) -> dict[str, Run]:
    """The runs that these are replays of, where they still have their transcripts."""
    with store.database.reading() as session:
        wanted = {original for (original,) in session.rows_of("run_rows", "replay_of", run_ids) if original}
        return {run.run_id: run for run in loading.load_runs(session, sorted(wanted)) if not run.figures}


def check_run_name(store: Store, name: str | None) -> None:
    """A mistyped name would look like a quiet hour, every hour."""
    if name is None or store.portable_query("SELECT run_id FROM runs WHERE name = ? LIMIT 1", [name]):
        return
    query = "SELECT name FROM runs WHERE origin <> 'replay' GROUP BY name ORDER BY count(*) DESC, name"
    rows = store.portable_query(query)
    if not rows:
        return
    names = [repr(row["name"]) for row in rows if row["name"]]
    if len(names) > _NAMES_LISTED:
        names[_NAMES_LISTED:] = [f"and {len(names) - _NAMES_LISTED:,} more"]
    known = f"The runs' names are: {', '.join(names)}." if names else "No run has a name."
    raise RunbackError(f"No stored run is named {name!r}. {known}")


def check_tool_names(store: Store, checks: Checks, run_ids: Sequence[str]) -> None:
    """A mistyped tool would fail every run, or pass every one."""
    named = {pattern.tool for pattern in (*checks.expect_call, *checks.forbid_call)} | set(checks.writes)
    if not named:
        return
    query = f"SELECT DISTINCT name FROM tool_calls WHERE name {tables.AMONG}"
    missing = named - {row["name"] for row in store.portable_query(query, [tables.listed(named)])}
    offered: set[str] = set()
    newest = sorted(run_ids, reverse=True)[:_RUNS_SEARCHED_FOR_A_TOOL] if missing else []
    for run, _, _ in subjects(store, newest, name=""):
        offered.update(*(step.toolset.names for step in run.steps))
        if missing <= offered:
            return
    if offered:  # some imported runs do not say which tools they had
        raise unknown("tool", min(missing - offered), offered)
