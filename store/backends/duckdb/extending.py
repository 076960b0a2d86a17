"""Adding steps to a long run without reading its start. `ingest/excerpts.py` says when that gives the same rows."""

from collections.abc import Collection

from duckdb import DuckDBPyConnection as Connection

from ....runs.assemble import assemble
from ....runs.pieces import patched_piece
from ....runs.records import Record, Sent
from ....runs.run import Run
from ....wire.jsontext import Json
from ... import contents, schema
from ...contents import Contents
from ...ingest import excerpts
from ...ingest.excerpts import Extension, StepEvent
from ...ingest.folding import by_table
from ...validation import read_stored
from . import tables, texts

# A smaller run is derived whole in less time than the queries below take.
LONG_FROM_STEPS = 200
_LONG_FROM_BYTES = 4 * 2**20
# Events are stored as msgspec writes them. One that is spelled otherwise is read, whatever its step.
_STEP_OF_EVENT = r"""TRY_CAST(regexp_extract(
    body, '^\{"kind":"(?:sent|received|tool|code_call)","run":"[^"]*","step":(\d+)', 1) AS BIGINT)"""
_STEP_COLUMNS = """step, turn, answered, input_tokens, output_tokens, cost_usd, epoch_us(started_at) AS started_at,
    duration_ms, history_characters, reply_digest"""


def extend(connection: Connection, run_id: str, records: list[Record]) -> Run | None:
    """Stores the records and their rows, and gives the run's excerpt. With None, it has stored nothing."""
    numbers = [record.event.step for record in records if isinstance(record.event, StepEvent)]
    if not numbers or len(numbers) < len(records):
        return None
    first = min(numbers)
    bytes_a_step = sum(len(text) for record in records for text in record.pieces.values()) / len(set(numbers))
    if first <= excerpts.UNCHANGED_STEPS or (first < LONG_FROM_STEPS and first * bytes_a_step < _LONG_FROM_BYTES):
        return None
    anchor = first - excerpts.UNCHANGED_STEPS
    of_run = tables.among("run_id", [run_id])
    summaries = _objects(connection, f"FROM run_rows WHERE {of_run} AND detail IS NULL AND has_transcript")
    if not summaries:  # a detail tells of records that are missing or cannot be read
        return None

    query = f"SELECT body FROM events WHERE {of_run} AND coalesce({_STEP_OF_EVENT} >= {anchor}, true)"
    stored = Contents({text: read_stored(text, run_id) for (text,) in connection.execute(query).fetchall()})
    arrived = Contents().add(records)
    if not _come_in_order(stored, arrived, first):
        return None
    excerpt = excerpts.cut(list((stored | arrived).events.values()))
    if excerpt is None:
        return None
    stored.pieces = _read_pieces(connection, run_id, excerpts.pieces_named(excerpt), arrived.pieces)
    if not stored.pieces.keys().isdisjoint(arrived.pieces):
        return None

    [summary] = summaries
    summary["stored_bytes"] += arrived.size
    query = f"SELECT count(*) FROM call_rows WHERE {of_run} AND step < {anchor}"
    [(summary["tool_calls"],)] = connection.execute(query).fetchall()
    query = f"SELECT {_STEP_COLUMNS} FROM step_rows WHERE {of_run} AND step <= {anchor} ORDER BY step"
    steps = _objects(connection, query)
    try:
        run = assemble(run_id, excerpt.events, stored.pieces | arrived.pieces)
        extension = excerpts.extension(run, excerpt.omitted_messages, summary, steps)
    except Exception:  # deriving it whole reports what cannot be read
        return None
    if extension is None:
        return None
    added = {run_id: arrived - stored}
    tables.insert(connection, schema.EVENTS, contents.event_rows(added))
    texts.write(connection, added)
    _replace_rows(connection, of_run, extension)
    return run


def _come_in_order(stored: Contents, arrived: Contents, first: int) -> bool:
    """Whether each stored step has its request, and no other request arrives for it."""
    known = {event.step for event in stored.events.values() if isinstance(event, StepEvent)}
    requested = {event.step for event in stored.events.values() if isinstance(event, Sent)}
    if known != requested or not known.issuperset(range(first - excerpts.UNCHANGED_STEPS, first)):
        return False
    return all(event.step > max(known) for event in arrived.events.values() if isinstance(event, Sent))


def _read_pieces(
    connection: Connection, run_id: str, named: Collection[int], arrived: dict[int, bytes]
) -> dict[int, bytes]:
    """The stored ones among these, with those that they are patches on."""
    found: dict[int, bytes] = {}
    asked: set[int] = set()
    wanted = {*named, *arrived}
    while wanted:
        found |= {number: text for _, number, text in texts.read(connection, [run_id], wanted)}
        asked |= wanted
        bases = map(patched_piece, (found | arrived).values())
        wanted = {base for base in bases if base is not None} - asked
    return found


def _replace_rows(connection: Connection, of_run: str, extension: Extension) -> None:
    anchor = extension.anchor
    # A result that was read up to the excerpt is also read by the steps in it.
    distance = f"{extension.turn} - earlier.turn"
    connection.execute(f"""
        DELETE FROM run_rows WHERE {of_run};
        DELETE FROM step_rows WHERE {of_run} AND step > {anchor};
        DELETE FROM call_rows WHERE {of_run} AND step >= {anchor};
        DELETE FROM message_rows WHERE {of_run} AND position > {extension.settled_messages};
        UPDATE call_rows SET reads = {distance} + {extension.readers}
        FROM (SELECT step, turn FROM step_rows WHERE {of_run}) earlier
        WHERE {of_run} AND call_rows.step = earlier.step AND reads > {distance}""")
    added = by_table([extension.rows])
    for table in schema.DERIVED:
        tables.insert(connection, table, added[table.name])


def _objects(connection: Connection, query: str) -> list[Json]:
    result = connection.execute(query)
    names = [name for name, *_ in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]
