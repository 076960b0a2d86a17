"""`runs`, `show`, `diff` and `sql`."""

from pathlib import Path
from typing import Annotated

import typer

from ...store import Selection, Store
from ...store.exports import write_export
from ...store.rows import derive
from ...wire.jsontext import Json, readable
from ...wire.outline import Entry, diff
from ...wire.wording import UNKNOWN, count, dollars, local_time, plural
from . import options
from .app import JsonOption, RunArgument, command, group
from .terminal import console, note, print_json, table
from .transcripts import RELATED_SHOWN, show_difference, show_run, status

PANEL = "Read"
FullOption = Annotated[bool, typer.Option("--full", help="Do not shorten long text.")]
_LISTED = 50
_WIDE = 130


@command("runs", PANEL)
def list_runs(selection: Selection = group(options.selection), as_json: JsonOption = False) -> None:
    """List runs, newest first."""
    store = Store()
    shortened = not as_json and selection.limit is None
    rows = store.list_runs(selection, **({"limit": _LISTED + 1} if shortened else {}))
    if as_json:
        return print_json(rows)
    if not rows:
        return note(f"No runs {'yet' if selection.is_everything else 'match'} in {store}.")
    cells = {
        "run": lambda row: row["run_id"],
        "started": lambda row: local_time(row["started_at"]),
        "name": lambda row: (row["name"] or UNKNOWN)[:30] + " (replay)" * (row["origin"] == "replay"),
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


@command("show", PANEL)
def show(
    run: RunArgument,
    full: FullOption = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it as one self-contained page.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Read a run: each step's plan, calls, results and tokens."""
    store = Store()
    found = store.load(run)
    if html:
        from ..viewer.story import standalone_page

        write_export(html, [standalone_page(store, found)])
        note(f"Wrote {html}. It holds this run's whole transcript, and no sub-run's.")
        if not as_json:
            return None
    if as_json:
        rows = derive(found)
        return print_json(
            rows.run | store.list_runs(found.run_id)[0] | {"step_rows": rows.steps, "messages": found.messages}
        )
    show_run(found, full=full, related=store.related(found, RELATED_SHOWN + 1))


@command("diff", PANEL)
def diff_runs(left: RunArgument, right: RunArgument, full: FullOption = False, as_json: JsonOption = False) -> None:
    """Two runs side by side, from their first difference."""
    store = Store()
    first, second = store.load(left), store.load(right)
    found = diff(first, second)
    if as_json:
        sides = {"left": list(map(_entry, found.left)), "right": list(map(_entry, found.right))}
        return print_json({"step": found.step, "settings": [setting._asdict() for setting in found.settings], **sides})
    titles = (f"{first.run_id} ({first.status})", f"{second.run_id} ({second.status})")
    show_difference(found, titles, full=full)


def _entry(entry: Entry) -> Json:
    return {"step": entry.step, "kind": entry.kind, "text": entry.text}


@command("sql", PANEL)
def sql(query: Annotated[str, typer.Argument(help="One SELECT, or @file.")], as_json: JsonOption = False) -> None:
    """Query the views runs, steps, tool_calls and messages."""
    rows = Store().sql(options.text(query))
    if as_json:
        return print_json(rows)
    if rows:
        numeric = {name for row in rows for name, value in row.items() if type(value) in (int, float)}
        headers = [">" * (name in numeric) + name for name in rows[0]]
        table(headers, (map(_cell, row.values()) for row in rows))  # type: ignore[arg-type]
    note(plural(len(rows), "row"))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return (
        "NULL"
        if value is None
        else readable(value)
        if type(value) is dict and all(type(v) is str for v in value.values())
        else str(value)
    )
