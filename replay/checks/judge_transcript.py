"""A run as a judge reads it: numbered lines, in parts that fit a request."""

from collections.abc import Sequence
from typing import NamedTuple

from ...runs.display.outline import Entry, prompt_of, trailing_of, turn_of
from ...runs.run import Run
from ..sending.model_client import as_data

_OVERLAP = 100  # characters, so that a sentence that a part's end divides is whole in the next
_HEADING_LENGTH = 20


class Passage(NamedTuple):
    step: int
    kind: str
    text: str

    def __str__(self) -> str:
        return f"[step {self.step}] {self.kind}: {as_data(self.text)}"


def passages_of(run: Run) -> list[Passage]:
    """Every step, a helper agent's too. What a model was told belongs to the step that it was told it in."""
    run.require_transcript()
    numbered: list[tuple[int, Entry]] = []
    seen: set[object] = set()
    for step in run.steps:
        told = prompt_of(step)
        if step.follows is None:  # its request can repeat what earlier steps hold
            told = [entry for entry in told if entry.essence not in seen]
        for entry in (*told, *turn_of(step)):
            numbered.append((step.number, entry))
            seen.add(entry.essence)
    numbered += [(run.steps[-1].number, entry) for entry in trailing_of(run)]
    return [Passage(number, _kind(entry), entry.text) for number, entry in numbered if entry.kind != "thinking"]


def _kind(entry: Entry) -> str:
    return "failed result" if entry.kind == "result" and entry.is_error else entry.kind


def next_part(passages: Sequence[Passage], length: int) -> tuple[str, list[Passage]]:
    """The text of about `length` characters from the start, and what is left. Only a longer passage is divided."""
    lines: list[str] = []
    room = length
    for index, passage in enumerate(passages):
        if len(passage.text) + _HEADING_LENGTH <= room:
            lines.append(str(passage))
            room -= len(lines[-1])
            continue
        rest = list(passages[index:])
        if len(passage.text) + _HEADING_LENGTH > length and room > 2 * _OVERLAP:
            lines.append(str(passage._replace(text=passage.text[:room])))
            kind = f"{passage.kind.removesuffix(', continued')}, continued"
            rest[0] = Passage(passage.step, kind, passage.text[room - _OVERLAP :])
        return "\n".join(lines), rest
    return "\n".join(lines), []
