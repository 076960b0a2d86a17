"""The tools, agents and errors that a platform logged, as spans have them."""

from typing import Any

from ....wire.jsontext import Json, as_object
from .messages import langchain_fields
from .rows import decoded

# LangGraph pauses for a person, and hands over to another agent, by raising an exception.
_CONTROL_FLOW = ("GraphInterrupt", "NodeInterrupt", "ParentCommand", "(Interrupt(")


def tool_attributes(name: str, call_id: Any, arguments: Any, output: Any, *, is_tool: bool) -> Json:
    """Empty unless it is a tool's span. Older SDKs give those no type, and only a `ToolMessage` as output."""
    whole = decoded(output)
    if as_object(whole).keys() == {"output"}:
        whole = output = whole["output"]
    message = langchain_fields(whole) or {}
    if message.get("tool_call_id"):
        call_id, output = message["tool_call_id"], message.get("content")
    if not is_tool and not call_id:
        return {}
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": decoded(arguments),
        "gen_ai.tool.call.result": output,
    }
    return {key: value for key, value in attributes.items() if value not in (None, "")}


def agent_attributes(name: str) -> Json:
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}


def span_error(stated: str | None, row: Json, attributes: Json) -> str | None:
    if stated:
        is_error = not stated.startswith(_CONTROL_FLOW)
        return (stated.partition("Traceback (most recent call last)")[0].strip() or stated) if is_error else None
    has_reply = attributes.keys() & {"gen_ai.output.messages", "gen_ai.usage.output_tokens"}
    if attributes.get("gen_ai.operation.name") == "chat" and not has_reply and not row.get("end_time"):
        return "no reply was logged, since the call had not ended when it was exported"
    return None
