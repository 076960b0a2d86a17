"""`runback exec`."""

import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from ....tracer.launching import run_recorded
from ..app import command
from ..terminal import complain


@command("exec", "Start", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
def execute(
    program: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="Such as: python app.py")],
) -> None:
    """Record a Python program's model calls without changing it."""
    sys.stdout.flush()
    finished = run_recorded(program)
    if finished.why_nothing:
        complain(f"No model call was recorded: {finished.why_nothing}.")
    if finished.status < 0:  # a shell tells an interrupted program from one that exits with 130
        with suppress(OSError):
            signal.signal(-finished.status, signal.SIG_DFL)
        signal.raise_signal(-finished.status)
    raise typer.Exit(finished.status)
