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
        call = _starting_call(row, step.calls if step else [], all_calls, taken)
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


def _starting_call(row: Json, in_step: Sequence[Call], in_run: Sequence[Call], taken: set[str]) -> Call | None:
    """The first kind of evidence that fits decides. `in_step` are the calls of the step in which the sub-run began."""
    question, name = row["question"] or "", (row["name"] or "").casefold()
    holding = [call for call in in_step if (text := _longest_text(call)) and text in question]
    # A sub-agent in the background begins after its call was answered, and an import may have no times.
    opening = [call for call in in_run if (text := _longest_text(call)) and question.startswith(text)]
    named = [call for call in in_step if len(name) >= _SHORTEST_TELLING_TEXT and name in call.name.casefold()]
    only = in_step if len(in_step) == 1 else []
    if fitting := holding or [call for call in opening if call.place not in taken] or named or only:
        return next((call for call in fitting if call.place not in taken), fitting[-1])
    return None


def _longest_text(call: Call) -> str:
    """The start of its longest argument, or nothing if that could be in any question."""
    texts = [value.strip() for value in as_object(call.arguments).values() if isinstance(value, str)]
    longest = max(texts, key=len, default="")[:_COMPARED_LENGTH]
    return longest if len(longest) >= _SHORTEST_TELLING_TEXT else ""
