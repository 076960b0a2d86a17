"""`runback show`."""

from pathlib import Path
from typing import Annotated

import typer

from ....runs.display import agents
from ....store import Store
from ....store.exporters.files import write_export
from ....store.ingest.rows import derive
from ..app import FullOption, JsonOption, RunArgument, command
from ..terminal import note, print_json
from ..transcripts import RELATED_SHOWN, show_run


@command("show", "Record")
def show(
    run: RunArgument,
    full: FullOption = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the run as one self-contained web page.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Read one run: its messages, tool calls, results and tokens.

    Examples:
        runback show last
        runback show last --html run.html
    """
    store = Store()
    found = store.load(run)
    if html:
        from ...viewer.story import standalone_page

        write_export(html, [standalone_page(store, found)])
        note(f"Wrote {html}. It holds this run's whole transcript, and no sub-run's.")
        if not as_json:
            return None
    if as_json:
        rows = derive(found)
        numbers = {step.number: found.agents.at(step).number for step in found.steps}
        steps = [row | {"agent": numbers.get(row["step"])} for row in rows.steps]
        parts = {"step_rows": steps, "messages": found.messages, "labels": rows.labels}
        return print_json(rows.run | store.list_runs(found.run_id)[0] | parts | agents.as_json(found.agents))
    show_run(found, full=full, related=store.related(found, RELATED_SHOWN + 1))
