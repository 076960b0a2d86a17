"""Named, ordered changes to how a database keeps its records. Each backend has its own list.

A database notes the names of those that it has had. Derived tables need none: see `rows_version`.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...wire.errors import RunbackError
from .. import schema

_ADVICE = "It was left untouched. Upgrade Runback to use it."


class Migration(NamedTuple):
    name: str
    summary: str  # what `runback migrate` says when it is done
    statements: tuple[str, ...] = ()
    rebuilds: bool = False  # whether every row is then derived again


class NewerRows(RunbackError):
    """A newer Runback derived the database's rows, and this one would write them without what that one added."""


def rows_version() -> str:
    """What a database notes of the rows that it has. It rises with `schema.ROWS_VERSION`, and with each new column."""
    columns = sum(len(table.columns) for table in schema.DERIVED)
    return f"{schema.ROWS_VERSION}.{columns}"


def refuse_newer_rows(noted: str | None, database: str) -> None:
    """Rows are only ever derived again upwards, or two versions would take turns at it."""
    if noted and "." in noted and _numbers(noted) > _numbers(rows_version()):
        raise NewerRows(f"{database} has rows of version {noted}, from a newer Runback. {_ADVICE}")


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def require_format(found: int, newest: int, database: str) -> None:
    if found > newest:
        raise RunbackError(
            f"{database} has format {found}, from a newer Runback; this one reads up to format {newest}. {_ADVICE}"
        )


def pending(known: Sequence[Migration], applied: Collection[str], database: str) -> list[Migration]:
    """Those that a database still needs, in order. Refuses one that a newer Runback has migrated."""
    unknown = sorted(set(applied) - {migration.name for migration in known})
    if unknown:
        raise RunbackError(f"{database} has had the migration {unknown[0]}, from a newer Runback. {_ADVICE}")
    return [migration for migration in known if migration.name not in applied]
