"""`runback mark`."""

from typing import Annotated

import typer

from ....replay.spec import Spec
from ....store import Store
from ....wire.errors import RunbackError
from ....wire.jsontext import Json
from .. import options
from ..app import JsonOption, RunArgument, command, group
from ..terminal import print_json, say
from ..transcripts import status


@command("mark", "Scan")
def mark(
    run: RunArgument,
    failed: Annotated[bool, typer.Option("--failed", help="It went wrong.")] = False,
    ok: Annotated[bool, typer.Option("--ok", help="It went right.")] = False,
    step: Annotated[int | None, typer.Option(metavar="N", help="The step where it went wrong.")] = None,
    note_: Annotated[str | None, typer.Option("--note", metavar="TEXT", help="A note to keep with it.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove its mark, with the step, note and checks.")] = False,
    expected: Json = group(options.expectations),
    as_json: JsonOption = False,
) -> None:
    """Say yourself how a run went, and what should have happened.

    The checks that you give are stored with the run. `fix`, `compare` and `test` use them.

    Examples:
        runback mark last --failed --step 2 --expect-call 'refund={"amount": 25}'
        runback mark last --clear
    """
    if failed and ok:
        raise RunbackError("Give --failed or --ok, not both.")
    store = Store()
    checks = Spec.of(expected).checks.expectations or None
    verdict = None
    if failed or ok:
        verdict = "failed" if failed else "ok"
    had_mark = clear and store.load(run).mark is not None
    marked = store.mark(run, verdict, step=step, note=note_, checks=checks, clear=clear)
    if as_json:
        return print_json(store.list_runs(marked.run_id)[0] | {"checks": marked.checks})
    done = "Marked" if marked.mark else "Removed the mark from" if had_mark else "There was no mark on"
    say(f"{done} {marked.run_id}: ", status(marked.status, marked.failure), f", at step {step}" if step else "")
