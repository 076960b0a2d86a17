"""What an agent's span says for the model calls inside it."""

from ....wire.jsontext import Json, as_list
from .attributes import first_text, parsed
from .tree import Node

_NAMES = ("gen_ai.agent.name", "agent.name", "ai.telemetry.functionId")
_SETTINGS = ("gen_ai.tool.definitions", "gen_ai.agent.tools", "system_prompt", "ai.schema")
AGENT_ATTRIBUTES = (*_NAMES, *_SETTINGS)
DEFINITION_ATTRIBUTES = ("gen_ai.tool.description", "gen_ai.tool.json_schema")  # of a tool's span


def agent_name(node: Node) -> str:
    """That of the outermost agent that it lies in, within its run."""
    name = first_text(node.span.attributes, *_NAMES)
    while node.agent:
        node = node.agent
        name = first_text(node.span.attributes, *_NAMES) or name
    return name


def agent_settings(agent: Node, tools: list[Node]) -> Json:
    """By default Strands only names an agent's tools, and defines each in the spans of its calls."""
    settings = {key: agent.span.attributes[key] for key in _SETTINGS if key in agent.span.attributes}
    defined = {
        first_text(attributes, "gen_ai.tool.name"): {
            "description": attributes.get("gen_ai.tool.description"),
            "parameters": parsed(attributes["gen_ai.tool.json_schema"]),
        }
        for attributes in (tool.span.attributes for tool in tools)
        if "gen_ai.tool.json_schema" in attributes
    }
    names = list(map(str, as_list(parsed(settings.get("gen_ai.agent.tools")))))
    if all(name in defined for name in names):  # a replay with only some of the tools would be another experiment
        settings.setdefault("gen_ai.tool.definitions", [{"name": name} | defined[name] for name in names])
    return settings
