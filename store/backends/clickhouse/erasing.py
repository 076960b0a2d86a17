"""Erasure in ClickHouse, which takes several statements. It is noted first, so that any fold can finish it."""

from ... import tables
from ...ingest import erasure
from ..protocol import Session
from .connection import Connection
from .dialect import literal
from .migration import for_logs_table

# Rewriting the Collector's table is dear, so records that come after their run's erasure are gathered for a while.
GATHERING_SECONDS = 600


def request(connection: Connection, run_ids: list[str], *, later: bool = False) -> None:
    """Those that are not forgotten are pruned."""
    if run_ids:
        due = f"now64(6) + INTERVAL {GATHERING_SECONDS * later} SECOND"
        connection.command(f"INSERT INTO runback_erasures SELECT arrayJoin({literal(run_ids)}), {due}")


def finish(connection: Connection, session: Session, *, wait: bool) -> None:
    """Without `wait`, ClickHouse rewrites its files in its own time."""
    noted = connection.rows("SELECT run_id, max(due) FROM runback_erasures GROUP BY run_id")
    if not (run_ids := [run_id for run_id, _ in noted]):
        return
    forgotten = {run_id for (run_id,) in session.rows_of("forgotten", "run_id", run_ids)}
    erasure.forget(session, forgotten)
    stored = {run_id for (run_id,) in session.rows_of("run_rows", "run_id", run_ids)}
    erasure.drop_transcripts(session, sorted(stored - forgotten))
    for table in (*tables.CONTENT, *tables.DERIVED, "inbox"):  # DELETE only hides rows
        connection.command(f"ALTER TABLE runback_{table} APPLY DELETED MASK", wait=wait)
    if connection.rows("EXISTS TABLE otel_logs")[0][0]:
        ours = f"ScopeName = 'runback' AND LogAttributes['runback.run_id'] IN {literal(run_ids)}"
        connection.command(for_logs_table(connection, f"ALTER TABLE otel_logs DELETE WHERE {ours}"), wait=wait)
    connection.delete("erasures", f"run_id IN {literal(run_ids)} AND due <= {literal(max(due for _, due in noted))}")
