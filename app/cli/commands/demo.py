"""`runback demo`."""

from typing import Annotated

import typer

from ....wire.errors import RunbackError
from ..app import KeyEnvOption, command


@command("demo", "Start")
def demo(
    model: Annotated[str | None, typer.Option(metavar="API:NAME", help="Run live on this model.")] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="With --model: send to this server.")] = None,
    key_env: KeyEnvOption = None,
) -> None:
    """See the whole job in one go. Needs no key."""
    from ..walkthrough import run_live, run_recorded

    if base_url and not model:
        raise RunbackError("--base-url goes with --model. Without a model, the demo plays recordings.")
    if not (run_live(model, base_url, key_env) if model else run_recorded()):
        raise typer.Exit(1)
