"""Dropping transcripts and forgetting runs, in any database. A backend's `erase` calls these, then clears its files."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from ...runs.records import trace_key
from .. import tables
from .folding import by_stored_size, fold_batch

if TYPE_CHECKING:
    from ..backends.protocol import Session

# A judge's call is stored as a replay with no outcome, and its prompt holds the transcript of the run that it is about.
WHOLE_JUDGE_CALLS = """
    FROM runs WHERE origin = 'replay' AND name = 'judge' AND outcome IS NULL AND replay_of IS NOT NULL
     AND has_transcript AND run_id NOT IN (SELECT run_id FROM open_runs)"""


def with_judge_calls(session: "Session", run_ids: Collection[str]) -> list[str]:
    """All that must be pruned for these runs' transcripts to go."""
    query = f"SELECT run_id {WHOLE_JUDGE_CALLS} AND replay_of {tables.AMONG}"
    calls = [run_id for (run_id,) in session.rows(query, [tables.listed(run_ids)])]
    return sorted({*run_ids, *calls})


def drop_transcripts(session: "Session", run_ids: Collection[str]) -> None:
    stored = sorted(run_id for (run_id,) in session.rows_of("run_rows", "run_id", run_ids))
    for batch in by_stored_size(session, stored):
        fold_batch(session, {run_id: [] for run_id in batch}, drop_transcripts=True)
        received = session.rows_of("events", "run_id", _trace_keys(session, batch))
        session.discard({key for (key,) in received})


def forget(session: "Session", run_ids: Collection[str]) -> None:
    session.discard({*run_ids, *_trace_keys(session, run_ids)})


def with_dependants(session: "Session", run_ids: Collection[str]) -> list[str]:
    """These runs, and all that hold their text: their sub-runs, their replays, and replays that borrowed from them."""
    query = f"""
        SELECT run_id FROM runs WHERE parent_id {tables.AMONG} OR replay_of {tables.AMONG}
        UNION ALL SELECT run_id FROM tool_calls WHERE lender_id {tables.AMONG}"""
    reached = set(run_ids)
    newest = set(run_ids)
    while newest:
        found = session.rows(query, [tables.listed(newest)] * 3)
        newest = {run_id for (run_id,) in found} - reached
        reached |= newest
    return sorted(reached)


def drop_stray_spans(session: "Session", before: int) -> None:
    """Received traces that ended before then and hold no model call, such as a service's HTTP requests."""
    query = f"""
        SELECT run_id FROM events WHERE starts_with(run_id, '{trace_key("")}')
           AND run_id NOT IN (SELECT '{trace_key("")}' || trace_id FROM run_rows WHERE trace_id IS NOT NULL)
        GROUP BY run_id HAVING max(TRY_CAST(regexp_extract(body, '"end_ns":(\\d+)', 1) AS UBIGINT)) < ?"""
    session.delete_contents([key for (key,) in session.rows(query, [before * 1000])])


def _trace_keys(session: "Session", run_ids: Collection[str]) -> set[str]:
    """Where the spans that `serve` received of these runs are kept."""
    return {trace_key(trace) for (trace,) in session.rows_of("run_rows", "trace_id", run_ids) if trace}
