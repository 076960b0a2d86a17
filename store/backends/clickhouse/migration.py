"""Runback's tables in ClickHouse. Only `runback migrate` makes them; everything else checks that they are there."""

import re
from pathlib import Path

from ....tracer.journal import folder
from ....tracer.never_raise import report_once
from ....wire.errors import RunbackError
from . import ddl
from .connection import Connection

_OWN, _OF_LOGS = "runback_format", "runback_migrated"  # what each part of the schema makes last
_ATTRIBUTE = re.compile(r"(\w+Attributes)\['([\w.]+)'\]")


def migrate(connection: Connection) -> list[str]:
    """Applies what is missing, and says what that was. What needs the Collector's table waits until that is there."""
    present = _tables(connection)
    own, of_logs = Path(__file__).with_name("schema.sql").read_text().split("-- The rest needs otel_logs")
    done = []
    if _OWN not in present:
        for table in ddl.TABLES:
            connection.command(ddl.create(table))
        _apply(connection, own)
        done.append("Made Runback's tables.")
    if "otel_logs" not in present:
        done.append("There is no otel_logs yet, so no shipped run can arrive. Start the Collector, then migrate again.")
    elif _OF_LOGS not in present:
        _apply(connection, for_logs_table(connection, f"--{of_logs}"))
        done.append("Connected otel_logs, and took in the records that it already holds.")
    return done


def require_schema(connection: Connection) -> bool:
    """True if the schema is complete, and need not be checked again."""
    present = _tables(connection)
    advice = "Run `runback migrate` on this store, as a user who may create tables."
    if _OWN not in present:
        raise RunbackError(f"This ClickHouse database lacks Runback's tables. {advice}")
    if _OF_LOGS in present:
        return True
    if "otel_logs" in present:
        raise RunbackError(f"This ClickHouse database's otel_logs is not connected to Runback's tables. {advice}")
    report_once(_OF_LOGS, "this database has no otel_logs yet, so no shipped run is in it.")
    return False


def for_logs_table(connection: Connection, statements: str) -> str:
    """Statements read attributes from maps. The exporter can also keep them in JSON columns, where a key is a path."""
    described = connection.rows("DESCRIBE TABLE otel_logs")
    json_columns = {name for name, kind, *_ in described if kind.startswith("JSON")}

    def read(attribute: re.Match[str]) -> str:
        column, key = attribute.groups()
        return f"ifNull(CAST({column}.`{key}` AS Nullable(String)), '')" if column in json_columns else attribute[0]

    return _ATTRIBUTE.sub(read, statements)


def _tables(connection: Connection) -> set[str]:
    """Refuses a newer format."""
    present = {name for (name,) in connection.rows("SELECT name FROM system.tables WHERE database = currentDatabase()")}
    if _OWN in present:
        folder.require_format(connection.rows("SELECT format FROM runback_format")[0][0], "This ClickHouse database")
    return present


def _apply(connection: Connection, statements: str) -> None:
    for statement in re.sub(r"--.*", "", statements).split(";")[:-1]:
        connection.command(statement)
