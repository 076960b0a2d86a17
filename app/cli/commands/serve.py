"""`runback serve`."""

import sys
from typing import Annotated

import typer

from ....store import Store
from ..app import KeyEnvOption, command
from ..terminal import say


@command("serve", "Start")
def serve(
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port to listen on. 0 takes any free one.")
    ] = 4318,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on. Any but loopback needs --token.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option("--token", envvar="RUNBACK_TOKEN", metavar="TEXT", help="A secret that every request must give."),
    ] = None,
    send_token: Annotated[
        str | None,
        typer.Option(
            envvar="RUNBACK_SEND_TOKEN",
            metavar="TEXT",
            help="A second secret, with which agents can send but not read.",
        ),
    ] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="Send the pages' model calls here.")] = None,
    key_env: KeyEnvOption = None,
) -> None:
    """Read, mark, scan and fix runs in a browser.

    The same address receives OpenTelemetry spans and the records that agents ship.

    Examples:
        runback serve
        runback serve --host 0.0.0.0 --token "$TOKEN"
    """
    from ...server import Access, serve

    def announce(url: str) -> None:
        say(f"Runback is at {url} with the store {Store()}.\nOTLP goes to the same address. Ctrl-C stops it.")
        sys.stdout.flush()

    serve(Store(), host, port, Access(token, send_token), base_url=base_url, key_env=key_env, on_ready=announce)
