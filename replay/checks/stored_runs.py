"""Applying checks to a stored run as it is, with no replay."""

from ...runs.run import Run
from ...tracer import settings
from ...tracer.settings import Settings
from ...wire.messages import ToolCall
from ..sending.connections import Connections
from ..sending.model_client import ModelClient
from ..sending.pacing import CallFailed
from ..sending.retrying import explain
from ..spec import Checks
from .base import Context, Judgement
from .due import calls_of, closing_tools, marked_turn
from .referee import Referee


def check_run(
    run: Run,
    checks: Checks,
    *,
    original: Run | None = None,
    connections: Connections | None = None,
    recording: Settings | None = None,
) -> Judgement:
    """With no `checks`, the run's stored ones apply. Its own status plays no part.

    `original` is the run whose writes it should repeat. A judge is called through `connections`, and its call is
    stored as `recording` says.
    """
    steps = [step for step in run.steps if not step.is_compaction]
    if not has_whole_transcript(run):
        return Judgement("unknown", "the store has no whole transcript of it", cause="no transcript")
    if not checks and not run.checks:
        return Judgement("unknown", "it has no check", cause="no check")

    def model_client(role: str, model: str) -> ModelClient:
        return ModelClient(role, model, run, connections or Connections(), recording or settings.current())

    expectations = checks.expectations if checks else run.checks
    context = Context(
        given=checks,
        expectations=expectations,
        acceptable=expectations.expect_calls or None,
        writes={*run.writes, *checks.writes, *(original.writes if original else ())},
        original_calls=_calls_to_repeat(run, original) if original else None,
        later_calls=[],
        model_client=model_client,
        needs_evidence=True,
    )
    referee = Referee(context, None if checks else marked_turn(run, steps, may_run_late=False))
    answered = {made.call.name for made in run.tool_calls if made.result}
    if failure := referee.see_recorded(steps, closing_tools(run, steps[-1], answered)):
        return failure
    try:
        return referee.conclude(lambda: run)
    except CallFailed as failed:
        return Judgement("unknown", explain(failed.error), cause=failed.cause, is_error=True)


def has_whole_transcript(run: Run) -> bool:
    has_turns = any(not step.is_compaction for step in run.steps)
    return has_turns and not (run.figures or run.is_open or run.missing_records or run.needs_upgrade)


def _calls_to_repeat(run: Run, original: Run) -> list[ToolCall]:
    """A replay holds only its live steps, so what the original did before them is not owed."""
    first = run.replay.from_step if run.replay and run.replay_of == original.run_id else 1
    return calls_of(step for step in original.branch() if step.number >= first)
