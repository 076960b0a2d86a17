"""`runback forget`."""

import typer

from ....runs.display.wording import plural
from ....store import Selection, Store
from .. import common_options
from ..app import DryRunOption, JsonOption, YesOption, command, group
from ..confirming import confirm
from ..terminal import note, print_json, progress, say

_BEYOND_REACH = [
    "other runs that resent the same messages (select those with --conversation or --containing)",
    "spans that were already exported, and records that another machine has yet to send",
    "bundles and other files that were exported",
    "backups of the store",
    "the provider's own logs",
]


@command("forget", "Store")
def forget(
    selection: Selection = group(common_options.selection),
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Erase runs for good, with their sub-runs and replays.

    They are erased from every file of the store. The exit status is 1 if no run matches.

    Examples:
        runback forget --tag user=u1 --dry-run
    """
    store = Store()
    run_ids = store.forget(selection, dry_run=True)
    if run_ids and not dry_run:
        confirm(f"Erase {plural(len(run_ids), 'run')}, sub-runs and replays included? This cannot be undone.", yes)
        with progress(f"Erasing {plural(len(run_ids), 'run')}, and writing the store anew", is_counted=False):
            run_ids = store.forget(run_ids)
    if as_json:
        print_json({"runs": run_ids, "dry_run": dry_run, "beyond_reach": _BEYOND_REACH})
    elif run_ids:
        runs = plural(len(run_ids), "run")
        if dry_run:
            say("\n".join([*run_ids, f"Would erase {runs}. That counts any sub-runs and replays."]))
        else:
            say(f"Erased {runs}.")
        say("\n  ".join(["Copies may remain in:", *_BEYOND_REACH]))
    if not run_ids:
        note("No run matches, so nothing was erased.")
        raise typer.Exit(1)
