"""What can be said of a run in a few words, and so be counted across runs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from ...runs.run import Run
from ...wire.jsontext import readable
from ...wire.masked import holds_mask

_LONGEST_VALUE = 80  # longer text is prose, which no two runs share
MOST_VALUES = 2000  # of one call's arguments, and of its result
TOOLS_VERSION = "tools version"


class Feature(NamedTuple):
    """Such as `get_order result currency`, `=`, `"JPY"`."""

    subject: str
    relation: str = ""
    value: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, self))


def equal_to(subject: str, value: Any) -> Feature:
    return Feature(subject, "=", readable([value])[1:-1])


class Extent(NamedTuple):
    least: float
    most: float
    step: int


@dataclass
class Features:
    steps: dict[Feature, int] = field(default_factory=dict)  # where each first shows; 0 is before the first step
    numbers: dict[str, Extent] = field(default_factory=dict)  # by subject
    tools: set[str] = field(default_factory=set)

    def add(self, subject: str, value: Any, step: int) -> None:
        if isinstance(value, str) and (len(value) > _LONGEST_VALUE or holds_mask(value)):
            return
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        self.steps.setdefault(equal_to(subject, value), step)
        if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf:
            known = self.numbers.get(subject, Extent(value, value, step))
            self.numbers[subject] = Extent(min(known.least, value), max(known.most, value), known.step)


def features_of_figures(run: Run) -> Features:
    """What is known of a run even after its transcript is dropped."""
    found = Features()
    for key, value in run.tags.items():
        if not (key == "reward" and run.origin == "imported"):  # a benchmark's reward is the status itself
            found.add(f"tag {key}", value, 0)
    for subject, value in (("prompt version", run.prompt_version), (TOOLS_VERSION, run.tools_version)):
        if value:
            found.add(subject, value, 0)
    if run.figures:
        models = {row.get("model") for row in run.figures.steps if row["answered"]}
        calls = [(row["name"], row["step"]) for row in run.figures.calls]
    else:
        models = {step.model for step in run.steps if step.reply}
        calls = [(call.name, call.step) for call in run.tool_calls]
    for model in filter(None, models):
        found.add("model", model, 0)
    for name, step in calls:
        found.tools.add(name)
        found.steps.setdefault(Feature(f"{name} is called"), step)
    return found


def features_of_transcript(run: Run) -> Features:
    found = Features()
    for call in run.tool_calls:
        values = {"argument": call.arguments} | ({"result": call.result_json} if call.result else {})
        for role, value in values.items():
            for path, leaf in islice(leaves(value, ""), MOST_VALUES):
                found.add(f"{call.name} {role} {path}".rstrip(), leaf, call.step)
    return found


def leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """A list's items all count under the list's own path, and an empty list is a value of its own."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for item in value:
            yield from leaves(item, path)
    else:
        yield path, value
