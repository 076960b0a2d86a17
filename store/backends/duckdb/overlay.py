"""Seeing new runs when the file cannot be written: they are folded into temporary tables that shadow it."""

import re
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection

from ... import tables
from .fold import Fold


def shadow(connection: Connection, store: Path, catalog: str) -> None:
    stored = f"{catalog}.main."
    definitions, views = re.split(r"(?=CREATE VIEW)", tables.schema(), maxsplit=1)
    connection.execute(definitions.replace("CREATE TABLE", "CREATE TEMP TABLE").replace(" USING COMPRESSION zstd", ""))
    for table in tables.BOOKKEEPING:
        connection.execute(f"INSERT INTO temp.{table} FROM {stored}{table}")
    Fold(connection, store, stored).run()
    for table in (*tables.CONTENT, *tables.DERIVED):
        connection.execute(f"ALTER TABLE temp.{table} RENAME TO new_{table}")
    for table in (*tables.CONTENT, *tables.DERIVED):
        unchanged = f"FROM {stored}{table} WHERE run_id NOT IN (SELECT run_id FROM new_run_rows)"
        connection.execute(f"CREATE TEMP VIEW {table} AS {unchanged} UNION ALL FROM new_{table}")
    connection.execute(views.replace("CREATE VIEW", "CREATE TEMP VIEW"))
