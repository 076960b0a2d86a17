"""The check of what the model says."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...runs.matching import Match, says
from ...runs.records import Expectations
from ...runs.run import Run
from ...wire.jsontext import readable
from ...wire.messages import ToolCall
from .base import PASSED, Check, Context, Judgement, failed, hidden_by_a_mask


class ExpectedText(Check):
    """`--expect-text`."""

    def __init__(self, text: str) -> None:
        self._text, self._match = text, Match.NO
        self.expectations = Expectations(expect_texts=[text])

    @classmethod
    def of(cls, context: Context) -> Sequence[Check]:
        return [cls(text) for text in context.expectations.expect_texts]

    @property
    def is_waiting(self) -> bool:
        return self._match is Match.NO

    def see_answer(self, text: str, stored: str) -> None:
        self._match = max(self._match, says(text, stored, self._text))

    def conclude(self, run: Callable[[], Run]) -> Judgement:
        quoted = readable([self._text])[1:-1]
        if self._match is Match.NO:
            return failed(f"no answer contains {quoted}")
        return hidden_by_a_mask(f"whether it said {quoted}") if self._match is Match.UNSURE else PASSED


def answer_in(calls: Iterable[ToolCall]) -> str:
    """What calls that are themselves the answer say: the values of their arguments, without the names."""
    return "\n".join(value for call in calls for value in _values(call.arguments))


def _values(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _values(list(value.values()))
    if isinstance(value, list):
        return [text for item in value for text in _values(item)]
    return [readable(value)]
