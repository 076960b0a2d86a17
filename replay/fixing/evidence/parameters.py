"""What the runs show of each parameter: its right values, and what the failures put there."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ....analysis.findings.features import leaves
from ....runs.steps import Call
from ....wire.jsontext import Json, as_object, as_text, canonical
from ...checks.implied import is_free_text
from ...spec.tool_edits import part_of
from ..attempts import Attempt
from ..privacy import Privacy
from .forms import Form, form_of

_FEWEST_FOR_A_CLOSED_SET = 5  # conversations
_MOST_UNSEEN = 1 / 8  # the chance that the next value is a new one, as the share of values seen just once tells it
_LARGEST_SET = 20

NOTHING: Any = object()


class Mistake(NamedTuple):
    attempt: Attempt
    given: Any  # NOTHING where it was left out
    due: Any  # NOTHING where that is not known


@dataclass(eq=False)
class Parameter:
    tool: str
    path: str
    schema: Json
    tool_schema: Json
    privacy: Privacy
    right: list[Any] = field(default_factory=list)  # each value once for each conversation that has it
    mistakes: list[Mistake] = field(default_factory=list)
    is_in_every_call: bool = False

    @property
    def target(self) -> str:
        return f"{self.tool}.{self.path}"

    @property
    def description(self) -> str:
        return as_text(self.schema.get("description"))

    @property
    def wrong(self) -> list[Any]:
        return [mistake.given for mistake in self.mistakes if mistake.given is not NOTHING]

    @cached_property
    def commonest(self) -> list[Any]:
        by_text = {canonical(value): value for value in self.right}
        return [by_text[text] for text, _ in Counter(map(canonical, self.right)).most_common()]

    @cached_property
    def form(self) -> Form | None:
        return form_of(self.right) if all(isinstance(value, str) for value in self.right) else None

    @cached_property
    def is_closed(self) -> bool:
        """Whether its values have stopped being new."""
        counts = Counter(map(canonical, self.right))
        seen_once = sum(count == 1 for count in counts.values())
        is_enough = len(self.right) >= _FEWEST_FOR_A_CLOSED_SET and 2 <= len(counts) <= _LARGEST_SET
        return is_enough and seen_once <= _MOST_UNSEEN * len(self.right) and all(map(self.may_quote, self.commonest))

    def stands_out(self, value: Any) -> bool:
        """From the right values. A few of those are enough for a suspicion, though not for a rule."""
        texts = [right for right in self.right if isinstance(right, str)]
        if not isinstance(value, str) or not texts:
            return isinstance(value, str) != bool(texts)
        form = form_of(texts, fewest=1)
        return self.is_closed or bool(form and not form.fits(value))

    def may_quote(self, value: Any) -> bool:
        is_shared = self.right.count(value) > 1
        return (is_shared or not self._may_be_ones_own(value)) and self.privacy.may_quote(self.tool, self.path, value)

    def _may_be_ones_own(self, value: Any) -> bool:
        """Such as a user's words, a street with its number, or a detail of the person that the call is about."""
        if not isinstance(value, str):
            return False
        has_digit = any(map(str.isdigit, value))
        if " " in value and (value[0].islower() or has_digit or self.privacy.is_about_people(self.tool)):
            return True
        return self._holds_free_text

    @cached_property
    def _holds_free_text(self) -> bool:
        return is_free_text(self.path, self.right)

    @property
    def holds_names(self) -> bool:
        return self.privacy.holds_names(self.tool, self.path)


def parameters_in(recorded: Sequence[Attempt], privacy: Privacy) -> dict[str, Parameter]:
    """By target, with the right values of all these turns."""
    found: dict[str, Parameter] = {}
    seen: set[tuple[Hashable, str, str]] = set()
    calls, calls_with = Counter[str](), Counter[str]()
    for attempt in recorded:
        for pattern in attempt.right_calls:
            calls[pattern.tool] += 1
            calls_with.update(f"{pattern.tool}.{name}" for name in pattern.arguments)
            for path, value in _values(pattern.arguments):
                parameter = _parameter(found, attempt, pattern.tool, path, privacy)
                if parameter and (key := (attempt.conversation, parameter.target, canonical(value))) not in seen:
                    seen.add(key)
                    parameter.right.append(value)
    for parameter in found.values():
        parameter.is_in_every_call = calls_with[parameter.target] == calls[parameter.tool] >= _FEWEST_FOR_A_CLOSED_SET
    return found


def add_mistakes(parameters: dict[str, Parameter], failed: Iterable[Attempt]) -> list[Parameter]:
    """Gives those parameters that these turns got wrong, the worst first."""
    counts = Counter[Parameter]()
    for attempt in failed:
        for parameter, mistake in _mistakes(attempt, parameters):
            parameter.mistakes.append(mistake)
            counts[parameter] += 1
    return [parameter for parameter, _ in counts.most_common()]


def _mistakes(attempt: Attempt, parameters: dict[str, Parameter]) -> Iterator[tuple[Parameter, Mistake]]:
    explained: set[str] = set()
    for pattern in attempt.missed_calls:
        tries = [call for call in attempt.turn.calls if call.name == pattern.tool]
        if not tries or not pattern.arguments:
            continue
        explained.add(pattern.tool)
        due = _by_path(pattern.arguments)
        given = _closest(due, [call for call in tries if call in attempt.forbidden_calls] or tries)
        for path in _differing(due, given):
            if parameter := parameters.get(f"{pattern.tool}.{path}"):
                wrong = [value for value in given.get(path, ()) if value not in due[path]]
                right = [value for value in due[path] if value not in given.get(path, ())] or due[path]
                yield parameter, Mistake(attempt, next(iter(wrong), NOTHING), right[0])
    for call in attempt.turn.calls:
        if call.name not in explained:
            yield from _unlike_the_right_values(attempt, call, parameters)


def _unlike_the_right_values(
    attempt: Attempt, call: Call, parameters: dict[str, Parameter]
) -> Iterator[tuple[Parameter, Mistake]]:
    """Where no check says what was due, the calls that worked elsewhere do."""
    given = _by_path(call.arguments)
    for parameter in parameters.values():
        if parameter.tool != call.name:
            continue
        if parameter.is_in_every_call and parameter.path not in given:
            yield parameter, Mistake(attempt, NOTHING, NOTHING)
        for value in given.get(parameter.path, ()):
            if value not in parameter.right and (call.is_error or parameter.stands_out(value)):
                yield parameter, Mistake(attempt, value, NOTHING)


def _parameter(
    found: dict[str, Parameter], attempt: Attempt, tool: str, path: str, privacy: Privacy
) -> Parameter | None:
    target = f"{tool}.{path}"
    if target not in found and tool in attempt.tools:
        schema = part_of(attempt.tools[tool].schema, path.split("."))
        if schema is not None:
            found[target] = Parameter(tool, path, schema, attempt.tools[tool].schema, privacy)
    return found.get(target)


def _values(arguments: Any) -> Iterator[tuple[str, Any]]:
    return (leaf for leaf in leaves(as_object(arguments), "") if leaf[1] not in (None, []))


def _by_path(arguments: Any) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for path, value in _values(arguments):
        found.setdefault(path, []).append(value)
    return found


def _closest(due: dict[str, list[Any]], calls: Sequence[Call]) -> dict[str, list[Any]]:
    return min((_by_path(call.arguments) for call in calls), key=lambda given: len(_differing(due, given)))


def _differing(due: dict[str, list[Any]], given: dict[str, list[Any]]) -> list[str]:
    return [path for path, values in due.items() if canonical(values) != canonical(given.get(path))]
