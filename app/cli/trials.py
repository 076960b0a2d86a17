"""What the commands that run many trials show while they run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from ...replay.experiments.batch import Estimate, Watching
from ...replay.experiments.runner import Progress
from ...replay.experiments.stats import Tally
from .terminal import note, progress

MaxCallsOption = Annotated[int | None, typer.Option("--max-calls", metavar="N", help="Model calls, at most.")]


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
