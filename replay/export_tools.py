"""The tools of some runs as a file for `--tools`. Those that came without a definition are drafted from their calls."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ..runs.run import Run
from ..wire.jsontext import Json

_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


class _Shape:
    """What all the values seen in one place have in common. It keeps none of them."""

    def __init__(self) -> None:
        self._types: set[str] = set()
        self._objects = 0
        self._count = 0
        self._fields: dict[str, _Shape] = defaultdict(_Shape)
        self._items: _Shape | None = None

    def add(self, value: Any) -> None:
        self._count += 1
        self._types.add(_TYPES.get(type(value), "null"))
        if isinstance(value, dict):
            self._objects += 1
            for name, inner in value.items():
                self._fields[name].add(inner)
        elif isinstance(value, list):
            self._items = self._items or _Shape()
            for item in value:
                self._items.add(item)

    def schema(self) -> Json:
        types = sorted(self._types)
        schema: Json = {"type": types[0] if len(types) == 1 else types} if types else {}
        if self._objects:
            schema["properties"] = {name: shape.schema() for name, shape in self._fields.items()}
            schema["required"] = [name for name, shape in self._fields.items() if shape._count == self._objects]
        if self._items:
            schema["items"] = self._items.schema()
        return schema


def tools_of(runs: Iterable[Run]) -> tuple[list[Json], list[str]]:
    """The definitions, the last run's winning, and the names of those that are drafts."""
    defined: dict[str, Json] = {}
    called: dict[str, _Shape] = defaultdict(_Shape)
    for run in runs:
        for step in run.branch()[-1:]:
            for tool in step.dialect.tools(step.whole_request(strict=False)):
                defined[tool.name] = {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
        for made in run.tool_calls:
            arguments = made.call.arguments
            if isinstance(arguments, dict):
                called[made.call.name].add(arguments)
            elif made.call.kind == "custom":  # it takes raw text
                called[made.call.name].add({"input": arguments})
    drafts = {
        name: {"name": name, "description": "", "input_schema": shape.schema()}
        for name, shape in called.items()
        if name not in defined
    }
    return [*defined.values(), *drafts.values()], list(drafts)
