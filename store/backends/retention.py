"""Dropping transcripts, and forgetting runs."""

from collections.abc import Callable, Collection
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection

from ...runs.records import trace_key
from .. import tables
from .duckdb.fold import Fold

_RUNS_AT_ONCE = 500
# Shrinking writes the file anew, so it leaves room for a while.
_SHRINK_TO = 0.8


def drop_transcripts(connection: Connection, apply: Callable[..., None], run_ids: list[str]) -> None:
    """`apply` is that of the database's fold."""
    for start in range(0, len(run_ids), _RUNS_AT_ONCE):
        connection.begin()
        batch = {run_id: [] for run_id in run_ids[start : start + _RUNS_AT_ONCE]}
        apply(batch, drop_transcripts=True)
        _discard(
            connection, {key for (key,) in tables.rows_of(connection, "events", "run_id", _traces(connection, batch))}
        )
        connection.commit()


def least_wanted(connection: Connection, size: int, limit: int) -> list[str]:
    """The runs whose transcripts go to bring a file of `size` under `limit`: passing before failed, oldest first."""
    share = 1 - _SHRINK_TO * limit / size if size > limit else 0
    query = """
        SELECT run_id FROM run_rows WHERE has_transcript AND run_id NOT IN (SELECT run_id FROM open_runs)
        QUALIFY sum(stored_bytes) OVER (
            ORDER BY marked_step IS NOT NULL OR note IS NOT NULL OR failure IS NOT DISTINCT FROM 'marked',
                     status = 'failed', status = 'unknown', updated_at, run_id
        ) - stored_bytes < ? * sum(stored_bytes) OVER ()"""
    return [run_id for (run_id,) in connection.execute(query, [share]).fetchall()]


def shrink(connection: Connection, store: Path, size: int, limit: int) -> bool:
    """False if there was nothing left to drop."""
    run_ids = least_wanted(connection, size, limit)
    drop_transcripts(connection, Fold(connection, store).apply, run_ids)
    return bool(run_ids)


def with_dependants(connection: Connection, run_ids: Collection[str]) -> list[str]:
    """These runs, and all that hold their text: their sub-runs, their replays, and replays that borrowed from them."""
    query = f"""
        SELECT run_id FROM runs WHERE parent_id {tables.AMONG} OR replay_of {tables.AMONG}
        UNION ALL SELECT run_id FROM tool_calls WHERE lender_id {tables.AMONG}"""
    reached = newest = set(run_ids)
    while newest:
        newest = {run_id for (run_id,) in connection.execute(query, [tables.listed(newest)] * 3).fetchall()} - reached
        reached = reached | newest
    return sorted(reached)


def forget(connection: Connection, run_ids: Collection[str]) -> None:
    _discard(connection, {*run_ids, *_traces(connection, run_ids)})


def drop_stray_spans(connection: Connection, before: int) -> None:
    """Received traces that ended before then and hold no model call, such as a service's HTTP requests."""
    query = f"""
        SELECT run_id FROM events WHERE starts_with(run_id, '{trace_key("")}')
           AND run_id NOT IN (SELECT '{trace_key("")}' || trace_id FROM run_rows WHERE trace_id IS NOT NULL)
        GROUP BY run_id HAVING max(TRY_CAST(regexp_extract(body, '"end_ns":(\\d+)', 1) AS UBIGINT)) < ?"""
    tables.delete(connection, tables.CONTENT, [key for (key,) in connection.execute(query, [before * 1000]).fetchall()])


def _traces(connection: Connection, run_ids: Collection[str]) -> set[str]:
    """Where the spans that `serve` received of these runs are kept."""
    return {trace_key(trace) for (trace,) in tables.rows_of(connection, "run_rows", "trace_id", run_ids) if trace}


def _discard(connection: Connection, keys: Collection[str]) -> None:
    """All that is stored under these keys, and all that arrives under them later."""
    tables.insert(connection, "forgotten", [{"run_id": key} for key in keys])
    tables.delete(connection, (*tables.CONTENT, *reversed(tables.DERIVED), "open_runs"), keys)
