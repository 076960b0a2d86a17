"""What the commands that run many trials show, while they run and afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from ...replay.experiments.batch import Estimate, Watching
from ...replay.experiments.runner import Progress
from ...replay.experiments.stats import Tally
from ...replay.experiments.verdicts import ARM_HEADERS, Comparison
from .terminal import note, plain, progress, say, table

_VERDICT_STYLES = {"better": "bold green", "worse": "bold red", "inconclusive": "bold yellow", "none": "bold red"}
_RUNS_SHOWN = 12

MaxCallsOption = Annotated[
    int | None,
    typer.Option("--max-calls", metavar="N", help="Make at most this many model calls.", rich_help_panel="Limits"),
]


@contextmanager
def watching(after_interrupt: str = "") -> Iterator[Watching]:
    estimates: list[Estimate] = []

    def on_start(estimate: Estimate) -> None:
        estimates.append(estimate)
        note(str(estimate))

    try:
        with progress("Trials") as advance:
            shown = 0

            def on_progress(now: Progress) -> None:
                nonlocal shown
                if now.done > shown:
                    shown = now.done
                    advance(now.total)

            yield {"on_start": on_start, "on_progress": on_progress}
    except KeyboardInterrupt:
        can_go_on = not any(estimate.opaque_code for estimate in estimates)
        note(f"Interrupted. {after_interrupt}" if can_go_on else "Interrupted.")
        raise typer.Exit(130) from None


def share(tally: Tally) -> str:
    passed = f"{tally.passed}/{sum(tally)}"
    return f"{passed} ({tally.unknown} unknown)" if tally.unknown else passed


def show_comparison(result: Comparison) -> None:
    say(plain(result.title, _VERDICT_STYLES[result.verdict]), f": {result.headline()}\n")
    table([header and f">{header}" for header in ARM_HEADERS], result.arm_rows())
    kinds = ("broken", "fixed", "unknown", "unchanged")
    say("\nRuns: " + ", ".join(f"{len(ids)} {kind}" for kind in kinds if (ids := result.ids(kind))))
    shown = sorted(result.runs, key=lambda run: kinds.index(run.change))[:_RUNS_SHOWN]
    rows = (
        [run.run_id, run.change, run.from_step, share(run.control), share(run.edited), run.example or ""]
        for run in shown
    )
    table(["run", "", ">from step", ">control", ">edited", "an edited trial"], rows, whole=["run", "an edited trial"])
    say("\n".join(["", *result.remarks()]))


def how_to_continue(was_fresh: bool) -> str:
    """What to say when a command whose trials are stored is interrupted."""
    again = "the same command without --fresh" if was_fresh else "the same command"
    return f"The finished trials are stored, and {again} continues from them."
