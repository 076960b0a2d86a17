"""The tools that a run's model was offered."""

from typing import NamedTuple

from ..wire.jsontext import canonical
from ..wire.messages import ToolSpec
from .run import Run
from .steps import Step


class OfferedTool(NamedTuple):
    spec: ToolSpec
    first_step: int


def tools_of(step: Step) -> dict[str, ToolSpec]:
    body = step.whole_request(strict=False) if step.continues else step.recent_request
    return {step.renamed.get(tool.name, tool.name): tool for tool in step.dialect.tools(body)}


def offered_tools(run: Run) -> list[OfferedTool]:
    """Each definition once. A tool whose definition changed during the run is listed again."""
    first_with: dict[object, Step] = {}
    for step in run.steps:
        layout = step.sent.body if step.sent else {}
        first_with.setdefault(repr([layout.get(field) for field in step.dialect.tool_fields]), step)
    found: dict[tuple[str, str, str], OfferedTool] = {}
    # The last step is read too, since some APIs add tools through the history.
    for step in [*first_with.values(), *run.steps[-1:]]:
        for name, tool in tools_of(step).items():
            offered = OfferedTool(ToolSpec(name, tool.description, tool.schema), step.number)
            found.setdefault((name, tool.description, canonical(tool.schema)), offered)
    return list(found.values())
