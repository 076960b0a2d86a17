"""`runback sql`."""

from typing import Annotated

import typer

from ....runs.display.wording import plural
from ....store import Store
from ....wire.jsontext import readable
from .. import common_options
from ..app import JsonOption, command
from ..terminal import note, print_json, table


@command("sql", "Figures")
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One SELECT, or @file to read it from a file.")],
    as_json: JsonOption = False,
) -> None:
    """Query the stored runs with SQL.

    The views are runs, steps, tool_calls, messages and labels. A query cannot change anything.

    Examples:
        runback sql 'SELECT name, count(*) FROM tool_calls GROUP BY name'
    """
    rows = Store().sql(common_options.text(query))
    if as_json:
        return print_json(rows)
    if rows:
        numeric = {name for row in rows for name, value in row.items() if type(value) in (int, float)}
        headers = [f">{name}" if name in numeric else name for name in rows[0]]
        table(headers, (map(_cell, row.values()) for row in rows))  # type: ignore[arg-type]
    note(plural(len(rows), "row"))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    if value is None:
        return "NULL"
    if isinstance(value, dict) and all(isinstance(inner, str) for inner in value.values()):
        return readable(value)
    return str(value)
