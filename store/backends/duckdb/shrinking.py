"""Which transcripts go when the file is too large."""

from ...ingest.loans import LOAN
from ..protocol import Session

# Shrinking writes the file anew, so it leaves room for a while.
_SHRINK_TO = 0.8
_BYTES_PER_PIECE = 16  # beside its text

_CANDIDATES = """
    SELECT run_id, row_number() OVER (
        ORDER BY run_id IN (SELECT run_id FROM label_rows WHERE given_by = 'person'),
                 status = 'failed', status = 'unknown', updated_at, run_id) AS place
    FROM run_rows WHERE has_transcript AND run_id NOT IN (SELECT run_id FROM open_runs)"""

# A shared text is freed with the last run that has it, and not at all while an open run has it.
_FREED = f"""
    WITH uses AS (
        SELECT coalesce(holder, run_id) AS holder_id, coalesce(holder_piece, piece) AS number, strlen(body) AS bytes,
               place, run_id IN (SELECT run_id FROM open_runs) AS is_open
        FROM piece_rows LEFT JOIN candidates USING (run_id))
    SELECT max(place) AS place, max(bytes) AS bytes FROM uses GROUP BY holder_id, number HAVING NOT bool_or(is_open)
    UNION ALL SELECT place, {_BYTES_PER_PIECE} * count(*) FROM uses GROUP BY place"""

_LEAST_WANTED = f"""
    WITH candidates AS ({_CANDIDATES}),
         freed AS (SELECT place, sum(bytes) AS bytes FROM ({_FREED}) GROUP BY place),
         weighed AS (SELECT run_id, place, coalesce(bytes, 1) AS bytes FROM candidates LEFT JOIN freed USING (place))
    SELECT run_id FROM weighed
    QUALIFY sum(bytes) OVER (ORDER BY place) - bytes < ? * sum(bytes) OVER () ORDER BY place"""


def least_wanted(session: Session, size: int, limit: int) -> list[str]:
    """The runs whose transcripts go to bring a file of `size` under `limit`: passing before failed, oldest first.

    Loans do not count, since dropping a transcript frees none of them.
    """
    if size <= limit or not session.rows(f"FROM ({_CANDIDATES}) LIMIT 1"):
        return []
    [(lent,)] = session.rows(f"SELECT coalesce(sum(strlen(body)), 0) FROM events WHERE starts_with(run_id, '{LOAN}')")
    size -= lent
    if size <= limit:
        return []
    share = 1 - _SHRINK_TO * limit / size
    return [run_id for (run_id,) in session.rows(_LEAST_WANTED, [share])]
