"""What the commands that run many trials show while they run."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from ...replay.experiments.batch import Estimate, Watcher
from ...replay.experiments.stats import Tally
from .terminal import note, progress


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


def share(tally: Tally) -> str:
    passed = f"{tally.passed}/{sum(tally)}"
    return f"{passed} ({tally.unknown} unknown)" if tally.unknown else passed
