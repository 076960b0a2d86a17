"""The names that a query can read from. They become its WITH clauses, so nothing is kept on the server."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlglot.errors import SqlglotError

from ....wire.errors import RunbackError
from ... import schema
from . import ddl, dialect, texts
from .dialect import Statement

_BOOKKEEPING = {
    "forgotten": Statement("SELECT run_id FROM runback_forgotten FINAL", columns=("run_id",)),
    "open_runs": Statement(
        "SELECT run_id, writer FROM runback_open_runs FINAL WHERE writer != ''", columns=("run_id", "writer")
    ),
}


class Relations:
    def __init__(self) -> None:
        self._defined = dict(_BOOKKEEPING)
        for table in (*schema.CONTENT, *schema.DERIVED):
            self._defined[table.name] = Statement(_current_rows(table), columns=tuple(table.names))
        for name, view in schema.VIEWS.items():
            self.define(name, view.query, ())

    def define(self, name: str, query: str, parameters: Sequence[Any]) -> None:
        self._defined[name] = self._statement(query, parameters)

    def translated(self, query: str, parameters: Sequence[Any]) -> str:
        """One of Runback's own queries, as ClickHouse can run it."""
        statement = self._statement(query, parameters)
        return self.prefixed(statement.text, statement.relations)

    def prefixed(self, text: str, names: Iterable[str]) -> str:
        """A query in ClickHouse's SQL, with these names defined."""
        clauses = ", ".join(f"{name} AS ({self._defined[name].text})" for name in self._needed(names))
        if not clauses:
            return text
        if text.startswith("WITH "):
            return f"WITH {clauses}, {text.removeprefix('WITH ')}"
        return f"WITH {clauses} {text}"

    def _statement(self, query: str, parameters: Sequence[Any]) -> Statement:
        known = tuple((name, defined.columns) for name, defined in self._defined.items())
        with readable_errors():
            statement = dialect.translate(query, known)
            return statement._replace(text=dialect.bind(statement.text, parameters))

    def _needed(self, names: Iterable[str]) -> list[str]:
        """Each after those that it reads."""
        needed = []
        for name in sorted(self._defined.keys() & names):
            needed += [*self._needed(self._defined[name].relations), name]
        return list(dict.fromkeys(needed))


def _current_rows(table: schema.Table) -> str:
    if table is schema.PIECES:
        return texts.PIECES
    source = f"runback_{table.name} FINAL"
    selected = {name: f"`{name}`" for name in table.names}
    if ddl.is_one_row_a_run(table):
        arrays = [selected[name] for name in ddl.arrays_of(table)]
        source += f" ARRAY JOIN arrayEnumerate({arrays[0]}) AS place, {', '.join(arrays)}"
        selected["position"] = "toInt32(place) AS position"
    return f"SELECT {', '.join(selected.values())} FROM {source}"


@contextmanager
def readable_errors() -> Iterator[None]:
    try:
        yield
    except SqlglotError as error:
        without_colours = re.sub(r"\x1b\[\d+m", "", str(error))
        raise RunbackError(f"The query cannot be read: {without_colours}") from None
    except IndexError:
        raise RunbackError("The query has more ? marks than parameters.") from None
