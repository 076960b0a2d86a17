"""The Typer application, and groups of options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from ...tracer import configure
from ...wire.errors import RunbackError

_T = TypeVar("_T")

app = typer.Typer(
    help="Trace a tool-using agent, keep its failed runs, and replay them to prove a fix. Start with: runback demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

StoreOption = Annotated[
    str | None, typer.Option("--store", metavar="FOLDER|URL", help="The store. Default: RUNBACK_STORE, else ./.runback")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
ConcurrencyOption = Annotated[int, typer.Option(metavar="N", help="Trials at a time.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="List the runs, and change nothing.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
FullOption = Annotated[bool, typer.Option("--full", help="Do not shorten long text.")]
KeyEnvOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The environment variable that holds the key for --base-url.")
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="An id, a unique prefix of one, or `last`.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"runback {version('runback')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    store: StoreOption = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    _use_store(store)


def _use_store(store: StoreOption = None) -> None:
    if store == "":  # an unset shell variable, which must not mean the default store
        raise RunbackError("--store is empty. Name a folder or an address, or leave it out.")
    if store:
        configure(store=store)


class _Group:
    def __init__(self, read: Callable[..., Any]) -> None:
        self.read, self.parameters = read, inspect.signature(read).parameters


def group(read: Callable[..., _T]) -> _T:
    """As a parameter's default: the command takes `read`'s options, and is passed what `read` makes of them."""
    return _Group(read)  # type: ignore[return-value]


def command(name: str, panel: str, **settings: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def register(function: Callable[..., None]) -> Callable[..., None]:
        own = inspect.signature(function).parameters
        groups = {key: parameter.default for key, parameter in own.items() if isinstance(parameter.default, _Group)}

        @functools.wraps(function)
        def run(**given: Any) -> None:
            _use_store(given.pop("store"))
            made = {
                key: each.read(**{name: given.pop(name) for name in each.parameters}) for key, each in groups.items()
            }
            function(**given, **made)

        spread = [p for key in own for p in (groups[key].parameters.values() if key in groups else [own[key]])]
        spread += _Group(_use_store).parameters.values()
        run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in spread])  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
        return app.command(name, rich_help_panel=panel, **settings)(run)

    return register
