"""`runback exec`."""

import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from ....tracer import configure, flush
from ....tracer.launching import CannotRun, run_recorded
from ..app import command
from ..terminal import complain


@command("exec", "Record", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
def execute(
    program: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    proxy: Annotated[
        bool, typer.Option("--proxy", help="Record through a local proxy too, for programs in any language.")
    ] = False,
) -> None:
    """Run a program and record its model calls, with no change to its code.

    A Python program needs Runback installed in its own Python. For any other, add --proxy. The exit status is the
    program's.

    Examples:
        runback exec -- python app.py
        runback exec --proxy -- node app.js
    """
    configure(auto_fold=None, ship_to=None)  # what this process records is the program's, and goes where it would
    sys.stdout.flush()
    try:
        finished = run_recorded(program, proxy=proxy)
    except CannotRun as error:
        complain(str(error))
        raise typer.Exit(error.status) from None
    if finished.why_nothing:
        complain(f"No model call was recorded: {finished.why_nothing}.")
    if finished.status < 0:  # a shell tells an interrupted program from one that exits with 130
        flush()
        with suppress(OSError):
            signal.signal(-finished.status, signal.SIG_DFL)
        signal.raise_signal(-finished.status)
    raise typer.Exit(finished.status)
