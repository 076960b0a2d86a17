"""What a replay changes in the recorded requests."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypedDict

from ...tracer.agent.tools import Tool
from ...wire.changes import Changes
from ...wire.definitions import Definition
from ...wire.dialects import Dialect
from ...wire.errors import RunbackError, unknown
from ...wire.jsontext import Json, as_list, as_object, readable, without
from ...wire.messages import ToolChoice
from ...wire.paths import with_value
from .flags import Flag, as_json, literal, optional, repeated
from .keywords import Keywords, json_value, text, without_unset
from .loading import ToolsGiven, as_data, load_tools, tools_given


class EditKeywords(TypedDict, total=False):
    model: str | None
    describe: Mapping[str, str] | None
    tools: ToolsGiven | None
    drop_tool: str | Iterable[str] | None
    system: str | None
    set: Mapping[str, Any] | None
    result: Mapping[str, Any] | None


@dataclass(frozen=True)
class Edits:
    model: str | None = None
    describe: Mapping[str, str] = field(default_factory=dict)  # "tool" or "tool.parameter" -> its description
    tools: ToolsGiven | None = None  # replaces the functions that the run offered
    drop_tool: Sequence[str] = ()
    system: str | None = None
    set: Mapping[str, Any] = field(default_factory=dict)  # "field" or "field.inner" -> value; None removes it
    result: Mapping[str, Any] = field(default_factory=dict)  # "step.position" -> what that call returns instead

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Edits":
        given = Keywords(keywords)
        edits = cls.read(given)
        given.refuse_others()
        return edits

    @classmethod
    def read(cls, given: Keywords) -> "Edits":
        return cls(
            model=given.one("model", text) or None,
            describe=given.mapping("describe", text),
            tools=given.one("tools", tools_given),
            drop_tool=given.many("drop_tool", text),
            system=given.one("system", text),
            set=given.mapping("set", json_value),
            result=given.mapping("result", lambda name, value: readable(json_value(name, value))),
        )

    def to_json(self) -> Json:
        keywords = without_unset(
            {
                "model": self.model,
                "describe": dict(self.describe),
                "drop_tool": list(self.drop_tool),
                "system": self.system,
                "set": dict(self.set),
                "result": dict(self.result),
            }
        )
        if isinstance(self.tools, str):
            keywords["tools"] = self.tools
        elif self.tools is not None:
            keywords["tools"] = [as_data(definition) for definition, _ in self.loaded_tools]
        return keywords

    def flags(self) -> list[Flag]:
        return [
            *optional("--model", self.model),
            *repeated("--describe", (f"{key}={literal(new)}" for key, new in self.describe.items())),
            *optional("--tools", self.tools),
            *repeated("--drop-tool", self.drop_tool),
            *optional("--system", self.system and literal(self.system)),
            *repeated("--set", (f"{key}={as_json(value)}" for key, value in self.set.items())),
            *repeated("--result", (f"{key}={literal(new)}" for key, new in self.result.items())),
        ]

    @cached_property
    def loaded_tools(self) -> list[tuple[Definition, Tool | None]]:
        return [] if self.tools is None else load_tools(self.tools)

    @cached_property
    def results(self) -> dict[tuple[int, int], str]:
        places = {key: re.fullmatch(r"(\d+)\.(\d+)", key) for key in self.result}
        if wrong := [key for key, place in places.items() if not place]:
            raise RunbackError(f"--result {wrong[0]}: name the call as STEP.POSITION, such as 2.1.")
        return {(int(place[1]), int(place[2])): readable(self.result[key]) for key, place in places.items() if place}

    def summary(self) -> list[str]:
        said = [f"model {self.model}"] if self.model else []
        said += [f"describe {name}: {text}" for name, text in self.describe.items()]
        said += (
            [f"tools {', '.join(tool.spec.name for tool, _ in self.loaded_tools)}"] if self.tools is not None else []
        )
        said += [f"drop tool {name}" for name in self.drop_tool]
        said += [f"system: {self.system}"] if self.system is not None else []
        said += [f"set {key}={readable(value)}" for key, value in self.set.items()]
        return said + [f"result {key}: {readable(text)}" for key, text in self.result.items()]

    def on_tools(self, dialect: Dialect, body: Json, changes: Changes, applied: "set[str]") -> Json:
        """`applied` gathers the edits that found their tool."""
        if self.tools is None and not self.describe and not self.drop_tool:
            return body
        body = dialect.with_own_tools(body)
        if self.tools is not None:
            body = self._replace_tools(dialect, body, changes)
        for slot in list(dialect.tool_slots(body)):
            name = str(slot.definition.get("name") or slot.entry.get("type"))
            if name in self.drop_tool:
                slot.siblings.remove(slot.entry)
                applied.add(name)
            for key in (key for key in self.describe if key == name or key.startswith(f"{name}.")):
                if (described := _described(dialect, slot.definition, key[len(name) + 1 :])) is not None:
                    described["description"] = self.describe[key]
                    applied.add(key)
        return self._without_dangling_choice(dialect, body, changes)

    def require_applied(self, dialect: Dialect, bodies: Sequence[Json], applied: "set[str]") -> None:
        if missed := [key for key in (*self.describe, *self.drop_tool) if key not in applied]:
            given = [definition.spec for definition, _ in self.loaded_tools]
            tools = {tool.name: tool for tool in given or (tool for body in bodies for tool in dialect.tools(body))}
            name, _, parameter = missed[0].partition(".")
            if parameter and name in tools:
                raise unknown(f"parameter of {name}", parameter, as_object(tools[name].schema.get("properties")))
            raise unknown("tool", missed[0], tools)

    def on_parameters(self, body: Json) -> Json:
        for key, value in self.set.items():
            body = with_value(body, key, value)
        return body

    def _replace_tools(self, dialect: Dialect, body: Json, changes: Changes) -> Json:
        names = {definition.spec.name for definition, _ in self.loaded_tools}
        for slot in list(dialect.tool_slots(body)):
            if tool := dialect.read_tool(slot):
                slot.siblings.remove(slot.entry)
                if tool.name not in names:
                    changes.add("dropped_tool", f"{tool.name} is not among the tools given, and is no longer offered")
        built_in = [entry for entry in as_list(body.get("tools")) if entry.get("tools", True)]
        written = [copy.deepcopy(definition.written(dialect, changes)) for definition, _ in self.loaded_tools]
        return body | {"tools": written + built_in}

    def _without_dangling_choice(self, dialect: Dialect, body: Json, changes: Changes) -> Json:
        names = [slot.definition.get("name") for slot in dialect.tool_slots(body)]
        if (forced := dialect.tool_choice(body).name) and forced not in names:
            changes.add("adapted_parameter", f"`tool_choice` no longer forces {forced}, which is gone")
            body = dialect.with_tool_choice(body, ToolChoice("auto"), changes)
        emptied = [key for key in ("tools", "functions") if body.get(key) == []]
        return without(body, *emptied, *(() if names else ("tool_choice", "parallel_tool_calls")))


def _described(dialect: Dialect, definition: Json, path: str) -> Json | None:
    """The tool itself, or the schema of the parameter at a dotted path."""
    found: Any = definition
    parameters = dialect.parameter_slots(definition)
    for name in path.split(".") if path else ():
        if not isinstance(found := parameters.get(name), dict):
            return None
        parameters = _inner_parameters(found, as_object(definition.get(dialect.schema_key)))
    return found


def _inner_parameters(schema: Json, root: Json) -> Json:
    """Through a list, an optional value or a reference, as pydantic writes them."""
    for _ in range(4):
        named = as_object(root.get("$defs")).get(str(schema.get("$ref")).rpartition("/")[2])
        schema = as_object(named or schema.get("items") or next(iter(as_list(schema.get("anyOf"))), None)) or schema
    return as_object(schema.get("properties"))
