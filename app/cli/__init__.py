"""The `runback` command."""

import os
import signal
import sys
import traceback

from typer import Typer

from ...store import Store
from ...tracer import configure, settings
from ...tracer.journal import writer
from ...wire.errors import RunbackError
from . import commands
from .app import app
from .terminal import complain


def whole_app() -> Typer:
    commands.register()
    return app


def main() -> None:
    commands.register(sys.argv[1:])
    # The next read folds; a child process would only race it for the file. What a command records is for its own store.
    configure(auto_fold=False, ship_to="")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[attr-defined]
    try:
        try:
            app()
        finally:
            _hand_over_replays()
    except RunbackError as error:
        complain(str(error))
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:
        complain(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}")
        sys.exit(2)
    except Exception as error:
        if error.args == ("Query interrupted",):  # how DuckDB reports Ctrl-C
            sys.exit(128 + signal.SIGINT)
        if os.environ.get("RUNBACK_TRACEBACK", "0") not in ("", "0"):
            traceback.print_exc()
        reason = traceback.format_exception_only(error)[0].strip()
        complain(
            f"Runback did not expect this: {reason}\n"
            "For a bug report, run the command again with RUNBACK_TRACEBACK=1 to see where it happened."
        )
        sys.exit(2)


def _hand_over_replays() -> None:
    """Others read a ClickHouse store from their own machines, so what was recorded for it cannot wait here."""
    if settings.address_of(folder := settings.current().store) and writer.journal_for(folder).is_open:
        writer.journal_for(folder).close()
        Store().database.fold()
