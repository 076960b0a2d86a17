"""`runback fix`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from .... import replay
from ....replay.experiments.runner import DEFAULT_CONCURRENCY
from ....replay.fixing.patch import patch_for
from ....replay.spec import Spec
from ....store import Selection, Store
from ....wire.errors import RunbackError
from .. import common_options, options
from ..app import ConcurrencyOption, FreshOption, JsonOption, NoCacheOption, command, group
from ..fixes import advising_once, show_fix
from ..next_steps import as_typed
from ..terminal import note, print_json
from ..trials import MaxCallsOption, how_to_continue, watching


@command("fix", "Fix")
def fix(
    context: typer.Context,
    selection: Selection = group(common_options.selection),
    spec: Spec = group(options.spec),
    endpoint: options.Endpoint = group(options.endpoint),
    proposer: Annotated[
        str | None, typer.Option(metavar="API:NAME", help="Also have this model read the failures and propose edits.")
    ] = None,
    candidates: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Also try your own edits: a JSON array of up to 50 objects, each as for --edit."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="EDIT_FILE",
            help="Write the best edit here, whatever the verdict. --edit reads it.",
        ),
    ] = None,
    margin: Annotated[
        float | None,
        typer.Option(
            metavar="POINTS", help="For rare failures: the drop in pass rate that you can accept on passing runs."
        ),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(metavar="N", help="In the proof: replays of each run with the edit, and as many without."),
    ] = None,
    max_calls: MaxCallsOption = None,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    no_prompt_cache: NoCacheOption = False,
    fresh: FreshOption = False,
    stored: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Print a stored fix again, with no model call.")
    ] = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the report as Markdown, for a pull request.")
    ] = False,
    patch: Annotated[bool, typer.Option("--patch", help="Print the edit as a diff for `git apply`.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Find an edit that fixes the failed runs, and prove it on unseen runs.

    It tries edits to the tools' descriptions and the prompt on half of the runs. It then compares the best edit with no
    edit on the other half, which it held out. That calls the model. Your source files are not changed. An edit on the
    command line, such as --model, applies to every trial.

    The verdict is fixed (exit status 0), or unproven or harmful (1). After an interruption, the same command continues
    from the stored trials.

    Examples:
        runback fix --failed --name support --max-cost 2 -o fix.json
        runback fix --failed --name support --candidates ideas.json
        runback fix --id 1mbaq82b97gm37bt3b --patch | git apply
    """
    if markdown + patch + as_json > 1:
        raise RunbackError(
            "Choose one of --markdown, --patch and --json. Afterwards, `fix --id ID` prints another form with no model call."
        )
    if output and (output.is_dir() or not output.parent.is_dir()):
        raise RunbackError(f"-o {output}: name a file in a folder that exists.")
    read = [Path(given).resolve() for given in (*(context.params["edit"] or ()), candidates) if given]
    if output and output.resolve() in read:
        raise RunbackError(f"-o {output} would overwrite an edit that this command reads. Name another file.")
    if patch:
        patch_for([], Path.cwd())  # so that a missing working tree is reported before any call
    if stored is not None:
        if not selection.is_everything or spec != Spec() or proposer or candidates or fresh:
            raise RunbackError("--id only prints a stored fix. Leave out the selection, checks, edits and candidates.")
        result = replay.stored_fix(stored, margin=margin)
    else:
        with watching(how_to_continue(fresh)) as watcher:
            result = replay.fix(
                selection,
                spec=spec,
                proposer=proposer,
                candidates=candidates,
                trials=trials,
                margin=margin,
                fresh=fresh,
                max_calls=max_calls,
                concurrency=concurrency,
                prompt_cache=False if no_prompt_cache else None,
                on_stage=note,
                on_divergence=advising_once(),
                **endpoint,
                **watcher,
            )
    if output and result.edit:
        output.write_text(json.dumps(result.edit, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    store, server = as_typed(context, ["store"]), as_typed(context, ["base_url", "key_env"])
    commands = result.commands(str(output) if output else None, store, server)

    if as_json:
        print_json(result.to_json() | {"commands": commands})
    elif markdown:
        _write(result.markdown(commands) + "\n")
    elif patch:
        _print_patch(result, [Path(given) for given in (Store().folder, output, candidates) if given])
    else:
        show_fix(result, commands)
    if result.verdict != "fixed":
        raise typer.Exit(1)


def _print_patch(result: replay.Fix, ignored: list[Path]) -> None:
    note(f"{result.verdict}: {result.headline()}")
    if result.verdict == "harmful" or result.failures is None:
        return
    made = patch_for(result.changes, Path.cwd(), ignored)
    _write(made.diff)
    for reason in made.left_out:
        note(f"Not in the patch, so change it by hand: {reason}.")


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    sys.stdout.buffer.flush()
