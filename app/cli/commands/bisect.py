"""`runback bisect`."""

from typing import Annotated

import typer

from .... import replay
from ....replay.experiments.bisecting import BISECT_CONCURRENCY
from ....replay.spec import Spec
from ....runs.display.wording import dollars, plural
from .. import options
from ..app import ConcurrencyOption, JsonOption, NoCacheOption, RunArgument, command, group
from ..terminal import bar, complain, note, plain, print_json, say, table
from ..trials import share, watching


@command("bisect", "Why")
def bisect(
    run: RunArgument,
    spec: Spec = group(options.spec),
    endpoint: options.Endpoint = group(options.endpoint),
    max_calls: Annotated[
        int | None,
        typer.Option(
            "--max-calls",
            "--budget",
            metavar="N",
            help="Make at most this many model calls. Default: 120 or more, by the run's length.",
            rich_help_panel="Limits",
        ),
    ] = None,
    concurrency: ConcurrencyOption = BISECT_CONCURRENCY,
    no_prompt_cache: NoCacheOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find the step at which a run went wrong.

    It replays the run to its end from different steps, many times, and names the last step from which replays still
    pass. That calls the model. It takes no --from-step or --until.

    Examples:
        runback bisect last --expect-text '3 days' --max-calls 200
    """
    with watching() as watcher:
        found = replay.bisect(
            run,
            max_calls=max_calls,
            concurrency=concurrency,
            prompt_cache=False if no_prompt_cache else None,
            spec=spec,
            **endpoint,
            **watcher,
        )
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
        say(item.in_words("rerun"))
    note(plural(found.calls, "model call") + (f", {dollars(found.cost_usd)}" if found.cost_usd else ""))
