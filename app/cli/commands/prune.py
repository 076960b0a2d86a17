"""`runback prune`."""

from typing import Annotated

import typer

from ....runs.display.wording import plural
from ....store import Selection, Store
from .. import common_options
from ..app import DryRunOption, JsonOption, YesOption, command, group
from ..confirming import confirm
from ..terminal import print_json, say


@command("prune", "Store")
def prune(
    selection: Selection = group(common_options.selection),
    max_bytes: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="In place of a selection: prune until the store is this small, such as 500MB."
        ),
    ] = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Drop runs' transcripts to save space, and keep their figures.

    Those runs still count in `costs`, but can no longer be read or replayed.

    Examples:
        runback prune --ok --before 30d
        runback prune --max-bytes 2GB
    """
    store = Store()
    run_ids = store.prune(selection, max_bytes=max_bytes, dry_run=True)
    if run_ids and not dry_run:
        confirm(f"Drop the transcripts of {plural(len(run_ids), 'run')}? They can no longer be replayed.", yes)
        run_ids = store.prune(max_bytes=max_bytes) if max_bytes else store.prune(run_ids)
    if as_json:
        return print_json({"runs": run_ids, "dry_run": dry_run})
    transcripts = plural(len(run_ids), "transcript")
    if dry_run:
        say("\n".join([*run_ids, f"Would drop {transcripts}."]))
    else:
        say(f"Dropped {transcripts}.")
