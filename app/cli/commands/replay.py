"""`runback replay`."""

from typing import Annotated

import typer

from .... import replay
from ....replay.spec import Spec
from .. import options
from ..app import FullOption, JsonOption, RunArgument, command, group
from ..terminal import complain, print_json
from ..transcripts import show_changes, show_replay


@command("replay", "Fix")
def replay_run(
    run: RunArgument,
    spec: Spec = group(options.spec),
    endpoint: options.Endpoint = group(options.endpoint),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the first request, and send nothing.")] = False,
    full: FullOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run a stored run again with an edit. No real tool runs unless --live names it."""
    if dry_run:
        planned = replay.dry_run(run, spec=spec, **endpoint)
        print_json(planned._asdict() if as_json else planned.request)
        return show_changes(() if as_json else planned.changes, errors=True)
    result = replay.replay(run, spec=spec, **endpoint)
    if as_json:
        shown = ("run_id", "outcome", "detail", "cause", "changes", "cost_usd")
        print_json({name: getattr(result, name) for name in shown} | {"first_difference": result.difference.step})
        if result.outcome == "error":
            complain(result.detail or "")
    else:
        show_replay(result, full=full)
    if result.outcome in ("failed", "error") or (result.outcome == "diverged" and result.had_checks):
        raise typer.Exit(1)
