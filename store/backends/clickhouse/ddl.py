"""Runback's tables in ClickHouse. Those of rows and contents are made from `schema.py`."""

from typing import NamedTuple

from ... import schema

_TYPES: dict[schema.Kind, str] = {
    "VARCHAR": "String",
    "BOOLEAN": "Bool",
    "INTEGER": "Int32",
    "UINTEGER": "UInt32",
    "BIGINT": "Int64",
    "DOUBLE": "Float64",
    "TIMESTAMP": "DateTime64(6, 'UTC')",
    "UUID": "UUID",
    "MAP(VARCHAR, VARCHAR)": "Map(String, String)",
}
_TIME = _TYPES["TIMESTAMP"]


class Column(NamedTuple):
    name: str
    type: str
    options: str = ""

    @property
    def definition(self) -> str:
        return f"`{self.name}` {self.type} {self.options}"


class Table(NamedTuple):
    name: str  # without the prefix `runback_`
    columns: tuple[Column, ...]
    engine: str

    @property
    def creation(self) -> str:
        columns = ", ".join(column.definition for column in self.columns)
        return f"CREATE TABLE IF NOT EXISTS runback_{self.name} ({columns}) ENGINE = {self.engine}"


def tables() -> list[Table]:
    return [*_contents(), *map(_derived, schema.DERIVED), *_bookkeeping()]


def is_one_row_a_run(table: schema.Table) -> bool:
    """Each of its columns is then an array, so that a run's messages can get fewer without a DELETE."""
    return table.name == schema.MESSAGE_ROWS.name


def arrays_of(table: schema.Table) -> list[str]:
    return [name for name in table.names if name not in table.key]


def _derived(table: schema.Table) -> Table:
    columns = {declared.name: _column(declared) for declared in table.columns}
    if not is_one_row_a_run(table):
        return _replacing(table.name, list(columns.values()), ", ".join(table.key))
    arrays = [columns[name]._replace(type=f"Array({columns[name].type})") for name in arrays_of(table)]
    return _replacing(table.name, [columns["run_id"], *arrays], "run_id")


def _contents() -> list[Table]:
    """A piece's body is kept apart, under its digest: see `texts.py`."""
    events = [*map(_column, schema.EVENTS.columns), Column("digest", "UInt64", "MATERIALIZED sipHash64(body)")]
    pieces = {declared.name: _column(declared) for declared in schema.PIECES.columns}
    body = pieces.pop("body")
    digest = Column("digest", "UUID", "CODEC(ZSTD(1))")
    return [
        _replacing("events", events, "run_id, digest", "SETTINGS index_granularity = 1024"),
        _replacing("piece_rows", [*pieces.values(), digest], ", ".join(schema.PIECES.key)),
        # A run's texts are scattered, and each costs the reading of one granule.
        _replacing("texts", [digest, body], "digest", "SETTINGS index_granularity = 128"),
    ]


def _bookkeeping() -> list[Table]:
    run_id = Column("run_id", "String")
    sender = Column("sender", "String")
    due = Column("due", _TIME)
    inbox = (
        Column("arrived", _TIME, "DEFAULT now64(6)"),
        Column("id", "UInt64", "DEFAULT rand64()"),
        sender,
        run_id,
        Column("body", "String", "CODEC(ZSTD(1))"),
        Column("part", "String"),
        Column("presence", "String"),
        Column("format", "String"),
    )
    return [
        # Shipped records wait here until a fold has read them.
        Table("inbox", inbox, "MergeTree ORDER BY (arrived, id) SETTINGS index_granularity = 1024"),
        # A run that has ended has an empty writer.
        _replacing(
            "open_runs",
            [run_id, Column("writer", "String")],
            "run_id",
            "TTL toDateTime(written) + INTERVAL 7 DAY WHERE writer = ''",
        ),
        Table(
            "senders",
            (sender, Column("heard", _TIME), Column("is_gone", "Bool")),
            "ReplacingMergeTree(heard) ORDER BY sender TTL toDateTime(heard) + INTERVAL 1 DAY",
        ),
        Table("forgotten", (run_id,), "ReplacingMergeTree ORDER BY run_id"),
        # Erasures that have yet to reach every table and file. Any fold finishes those that are due.
        Table("erasures", (run_id, due), "MergeTree ORDER BY due"),
        # When to look for texts that no run names.
        Table("sweeps", (due,), "MergeTree ORDER BY due"),
        _replacing("migrations", [Column("name", "String")], "name"),
        # The latest is that of the declaration by which the rows were derived.
        _replacing("fingerprints", [Column("fingerprint", "String")], "fingerprint"),
    ]


def _replacing(name: str, columns: list[Column], key: str, clauses: str = "") -> Table:
    """A table in which a later row replaces an earlier one with the same key."""
    written = Column("written", _TIME, "DEFAULT now64(6) CODEC(ZSTD(1))")
    return Table(name, (*columns, written), f"ReplacingMergeTree(written) ORDER BY ({key}) {clauses}")


def _column(declared: schema.Column) -> Column:
    kind = _TYPES[declared.kind]
    if not declared.required:
        kind = f"Nullable({kind})"
    return Column(declared.name, kind, "CODEC(ZSTD(3))" if declared.long else "")
