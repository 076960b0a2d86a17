"""Which call started a sub-run. No record says so, so it is told from times, texts and names."""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import UTC

from ...runs.run import Run
from ...runs.steps import Call, Step
from ...wire.jsontext import Json, as_object
from .transcript import Transcript

_COMPARED_LENGTH = 200  # a run's row holds only the start of its question
_SHORTEST_TELLING_TEXT = 4


def place_sub_runs(transcript: Transcript, run: Run, sub_runs: Sequence[Json]) -> list[Json]:
    """Puts each under its call, or at the end of the step in which it began. Returns those that have no step."""
    calls, closings = transcript.calls(), transcript.closings()
    timed = sorted((step for step in run.steps if step.started_at), key=lambda step: step.started_at or 0)
    all_calls = run.tool_calls
    taken: set[str] = set()
    unplaced = []
    for row in sorted(sub_runs, key=_started_at):
        step = _step_at(timed, _started_at(row))
        call = _starting_call(row, step.calls, taken) if step else None
        if call is None and step and len(step.calls) == 1:
            call = step.calls[0]
        if call is None and not (step and step.calls):
            # Clocks can disagree, and an import may have no times.
            call = next((one for one in all_calls if one.place not in taken and _was_asked_by(row, one)), None)
        if call:
            taken.add(call.place)
            calls[call.place].sub_runs.append(row)
        elif step:
            closings[step.number].sub_runs.append(row)
        else:
            unplaced.append(row)
    return unplaced


def _started_at(row: Json) -> int:
    return round(row["started_at"].replace(tzinfo=UTC).timestamp() * 1e6) if row["started_at"] else 0


def _step_at(timed: Sequence[Step], moment: int) -> Step | None:
    """The last step that had begun by then."""
    index = bisect_right(timed, moment, key=lambda step: step.started_at or 0)
    return timed[index - 1] if index else None


def _starting_call(row: Json, calls: Sequence[Call], taken: set[str]) -> Call | None:
    name = (row["name"] or "").casefold()
    asking = [call for call in calls if _was_asked_by(row, call)]
    named = [call for call in calls if len(name) >= _SHORTEST_TELLING_TEXT and name in call.name.casefold()]
    if fitting := asking or named:
        return next((call for call in fitting if call.place not in taken), fitting[-1])
    return None


def _was_asked_by(row: Json, call: Call) -> bool:
    """Whether the sub-run's question holds the call's longest argument, as far as the row has it."""
    texts = [value.strip() for value in as_object(call.arguments).values() if isinstance(value, str)]
    given = max(texts, key=len, default="")[:_COMPARED_LENGTH]
    return len(given) >= _SHORTEST_TELLING_TEXT and given in (row["question"] or "")
