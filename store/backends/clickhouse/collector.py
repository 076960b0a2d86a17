"""The Collector's table, `otel_logs`. Its exporter keeps attributes in maps or in JSON columns."""

from .connection import Connection
from .dialect import literal

CONNECTED = "runback_migrated"  # the view that `connect` makes last
_ATTRIBUTES = {
    "sender": ("ResourceAttributes", "runback.sender"),
    "format": ("ResourceAttributes", "runback.format"),
    "run_id": ("LogAttributes", "runback.run_id"),
    "part": ("LogAttributes", "runback.part"),
    "presence": ("LogAttributes", "runback.presence"),
}


def connect(connection: Connection) -> None:
    """Copies into the inbox what the table gets from now on, and then what it holds already."""
    attributes = _attributes(connection)
    fields = ", ".join(f"{expression} AS {name}" for name, expression in attributes.items())
    shipped = f"{fields}, Body AS body FROM otel_logs WHERE ScopeName = 'runback' AND sender != ''"
    connection.command(f"CREATE MATERIALIZED VIEW IF NOT EXISTS runback_arrivals TO runback_inbox AS SELECT {shipped}")
    connection.command(
        f"INSERT INTO runback_inbox (arrived, {', '.join(attributes)}, body) "
        f"SELECT least(Timestamp, now64(6)), {shipped}"
    )
    connection.command(f"CREATE VIEW IF NOT EXISTS {CONNECTED} AS SELECT 1 AS format")


def erase(connection: Connection, run_ids: list[str], *, wait: bool) -> None:
    """The inbox keeps its copies until they are folded, since later runs may borrow the text that they bring."""
    [(exists,)] = connection.rows("EXISTS TABLE otel_logs")
    if exists:
        ours = f"ScopeName = 'runback' AND {_attributes(connection)['run_id']} IN {literal(run_ids)}"
        connection.command(f"ALTER TABLE otel_logs DELETE WHERE {ours}", wait=wait)


def _attributes(connection: Connection) -> dict[str, str]:
    """The expression that reads each attribute."""
    types = {name: kind for name, kind, *_ in connection.rows("DESCRIBE TABLE otel_logs")}
    expressions = {}
    for name, (column, key) in _ATTRIBUTES.items():
        if types.get(column, "").startswith("JSON"):
            expressions[name] = f"ifNull(CAST({column}.`{key}` AS Nullable(String)), '')"
        else:
            expressions[name] = f"{column}['{key}']"
    return expressions
