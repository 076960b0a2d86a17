"""`runback import`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ....runs.display.wording import plural
from ....store import import_files
from ..app import JsonOption, command
from ..terminal import complain, console, note, print_json, say

_PROBLEMS_SHOWN = 20


@command("import", "In and out")
def import_runs(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files, folders, or - for standard input.")],
    tools: Annotated[Path | None, typer.Option(metavar="FILE", help="Tool definitions, where a run has none.")] = None,
    model: Annotated[str | None, typer.Option(metavar="[API:]NAME", help="The model, where a run names none.")] = None,
    name: Annotated[str | None, typer.Option(metavar="NAME", help="A name for the runs.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Import the history that you have: coding agents' logs, other tools' traces, requests or bundles.

    The format is recognised from the content. Importing again adds only what is new.

    Examples:
        runback import ~/.claude/projects ~/.codex/sessions
        runback import traces.jsonl logs.jsonl
        runback import results.json --model gpt-4o --tools tools.json
    """
    with _progress() as on_progress:
        result = import_files(files, tools=tools, model=model, name=name, on_progress=on_progress)
    for problem in result.problems[:_PROBLEMS_SHOWN]:
        complain(problem)
    if len(result.problems) > _PROBLEMS_SHOWN:
        note(f"… and {len(result.problems) - _PROBLEMS_SHOWN:,} more; --json lists them all.")
    if as_json:
        print_json(vars(result))
    elif result.run_ids or result.left_erased:
        others = {
            "updated": result.completed,
            "already there": result.unchanged,
            "skipped": result.problems,
        }
        said = "".join(f", {len(listed):,} {what}" for what, listed in others.items() if listed)
        only = f" Read it with: runback show {result.run_ids[0]}" if len(result.run_ids) == 1 else ""
        say(f"Imported {plural(len(result.added), 'run')}{said}.{only}")
        for lacking in result.notes:
            note(lacking)
        if len(result.added) > 1 and not result.problems:
            note("List them with `runback runs`, and see where the tokens went with `runback costs`.")
    if result.problems:
        raise typer.Exit(2)


@contextmanager
def _progress() -> Iterator[Callable[[int, int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda done, total, runs: None
        return
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

    runs = TextColumn("{task.fields[runs]:,} runs")
    columns = (TextColumn("Importing"), BarColumn(), DownloadColumn(), runs, TimeRemainingColumn())
    with Progress(*columns, console=console(errors=True), transient=True) as bar:
        task = bar.add_task("", total=None, runs=0)
        yield lambda done, total, runs: bar.update(task, completed=done, total=total or None, runs=runs)
