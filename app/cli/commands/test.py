"""`runback test`."""

from pathlib import Path
from typing import Annotated

import typer

from .... import replay
from ....replay.experiments.runner import DEFAULT_CONCURRENCY
from ....replay.experiments.suite import CaseResult
from ....replay.spec import Spec
from ....runs.display.wording import shortened
from ....store.exporters.files import write_export
from .. import options, programs
from ..app import ConcurrencyOption, JsonOption, NoCacheOption, command, group
from ..terminal import labelled, plain, print_json, say
from ..transcripts import STATUS_STYLES
from ..trials import MaxCallsOption, watching


@command("test", "Test", cls=programs.TakesProgram)
def test(
    bundles: Annotated[list[Path], typer.Argument(metavar="BUNDLE...", help="Bundle files, or folders of them.")],
    spec: Spec = group(options.spec),
    endpoint: options.Endpoint = group(options.endpoint),
    program: programs.ProgramKeywords = group(programs.program),
    trials: Annotated[
        int,
        typer.Option(metavar="N", help="Replays of each case. All must pass, unless it was exported with --proved."),
    ] = 1,
    max_calls: MaxCallsOption = None,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    no_prompt_cache: NoCacheOption = False,
    junit: Annotated[
        Path | None, typer.Option("--junit", "--junit-xml", metavar="FILE", help="Write the results as JUnit XML.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Replay exported runs as regression tests.

    Each run in the bundles is a case. It is replayed on the live model and judged by its stored checks. Pass today's
    tools and prompt, or the recorded ones are used. With -- COMMAND, each trial is a run of your own program.

    The exit status is 1 if the suite fails.

    Examples:
        runback export --as bundle --proved 1mbaq82b97gm37bt3b -o cases/refunds.json
        runback test cases/ --tools app:TOOLS --system @prompt.txt
    """
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
    with watching() as watcher:
        suite = replay.test(
            bundles,
            trials=trials,
            concurrency=concurrency,
            prompt_cache=False if no_prompt_cache else None,
            max_calls=max_calls,
            spec=spec,
            **endpoint,
            **program,
            **watcher,
        )
    if junit:
        write_export(junit, [suite.junit()])
    if as_json:
        print_json(suite.to_json())
    else:
        for case in suite.cases:
            _show(case)
        say(f"\n{suite.summary()}")
    if not suite.passed:
        raise typer.Exit(1)


def _show(case: CaseResult) -> None:
    outcome = plain(case.outcome, STATUS_STYLES.get(case.outcome, "yellow"))
    say(outcome, f"  {case.file}  {case.run_id}  {shortened(case.note or '', 80)}".rstrip())
    if case.outcome != "passed":
        lines = [case.detail, case.replay_id and f"See: runback show {case.replay_id}"]
        labelled("", plain("\n".join(filter(None, lines))), width=0)
    for remark in case.notes:
        labelled("", plain(remark, "dim"), width=0)
