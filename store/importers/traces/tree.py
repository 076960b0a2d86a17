"""A trace's spans, each with the tool, the agent and the model call that it lies in."""

from collections import defaultdict
from dataclasses import dataclass

from .events import unpacked
from .kinds import Kind, kind_of
from .span import Span


@dataclass(eq=False)
class Node:
    span: Span
    kind: Kind
    parent: "Node | None" = None
    tool: "Node | None" = None  # the nearest above it
    agent: "Node | None" = None  # the nearest above it, with no tool between
    model: "Node | None" = None  # the nearest above it, with no tool or agent between

    def lies_in(self, other: "Node") -> bool:
        above = self.parent
        while above and above is not other:
            above = above.parent
        return above is other

    def _put_under(self, parent: "Node") -> None:
        self.parent = parent
        if parent.kind == "tool" and parent.span.parent_id:  # a tool that is the whole trace is the run itself
            self.tool = parent
        elif parent.kind == "agent":
            self.tool, self.agent = parent.tool, parent
        else:
            self.tool, self.agent = parent.tool, parent.agent
            self.model = parent if parent.kind == "model" else parent.model


def read_tree(spans: list[Span]) -> list[Node]:
    """In the order in which they began, and the longer first."""
    ordered = sorted(spans, key=lambda span: (span.start_ns, -span.end_ns, span.span_id))
    nodes = {span.span_id: Node(unpacked(span), kind_of(span.attributes)) for span in ordered}
    children: dict[str, list[Node]] = defaultdict(list)
    for node in nodes.values():
        children[node.span.parent_id].append(node)

    roots = [node for node in nodes.values() if node.span.parent_id not in nodes]
    placed: set[Node] = set()
    for top in (*roots, *nodes.values()):  # what no root reaches has parent ids that form a loop
        waiting = [] if top in placed else [top]
        while waiting:
            placed.add(node := waiting.pop())
            for child in children[node.span.span_id]:
                if child not in placed:
                    child._put_under(node)
                    waiting.append(child)
    return list(nodes.values())
