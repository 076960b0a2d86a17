"""A user's query on ClickHouse may read the store and nothing else. ClickHouse's own parser says what it would do."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from ....wire.errors import RunbackError
from ...schema import VIEWS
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
        raise _refusal("This is not a plain SELECT.") from None
    for parent, node in pairwise(nodes):
        if node.partition(" ")[0] == "Set":
            raise _refusal("SETTINGS is not allowed.")
        function = re.match(r"Function (\S+)", node)
        if function:
            name = function[1].lower()
            is_table = parent.startswith("TableExpression")
            if name in _HARMFUL_SCALAR_FUNCTIONS or (is_table and name not in _HARMLESS_TABLE_FUNCTIONS):
                raise _refusal(f"{function[1]}() is not allowed.")
    return enclosed


def _refusal(cause: str) -> RunbackError:
    return RunbackError(
        f"{cause} A query is one SELECT, in ClickHouse's SQL, that reads the views {', '.join(VIEWS)}. "
        "It cannot use files, other servers or settings. To write a file, use: runback export"
    )
