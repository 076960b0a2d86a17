"""`runback runs`."""

from dataclasses import replace

from ....runs.display.wording import UNKNOWN, count, dollars, local_time
from ....store import Selection, Store
from ....store.halves import list_search_half
from ....wire.jsontext import Json
from .. import common_options
from ..app import JsonOption, SearchHalfOption, command, group
from ..terminal import console, note, print_json, table
from ..transcripts import status

_LISTED = 50
_WIDE = 130


@command("runs", "Record")
def list_runs(
    selection: Selection = group(common_options.selection),
    search_half: SearchHalfOption = False,
    as_json: JsonOption = False,
) -> None:
    """List runs, newest first.

    It shows the newest 50 unless you pass --limit or --json.

    Examples:
        runback runs --failed --since 7d
        runback runs --name support --containing A-1204
    """
    store = Store()
    shortened = not as_json and selection.limit is None
    listed = replace(selection, limit=_LISTED + 1) if shortened else selection
    rows = list_search_half(store, listed) if search_half else store.list_runs(listed)
    if as_json:
        return print_json(rows)
    if not rows:
        if search_half:
            return note(f"No runs match in the search half of {store}.")
        if selection.is_everything:
            return note(
                f"No runs yet in {store}. Record some with `runback exec -- python app.py`, or try `runback demo`."
            )
        return note(f"No runs match in {store}. To list them all: runback runs")
    cells = {
        "run": lambda row: row["run_id"],
        "started": lambda row: local_time(row["started_at"]),
        "name": _name,
        "status": lambda row: status(row["outcome"]) if row["outcome"] else status(row["status"], row["failure"]),
        "model": lambda row: (row["model"] or UNKNOWN)[:40],
        ">steps": lambda row: row["steps"],
        ">tokens in": lambda row: count(row["input_tokens"]),
        ">out": lambda row: count(row["output_tokens"]),
        ">cost": lambda row: dollars(row["cost_usd"]),
    }
    if (width := console().width) < _WIDE:
        dropped = ("model", ">out") if width >= 105 else ("model", ">out", ">tokens in", "started")
        cells = {header: cell for header, cell in cells.items() if header not in dropped}
    shown = rows[:_LISTED] if shortened else rows
    table(list(cells), ([cell(row) for cell in cells.values()] for row in shown), whole=("run", "started", "status"))
    if len(shown) < len(rows):
        note(f"These are the newest {_LISTED}. Pass --limit for more.")


def _name(row: Json) -> str:
    name = (row["name"] or UNKNOWN)[:30]
    return f"{name} (replay)" if row["origin"] == "replay" else name
