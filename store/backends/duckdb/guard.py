"""A user's query on DuckDB may read the store and nothing else.

DuckDB's own switch, `enable_external_access`, covers every connection to a file in the process, the user's among them,
and cannot be turned back. So a query is first bound in an empty copy of the schema that has the switch off.
"""

import re
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from itertools import pairwise
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection as Connection

from ....wire.errors import RunbackError
from ... import schema
from . import tables

VIEW_NAMES = ", ".join(schema.VIEWS)
_CLOSED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
}
# Other table functions open files, change settings or run SQL that is given as text.
_HARMLESS_TABLE_FUNCTIONS = {
    *("range", "generate_series", "repeat", "unnest", "json_each", "json_tree", "histogram", "pg_timezone_names"),
    *("duckdb_columns", "duckdb_functions", "duckdb_settings", "duckdb_tables", "duckdb_views", "pragma_table_info"),
}
_HARMFUL_SCALAR_FUNCTIONS = {"json_serialize_plan", "write_log"}
# These statements can also stand inside a WITH clause.
_WRITING_KEYWORDS = {"copy", "insert", "update", "delete", "merge", "truncate"}
_EXPLAIN = re.compile(r"\s*EXPLAIN\s+(?:ANALY[SZ]E\s+)?", re.IGNORECASE)


def refusal(cause: str) -> RunbackError:
    return RunbackError(
        f"{cause} A query is one SELECT that reads the views {VIEW_NAMES}. "
        "It is read-only, and cannot use files, extensions or settings. To write a file, use: runback export"
    )


def check(query: str, parameters: Sequence[Any]) -> None:
    """Raises `RunbackError` for a query that does more than read the store, and `duckdb.Error` for a mistaken one."""
    if explain := _EXPLAIN.match(query):
        query = query[explain.end() :]
    with closing(duckdb.connect(config=dict(_CLOSED))) as empty:
        try:
            _check_words(query)
            _check_statement(empty, query)
            tables.create(empty)
            # `histogram` is an aggregate, but also a table macro that opens any name through this function.
            empty.execute("CREATE TEMP MACRO query_table() AS TABLE SELECT 1")
            empty.sql(query, params=parameters or None)
        except duckdb.PermissionException:
            raise refusal("This query names a file.") from None


def _check_statement(connection: Connection, query: str) -> None:
    statements = connection.extract_statements(query)
    if not statements:
        raise refusal("The query is empty.")
    words = _words(query)
    if any(word == ";" and following != ";" for word, following in pairwise(words)):
        raise refusal("This is more than one statement.")
    first_word = next(word for word in words if word != "(")
    kind = statements[-1].type.name
    # A PIVOT finds its columns with statements of its own.
    is_pivot = kind == "MULTI" and first_word in ("pivot", "select", "from", "with")
    if kind != "SELECT" and not is_pivot:
        raise refusal(f"{first_word.upper()} is not allowed.")


def _check_words(query: str) -> None:
    for word, following in pairwise([*_words(query), ""]):
        if word in _WRITING_KEYWORDS:
            raise refusal(f"{word.upper()} is not allowed. As a name, it needs double quotes.")
        name = word.strip("\"'")
        if following == "(" and name in _refused_functions():
            raise refusal(f"{name}() is not allowed.")


def _words(query: str) -> list[str]:
    """The query's tokens in lower case, without comments. Names and texts keep their quotes."""
    text = query.encode()  # the tokens' positions count bytes
    tokens = duckdb.tokenize(query)
    ends = [start for start, _ in tokens[1:]] + [len(text)]
    words = []
    for (start, kind), end in zip(tokens, ends, strict=False):
        if kind.name != "comment":
            # Some versions leave comments out of the tokens, so one can trail the word before it.
            word = re.split(r"--|/\*", text[start:end].decode(errors="replace"), maxsplit=1)[0]
            words.append(word.strip().lower())
    return words


@cache
def _refused_functions() -> set[str]:
    with closing(duckdb.connect(config=dict(_CLOSED))) as connection:
        listed = connection.execute("SELECT function_name FROM duckdb_functions() WHERE function_type LIKE 'table%'")
        return ({name for (name,) in listed.fetchall()} - _HARMLESS_TABLE_FUNCTIONS) | _HARMFUL_SCALAR_FUNCTIONS
