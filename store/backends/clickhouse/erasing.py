"""Erasure in ClickHouse, which takes several statements. It is noted first, so that any fold can finish it."""

from ... import tables
from ...ingest import erasure
from ..protocol import Session
from . import collector, texts
from .connection import Connection
from .dialect import literal

# Rewriting the Collector's table and sweeping the texts are dear, so what no one waits for is gathered for a while.
GATHERING_SECONDS = 600
_TABLES_WITH_TEXT = ("events", "texts", "piece_rows", *tables.DERIVED, "inbox")


def request(connection: Connection, run_ids: list[str], *, later: bool = False) -> None:
    """Those that are not forgotten are pruned."""
    if run_ids:
        due = _later() if later else "now64(6)"
        connection.command(f"INSERT INTO runback_erasures SELECT arrayJoin({literal(run_ids)}), {due}")


def request_sweep(connection: Connection) -> None:
    """For texts that may be left with no run to name them."""
    connection.command(f"INSERT INTO runback_sweeps SELECT {_later()}")


def _later() -> str:
    return f"now64(6) + INTERVAL {GATHERING_SECONDS} SECOND"


def finish_what_is_due(connection: Connection, session: Session) -> None:
    [(erasures, sweeps)] = connection.rows("""
        SELECT (SELECT count() FROM runback_erasures WHERE due <= now64(6)),
               (SELECT count() FROM runback_sweeps WHERE due <= now64(6))""")
    if erasures:
        finish(connection, session, wait=False)
    elif sweeps:
        _sweep(connection)


def finish(connection: Connection, session: Session, *, wait: bool) -> None:
    """Without `wait`, ClickHouse rewrites its files in its own time."""
    noted = dict(connection.rows("SELECT run_id, max(due) FROM runback_erasures GROUP BY run_id"))
    if not noted:
        return
    run_ids = list(noted)
    forgotten = {run_id for (run_id,) in session.rows_of("forgotten", "run_id", run_ids)}
    erasure.forget(session, forgotten)
    stored = {run_id for (run_id,) in session.rows_of("run_rows", "run_id", run_ids)}
    erasure.drop_transcripts(session, sorted(stored - forgotten))
    _sweep(connection)
    for table in _TABLES_WITH_TEXT:  # DELETE only hides rows
        connection.command(f"ALTER TABLE runback_{table} APPLY DELETED MASK", wait=wait)
    collector.erase(connection, run_ids, wait=wait)
    connection.delete("erasures", f"run_id IN {literal(run_ids)} AND due <= {literal(max(noted.values()))}")


def _sweep(connection: Connection) -> None:
    """It serves the requests that are due. Of the others, which may still be deleting their rows, the last is enough."""
    [(began, requests, last)] = connection.rows("SELECT now64(6, 'UTC'), count(), max(due) FROM runback_sweeps")
    texts.sweep(connection)
    if requests:
        connection.delete("sweeps", f"due <= {literal(began)} OR due < {literal(last)}")
