"""The tables of `runs.duckdb`: making them, and moving many rows in and out at once.

There are no indexes. Run ids sort by time and arrive in sorted batches, so DuckDB's zone maps find a run.
"""

import json
from collections.abc import Collection

from duckdb import DuckDBPyConnection as Connection

from ....wire.jsontext import Json
from ... import migrations, schema
from ...migrations.for_duckdb import MIGRATIONS
from ...schema import Column, Table
from ...tables import as_json

# In `meta.format`, where every Runback looks before it touches the file. Later changes are told by `migrations`.
FORMAT = 2
# What one statement inserts. More takes longer, since the text is copied several times on its way.
_CHARACTERS_AT_ONCE = 4 * 2**20
_CHARACTERS_PER_ROW = 1024  # beside its long columns

# A row has either a `body`, or names the row that holds it. See `texts.py`.
PIECE_ROWS = Table(
    "piece_rows",
    schema.PIECES.key,
    (*schema.PIECES.columns, Column("digest", "UUID"), Column("holder"), Column("holder_piece", "BIGINT")),
)
# A row with a body is its own holder, so that a search of `body` decompresses each text once.
_PIECES = """
    SELECT p.run_id, p.piece, h.body FROM piece_rows p
    JOIN piece_rows h ON h.run_id = coalesce(p.holder, p.run_id) AND h.piece = coalesce(p.holder_piece, p.piece)"""

# `rows_fingerprint` holds the `migrations.rows_version` by which the rows were derived.
META = Table(
    "meta", (), (Column("format", "INTEGER"), Column("holds_erased_text", "BOOLEAN"), Column("rows_fingerprint"))
)
APPLIED = Table("migrations", (), (Column("name"),))
FOLDED = Table("folded", (), (Column("journal"), Column("bytes", "BIGINT")))
OPEN_RUNS = Table("open_runs", (), (Column("run_id"), Column("writer")))
FORGOTTEN = Table("forgotten", (), (Column("run_id"),))  # a process could still add to them
DAMAGE = Table(
    "damage",
    (),
    (Column("journal"), Column("at_byte", "BIGINT"), Column("bytes", "BIGINT"), Column("reported", "BOOLEAN")),
)
BOOKKEEPING = (FOLDED, OPEN_RUNS, FORGOTTEN, DAMAGE)
RECORDED = (schema.EVENTS, PIECE_ROWS)


def declared() -> list[Table]:
    return [*RECORDED, *schema.DERIVED, *BOOKKEEPING, META, APPLIED]


def create(connection: Connection) -> None:
    """Today's schema, as if it had had every migration."""
    statements = [f"CREATE TABLE {table.name} ({definition(table)})" for table in declared()]
    statements.append(f"CREATE VIEW pieces AS {_PIECES}")
    statements += [f"CREATE VIEW {name} AS {view.query}" for name, view in schema.VIEWS.items()]
    statements.append(f"INSERT INTO meta VALUES ({FORMAT}, false, '{migrations.rows_version()}')")
    statements += [f"INSERT INTO migrations VALUES ('{migration.name}')" for migration in MIGRATIONS]
    connection.execute(";".join(statements))


def definition(table: Table, *, compressed: bool = True) -> str:
    parts = []
    for column in table.columns:
        compression = " USING COMPRESSION zstd" if column.long and compressed else ""
        parts.append(f'"{column.name}" {column.kind}{compression}')
    return ", ".join(parts)


def insert(connection: Connection, table: Table, rows: list[Json]) -> None:
    """A JSON parameter carries the rows: no file to leave behind, and no DataFrame library to load."""
    if not rows:
        return
    shape: dict[str, str] = {}
    values: list[str] = []
    for name, kind, *_ in table.columns:
        shape[name] = "BIGINT" if kind == "TIMESTAMP" else kind
        values.append(f'make_timestamp(r."{name}")' if kind == "TIMESTAMP" else f'r."{name}"')
    # As a column, since DuckDB would parse a constant while it plans the query, which takes twice as long.
    source = f"SELECT unnest(from_json(given, '{json.dumps([shape])}')) AS r FROM (SELECT ? AS given)"
    statement = f"INSERT INTO {table.name} SELECT {', '.join(values)} FROM ({source})"
    long_columns = [column.name for column in table.columns if column.long]
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += _CHARACTERS_PER_ROW
        for name in long_columns:
            size += len(row.get(name) or "")
        if size >= _CHARACTERS_AT_ONCE or end == len(rows):
            connection.execute(statement, [as_json(rows[start:end])])
            start, size = end, 0


def delete(connection: Connection, table: str, keys: Collection[str]) -> None:
    if keys:
        connection.execute(f"DELETE FROM {table} WHERE {among('run_id', keys)}")


def among(column: str, keys: Collection[str]) -> str:
    """A condition by which DuckDB skips other rows' text as it scans. With a join it would decompress all of it.

    A list alone rules out only whole groups of 122,880 rows. The range rules out each 2,048.
    """
    texts = sorted(key.encode("utf-8", "replace").decode().replace("\0", "") for key in keys)
    quoted = ["'" + text.replace("'", "''") + "'" for text in texts]
    if not quoted:
        return "false"
    if len(quoted) == 1:
        return f"{column} = {quoted[0]}"
    return f"({column} BETWEEN {quoted[0]} AND {quoted[-1]} AND {column} IN ({', '.join(quoted)}))"
