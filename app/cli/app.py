"""The Typer application, and groups of options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, TypeVar

import typer

from ...tracer import configure
from ...wire.errors import RunbackError
from .help import AllCommands, Command

_T = TypeVar("_T")

app = typer.Typer(
    help="Record an LLM agent's runs, find those that went wrong, and prove a fix.\n\n"
    "For a command's options and examples: runback COMMAND --help",
    cls=AllCommands,
    rich_markup_mode=None,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store", metavar="FOLDER|URL", help="Where the runs are kept. Default: RUNBACK_STORE, else ./.runback."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
ConcurrencyOption = Annotated[
    int, typer.Option(metavar="N", help="How many trials run at a time.", rich_help_panel="Limits")
]
NoCacheOption = Annotated[
    bool,
    typer.Option("--no-prompt-cache", help="Do not use the provider's prompt cache.", rich_help_panel="Limits"),
]
FreshOption = Annotated[
    bool, typer.Option("--fresh", help="Start anew, without the trials that an equal command stored.")
]
SearchHalfOption = Annotated[
    bool, typer.Option("--search-half", help="Leave out the runs that `fix` holds out for its proof.")
]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="List the runs, and change nothing.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
FullOption = Annotated[bool, typer.Option("--full", help="Do not shorten long text.")]
KeyEnvOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The environment variable that holds the key for --base-url.")
]
RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's id, a unique prefix of one, or `last` for the newest run.")
]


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
    """A function whose parameters are options, or further groups of them."""

    def __init__(self, read: Callable[..., Any]) -> None:
        self._read, self._parameters = read, inspect.signature(read).parameters

    def options(self) -> Iterator[inspect.Parameter]:
        for parameter in self._parameters.values():
            if isinstance(parameter.default, _Group):
                yield from parameter.default.options()
            else:
                yield parameter.replace(kind=parameter.KEYWORD_ONLY)

    def call(self, given: Mapping[str, Any]) -> Any:
        arguments = {
            name: parameter.default.call(given) if isinstance(parameter.default, _Group) else given[name]
            for name, parameter in self._parameters.items()
        }
        return self._read(**arguments)


def group(read: Callable[..., _T]) -> _T:
    """As a parameter's default: the command takes `read`'s options, and is passed what `read` makes of them."""
    return _Group(read)  # type: ignore[return-value]


def command(
    name: str, panel: str, cls: type[Command] = Command, **settings: Any
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Makes a function a command. `panel` names its heading in `runback --help`, as listed in `help.py`."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        own, store = _Group(function), _Group(_use_store)

        @functools.wraps(function)
        def run(**given: Any) -> None:
            store.call(given)
            own.call(given)

        options = [*own.options(), *store.options()]
        run.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
        run.__annotations__ = {option.name: option.annotation for option in options}
        return app.command(name, cls=cls, rich_help_panel=panel, **settings)(run)

    return register
