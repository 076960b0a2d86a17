"""`runback scan`."""

import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from typing import Annotated, Any

import typer

from .... import replay
from ....replay.experiments.runner import DEFAULT_CONCURRENCY
from ....replay.scanning.result import Scan
from ....replay.sending.pacing import DEFAULT_MAX_COST
from ....runs.display.wording import plural, shortened
from ....store import Selection
from ....wire.errors import RunbackError
from ....wire.jsontext import Json
from .. import common_options, options
from ..app import JsonOption, command, group
from ..terminal import note, plain, print_json, progress, say, table

_MOST_IDS_IN_A_COMMAND = 10


def _judging(
    max_cost: Annotated[
        float | None,
        common_options.option(
            "Judge", "--max-cost", "USD", f"Stop once the judge has cost this much. Default: {DEFAULT_MAX_COST:g}."
        ),
    ] = None,
    concurrency: Annotated[
        int, common_options.option("Judge", "--concurrency", "N", "How many runs are judged at a time.")
    ] = DEFAULT_CONCURRENCY,
    base_url: Annotated[
        str | None, common_options.option("Judge", "--base-url", "URL", "Send the judge's requests to this server.")
    ] = None,
    key_env: Annotated[
        str | None,
        common_options.option("Judge", "--key-env", "NAME", "The environment variable with that server's key."),
    ] = None,
    sample: Annotated[
        int | None,
        common_options.option(
            "Judge", "--sample", "N", "Draw N random runs for you to mark. Your marks correct the judge's failure rate."
        ),
    ] = None,
) -> Json:
    return {
        "max_cost": max_cost,
        "concurrency": concurrency,
        "base_url": base_url,
        "key_env": key_env,
        "sample": sample,
    }


@command("scan", "Scan")
def scan(
    selection: Selection = group(common_options.selection),
    checks: Json = group(options.checks),
    judging: Json = group(_judging),
    label: Annotated[
        str | None,
        typer.Option(
            "--label", metavar="NAME", help="The name to store the verdicts under. Default: taken from the check."
        ),
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Also check the runs that this check has labelled.")] = False,
    remove: Annotated[
        str | None,
        typer.Option("--remove", metavar="NAME", help="Remove the labels of this name, which undoes that scan."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Store no label. With --judge, only estimate the cost.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Check stored runs, to find those that went wrong with no error.

    Each run gets a label with the check's verdict. A run that does not pass becomes a failed run, which `why` and `fix`
    then work on. Runs that the same check has labelled already are skipped. No model is called unless you pass --judge.

    The exit status is 1 if a run failed this time, a check broke, or the scan stopped early.

    Examples:
        runback scan --name support --check checks:refund_is_right
        runback scan --since 1d --forbid-call delete_account
        runback scan --judge 'anthropic:claude-haiku-4-5=Was the customer helped?'
    """
    if remove is not None:
        if any(checks.values()) or label or again or judging["sample"] is not None:
            raise RunbackError("--remove takes a label's name and a selection, and no check, --label or --sample.")
        return _remove(remove, selection, dry_run=dry_run, as_json=as_json)

    # What a check prints must not end up in the JSON.
    with _stopping_on_signals() as cancel, redirect_stdout(sys.stderr), progress("Checking runs") as advance:
        result = replay.scan(
            selection,
            label=label,
            dry_run=dry_run,
            again=again,
            on_start=None if dry_run else lambda estimate: note(str(estimate)),
            on_progress=lambda now: advance(now.total),
            cancel=cancel,
            **judging,
            **checks,
        )
    if as_json:
        print_json(result.as_json())
    else:
        _show(result, selection)
    if result.stopped and result.stopped.reason == "cancelled":
        raise typer.Exit(130)
    if result.failed or result.errors or result.stopped:
        raise typer.Exit(1)


def _remove(name: str, selection: Selection, *, dry_run: bool, as_json: bool) -> None:
    run_ids = replay.remove_scan(name, selection, dry_run=dry_run)
    if as_json:
        return print_json({"label": name, "removed": run_ids, "dry_run": dry_run})
    say(f"{'Would remove' if dry_run else 'Removed'} the label {name} from {plural(len(run_ids), 'run')}.")


@contextmanager
def _stopping_on_signals() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM ends the scan once what it has is stored. The second ends the process."""
    cancel = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM)

    def stop(*_: Any) -> None:
        cancel.set()
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)

    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield cancel
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _show(result: Scan, selection: Selection) -> None:
    say(plain(result.headline(), "bold"))
    if result.is_dry_run and result.estimate:
        say(str(result.estimate))
    for line in result.counts():
        say(line)
    if result.failures:
        say()
        rows = ([one.run_id, one.step or "", shortened(one.reason, 200)] for one in result.failures)
        table(["failed", ">step", "reason"], rows, whole=["failed"])
        if more := result.failed - len(result.failures):
            say(plain(f"and {more:,} more", "dim"))
    if problems := result.problems():
        say("\n", plain("\n".join(problems), "yellow"))
    if rate := result.rate_lines():
        say("\n", "\n".join(rate))
    if result.is_dry_run:
        say("\nThis was a dry run, and nothing was stored.")
    elif result.failed_ids:
        asks = "See what the failed runs share" if len(result.failed_ids) > 1 else "See what went wrong"
        say(f"\n{asks}: ", plain(shlex.join(["runback", "why", *_failed_runs(result, selection)]), "bold"))


def _failed_runs(result: Scan, selection: Selection) -> list[str]:
    """The words of a command that select them."""
    is_one = len(result.failed_ids) == 1
    if is_one or (selection.runs and len(result.failed_ids) <= _MOST_IDS_IN_A_COMMAND):
        return list(result.failed_ids)
    words = ["--failed"]
    for name, value in asdict(selection).items():
        if isinstance(value, str):
            words += ["--" + name.replace("_", "-"), value]
    for key, value in selection.tags.items():
        words += ["--tag", key if value is None else f"{key}={value}"]
    return [*words, "--replays"] if selection.replays else words
