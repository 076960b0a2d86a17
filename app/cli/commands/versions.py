"""`runback versions`."""

from itertools import groupby
from typing import Annotated

import typer

from ....analysis.version_history import NEWEST_COMPARED, version_rows
from ....runs.display.wording import UNKNOWN, count, local_time, plural, shortened
from ....store import Selection, Store
from ....wire.jsontext import Json
from .. import common_options
from ..app import JsonOption, command, group
from ..terminal import heading, note, plain, print_json, say, table

_CHANGES_SHOWN = 8
_NONE = "(none)"


@command("versions", "Why")
def versions(
    selection: Selection = group(common_options.selection),
    full: Annotated[bool, typer.Option("--full", help="Show every version, and each change in full.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List each version of the tools and prompt, with its failure rate.

    It also shows what changed from one version to the next.

    Examples:
        runback versions --name support
    """
    store = Store()
    rows = version_rows(store, selection)
    if as_json:
        return print_json(rows)
    if not rows:
        return note(f"No {'' if selection.is_everything else 'selected '}run in {store} has tools or a system prompt.")
    for (name, kind), grouped in groupby(rows, lambda row: (row["name"], row["kind"])):
        history = list(grouped)
        shown = history if full else history[-NEWEST_COMPARED:]
        heading(f"{name or 'Unnamed runs'}: {kind}")
        _show_table(shown)
        if len(shown) < len(history):
            note(f"These are the newest {len(shown)} of {len(history)} versions. Pass --full for all.")
        for row in history[1:][-NEWEST_COMPARED:]:
            _show_changes(row, full)
        is_scattered = len(history) > 5 and len(history) * 2 > sum(row["runs"] for row in history)
        if kind == "prompt" and is_scattered:
            note(
                "Most of these runs have a version of their own, so some value in the prompt probably varies. "
                "Give each run that value as a tag, and versions will ignore it."
            )


def _show_table(rows: list[Json]) -> None:
    has_unchecked = any(row["unchecked"] for row in rows)
    counts = ["runs", "unchecked", "failed"] if has_unchecked else ["runs", "failed"]
    headers = ["version", "first seen", "last seen", *(f">{key}" for key in counts), ">rate"]
    table(headers, (_cells(row, counts) for row in rows), whole=["version"])
    if has_unchecked:
        say("Unchecked runs have no verdict from a check or judge that failed others.")
        say("The rate of those failures is taken from the checked runs. To check the rest: runback scan")


def _cells(row: Json, counts: list[str]) -> list[str]:
    rate = UNKNOWN if row["failure_rate"] is None else f"{row['failure_rate']:.1%}"
    seen = [local_time(row["first_seen"]), local_time(row["last_seen"])]
    return [row["version"] or _NONE, *seen, *(count(row[key]) for key in counts), rate]


def _show_changes(row: Json, full: bool) -> None:
    say()
    say(plain(f"{row['previous'] or _NONE} → {row['version'] or _NONE}", "bold"))
    if row["changes"] is None:
        return say(plain("  The change cannot be shown: no run of one of them still has its transcript.", "dim"))
    if row["kind"] == "tools" and not row["changes"]:
        return say(plain("  These runs reached other agents. Those that both reached have the same tools.", "dim"))
    shown = row["changes"] if full else [shortened(line) for line in row["changes"][:_CHANGES_SHOWN]]
    for line in shown:
        say(plain(f"  {line}", "green" if line.startswith("+") else "red"))
    if len(shown) < len(row["changes"]):
        say(plain(f"  {plural(len(row['changes']) - len(shown), 'more line')}; pass --full", "dim"))
