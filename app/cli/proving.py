"""`compare`, `test` and `bisect`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ... import replay
from ...replay.batch import Estimate, Watcher
from ...replay.pacing import DEFAULT_CONCURRENCY
from ...replay.stats import Tally
from ...replay.verdicts import ARM_HEADERS, check_gate
from ...store import Selection
from ...store.exports import write_export
from ...wire.jsontext import Json
from ...wire.wording import dollars, plural, shortened
from . import options
from .app import JsonOption, RunArgument, command, group
from .replaying import PANEL
from .terminal import bar, complain, labelled, note, plain, print_json, progress, say, table
from .transcripts import status

ConcurrencyOption = Annotated[int, typer.Option(metavar="N", help="Trials at a time.")]
_VERDICT_STYLES = {"better": "bold green", "worse": "bold red", "inconclusive": "bold yellow", "none": "bold red"}
_RUNS_SHOWN = 12


@contextmanager
def watching(after_interrupt: str = "") -> Iterator[Watcher]:
    estimates: list[Estimate] = []

    def on_start(estimate: Estimate) -> None:
        estimates.append(estimate)
        note(str(estimate))

    try:
        with progress("Trials") as advance:
            yield Watcher(on_start, lambda: advance(estimates[0].trials))
    except KeyboardInterrupt:
        can_go_on = not any(estimate.opaque_code for estimate in estimates)
        note(f"Interrupted. {after_interrupt}" if can_go_on else "Interrupted.")
        raise typer.Exit(130) from None


@command("compare", PANEL)
def compare(
    selection: Selection = group(options.selection),
    edits: Json = group(options.edits),
    bounds: Json = group(options.bounds),
    sources: Json = group(options.sources),
    expectations: Json = group(options.expectations),
    judgements: Json = group(options.judgements),
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="For each run and arm. Default: 5, or more for few runs.")
    ] = None,
    require: Annotated[str | None, typer.Option(metavar="better|no-worse", help="Exit 1 unless this is shown.")] = None,
    margin: Annotated[
        float | None, typer.Option(metavar="POINTS", help="With no-worse: the drop you can accept.")
    ] = None,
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
    """A verdict on an edit, against a fresh unchanged control."""
    check_gate(require, margin)
    given = edits | bounds | sources | expectations | judgements
    given |= {"control_model": control_model, "control_base_url": control_base_url, "control_key_env": control_key_env}
    given |= {"trials": trials, "concurrency": concurrency, "fresh": fresh, "require": require, "margin": margin}
    again = "the same command without --fresh" if fresh else "the same command"
    with watching(f"The finished trials are stored, and {again} goes on from them.") as watcher:
        result = replay.compare(selection, watcher=watcher, **given)
    why_not = result.why_not(require, margin)
    if as_json:
        print_json(result.to_json() | {"requirement_met": why_not is None})
        if result.failure:
            complain(result.failure)
    else:
        show_comparison(result)
        if require:
            gate = f"--require {require}" if margin is None else f"--require {require} --margin {margin:g}"
            say(plain(f"{gate}: not met: {why_not}", "bold red") if why_not else plain(f"{gate}: met", "bold green"))
    if why_not:
        raise typer.Exit(1)


def _share(tally: Tally) -> str:
    share = f"{tally.passed}/{sum(tally)}"
    return f"{share} ({tally.unknown} unknown)" if tally.unknown else share


def show_comparison(result: replay.Comparison) -> None:
    say(plain(result.title, _VERDICT_STYLES[result.verdict]), f": {result.headline()}\n")
    table([header and f">{header}" for header in ARM_HEADERS], result.arm_rows())
    kinds = ("broken", "fixed", "unknown", "unchanged")
    say("\nRuns: " + ", ".join(f"{len(ids)} {kind}" for kind in kinds if (ids := result.ids(kind))))
    shown = sorted(result.runs, key=lambda run: kinds.index(run.change))[:_RUNS_SHOWN]
    rows = (
        [run.run_id, run.change, run.from_step, _share(run.control), _share(run.edited), run.example or ""]
        for run in shown
    )
    table(["run", "", ">from step", ">control", ">edited", "an edited trial"], rows, whole=["run", "an edited trial"])
    say("\n".join(["", *result.remarks()]))


@command("test", PANEL)
def test(
    bundles: Annotated[list[Path], typer.Argument(metavar="BUNDLE...", help="Bundle files, or folders of them.")],
    edits: Json = group(options.edits),
    bounds: Json = group(options.bounds),
    sources: Json = group(options.sources),
    expectations: Json = group(options.expectations),
    judgements: Json = group(options.judgements),
    trials: Annotated[int, typer.Option(metavar="N", help="For each case. All must pass.")] = 1,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    junit: Annotated[
        Path | None, typer.Option("--junit", "--junit-xml", metavar="FILE", help="Write JUnit XML.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Replay exported runs as regression cases, against today's prompt and tools."""
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
    given = edits | bounds | sources | expectations | judgements
    with watching() as watcher:
        suite = replay.test(bundles, trials=trials, concurrency=concurrency, watcher=watcher, **given)
    if junit:
        write_export(junit, [suite.junit()])
    if as_json:
        print_json({"passed": suite.passed, "cost_usd": suite.cost_usd, "cases": list(map(vars, suite.cases))})
    else:
        for case in suite.cases:
            say(status(case.outcome), f"  {case.file}  {case.run_id}  {shortened(case.note or '', 80)}".rstrip())
            if case.outcome == "passed":
                for remark in case.notes:
                    labelled("", plain(remark, "dim"), width=0)
            else:
                lines = [case.detail, case.replay_id and f"See: runback show {case.replay_id}"]
                labelled("", plain("\n".join(filter(None, lines))), width=0)
        passed = sum(case.outcome == "passed" for case in suite.cases)
        say(
            f"\n{passed} of {plural(len(suite.cases), 'case')} passed"
            + (f", for {dollars(suite.cost_usd)}." if suite.cost_usd else ".")
        )
    if not suite.passed:
        raise typer.Exit(1)


@command("bisect", PANEL)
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
            ([step, bar(tally.rate or 0, 1, 20), _share(tally)] for step, tally in found.probes.items()),
        )
    for item in found.unknowns:
        say(f"Unknown: {plural(item.trials, 'rerun')} ({item.cause}). Remove with {item.remedy}.")
    note(plural(found.calls, "model call") + (f", {dollars(found.cost_usd)}" if found.cost_usd else ""))
