"""`runback compare`."""

from typing import Annotated

import typer

from .... import replay
from ....replay.experiments.comparing import ONLY_FAILED
from ....replay.experiments.runner import DEFAULT_CONCURRENCY
from ....replay.experiments.verdicts import check_gate
from ....replay.spec import Spec
from ....store import Selection
from .. import options, programs
from ..app import ConcurrencyOption, JsonOption, command, group
from ..next_steps import next_steps
from ..terminal import complain, note, plain, print_json, say
from ..trials import MaxCallsOption, show_comparison, watching


@command("compare", "Fix", cls=programs.TakesProgram)
def compare(
    context: typer.Context,
    selection: Selection = group(options.selection),
    spec: Spec = group(options.spec),
    endpoint: options.Endpoint = group(options.endpoint),
    program: programs.ProgramKeywords = group(programs.program),
    control_command: Annotated[
        str | None, options.option("Program", "--control-command", "TEXT", "Runs the old code. Default: COMMAND.")
    ] = None,
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="For each run and arm. Default: 5, or more for few runs.")
    ] = None,
    require: Annotated[str | None, typer.Option(metavar="better|no-worse", help="Exit 1 unless this is shown.")] = None,
    margin: Annotated[
        float | None, typer.Option(metavar="POINTS", help="With no-worse: the drop you can accept.")
    ] = None,
    expect_own_calls: Annotated[
        bool, options.option("Check", "--expect-own-calls", None, "A passing run with no check repeats its calls.")
    ] = False,
    max_calls: MaxCallsOption = None,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    fresh: Annotated[bool, typer.Option("--fresh", help="Do not go on from stored trials.")] = False,
    control_model: Annotated[
        str | None, typer.Option(metavar="API:NAME", help="In place of the recorded model.")
    ] = None,
    control_base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="If the control's server is another.")
    ] = None,
    control_key_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variable that holds that server's key.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """A verdict on an edit, against a fresh unchanged control.

    With -- COMMAND, each trial is a run of your own program.
    """
    check_gate(require, margin)
    again = "the same command without --fresh" if fresh else "the same command"
    with watching(f"The finished trials are stored, and {again} goes on from them.") as watcher:
        result = replay.compare(
            selection,
            spec=spec,
            trials=trials,
            max_calls=max_calls,
            concurrency=concurrency,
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
