"""A user's query on ClickHouse may read the store and nothing else. ClickHouse's own parser says what it would do."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from ....wire.errors import RunbackError
from ..duckdb.guard import refusal
from .dialect import literal

# Other table functions reach files, programs and other servers.
_HARMLESS_TABLE_FUNCTIONS = {"numbers", "zeros", "values", "generate_series", "generateseries", "view"}
_HARMFUL_SCALAR_FUNCTIONS = {"file", "catboostevaluate"}


def checked(query: str, rows: Callable[[str], list[Any]]) -> str:
    """The query as a subquery, in which it cannot have INTO OUTFILE or be anything but a SELECT."""
    # Formatting drops comments and refuses a second statement or a stray bracket, so the text cannot leave its brackets.
    [(formatted,)] = rows(f"SELECT formatQuerySingleLine({literal(query)})")
    enclosed = f"SELECT * FROM ({formatted})"
    try:
        nodes = [line.strip() for (line,) in rows(f"EXPLAIN AST {enclosed}")]
    except RunbackError as error:
        if "SYNTAX_ERROR" not in str(error):
            raise
        raise refusal("This is not a plain SELECT.") from None
    for parent, node in pairwise(nodes):
        if node.partition(" ")[0] == "Set":
            raise refusal("SETTINGS is not allowed.")
        if function := re.match(r"Function (\S+)", node):
            name = function[1].lower()
            is_table = parent.startswith("TableExpression")
            if name in _HARMFUL_SCALAR_FUNCTIONS or (is_table and name not in _HARMLESS_TABLE_FUNCTIONS):
                raise refusal(f"{function[1]}() is not allowed.")
    return enclosed
