"""A folder's journals into its database, in batches that can be killed or repeated."""

from contextlib import nullcontext

from ....tracer.journal.folder import ask_to_lend_again
from ....tracer.never_raise import log
from ...ingest import journals, loans
from ...ingest.folding import fold_batch, sort_by_run, unfolded
from ...ingest.merging import crash_of
from . import tables
from .session import DuckDBSession

_WORTH_FREEING_BYTES = 2**18
_WORTH_FREEING_SHARE = 0.1


def is_due(session: DuckDBSession) -> bool:
    segments, alive = journals.scan(session.folder)
    folded, open_runs = _offsets(session), session.open_runs()
    [(is_unfinished,)] = session.rows("SELECT holds_erased_text OR EXISTS (FROM damage WHERE NOT reported) FROM meta")
    return (
        is_unfinished
        or any(segment.sealed or segment.size > folded.get(segment.path.name, 0) for segment in segments)
        or not alive.issuperset(open_runs.values())
        or not session.held.run_ids() <= open_runs.keys()
    )


def fold_journals(session: DuckDBSession, *, retire: bool = True) -> None:
    """With `retire`, what has been folded is then removed from the folder."""
    segments, alive = journals.scan(session.folder)
    folded = _offsets(session)
    is_large = retire and _bytes_past(segments, folded) > journals.BATCH_BYTES
    with session.in_bulk() if is_large else nullcontext():
        for batch in unfolded(segments, folded):
            folded |= {chunk.segment.path.name: chunk.end for chunk in batch}
            damage = [found._asdict() | {"reported": False} for chunk in batch for found in chunk.damage]
            with session.transaction():
                lacking = fold_batch(session, *sort_by_run(batch))
                session.insert(tables.DAMAGE, damage)
                _save_offsets(session, folded)  # with the rows, or not at all
            if retire:
                ask_to_lend_again(session.folder, lacking)
            if is_large:
                session.trim_cache()

    orphans = [run_id for run_id, writer in session.open_runs().items() if writer not in alive]
    if orphans:
        with session.transaction():
            fold_batch(session, {run_id: [crash_of(run_id)] for run_id in orphans})
    if retire:
        journals.retire(session.folder, segments, folded, alive)
        session.release_held()
        live = [segment.path.name for segment in segments if not segment.sealed]
        with session.transaction():
            _save_offsets(session, {name: folded.get(name, 0) for name in live})
            _expire_loans(session, {segment.writer for segment in segments}, alive)


def _expire_loans(session: DuckDBSession, local_writers: set[str], alive: set[str]) -> None:
    """If they were much of the file, it is written anew, or transcripts would be pruned for the room that they took."""
    freed = loans.expire(session, local_writers, alive)
    if freed >= _WORTH_FREEING_BYTES:
        [(size,)] = session.rows("SELECT max(total_blocks * block_size) FROM pragma_database_size()")
        if freed >= _WORTH_FREEING_SHARE * size:
            session.connection.execute("UPDATE meta SET holds_erased_text = true")


def report_damage(session: DuckDBSession) -> None:
    for journal, at_byte, size in session.rows("SELECT journal, at_byte, bytes FROM damage WHERE NOT reported"):
        log.warning(
            "Runback: a half-written or corrupt record was skipped: %d bytes at byte %d of %s.", size, at_byte, journal
        )
    session.connection.execute("UPDATE damage SET reported = true WHERE NOT reported")


def unfolded_bytes(session: DuckDBSession) -> int:
    return _bytes_past(journals.scan(session.folder)[0], _offsets(session))


def _bytes_past(segments: list[journals.Segment], folded: dict[str, int]) -> int:
    return sum(segment.size - folded.get(segment.path.name, 0) for segment in segments)


def _offsets(session: DuckDBSession) -> dict[str, int]:
    return dict(session.rows("FROM folded"))


def _save_offsets(session: DuckDBSession, folded: dict[str, int]) -> None:
    session.connection.execute("DELETE FROM folded")
    session.insert(tables.FOLDED, [{"journal": name, "bytes": end} for name, end in folded.items()])
