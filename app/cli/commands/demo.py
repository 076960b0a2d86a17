"""`runback demo`."""

from typing import Annotated

import typer

from ....wire.errors import RunbackError
from ..app import KeyEnvOption, command


@command("demo", "Start")
def demo(
    model: Annotated[
        str | None, typer.Option(metavar="API:NAME", help="Call this model, in place of playing recordings.")
    ] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="With --model: send to this server.")] = None,
    key_env: KeyEnvOption = None,
) -> None:
    """See the whole path on an example agent. Needs no key.

    It records 36 runs, scans them, shows why some failed, and proves a fix. The model's replies are recordings unless
    you pass --model. The runs stay in the store, so you can try the other commands on them.

    Examples:
        runback demo
    """
    from ..walkthrough import run_live, run_recorded

    if base_url and not model:
        raise RunbackError("--base-url goes with --model. Without a model, the demo plays recordings.")
    if not (run_live(model, base_url, key_env) if model else run_recorded()):
        raise typer.Exit(1)
