"""Which database a store is in. Runback's own queries run on both."""

from pathlib import Path

from ...tracer import settings
from ...wire.errors import RunbackError
from .duckdb.database import DuckDBBackend
from .protocol import Backend


def open_database(folder: Path, max_bytes: int | None) -> Backend:
    if (address := settings.address_of(folder)) is None:
        return DuckDBBackend(folder, max_bytes)
    try:
        from .clickhouse.database import ClickHouse
    except ModuleNotFoundError as error:
        raise RunbackError(
            f"A store in ClickHouse needs {error.name}. Install Runback with its clickhouse extra."
        ) from None
    return ClickHouse(address, folder)
