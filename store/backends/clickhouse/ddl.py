"""The derived tables of `schema.py` in ClickHouse. A later row replaces an earlier one with the same key."""

from ... import schema

_TYPES = {
    "VARCHAR": "String",
    "BOOLEAN": "Bool",
    "INTEGER": "Int32",
    "UINTEGER": "UInt32",
    "BIGINT": "Int64",
    "DOUBLE": "Float64",
    "TIMESTAMP": "DateTime64(6, 'UTC')",
    "MAP(VARCHAR, VARCHAR)": "Map(String, String)",
}
_WRITTEN = "written DateTime64(6, 'UTC') DEFAULT now64(6) CODEC(ZSTD(1))"
# Messages are kept as arrays, one row a run.
TABLES = tuple(table for table in schema.DERIVED if table is not schema.MESSAGE_ROWS)


def create(table: schema.Table) -> str:
    columns = ", ".join([*map(definition, table.columns), _WRITTEN])
    engine = f"ReplacingMergeTree(written) ORDER BY ({', '.join(table.key)})"
    return f"CREATE TABLE IF NOT EXISTS runback_{table.name} ({columns}) ENGINE = {engine}"


def definition(column: schema.Column) -> str:
    kind = _TYPES[column.kind] if column.required else f"Nullable({_TYPES[column.kind]})"
    codec = " CODEC(ZSTD(3))" if column.long else ""
    return f"`{column.name}` {kind}{codec}"
