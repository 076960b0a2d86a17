"""A run's steps: each with its attempts, and with the spans of the tools that it called."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ....tracer.never_raise import report_once
from ....wire.messages import Message, ToolCall
from ..drafts import Draft, Facts, Supplied
from .agents import agent_settings
from .attributes import parsed
from .exchanges import Exchange
from .figures import cost_of
from .layers import Call
from .tools import ToolUse
from .tree import Node
from .writing import write_messages

_CALLS_SEARCHED = 256  # more than are ever running together


@dataclass(eq=False)
class Step:
    attempts: list[Exchange]
    # By the call's position. Each instrumentation that traced a tool gives it a span.
    tools: dict[int, list[Node]] = field(default_factory=lambda: defaultdict(list))
    unshown: list[ToolCall] = field(default_factory=list)  # calls that only their tools' spans show
    number: int = 0  # once it is written

    @property
    def last(self) -> Exchange:
        return self.attempts[-1]

    @property
    def calls(self) -> list[ToolCall]:
        return self.last.calls + self.unshown

    @property
    def start_ns(self) -> int:
        return self.last.call.node.span.start_ns


@contextmanager
def _alone(call: Call) -> Iterator[None]:
    """One span that cannot be read must not cost its run."""
    try:
        yield
    except Exception as error:
        trace_id = call.node.span.trace_id
        said = f"a span of trace {trace_id} could not be read as a model call ({error!r}), and is in no run."
        report_once((_alone, trace_id), said)


def read_steps(calls: list[Call], tools: list[Node], supplied: Supplied) -> list[Step]:
    tools_by_agent: dict[Node | None, list[Node]] = defaultdict(list)
    for tool in tools:
        tools_by_agent[tool.agent].append(tool)
    agents = {call.node.agent for call in calls}
    settings = {agent: agent_settings(agent, tools_by_agent[agent]) if agent else {} for agent in agents}

    steps: list[Step] = []
    failed: list[Step] = []
    earlier: Exchange | None = None
    for call in calls:
        with _alone(call):
            exchange = earlier = Exchange(call, settings[call.node.agent], supplied, earlier)
            if step := next((step for step in failed if _is_retry(exchange, step.last)), None):
                failed.remove(step)
                step.attempts.append(exchange)
            else:
                steps.append(step := Step([exchange]))
            if exchange.response is None:
                failed.append(step)
    _ToolPlacer(steps).place(tools)
    return steps


def _is_retry(exchange: Exchange, failed: Exchange) -> bool:
    node, before = exchange.call.node, failed.call.node
    if node.agent is not before.agent or exchange.dialect is not failed.dialect:
        return False
    # Halfway, since clocks round. Requests that were sent together are no retries of one another.
    is_later = node.span.start_ns >= (before.span.start_ns + before.span.end_ns) // 2
    return is_later and exchange.request == failed.request


class _ToolPlacer:
    """Finds the call that each tool's span answers: by its id, or else by its name, in the latest step before it."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = sorted(steps, key=lambda step: step.start_ns)
        self._steps_by_agent: dict[Node | None, list[Step]] = defaultdict(list)
        self._by_id: dict[str, list[tuple[Step, int]]] = defaultdict(list)
        self._by_name: dict[str, list[tuple[Step, int]]] = defaultdict(list)
        for step in self._steps:
            self._steps_by_agent[step.last.call.node.agent].append(step)
            for position, call in reversed(list(enumerate(step.calls, 1))):
                self._by_id[call.optional_id or call.id].append((step, position))
                self._by_name[call.name].append((step, position))

    def place(self, tools: list[Node]) -> None:
        for tool in tools:
            use = ToolUse.of(tool.span)
            if not use.is_summary and (found := self._find(tool, use) or self._add(tool, use)):
                step, position = found
                step.tools[position].append(tool)

    def _find(self, tool: Node, use: ToolUse) -> tuple[Step, int] | None:
        if use.call_id and (equal := self._by_id.get(use.call_id)):  # some models start their ids afresh each turn
            return equal[max(_before(equal, tool) - 1, 0)]
        named = self._by_name.get(use.name, [])
        end = _before(named, tool)
        for step, position in reversed(named[max(end - _CALLS_SEARCHED, 0) : end]):
            if all(other.span.scope != tool.span.scope for other in step.tools.get(position, ())):
                return step, position
        return None

    def _add(self, tool: Node, use: ToolUse) -> tuple[Step, int] | None:
        steps = self._steps_by_agent.get(tool.agent) or self._steps
        index = bisect_left(steps, tool.span.start_ns, key=lambda step: step.start_ns)
        if not index:
            return None
        step = steps[index - 1]
        if step.last.response is None or "runback.step" in step.last.attributes:
            return None
        # Beside a reply that is known, a tool with no call id was run by the program, and the model never asked for it.
        if step.last.shows_reply and (step.last.calls or not use.call_id):
            return None
        step.unshown.append(use.as_call(f"call_{tool.span.span_id}"))
        added = step, len(step.calls)
        insort(self._by_name[use.name], added, key=_start_of)  # for a second instrumentation's span of it
        return added


def _before(calls: list[tuple[Step, int]], tool: Node) -> int:
    """How many of the calls are of steps that began before the tool did."""
    return bisect_left(calls, tool.span.start_ns, key=_start_of)


def _start_of(call: tuple[Step, int]) -> int:
    return call[0].start_ns


def write_steps(draft: Draft, steps: list[Step]) -> None:
    for step in steps:
        with _alone(step.last.call):
            if step.unshown:
                step.last.add_calls(step.unshown)
                step.unshown = []
            if left_out := step.last.left_out:
                listed = ", ".join(sorted(left_out))
                draft.notes.append(
                    f"These fields of a span's request were left out, since its API has none such: {listed}."
                )
            for attempt, exchange in enumerate(step.attempts, 1):
                _write_attempt(draft, exchange, attempt)
            step.number = draft.steps
            for position, spans in sorted(step.tools.items()):
                failed = any(ToolUse.of(tool.span).failed for tool in spans)
                if spans[0].span.ms or failed:
                    draft.tool_ran(position, ms=spans[0].span.ms or None, is_error=failed or None)
            if step is steps[-1]:
                _write_last_results(draft, step)


def _write_attempt(draft: Draft, exchange: Exchange, attempt: int) -> None:
    span, error = exchange.call.node.span, exchange.call.error
    response = exchange.response
    facts = Facts(at=span.start_ns // 1000 or None, ms=span.ms, attempt=attempt, error=error)
    status = parsed(exchange.attributes.get("http.response.status_code"))
    if response is not None:
        facts["cost"] = cost_of(exchange.attributes)
    elif isinstance(status, int) and 400 <= status < 600:
        response, facts["status"] = {"message": error}, status
    draft.exchange(exchange.dialect, exchange.request, response, **facts)


def _write_last_results(draft: Draft, step: Step) -> None:
    """No later request holds them."""
    calls, dialect = step.calls, step.last.dialect
    found = (ToolUse.of(spans[0].span).as_result(calls[position - 1]) for position, spans in sorted(step.tools.items()))
    if results := tuple(filter(None, found)):
        transcript = draft.transcript(dialect, {})
        transcript.add(write_messages(dialect, [Message("user", results)], calls))
        transcript.finish()
