"""`runback replay`."""

from typing import Annotated

import typer

from .... import replay
from ....replay.playback.responder import in_lines
from ....replay.rerun.program import WARNING, Program, last_lines
from ....replay.spec import Spec
from ....wire.errors import RunbackError
from .. import options, programs
from ..app import FullOption, JsonOption, RunArgument, command, group
from ..replays import show_outcome, show_replay
from ..terminal import complain, note, plain, print_json, say
from ..transcripts import show_changes


@command("replay", "Fix", cls=programs.TakesProgram)
def replay_run(
    run: RunArgument,
    spec: Spec = group(options.spec),
    endpoint: options.Endpoint = group(options.endpoint),
    program: programs.ProgramKeywords = group(programs.program),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the first request, and send nothing.")] = False,
    full: FullOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run a stored run again, once, with an edit.

    The model is called, and the tools' results come from the recording. No real tool runs unless --live names it. With
    -- COMMAND, your own program runs against the recording, which tests a change to its code.

    The exit status is 1 if it fails, ends in an error, or leaves the recording before its checks are decided.

    Examples:
        runback replay last --system-append 'Use region codes.'
        runback replay last --model openai:gpt-4o --from-step 2
        runback replay last -- python app.py
    """
    if dry_run:
        if Program.of(**program):
            raise RunbackError(
                "--dry-run does not go with -- COMMAND: a program's requests are known only by running it."
            )
        planned = replay.dry_run(run, spec=spec, **endpoint)
        print_json(planned._asdict() if as_json else planned.request)
        return show_changes(() if as_json else planned.changes, errors=True)
    if Program.of(**program):
        note(WARNING)
    result = replay.replay(run, spec=spec, **endpoint, **program)
    if as_json:
        shown = ("run_id", "outcome", "detail", "cause", "changes", "cost_usd")
        fields = {name: getattr(result, name) for name in shown} | {"first_difference": result.difference.step}
        if program["command"]:
            differences = [difference._asdict() for difference in result.request_differences]
            fields |= {"live_from": result.live_from, "request_differences": differences, "output": result.output}
        print_json(fields)
        if result.outcome == "error":
            complain(result.detail or "")
    elif program["command"]:
        _show_rerun(result, full)
    else:
        show_replay(result, full=full)
    if result.outcome in ("failed", "error") or (result.outcome == "diverged" and result.had_checks):
        raise typer.Exit(1)


def _show_rerun(result: replay.Replay, full: bool) -> None:
    printed = last_lines(result.output or "", whole=full)
    if printed and printed not in (result.detail or ""):
        say(plain("The program's last output:", "bold"), f"\n{printed}\n")
    if result.live_from is None:
        if result.outcome not in ("error", "diverged"):
            say("Each request equalled the recording's, so no model was called.")
        return show_outcome(result)
    if result.request_differences:
        say(plain(f"The request of step {result.live_from} differs from the recorded one:", "bold"))
        say(in_lines(result.request_differences), "\n")
    show_replay(result, full=full)
