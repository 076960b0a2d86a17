"""Tool definitions from a file, in any API's spelling or MCP's."""

from typing import Any, NamedTuple

from .changes import Changes
from .dialects import DIALECTS, Dialect
from .errors import RunbackError
from .jsontext import Json, as_object
from .messages import ToolSpec


class Definition(NamedTuple):
    spec: ToolSpec
    given: Json | None = None
    apis: tuple[str, ...] = ()  # the APIs that take `given` as it is, with options such as `strict`

    def written(self, dialect: Dialect, changes: Changes) -> Json:
        return self.given if self.given and dialect.api in self.apis else dialect.write_tool(self.spec, changes)


def read_definitions(value: Any, place: str) -> list[Definition]:
    """A list of definitions, one definition, or an object with `tools`, such as a request."""
    if isinstance(value, dict):
        value = value.get("tools", [value])
    if not isinstance(value, list):
        raise RunbackError(f"{place} is not a list of tool definitions.")
    return [read_definition(entry, f"{place}, tool {number}") for number, entry in enumerate(value, 1)]


def read_definition(entry: Any, place: str) -> Definition:
    entry = as_object(entry)
    if "function" in entry:
        reader, apis = "openai", ("openai",)
    elif "parameter_definitions" in entry:
        reader, apis = "cohere-v1", ("cohere-v1",)
    elif "input_schema" in entry:
        reader, apis = "anthropic", ("anthropic",)
    elif "inputSchema" in entry:
        entry, reader, apis = entry | {"input_schema": entry["inputSchema"]}, "anthropic", ()
    else:
        reader, apis = "openai-responses", ("openai-responses",) if "type" in entry else ()
    specs = DIALECTS[reader].tools({"tools": [entry]})
    if len(specs) != 1 or not specs[0].name:
        raise RunbackError(f"{place} is not a function's definition, with a name, a description and a schema.")
    return Definition(specs[0], entry, apis)
