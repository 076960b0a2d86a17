"""What a source of tool results is."""

from collections.abc import Sequence
from typing import NamedTuple

from ...runs.records import Source
from ...tracer.capture.timing import ToolTiming
from ...wire.messages import ToolCall, ToolResult


class Found(NamedTuple):
    by: "ResultSource"
    label: Source  # as the replay stores it
    result: ToolResult | None = None  # none: the source has yet to make it
    lender: str | None = None
    runs_a_tool: bool = False
    may_write: bool = False


class Pending(NamedTuple):
    call: ToolCall
    timing: ToolTiming
    found: Found


class ResultSource:
    """All the calls of a turn are found before any is answered, so that a turn that cannot finish changes nothing."""

    takes_masked_calls = False  # a marker in a call stands for no known value, so no stored or real result fits it

    def find(self, call: ToolCall, occurrence: int) -> Found | None:
        """Whether it can answer a call that has been answered `occurrence` times before. Nothing runs."""
        raise NotImplementedError

    def answer(self, calls: Sequence[Pending]) -> list[ToolResult]:
        """The results of the calls of one turn that it found."""
        results = []
        for call, timing, found in calls:
            result = found.result or self.make(call)
            timing.finish("tool_error" if result.is_error else None, result.text, found.label, found.lender)
            results.append(result)
        return results

    def make(self, call: ToolCall) -> ToolResult:
        """For a call that was found without a result."""
        raise NotImplementedError
