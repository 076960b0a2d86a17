"""`runback import`."""

from pathlib import Path
from typing import Annotated

import typer

from ....runs.display.wording import plural
from ....store import import_files
from ..app import JsonOption, command
from ..terminal import complain, note, print_json, progress, say

_PROBLEMS_SHOWN = 20


@command("import", "In and out")
def import_runs(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files, folders, or - for standard input.")],
    tools: Annotated[Path | None, typer.Option(metavar="FILE", help="Tool definitions, where a run has none.")] = None,
    model: Annotated[str | None, typer.Option(metavar="[API:]NAME", help="The model, where a run names none.")] = None,
    name: Annotated[str | None, typer.Option(metavar="NAME", help="A name for the runs.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Import requests, message arrays, tau-bench results, ATIF, OTLP traces or bundles."""
    with progress("Importing runs") as advance:
        result = import_files(files, tools=tools, model=model, name=name, on_run=advance)
    for problem in result.problems[:_PROBLEMS_SHOWN]:
        complain(problem)
    if len(result.problems) > _PROBLEMS_SHOWN:
        note(f"… and {len(result.problems) - _PROBLEMS_SHOWN:,} more; --json lists them all.")
    if as_json:
        print_json(vars(result))
    elif result.run_ids:
        others = {
            "replaced by a fuller copy": result.completed,
            "already there": result.unchanged,
            "skipped": result.problems,
        }
        said = "".join(f", {len(listed):,} {what}" for what, listed in others.items() if listed)
        only = f" Read it with: runback show {result.run_ids[0]}" if len(result.run_ids) == 1 else ""
        say(f"Imported {plural(len(result.added), 'run')}{said}.{only}")
    if result.problems:
        raise typer.Exit(2)
