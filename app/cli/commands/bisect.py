"""`runback bisect`."""

from typing import Annotated

import typer

from .... import replay
from ....runs.display.wording import dollars, plural
from ....wire.jsontext import Json
from .. import options
from ..app import ConcurrencyOption, JsonOption, RunArgument, command, group
from ..terminal import bar, complain, note, plain, print_json, say, table
from ..trials import share, watching


@command("bisect", "Fix")
def bisect(
    run: RunArgument,
    edits: Json = group(options.edits),
    bounds: Json = group(options.bounds),
    sources: Json = group(options.sources),
    expectations: Json = group(options.expectations),
    judgements: Json = group(options.judgements),
    max_calls: Annotated[
        int | None, typer.Option("--max-calls", "--budget", metavar="N", help="Model calls, at most.")
    ] = None,
    concurrency: ConcurrencyOption = 4,
    as_json: JsonOption = False,
) -> None:
    """Find the step where a run was lost: the last from which reruns still pass."""
    given = edits | bounds | sources | expectations | judgements
    with watching() as watcher:
        found = replay.bisect(run, max_calls=max_calls, concurrency=concurrency, watcher=watcher, **given)
    if as_json:
        print_json(found.to_json())
    else:
        _show_bisection(found)
    if found.failure:
        complain(found.failure)
        raise typer.Exit(1)


def _show_bisection(found: replay.Bisection) -> None:
    say(plain(found.reason, "bold"))
    if found.probes:
        table(
            [">from step", "", ">passed"],
            ([step, bar(tally.rate or 0, 1, 20), share(tally)] for step, tally in found.probes.items()),
        )
    for item in found.unknowns:
        say(f"Unknown: {plural(item.trials, 'rerun')} ({item.cause}). Remove with {item.remedy}.")
    note(plural(found.calls, "model call") + (f", {dollars(found.cost_usd)}" if found.cost_usd else ""))
