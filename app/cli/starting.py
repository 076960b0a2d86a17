"""`demo`, `exec` and `serve`."""

import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from ...store import Store
from ...tracer.launching import run_recorded
from ...wire.errors import RunbackError
from .app import command
from .terminal import complain, say

PANEL = "Start"
KeyEnvOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The environment variable that holds the key for --base-url.")
]


@command("demo", PANEL)
def demo(
    model: Annotated[str | None, typer.Option(metavar="API:NAME", help="Run live on this model.")] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="With --model: send to this server.")] = None,
    key_env: KeyEnvOption = None,
) -> None:
    """See the whole job in one go. Needs no key."""
    from ..demo import run_demo

    if base_url and not model:
        raise RunbackError("--base-url goes with --model. Without a model, the demo plays recordings.")
    if not run_demo(model, base_url, key_env):
        raise typer.Exit(1)


@command("exec", PANEL, context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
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


@command("serve", PANEL)
def serve(
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free one.")] = 4318,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs --token.")] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option("--token", envvar="RUNBACK_TOKEN", metavar="TEXT", help="Required of every request.")
    ] = None,
    send_token: Annotated[
        str | None, typer.Option(envvar="RUNBACK_SEND_TOKEN", metavar="TEXT", help="Lets agents send, and not read.")
    ] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="Send the page's replays to this server.")] = None,
    key_env: KeyEnvOption = None,
) -> None:
    """The viewer in a browser, and an OTLP/HTTP endpoint."""
    from ..server import Access, serve

    def announce(url: str) -> None:
        say(f"Runback is at {url} with the store {Store()}.\nOTLP goes to the same address. Ctrl-C stops it.")
        sys.stdout.flush()

    serve(Store(), host, port, Access(token, send_token), base_url=base_url, key_env=key_env, on_ready=announce)
