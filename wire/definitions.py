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
    """A list of definitions, one definition, or an object with tools, such as a request."""
    if isinstance(value, dict):
        listed = (dialect.tool_entries(value) for dialect in DIALECTS.values())
        value = next(filter(None, listed), value.get("tools", [value]))
    if not isinstance(value, list):
        raise RunbackError(f"{place} is not a list of tool definitions.")
    return [found for number, entry in enumerate(value, 1) for found in read_entry(entry, f"{place}, tool {number}")]


def read_entry(entry: Any, place: str) -> list[Definition]:
    """One entry of a list of tools, which on some APIs is a group of definitions, or only a mark for the cache."""
    for dialect in DIALECTS.values():
        if (held := dialect.definitions_in(as_object(entry))) is not None:
            return [_read(as_object(definition), dialect, place) for definition in held]
    return [_read(as_object(entry), None, place)]


def read_definition(entry: Any, place: str) -> Definition:
    found = read_entry(entry, place)
    if len(found) != 1:
        raise RunbackError(f"{place} holds {len(found)} definitions, where one was expected.")
    return found[0]


def _read(entry: Json, marked: Dialect | None, place: str) -> Definition:
    if marked:
        reader, apis = marked, (marked.api,)
    else:  # a bare name, description and schema, which is how the Responses API writes them, with a `type`
        reader = DIALECTS["openai-responses"]
        apis = (reader.api,) if "type" in entry else ()
        if "inputSchema" in entry:  # MCP's
            entry, apis = entry | {"type": "function", "parameters": entry["inputSchema"]}, ()
    specs = reader.tools(reader.with_tools({}, [entry]))
    if len(specs) != 1 or not specs[0].name:
        raise RunbackError(f"{place} is not a function's definition, with a name, a description and a schema.")
    return Definition(specs[0], entry, apis)
