"""`runback compare`."""

from typing import Annotated

import typer

from .... import replay
from ....replay.experiments.caveats import ONLY_FAILED
from ....replay.experiments.runner import DEFAULT_CONCURRENCY
from ....replay.experiments.verdicts import check_gate
from ....replay.spec import Spec
from ....store import Selection
from .. import common_options, options, programs
from ..app import ConcurrencyOption, FreshOption, JsonOption, NoCacheOption, command, group
from ..next_steps import next_steps
from ..terminal import complain, note, plain, print_json, say
from ..trials import MaxCallsOption, how_to_continue, show_comparison, watching


@command("compare", "Fix", cls=programs.TakesProgram)
def compare(
    context: typer.Context,
    selection: Selection = group(common_options.selection),
    spec: Spec = group(options.spec),
    endpoint: options.Endpoint = group(options.endpoint),
    program: programs.ProgramKeywords = group(programs.program),
    control_command: Annotated[
        str | None,
        common_options.option(
            "Program", "--control-command", "TEXT", "The command that runs the old code. Default: COMMAND."
        ),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Replays of each run with the edit, and as many without. Default: 5, or more for few runs.",
        ),
    ] = None,
    require: Annotated[
        str | None, typer.Option(metavar="better|no-worse", help="Exit with 1 unless the trials show this.")
    ] = None,
    margin: Annotated[
        float | None,
        typer.Option(
            metavar="POINTS", help="With --require no-worse: the drop in pass rate that you can accept, from 0 to 100."
        ),
    ] = None,
    expect_own_calls: Annotated[
        bool,
        common_options.option(
            "Check", "--expect-own-calls", None, "A passing run that has no check must make its recorded calls again."
        ),
    ] = False,
    max_calls: MaxCallsOption = None,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    no_prompt_cache: NoCacheOption = False,
    fresh: FreshOption = False,
    control_model: Annotated[
        str | None,
        typer.Option(
            metavar="API:NAME",
            help="The control's model, in place of the recorded one. The edit uses it too, unless you pass --model.",
        ),
    ] = None,
    control_base_url: Annotated[
        str | None,
        common_options.option("Server", "--control-base-url", "URL", "The control's server, if it is not the edit's."),
    ] = None,
    control_key_env: Annotated[
        str | None,
        common_options.option(
            "Server", "--control-key-env", "NAME", "The environment variable with the key for --control-base-url."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find out whether an edit of your own helps.

    A failed run often passes when it is simply run again. So each selected run is replayed several times with the edit,
    and as often without it, as a control. With -- COMMAND, each trial is a run of your own program.

    The verdict is better, worse or inconclusive. The exit status is 1 if it is worse, if errors prevent a verdict, or
    if --require is not met.

    Examples:
        runback compare --failed --describe warehouse_status=@better.txt
        runback compare --ok --model anthropic:claude-haiku-4-5 \\
            --expect-own-calls --require no-worse --margin 10
    """
    check_gate(require, margin)
    with watching(how_to_continue(fresh)) as watcher:
        result = replay.compare(
            selection,
            spec=spec,
            trials=trials,
            max_calls=max_calls,
            concurrency=concurrency,
            prompt_cache=False if no_prompt_cache else None,
            fresh=fresh,
            require=require,
            margin=margin,
            control_model=control_model,
            control_base_url=control_base_url,
            control_key_env=control_key_env,
            expect_own_calls=expect_own_calls,
            on_divergence=lambda found: note(str(found)),
            control_command=control_command,
            **program,
            **endpoint,
            **watcher,
        )
    why_not = result.why_not(require, margin)
    steps = next_steps(context, result, spec, endpoint, program) if ONLY_FAILED in result.notes else []
    if as_json:
        print_json(result.to_json() | {"requirement_met": why_not is None, "next": [step._asdict() for step in steps]})
        if result.failure:
            complain(result.failure)
    else:
        show_comparison(result)
        if require:
            gate = f"--require {require}" if margin is None else f"--require {require} --margin {margin:g}"
            say(plain(f"{gate}: not met: {why_not}", "bold red") if why_not else plain(f"{gate}: met", "bold green"))
        for step in steps:
            say(f"\n{step.purpose}")
            if step.command:
                say(plain(f"  {step.command}", "bold"))
    if why_not:
        raise typer.Exit(1)
