"""The runs that a trace's spans make: one for the trace, and a sub-run for each tool that calls a model.

Their ids come from the trace's and the tools' spans alone, so that spans which arrive later complete the same runs.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from ....wire.jsontext import Json, as_text
from ..drafts import Draft, Supplied, run_id_of
from .agents import agent_name
from .attributes import first
from .evaluations import write_labels
from .layers import Call, model_calls
from .span import Span
from .steps import read_steps, write_steps
from .tools import ToolUse
from .tree import Node, read_tree

_RUN_ID = "runback.run_id"
_CONVERSATIONS = (
    "gen_ai.conversation.id",
    "session.id",
    "traceloop.association.properties.session_id",
    "ai.telemetry.metadata.sessionId",
)
RUN_ATTRIBUTES = (_RUN_ID, *_CONVERSATIONS)

# What a run is known by: the id that Runback's own spans give it, the tool that started it, or nothing for the trace's.
_Key = str | Node | None


@dataclass
class _Run:
    calls: list[Call] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)


def read_trace(
    spans: list[Span],
    supplied: Supplied,
    *,
    name: str | None = None,
    conversation: str | None = None,
    tags: Json | None = None,
) -> list[Draft]:
    """A trace's runs, the root run first. The keywords override what the spans say of it."""
    return _Trace(spans, supplied).read(name, conversation, tags)


def _named_run(span: Span) -> str | None:
    run_id = as_text(span.attributes.get(_RUN_ID))
    return run_id if re.fullmatch(r"[0-9a-z]{18}", run_id) else None


class _Trace:
    def __init__(self, spans: list[Span], supplied: Supplied) -> None:
        self._supplied, self._nodes = supplied, read_tree(spans)
        self._runs: dict[_Key, _Run] = defaultdict(_Run)
        self._drafts: dict[_Key, Draft] = {}
        self._conversations: dict[_Key, object] = {}
        self._places: dict[Node, str] = {}  # the call that each tool's span answers

    def read(self, name: str | None, conversation: str | None, tags: Json | None) -> list[Draft]:
        for call in model_calls(self._nodes):
            named = next(filter(None, map(_named_run, call.layers)), None)
            self._runs[named or call.node.tool].calls.append(call)
        children: dict[_Key, list[_Key]] = defaultdict(list)
        for key in list(self._runs):
            if isinstance(key, Node):
                children[self._run_of(key)].append(key)
        for node in self._nodes:
            key = self._run_of(node)
            if key in self._runs or key in children:
                self._runs[key].nodes.append(node)

        tops = sorted((key for key in self._runs if not isinstance(key, Node)), key=lambda key: key is not None)
        for key in tops:
            self._write(key, None, name, conversation, tags)
        downwards: list[_Key] = list(tops)
        for parent in downwards:
            for key in children[parent]:
                self._write(key, parent, None, None, None)
                downwards.append(key)
        return list(self._drafts.values())

    def _run_of(self, node: Node) -> _Key:
        """A tool's own span is in the run that called it."""
        while not (named := _named_run(node.span)):
            if node.tool is None or node.tool in self._runs:
                return node.tool
            node = node.tool
        return named

    def _write(self, key: _Key, parent: _Key, name: str | None, conversation: object, tags: Json | None) -> None:
        run = self._runs[key]
        nodes = run.nodes or [run.calls[0].node]
        own = set(nodes)
        root = next(node for node in nodes if node.parent not in own)
        leading = run.calls[0].node if run.calls else root
        trace_id = root.span.trace_id
        tags = tags or {"service": leading.span.service}
        name = name or agent_name(leading if leading.agent else root)
        conversation = conversation or next(
            filter(None, (first(n.span.attributes, *_CONVERSATIONS) for n in nodes)), None
        )
        error = None if root.kind == "model" else root.span.error
        if isinstance(key, Node):
            name = name or ToolUse.of(key.span).name
            conversation = self._conversations[parent] or conversation
            tags = tags | {"started_by": self._place_of(key)}
            source, parent_id = [trace_id, key.span.span_id], self._drafts[parent].run_id
        else:
            name = name or (root.span.service if root.kind == "model" else root.span.name)
            source, parent_id = trace_id, None
        self._conversations[key] = conversation

        self._drafts[key] = draft = Draft(
            None,
            self._supplied,
            at=root.span.start_ns // 1000 or None,
            run_id=key if isinstance(key, str) else run_id_of(source),
            name=name,
            conversation=conversation,
            trace=trace_id,
            parent=parent_id,
            tags=tags,
        )
        draft.source_times = [node.span.start_ns // 1000 for node in nodes if node.kind == "model"]
        tools = [node for node in nodes if node.kind == "tool" and not self._is_helper(node)]
        steps = read_steps(run.calls, tools, self._supplied)
        write_steps(draft, steps)
        write_labels(draft, nodes, steps)
        for step in steps:
            for position, spans in step.tools.items():
                self._places |= dict.fromkeys(spans, f"call {step.number}.{position}")
        if any(tool not in self._places and not ToolUse.of(tool.span).is_summary for tool in tools):
            draft.notes.append("Some tools ran that no model's reply had called. They are not among the runs' calls.")
        if error:
            draft.end(at=root.span.end_ns // 1000, status="failed", failure="exception", detail=error)

    def _place_of(self, tool: Node) -> str:
        """Such as `call 2.1 (search)`, as `show` numbers the parent's calls."""
        name = ToolUse.of(tool.span).name
        while tool not in self._places and tool.tool and tool.tool not in self._runs:
            tool = tool.tool
        return f"{self._places[tool]} ({name})" if tool in self._places else name

    def _is_helper(self, tool: Node) -> bool:
        """Whether another tool ran it with no model between, or it is a second instrumentation's span of that tool."""
        return tool.tool is not None and tool.tool not in self._runs
