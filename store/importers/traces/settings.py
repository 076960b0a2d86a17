"""Where each instrumentation keeps a model call's system prompt, tools and parameters."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ....wire.changes import Changes
from ....wire.definitions import Definition, read_entry
from ....wire.dialects import Dialect
from ....wire.errors import RunbackError
from ....wire.jsontext import Json, as_list, as_object, without
from ....wire.messages import Message, ToolChoice
from ....wire.paths import with_value
from .attributes import parsed, unflattened
from .messages import read_content

# How the names of the attributes that are read here begin.
_PREFIXES = (
    "gen_ai.request.",
    "gen_ai.system_instructions",
    "gen_ai.tool.definitions",
    "llm.invocation_parameters",
    "llm.request.functions.",
    "llm.tools.",
    "mlflow.chat.tools",
    "ai.prompt.tool",
)


@dataclass
class Settings:
    """What a request is rebuilt from, apart from its messages. A run's calls mostly have equal ones."""

    dialect: Dialect
    model: str | None
    attributes: Json
    adk_config: Json
    agent: Json

    @classmethod
    def of(cls, dialect: Dialect, model: str | None, attributes: Json, adk_config: Json, agent: Json) -> "Settings":
        own = {key: value for key, value in attributes.items() if key.startswith(_PREFIXES)}
        return cls(dialect, model, own, adk_config, agent)

    def instructions(self) -> str:
        """A system prompt that stands outside the messages."""
        given = parsed(self.attributes.get("gen_ai.system_instructions"))
        given = given or self.adk_config.get("system_instruction") or self.agent.get("system_prompt")
        return Message("system", read_content(given)).text

    def request(self) -> Json:
        """With all but its messages and its system prompt."""
        dialect = self.dialect
        request: Json = {"model": self.model} if self.model else {}
        stated = as_object(parsed(self.attributes.get("llm.invocation_parameters")))
        for name, paths in dialect.parameters.items():
            convention = "stop_sequences" if name == "stop" else name
            adk_name = "max_output_tokens" if name == "max_tokens" else convention
            value = stated.get(paths[0], self.adk_config.get(adk_name))
            value = self.attributes.get(f"gen_ai.request.{convention}", value)
            if value is not None:
                request = with_value(request, paths[0], parsed(value))
        if tools := self._tools():
            request = dialect.with_tools(request, [tool.written(dialect, Changes()) for tool in tools])
            choice = as_object(parsed(self.attributes.get("ai.prompt.toolChoice")))
            if (mode := choice.get("type", "auto")) != "auto":
                chosen = ToolChoice("none" if mode == "none" else "required", choice.get("toolName"))
                request = dialect.with_tool_choice(request, chosen, Changes())
        if schema := as_object(parsed(self.agent.get("ai.schema"))):
            request = dialect.with_output_schema(request, schema, Changes())
        return request

    def _tools(self) -> list[Definition]:
        tools: list[Definition] = []
        for entry in next(filter(None, self._tools_in_each_form()), []):
            try:
                tools += read_entry(_plain_definition(as_object(parsed(entry))), "a tool")
            except RunbackError:  # one that is built into the provider
                continue
        return tools

    def _tools_in_each_form(self) -> Iterator[list[Any]]:
        attributes = self.attributes
        for key in ("gen_ai.tool.definitions", "mlflow.chat.tools", "ai.prompt.tools"):
            yield as_list(parsed(attributes.get(key)))
        yield [as_object(entry.get("tool")).get("json_schema") for entry in unflattened(attributes, "llm.tools")]
        yield [
            entry | {key: parsed(entry[key]) for key in entry.keys() & {"parameters", "input_schema"}}
            for entry in unflattened(attributes, "llm.request.functions")
        ]
        yield as_list(self.adk_config.get("tools"))
        yield as_list(parsed(self.agent.get("gen_ai.tool.definitions")))


def _plain_definition(entry: Json) -> Json:
    """Strands has a schema under `json`, and the Vercel AI SDK gives its providers' own tools a name too."""
    schema = entry.get("inputSchema")
    if not isinstance(schema, dict) or entry.get("type", "function") != "function":
        return without(entry, "inputSchema")
    return {
        "name": entry.get("name"),
        "description": entry.get("description"),
        "inputSchema": schema["json"] if schema.keys() == {"json"} else schema,
    }
