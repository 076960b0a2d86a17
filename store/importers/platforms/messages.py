"""Logged messages, LangChain's above all, in the form that OpenTelemetry's GenAI conventions give them.

Only roles, content, calls and results are taken, so that nothing else in a log can reach a provider.
"""

import re
from typing import Any

from ....wire.dialects import DIALECTS
from ....wire.jsontext import Json, as_list, as_object, as_text, readable
from ....wire.messages import Media, Part, Text, Thinking, ToolCall, ToolResult
from .rows import decoded, first

_CLASS = re.compile(r"(Human|AI|System|Tool|Function|Chat|Remove)Message(?:Chunk)?")
_ROLE_OF_TYPE = {
    "human": "user",
    "ai": "assistant",
    "system": "system",
    "tool": "tool",
    "function": "function",
    "chat": None,  # it has a role of its own
    "generic": None,
    "remove": None,
}
_USUAL_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system"}
_CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "invalid_tool_call", "function_call")


def langchain_fields(value: Any) -> Json | None:
    """A LangChain message's fields, with its `type` and `role`. `None` for anything else."""
    given = as_object(value)
    path = as_list(given.get("id") if "lc" in given else given.get("lc_id"))
    if path:  # `dumpd`, or JavaScript's `toJSON`
        kind, fields = as_text(path[-1]), as_object(given.get("kwargs"))
    elif given.keys() == {"type", "data"}:  # `messages_to_dict`
        kind, fields = as_text(given["type"]), as_object(given["data"])
    else:  # `model_dump`
        kind, fields = as_text(given.get("type")), given
    named = _CLASS.fullmatch(kind)
    kind = named[1].lower() if named else kind
    if kind not in _ROLE_OF_TYPE or not (path or "content" in fields):
        return None
    return fields | {"type": kind, "role": _ROLE_OF_TYPE[kind] or fields.get("role")}


def is_logged_message(value: Any) -> bool:
    if isinstance(value, list):  # LangChain's shorthand
        return len(value) == 2 and value[0] in ("system", "user", "assistant", "human", "ai")
    given = as_object(value)
    return "role" in given or "additional_kwargs" in given or is_responses_item(given) or bool(langchain_fields(given))


def is_responses_item(value: Any) -> bool:
    item = as_object(value)
    is_anthropics = "stop_reason" in item  # whose replies have the type `message` too
    return item.get("type") in ("message", "reasoning", "function_call", "function_call_output") and not is_anthropics


def genai_messages(logged: list[Any], default_role: str = "user") -> list[Json]:
    messages: list[Json] = []
    unanswered: list[Json] = []
    for given in logged:
        fields = _fields(given, default_role)
        if fields.get("type") == "remove":
            continue
        message = _result(fields, unanswered) or {"role": _role(fields, default_role), "parts": _parts(fields)}
        if message["role"] == "assistant":
            unanswered = [part for part in message["parts"] if part.get("type") == "tool_call"]
        messages.append(message)
    return messages


def _fields(given: Any, default_role: str) -> Json:
    if isinstance(given, list) and is_logged_message(given):
        return {"role": given[0], "content": given[1]}
    if not isinstance(given, dict):
        return {"role": default_role, "content": given}
    if api := _spelled_for(given):
        message = DIALECTS[api].read_message(given)
        return {"role": message.role, "parts": [part for part in map(_genai_part, message.parts) if part]}
    return langchain_fields(given) or given


def _spelled_for(message: Json) -> str | None:
    """The APIs whose messages the reader of spans does not know."""
    if is_responses_item(message):
        return "openai-responses"
    blocks = [block for block in as_list(message.get("content")) if isinstance(block, dict) and len(block) == 1]
    is_converse = any(block.keys() & {"text", "toolUse", "toolResult"} for block in blocks)
    return "bedrock" if is_converse and message.get("role") in ("user", "assistant") else None


def _genai_part(part: Part) -> Json | None:
    match part:
        case Text():
            return {"type": "text", "content": part.text}
        case Thinking():
            return {"type": "reasoning", "content": part.text}
        case ToolCall():
            return {
                "type": "tool_call",
                "id": part.stated_id or part.id,
                "name": part.name,
                "arguments": part.arguments,
            }
        case ToolResult():
            return {"type": "tool_call_response", "id": part.optional_id or part.call_id, "response": part.text}
        case Media():
            return _media(part.kind, part.media_type, part.data, part.url)
    return None


def _media(kind: str, media_type: Any, data: Any, url: Any) -> Json:
    about = {"modality": kind, "mime_type": media_type}
    if data:
        return {"type": "blob", "content": data} | about
    return {"type": "uri", "uri": url} | about if url else {"type": "text", "content": f"[{kind}]"}


def _role(fields: Json, default: str) -> str:
    role = as_text(fields.get("role")).lower() or default
    return _USUAL_ROLES.get(role, role)


def _result(fields: Json, unanswered: list[Json]) -> Json | None:
    """Some logs leave out a result's id, and Langfuse's JavaScript SDK has put the tool's name in place of the role."""
    role, content = as_text(fields.get("role")), fields.get("content")
    is_vercels = any(as_object(block).get("type") == "tool-result" for block in as_list(content))
    if "parts" in fields or is_vercels:
        return None
    call_id = fields.get("tool_call_id") or as_object(fields.get("additional_kwargs")).get("tool_call_id")
    is_result = bool(call_id) or role in ("tool", "function")
    name = fields.get("name") if is_result else role
    if call_id:
        call = next((call for call in unanswered if call.get("id") == call_id), None)
    else:
        call = next((call for call in unanswered if name in (None, call.get("name"))), None)
    if call:
        unanswered.remove(call)
    elif not is_result:
        return None
    call_id = call_id or (call and call.get("id")) or ""
    if fields.get("status") == "error":
        part = {"type": "tool_result", "tool_use_id": call_id, "content": readable(content), "is_error": True}
    else:
        blocks = as_list(content)
        is_blocks = blocks and all(as_object(block).get("type") in ("text", "image", "image_url") for block in blocks)
        response = [_block(block) for block in blocks] if is_blocks else readable("" if content is None else content)
        part = {"type": "tool_call_response", "id": call_id, "response": response}
    return {"role": "tool", "parts": [part]}


def _parts(fields: Json) -> list[Json]:
    if isinstance(fields.get("parts"), list):
        return [part if isinstance(part, dict) else _block(part) for part in fields["parts"]]
    content, more = fields.get("content"), as_object(fields.get("additional_kwargs"))
    blocks = content if isinstance(content, list) else [] if content in (None, "") else [content]
    # LangChain lists a call up to three times: parsed, in the provider's own form, and among the content.
    calls = [*as_list(decoded(fields.get("tool_calls"))), *as_list(fields.get("invalid_tool_calls"))]
    calls = calls or as_list(more.get("tool_calls"))
    calls = calls or [call for call in (fields.get("function_call"), more.get("function_call")) if call]
    calls = calls or [block for block in blocks if as_object(block).get("type") in _CALL_BLOCKS]
    thought = as_text(fields.get("reasoning_content") or more.get("reasoning_content"))
    parts = [{"type": "reasoning", "content": thought}] if thought else []
    parts += [_block(block) for block in blocks if as_object(block).get("type") not in _CALL_BLOCKS]
    return parts + [_call(as_object(call)) for call in calls]


def _call(call: Json) -> Json:
    function = as_object(call.get("function")) or call
    name = first(function, "name", "toolName")
    arguments = first(function, "args", "arguments", "input")
    call_id = first(call, "call_id", "id", "toolCallId") or name
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def _block(block: Any) -> Json:
    """LangChain's own content blocks. A provider's are known to the reader of spans."""
    if not isinstance(block, dict) or "type" not in block:
        return {"type": "text", "content": readable(block)}
    kind = block["type"]
    if kind == "non_standard":
        return _block(block.get("value"))
    if kind == "text-plain":
        return {"type": "text", "content": block.get("text")}
    if kind == "reasoning" and block.keys() & {"reasoning", "summary"}:
        summary = "\n\n".join(as_text(as_object(entry).get("text")) for entry in as_list(block.get("summary")))
        signature = as_object(block.get("extras")).get("signature")
        return {"type": "reasoning", "content": as_text(block.get("reasoning")) or summary, "signature": signature}
    if kind in ("image", "audio", "file") and block.keys() & {"base64", "url", "source_type", "file_id", "mimeType"}:
        return _media(kind, first(block, "mime_type", "mimeType"), first(block, "base64", "data"), block.get("url"))
    return block
