"""What a replay says of results and user turns that are guesses. A guess stays one when a replay is replayed."""

from collections.abc import Iterator, Sequence

from ...runs.records import Source
from ...runs.run import Run
from ...runs.steps import Step
from ...wire.changes import Change

_ORIGINS = {"fixture": "a fixture", "borrowed": "another run"}


def guessed_result(tool: str, source: Source | None) -> Change | None:
    if source not in _ORIGINS:
        return None
    return Change("guessed_result", f"a result of {tool} came from {_ORIGINS[source]}")


def guessed_users(run: Run) -> list[Change]:
    """How the user was guessed in this run's own steps, if it is a replay."""
    changes = run.replay.changes if run.replay else []
    return [change for change in changes if change.kind == "guessed_user"]


def in_history(run: Run, before: Sequence[Step]) -> Iterator[Change]:
    """The guesses that a replay of `run` starts with, when the steps `before` come from the recording."""
    if run.replay is None:
        return
    yield from (change for change in run.replay.changes if change.kind == "earlier_guess")
    guesses = [guessed_result(made.call.name, made.source) for step in before for made in step.calls]
    if any(step.hands_back for step in before):
        guesses += guessed_users(run)
    for guess in filter(None, guesses):
        yield Change("earlier_guess", f"before the live steps, {guess.detail}")
