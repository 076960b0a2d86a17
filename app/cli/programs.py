"""`-- COMMAND` and its options, for the commands that can rerun a program."""

from typing import Annotated, Any, TypedDict

import typer

from ...replay.rerun.program import DEFAULT_TIMEOUT
from ...wire.errors import RunbackError
from .common_options import Many, option
from .help import Command

_WORD = "--command-word"


class TakesProgram(Command):
    """The words after `--` are the program's. The parser would mix them with the command's own arguments."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            own, words = args[: args.index("--")], args[args.index("--") + 1 :]
            if not words:
                raise RunbackError("No command follows --. Write it last, as in: -- python agent.py")
            args = [*(f"{_WORD}={word}" for word in words), *own]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


class ProgramKeywords(TypedDict):
    command: list[str] | None
    proxy: bool
    timeout: float | None


def program(
    words: Annotated[Many, typer.Option(_WORD, hidden=True)] = None,
    proxy: Annotated[
        bool, option("Program", "--proxy", None, "Reach COMMAND's model calls through a local proxy, for any language.")
    ] = False,
    timeout: Annotated[
        float | None,
        option(
            "Program",
            "--timeout",
            "SECONDS",
            f"Stop COMMAND after this long with no model call. Default: {DEFAULT_TIMEOUT:g}.",
        ),
    ] = None,
) -> ProgramKeywords:
    return {"command": words or None, "proxy": proxy, "timeout": timeout}
