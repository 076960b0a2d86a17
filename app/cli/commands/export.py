"""`runback export`."""

import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from ....replay import export_formats
from ....replay.export_formats import FORMATS
from ....replay.spec import Edits
from ....runs.display.wording import visible
from ....store import Selection, Store
from ....store.exporters import views
from ....wire.jsontext import Json
from .. import common_options, options
from ..app import command, group
from ..terminal import ending_tidily, note, progress
from ..transcripts import show_changes


@command("export", "In and out")
def export(
    as_: Annotated[str, typer.Option("--as", metavar="FORMAT", help=f"One of: {', '.join(FORMATS)}.")],
    selection: Selection = group(common_options.selection),
    output: Annotated[  # not a Path, which would lose a final slash
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A file, or a folder if it ends with a slash. Default: standard output.",
        ),
    ] = None,
    view: Annotated[
        str | None, typer.Option(metavar="VIEW", help=f"For csv and parquet: {', '.join(views.VIEWS)}.")
    ] = None,
    from_step: Annotated[
        str | None, typer.Option(metavar="N", help="For a request or a script: the step to send. Default: the last.")
    ] = None,
    proved: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="For a bundle: include the pass rates from this fix or comparison. Its runs are the default selection.",
        ),
    ] = None,
    edits: Json = group(options.edits),
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Export runs as test cases, requests, a script or a table.

    A bundle holds whole runs, for `runback test` or another store. An API's name gives one step as a request to that
    API, and python gives a script that sends it. Only those two take edits. wire gives the requests and replies as they
    were recorded.

    Examples:
        runback export last --as bundle -o cases/late-order.json
        runback export last --as python -o send.py
        runback export --since 7d --as csv --view steps -o steps.csv
    """
    with ending_tidily(), progress("Exporting runs") as advance:
        exported = export_formats.export(
            Store(),
            selection,
            as_,
            output=output,
            view=view,
            from_step=from_step,
            edits=Edits.of(edits),
            proved=proved,
            on_run=advance,
        )
    show_changes(exported.changes, errors=True)
    for path in exported.files:
        note(f"Wrote {path}")
    for remark in exported.notes:
        note(remark)
    _print(exported.content)


def _print(chunks: Iterable[bytes]) -> None:
    if sys.stdout.isatty():
        sys.stdout.writelines(visible(chunk.decode()) for chunk in chunks)
    else:
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
