"""Where the result of a call in a replay comes from. Only the recording answers unless the user says otherwise."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...runs.matching import Made
from ...tracer.agent.toolbox import Toolbox, error_result, value_result
from ...tracer.agent.tools import Tool
from ...tracer.masking.redactor import Redactor
from ...wire.errors import RunbackError, unknown
from ...wire.masked import holds_mask
from ...wire.messages import ToolCall, ToolResult
from ..checks.base import MASKED_VALUE
from ..sending.recording import CallKey, RecordedCall
from ..sending.request_plan import RequestPlan
from ..spec import Sources
from ..spec.loading import awaited
from .base import Found, Pending, ResultSource
from .borrowing import BorrowedResults

READ_ONLY = "read-only"


class Miss(NamedTuple):
    """A call that nothing may answer."""

    made: Made
    nearest: RecordedCall | None
    used_up: bool  # the recording has this very call, but fewer times
    masked: bool  # a masked value hides which call this is, or whether the recording has it
    needs_impl: bool = True  # a program that is rerun has its own functions

    @property
    def cause(self) -> str:
        return MASKED_VALUE if self.masked else f"tool {self.made.call.name}"

    def explain(self) -> str:
        name = self.made.call.name
        if self.masked:
            return (
                f"{self.made.stored} depends on a masked value, so Runback cannot tell which recorded result belongs to it.\n"
                f"To go on, pass --fixture {name}=JSON, or start from a later step."
            )
        lack = "no recorded result left" if self.used_up else "no recorded result"
        lines = [f"{lack} for {name}.", f"  asked    {self.made.stored}"]
        if self.nearest:
            place = f"step {self.nearest.step}" if self.nearest.step else "earlier history"
            unanswered = "" if self.nearest.result else ", never answered"
            lines.append(f"  nearest  {self.nearest.call} ({place}{unanswered})")
        live = f"--live {name} with --impl module:attr" if self.needs_impl else f"--live {name}"
        lines.append(f"To go on, pass --fixture {name}=JSON, or {live} if it is safe to call.")
        return "\n".join(lines)


class WithdrawnTools(ResultSource):
    """A tool that an edit took away gives the error that a loop would."""

    takes_masked_calls = True

    def __init__(self, requests: RequestPlan) -> None:
        self._requests = requests

    def find(self, call: ToolCall, occurrence: int) -> Found | None:
        if call.name not in self._requests.withdrawn:
            return None
        return Found(self, "edited", error_result(call, f"There is no tool named {call.name}."))


class Recording(ResultSource):
    """Each recorded result answers its own call, once."""

    def __init__(self, requests: RequestPlan) -> None:
        self.calls: dict[CallKey, list[RecordedCall]] = {}
        for recorded in requests.calls:
            self.calls.setdefault(recorded.call.key, []).append(recorded)
        self._ran = {(made.step, made.position): made.ran for step in requests.steps for made in step.calls}

    def find(self, call: ToolCall, occurrence: int) -> Found | None:
        equal = self.calls.get(call.key, [])
        if occurrence >= len(equal) or not equal[occurrence].result:
            return None
        recorded = equal[occurrence]
        if recorded.edited:
            return Found(self, "edited", recorded.result)
        ran = self._ran.get((recorded.step, recorded.position))
        if ran and ran.source in ("fixture", "borrowed", "edited"):  # the recording is itself a replay
            return Found(self, ran.source, recorded.result, ran.lender)
        return Found(self, "recorded", recorded.result)


class Fixtures(ResultSource):
    """`--fixture`."""

    takes_masked_calls = True

    def __init__(self, fixtures: Mapping[str, Any]) -> None:
        self._fixtures = fixtures

    def find(self, call: ToolCall, occurrence: int) -> Found | None:
        return Found(self, "fixture") if call.name in self._fixtures else None

    def make(self, call: ToolCall) -> ToolResult:
        fixture = self._fixtures[call.name]
        try:
            return value_result(call, awaited(fixture(**call.arguments)) if callable(fixture) else fixture)
        except Exception as error:  # as a tool's own exception would reach the model
            return error_result(call, f"{type(error).__name__}: {error}")


def may_run(tool: str, read_only: bool | None, allowed: Sequence[str]) -> bool:
    return tool in allowed or bool(read_only and READ_ONLY in allowed)


class LiveTools(ResultSource):
    """`--live`."""

    def __init__(self, tools: Iterable[Tool], allowed: Sequence[str]) -> None:
        by_name = {tool.name: tool for tool in tools}
        live = [tool for tool in by_name.values() if may_run(tool.name, tool.read_only, allowed)]
        self.toolbox = Toolbox(live, source="live")

    def find(self, call: ToolCall, occurrence: int) -> Found | None:
        tool = self.toolbox.tools.get(call.name)
        return None if tool is None else Found(self, "live", runs_a_tool=True, may_write=not tool.read_only)

    def answer(self, calls: Sequence[Pending]) -> list[ToolResult]:
        return self.toolbox.run([(call, timing) for call, timing, _ in calls])


class Results:
    """The sources in their order, for one replay's requests."""

    def __init__(
        self, requests: RequestPlan, given: Sources, tools: Iterable[Tool], borrowed: BorrowedResults, mask: Redactor
    ) -> None:
        self._requests, self._mask = requests, mask
        self.recording, self.live = Recording(requests), LiveTools(tools, given.live)
        self._sources = (WithdrawnTools(requests), self.recording, Fixtures(given.fixtures), borrowed, self.live)

    def made_before_start(self) -> Counter[CallKey]:
        return Counter(
            recorded.call.key for recorded in self._requests.calls if recorded.step < self._requests.from_step
        )

    def read(self, call: ToolCall) -> Made:
        """A live call under the recording's name for its tool."""
        call = self._requests.original(call)
        if call.key in self.recording.calls:
            return Made(call, call)
        return Made(call, replace(call, arguments=self._mask.data(call.arguments)))

    def find(self, calls: Sequence[Made], answered: Counter[CallKey]) -> tuple[list[Found], list[Miss]]:
        """Where the results of one turn would come from, after the calls that were `answered`. Nothing runs."""
        found, misses = [], []
        earlier: Counter[CallKey] = Counter()
        for made in calls:
            key = made.call.key
            answer = self._find(made, answered[key] + earlier[key])
            earlier[key] += 1
            if isinstance(answer, Miss):
                misses.append(answer)
            else:
                found.append(answer)
        return found, misses

    def answer(self, calls: Sequence[Pending]) -> list[ToolResult]:
        """In the calls' order."""
        results: dict[int, ToolResult] = {}
        for source in self._sources:
            own = {index: pending for index, pending in enumerate(calls) if pending.found.by is source}
            if own:
                results.update(zip(own, source.answer(list(own.values())), strict=True))
        return [replace(results[index], call_id=pending.call.id) for index, pending in enumerate(calls)]

    def _find(self, made: Made, occurrence: int) -> Found | Miss:
        has_marker = holds_mask(made.call.arguments)  # the model copied it from its history
        for source in self._sources:
            if has_marker and not source.takes_masked_calls:
                continue
            if found := source.find(made.call, occurrence):
                return found
        equal = [] if has_marker else self.recording.calls.get(made.call.key, [])
        masked = has_marker or (not equal and any(made.equals(other.call) for other in self._requests.calls))
        return Miss(made, _nearest(made.stored, self._requests.calls), occurrence >= len(equal) > 0, masked)


def check_sources(sources: Sources, tool_names: set[str], implemented: Iterable[str], servers: Iterable[str]) -> None:
    for name in (*sources.fixtures, *sources.borrow):
        if name not in tool_names:
            raise unknown("tool", name, tool_names)
    implemented = set(implemented)
    for name in set(sources.live) - implemented - set(servers):
        if name != READ_ONLY and name not in tool_names:
            raise unknown("tool", name, tool_names)
        if name != READ_ONLY or not implemented:
            raise RunbackError(f"--live {name} needs an implementation. Name your tools with --impl module:attr.")


def _nearest(call: ToolCall, recorded: Sequence[RecordedCall]) -> RecordedCall | None:
    asked = str(call)[:500]

    def likeness(other: RecordedCall) -> tuple[bool, float]:
        return other.call.name == call.name, difflib.SequenceMatcher(None, asked, str(other.call)[:500]).quick_ratio()

    return max(recorded, key=likeness, default=None)
