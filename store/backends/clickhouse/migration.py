"""Bringing the schema up to date. Only `runback migrate` does so; everything else checks that it has been done."""

import re
from collections.abc import Callable

from ....runs.display.wording import plural
from ....tracer.never_raise import report_once
from ....wire.errors import RunbackError
from ... import migrations
from ...migrations.for_clickhouse import MIGRATIONS
from . import collector, ddl
from .connection import Connection

FORMAT = 2
_MADE = "runback_format"  # the view that a new database gets last
_DATABASE = "This ClickHouse database"
_ADVICE = "Run `runback migrate` on this store, as a user who may create and alter tables."


def migrate(connection: Connection, rebuild: Callable[[], int]) -> list[str]:
    """Applies what is missing, and says what that was. What needs the Collector's table waits until that is there."""
    present = _tables(connection)
    if _MADE in present:
        done = _upgrade(connection, present, rebuild)
    else:
        _create(connection)
        done = ["Made Runback's tables."]
    if "otel_logs" not in present:
        done.append("There is no otel_logs yet, so no shipped run can arrive. Start the Collector, then migrate again.")
    elif collector.CONNECTED not in present:
        collector.connect(connection)
        done.append("Connected otel_logs, and read the records that it already holds.")
    return done


def require_schema(connection: Connection) -> bool:
    """False if all that is missing is the Collector's table."""
    present = _tables(connection)
    if _MADE not in present:
        raise RunbackError(f"{_DATABASE} lacks Runback's tables. {_ADVICE}")
    if _pending(connection, present):
        raise RunbackError(f"{_DATABASE} has the schema of an earlier Runback. {_ADVICE}")
    if _rows_version(connection) != migrations.rows_version():
        raise RunbackError(f"{_DATABASE} has the rows of an earlier Runback, or its migration is unfinished. {_ADVICE}")
    if collector.CONNECTED in present:
        return True
    if "otel_logs" in present:
        raise RunbackError(f"{_DATABASE}'s otel_logs is not connected to Runback's tables. {_ADVICE}")
    report_once(collector.CONNECTED, "this database has no otel_logs yet, so no shipped run is in it.")
    return False


def _create(connection: Connection) -> None:
    for table in ddl.tables():
        connection.command(table.creation)
    connection.insert("migrations", [{"name": migration.name} for migration in MIGRATIONS])
    _note_rows_version(connection, migrations.rows_version())
    connection.command(f"CREATE VIEW IF NOT EXISTS {_MADE} AS SELECT {FORMAT} AS format")


def _upgrade(connection: Connection, present: set[str], rebuild: Callable[[], int]) -> list[str]:
    pending = _pending(connection, present)
    done = []
    for table in ddl.tables():
        if f"runback_{table.name}" not in present:
            connection.command(table.creation)
    for migration in pending:
        for statement in migration.statements:
            connection.command(statement)
        if migration.rebuilds:
            _note_rows_version(connection, "")
        connection.insert("migrations", [{"name": migration.name}])
        done.append(migration.summary)
    _match_columns(connection)
    if _rows_version(connection) != migrations.rows_version():
        count = rebuild()
        _note_rows_version(connection, migrations.rows_version())
        done.append(f"Derived the rows of {plural(count, 'run')} again.")
    return done


def _match_columns(connection: Connection) -> None:
    """A column that is not declared stays, since it may be a newer Runback's."""
    listed = connection.rows("SELECT table, name, type FROM system.columns WHERE database = currentDatabase()")
    types = {(table, name): re.sub(r"^LowCardinality\((.*)\)$", r"\1", kind) for table, name, kind in listed}
    for table in ddl.tables():
        name = f"runback_{table.name}"
        for column in table.columns:
            found = types.get((name, column.name))
            if found is None:
                connection.command(f"ALTER TABLE {name} ADD COLUMN IF NOT EXISTS {column.definition}")
            elif found != column.type:
                connection.command(f"ALTER TABLE {name} MODIFY COLUMN {column.definition}")


def _tables(connection: Connection) -> set[str]:
    return {name for (name,) in connection.rows("SELECT name FROM system.tables WHERE database = currentDatabase()")}


def _pending(connection: Connection, present: set[str]) -> list[migrations.Migration]:
    """Refuses the database of a newer Runback."""
    [(found,)] = connection.rows(f"SELECT format FROM {_MADE}")
    migrations.require_format(found, FORMAT, _DATABASE)
    applied = []
    if "runback_migrations" in present:
        applied = [name for (name,) in connection.rows("SELECT name FROM runback_migrations")]
    if "runback_fingerprints" in present:
        migrations.refuse_newer_rows(_rows_version(connection), _DATABASE)
    return migrations.pending(MIGRATIONS, applied, _DATABASE)


def _rows_version(connection: Connection) -> str:
    [(latest,)] = connection.rows("SELECT argMax(fingerprint, written) FROM runback_fingerprints")
    return latest


def _note_rows_version(connection: Connection, version: str) -> None:
    connection.insert("fingerprints", [{"fingerprint": version}])
