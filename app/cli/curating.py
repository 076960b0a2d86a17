"""`mark`, `prune`, `forget` and `migrate`."""

import sys
from typing import Annotated

import typer

from ...replay.checks import Checks
from ...store import Selection, Store
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ...wire.wording import plural
from . import options
from .app import JsonOption, RunArgument, command, group
from .terminal import note, print_json, say
from .transcripts import status

PANEL = "Keep"
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="List the runs, and change nothing.")]
_BEYOND_REACH = [
    "other runs that resent the same messages (select those with --conversation or --containing)",
    "spans that were already exported, and records that wait in a sender's spool",
    "bundles and other files that were exported",
    "backups of the store",
    "the provider's own logs",
]


@command("mark", PANEL)
def mark(
    run: RunArgument,
    failed: Annotated[bool, typer.Option("--failed", help="It went wrong.")] = False,
    ok: Annotated[bool, typer.Option("--ok", help="It went right.")] = False,
    step: Annotated[int | None, typer.Option(metavar="N", help="The step where it went wrong.")] = None,
    note_: Annotated[str | None, typer.Option("--note", metavar="TEXT", help="A note to keep with it.")] = None,
    expected: Json = group(options.expectations),
    as_json: JsonOption = False,
) -> None:
    """Label a run: how it went, where it went wrong, and what should have happened."""
    if failed and ok:
        raise RunbackError("Give --failed or --ok, not both.")
    store, checks = Store(), Checks(**expected).expectations or None
    marked = store.mark(run, "failed" if failed else "ok" if ok else None, step=step, note=note_, checks=checks)
    if as_json:
        return print_json(store.list_runs(marked.run_id)[0] | {"checks": marked.checks})
    say(f"Marked {marked.run_id}: ", status(marked.status, marked.failure), f", at step {step}" if step else "")


@command("prune", PANEL)
def prune(
    selection: Selection = group(options.selection),
    max_bytes: Annotated[
        str | None, typer.Option(metavar="SIZE", help="In place of a selection: until the store is this small.")
    ] = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Drop runs' transcripts and keep their figures."""
    store = Store()
    run_ids = store.prune(selection, max_bytes=max_bytes, dry_run=True)
    if run_ids and not dry_run:
        _confirm(f"Drop the transcripts of {plural(len(run_ids), 'run')}? They can no longer be replayed.", yes)
        run_ids = store.prune(max_bytes=max_bytes) if max_bytes else store.prune(run_ids)
    if as_json:
        return print_json({"runs": run_ids, "dry_run": dry_run})
    say(
        "\n".join(
            [
                *(run_ids if dry_run else ()),
                f"{'Would drop' if dry_run else 'Dropped'} {plural(len(run_ids), 'transcript')}.",
            ]
        )
    )


@command("forget", PANEL)
def forget(
    selection: Selection = group(options.selection),
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Erase runs, with their sub-runs and replays, from every file of the store."""
    store = Store()
    run_ids = store.forget(selection, dry_run=True)
    if run_ids and not dry_run:
        _confirm(f"Erase {plural(len(run_ids), 'run')}, sub-runs and replays included? This cannot be undone.", yes)
        run_ids = store.forget(run_ids)
    if as_json:
        print_json({"runs": run_ids, "dry_run": dry_run, "beyond_reach": _BEYOND_REACH})
    elif run_ids:
        say(
            "\n".join(
                [
                    *(run_ids if dry_run else ()),
                    f"{'Would erase' if dry_run else 'Erased'} {plural(len(run_ids), 'run')}.",
                ]
            )
        )
        say(f"This cannot reach: {'; '.join(_BEYOND_REACH)}.")
    if not run_ids:
        note("No run matches, so nothing was erased.")
        raise typer.Exit(1)


@command("migrate", PANEL)
def migrate() -> None:
    """Make Runback's tables in a ClickHouse database. No other command changes its schema."""
    store = Store()
    say("\n".join(store.migrate()) or f"{store} is up to date.")


def _confirm(question: str, yes: bool) -> None:
    if yes:
        return
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise RunbackError("Not confirmed, so nothing was changed. Pass --yes to go on without being asked.")
