"""The tools that a run's model was offered."""

from collections.abc import Mapping
from typing import NamedTuple

from ..wire.jsontext import canonical
from ..wire.messages import ToolSpec
from .run import Run
from .steps import Step
from .toolsets import Toolset


class OfferedTool(NamedTuple):
    spec: ToolSpec
    first_step: int


def tools_of(step: Step) -> Mapping[str, ToolSpec]:
    return with_original_names(step.toolset, step.renamed)


def with_original_names(toolset: Toolset, renamed: Mapping[str, str]) -> Mapping[str, ToolSpec]:
    """A replay can have sent a tool under another name."""
    if not renamed:
        return toolset.by_name
    return {renamed.get(name, name): tool for name, tool in toolset.by_name.items()}


def offered_tools(run: Run) -> list[OfferedTool]:
    """Each definition once. A tool whose definition changed during the run is listed again."""
    first_with: dict[Toolset, Step] = {}
    for step in run.steps:
        first_with.setdefault(step.toolset, step)
    found: dict[tuple[str, str, str], OfferedTool] = {}
    for step in first_with.values():
        for name, tool in tools_of(step).items():
            offered = OfferedTool(ToolSpec(name, tool.description, tool.schema), step.number)
            found.setdefault((name, tool.description, canonical(tool.schema)), offered)
    return list(found.values())
