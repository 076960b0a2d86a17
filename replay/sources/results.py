"""Where the result of a call in a replay comes from. Only the recording answers unless the user says otherwise."""

import difflib
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...runs.records import Source
from ...store import Store
from ...tracer import settings
from ...tracer.agent.toolbox import error_result, value_result
from ...tracer.agent.tools import Tool
from ...tracer.masking.redactor import Redactor
from ...wire.errors import RunbackError, unknown
from ...wire.jsontext import canonical, loads
from ...wire.masked import holds_mask
from ...wire.messages import ToolCall, ToolResult
from ..checks.matching import Made
from ..sending.request_plan import CallKey, RecordedCall, Script
from ..spec.loading import ToolsGiven, awaited, load_tools

READ_ONLY = "read-only"
MASKED_VALUE = "masked value"  # a cause of an unknown outcome


@dataclass(frozen=True)
class Sources:
    fixture: Mapping[str, Any] = field(default_factory=dict)  # tool -> a result, or a function of the call's arguments
    borrow: Sequence[str] = ()
    live: Sequence[str] = ()  # tools that may really run, or "read-only" for all that are declared so
    impl: ToolsGiven | None = None

    @cached_property
    def implementations(self) -> list[Tool]:
        return [] if self.impl is None else [tool for _, tool in load_tools(self.impl) if tool]


class Found(NamedTuple):
    source: Source
    result: ToolResult | None = None  # none: the tool or fixture has yet to run
    lender: str | None = None


class Miss(NamedTuple):
    """A call that nothing may answer."""

    call: ToolCall
    nearest: RecordedCall | None
    used_up: bool  # the recording has this very call, but fewer times
    masked: bool  # a masked value hides which call this is, or whether the recording has it

    @property
    def cause(self) -> str:
        return MASKED_VALUE if self.masked else f"tool {self.call.name}"

    def explain(self) -> str:
        name = self.call.name
        if self.masked:
            return (
                f"{self.call} turns on a masked value, so no stored result is known to be its own.\n"
                f"To go on, pass --fixture {name}=JSON, or start from a later step."
            )
        lack = "no recorded result left" if self.used_up else "no recorded result"
        lines = [f"{lack} for {name}.", f"  asked    {self.call}"]
        if self.nearest:
            place = f"step {self.nearest.step}" if self.nearest.step else "earlier history"
            unanswered = "" if self.nearest.result else ", never answered"
            lines.append(f"  nearest  {self.nearest.call} ({place}{unanswered})")
        lines.append(
            f"To go on, pass --fixture {name}=JSON, or --live {name} with --impl module:attr if it is safe to call."
        )
        return "\n".join(lines)


class Lenders:
    """Results of the same call in other stored runs, used only where they all agree."""

    def __init__(self, store: Store, tools: Sequence[str]) -> None:
        self._store, self._tools, self._mutex = store, tools, threading.Lock()
        self._answers: dict[CallKey, Found | None] = {}

    @cached_property
    def _places(self) -> dict[CallKey, list[str]]:
        places: dict[CallKey, list[str]] = {}
        query = """SELECT DISTINCT run_id, c.name, arguments FROM tool_calls c JOIN runs USING (run_id)
                   WHERE list_contains(?, c.name) AND origin <> 'replay' AND has_transcript AND result_bytes IS NOT NULL
                   ORDER BY run_id DESC"""
        for row in self._store.portable_query(query, [list(self._tools)]):
            places.setdefault((row["name"], canonical(loads(row["arguments"]))), []).append(row["run_id"])
        return places

    def find(self, call: ToolCall) -> Found | None:
        if call.name not in self._tools:
            return None
        with self._mutex:
            if call.key not in self._answers:
                self._answers[call.key] = self._agreed(call)
            return self._answers[call.key]

    def _agreed(self, call: ToolCall) -> Found | None:
        runs = self._store.load_all(self._places.get(call.key, []))
        lent = [
            (made.result, run.run_id)
            for run in runs
            for made in run.tool_calls
            if made.result and made.call.name == call.name and made.call.key == call.key
        ]
        if not lent:
            return None
        (first, lender), *others = lent
        if others and holds_mask(first.text):  # they may differ in what was masked
            return None
        if any(other.content != first.content or other.is_error != first.is_error for other, _ in others):
            return None
        return Found("borrowed", first, lender)


class Answers:
    """The sources in their order, for one script."""

    def __init__(self, script: Script, sources: Sources, tools: Iterable[Tool], lenders: Lenders) -> None:
        self._script, self._fixtures, self._lenders = script, sources.fixture, lenders
        self.mask = Redactor(settings.current().redact_store)
        self.tools = {tool.name: tool for tool in tools}
        self.live = {tool.name for tool in self.tools.values() if tool.read_only and READ_ONLY in sources.live}
        self.live |= self.tools.keys() & set(sources.live)
        self._recorded: dict[CallKey, list[RecordedCall]] = {}
        for recorded in script.calls:
            self._recorded.setdefault(recorded.call.key, []).append(recorded)
        self._ran = {(made.step, made.position): made.ran for step in script.steps for made in step.calls}

    def made_before_start(self) -> Counter[CallKey]:
        return Counter(recorded.call.key for recorded in self._script.calls if recorded.step < self._script.from_step)

    def read(self, call: ToolCall) -> Made:
        """A live call under the recording's name for its tool."""
        call = self._script.original(call)
        if call.key in self._recorded:
            return Made(call, call)
        return Made(call, replace(call, arguments=self.mask.data(call.arguments)))

    def find(self, made: Made, occurrence: int) -> Found | Miss:
        call, stored = made
        if call.name in self._script.withdrawn:
            return Found("edited", error_result(call, f"There is no tool named {call.name}."))
        # The model copied a marker from its history. It stands for no known value, so no real tool gets it either.
        has_marker = holds_mask(call.arguments)
        equal = [] if has_marker else self._recorded.get(call.key, [])
        if occurrence < len(equal) and equal[occurrence].result:
            return self._as_found(equal[occurrence])
        if call.name in self._fixtures:
            return Found("fixture")
        if not has_marker:
            if borrowed := self._lenders.find(call):
                return borrowed
            if call.name in self.live:
                return Found("live")
        masked = has_marker or (not equal and any(made.equals(other.call) for other in self._script.calls))
        return Miss(stored, _nearest(stored, self._script.calls), occurrence >= len(equal) > 0, masked)

    def _as_found(self, recorded: RecordedCall) -> Found:
        if recorded.edited:
            return Found("edited", recorded.result)
        ran = self._ran.get((recorded.step, recorded.position))
        if ran and ran.source in ("fixture", "borrowed", "edited"):  # the recording is itself a replay
            return Found(ran.source, recorded.result, ran.lender)
        return Found("recorded", recorded.result)

    def fixture(self, call: ToolCall) -> ToolResult:
        fixture: Callable[..., Any] | Any = self._fixtures[call.name]
        try:
            return value_result(call, awaited(fixture(**call.arguments)) if callable(fixture) else fixture)
        except Exception as error:  # as a tool's own exception would reach the model
            return error_result(call, f"{type(error).__name__}: {error}")


def check_sources(sources: Sources, tool_names: set[str], implemented: Iterable[str], servers: Iterable[str]) -> None:
    for name in (*sources.fixture, *sources.borrow):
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
