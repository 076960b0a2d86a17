"""Selecting runs, and the forms of values that many options share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...store import Selection
from ...store.importers.reading import read_text
from ...store.selection import parse_tags
from ...wire.errors import RunbackError

Many = list[str] | None


def option(panel: str, flag: str, metavar: str | None, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


def text(given: str) -> str:
    """`@file` is that file's text, and `@@` a leading @."""
    if given.startswith("@") and not given.startswith("@@"):
        if not (read := read_text(Path(given[1:])).replace("\r\n", "\n").removesuffix("\n")).strip():
            raise RunbackError(f"{given[1:]} is empty. For no text at all, pass ''.")
        return read
    return given.removeprefix("@")


def pairs(flag: str, form: str, given: Many) -> dict[str, str]:
    for item in given or ():
        if not item.partition("=")[0] or "=" not in item:
            raise RunbackError(f"{flag} {item!r}: write it as {form}.")
    return {key: value for key, _, value in (item.partition("=") for item in given or ())}


def selection(
    runs: Annotated[
        Many,
        typer.Argument(
            metavar="[RUN]...",
            help="Run ids, unique prefixes of them, or `last`. Default: every run that the options select.",
            show_default=False,
        ),
    ] = None,
    failed: Annotated[bool, option("Selection", "--failed", None, "Runs that failed.")] = False,
    ok: Annotated[bool, option("Selection", "--ok", None, "Runs that passed.")] = False,
    name: Annotated[str | None, option("Selection", "--name", "NAME", "Runs of this name.")] = None,
    tag: Annotated[Many, option("Selection", "--tag", "KEY[=VALUE]", "Runs with this tag.")] = None,
    conversation: Annotated[str | None, option("Selection", "--conversation", "ID", "One conversation's runs.")] = None,
    trace: Annotated[str | None, option("Selection", "--trace", "ID", "One OpenTelemetry trace's runs.")] = None,
    containing: Annotated[
        str | None, option("Selection", "--containing", "TEXT", "Runs with this text anywhere in them, in any case.")
    ] = None,
    since: Annotated[
        str | None,
        option("Selection", "--since", "WHEN", "Runs since then: 7d or 12h ago, or a date such as 2026-12-31."),
    ] = None,
    before: Annotated[
        str | None, option("Selection", "--before", "WHEN", "Runs before then, written as for --since.")
    ] = None,
    limit: Annotated[int | None, option("Selection", "--limit", "N", "Only the newest N.")] = None,
    replays: Annotated[
        bool, option("Selection", "--replays", None, "Include replays, which are otherwise left out.")
    ] = False,
    tools_version: Annotated[
        str | None,
        option(
            "Selection", "--tools-version", "ID", "Runs with this version of the tools. `runback versions` lists them."
        ),
    ] = None,
    prompt_version: Annotated[
        str | None, option("Selection", "--prompt-version", "ID", "Runs with this version of the prompt.")
    ] = None,
) -> Selection:
    return Selection(
        runs=runs or None,
        failed=failed,
        ok=ok,
        name=name,
        tags=parse_tags(tag or ()),
        conversation=conversation,
        trace=trace,
        containing=containing,
        since=since,
        before=before,
        limit=limit,
        replays=replays,
        tools_version=tools_version,
        prompt_version=prompt_version,
    )
