"""Which database a store is in. Runback's own queries run on both."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from ...tracer import settings
from ...wire.errors import RunbackError
from .duckdb.database import Database

if TYPE_CHECKING:
    from .clickhouse.database import ClickHouse

Engine: TypeAlias = "Database | ClickHouse"


def open_database(folder: Path, max_bytes: int | None) -> Engine:
    if (address := settings.address_of(folder)) is None:
        return Database(folder, max_bytes)
    try:
        from .clickhouse.database import ClickHouse
    except ModuleNotFoundError as error:
        raise RunbackError(
            f"A store in ClickHouse needs {error.name}. Install Runback with its clickhouse extra."
        ) from None
    return ClickHouse(address, folder)
