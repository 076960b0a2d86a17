"""A message in any instrumentation's spelling, as a neutral one."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ....wire.dialects import DIALECTS, bedrock_blocks, gemini_parts
from ....wire.jsontext import Json, as_list, as_object, as_text, dumps, readable
from ....wire.messages import Content, Media, Message, Opaque, Part, Role, Text, Thinking, ToolCall, ToolResult
from .attributes import first, numbered, parsed

_ROLES: dict[str, Role] = {
    "assistant": "assistant",
    "model": "assistant",
    "ai": "assistant",
    "system": "system",
    "developer": "system",
}
_CONTENT_TYPES = ("text", "blob", "uri", "image", "image_url")
_BLOCK_TYPES = (
    *_CONTENT_TYPES,
    *"input_text output_text input_image input_audio file document refusal".split(),
    *"tool_use tool_result thinking redacted_thinking reasoning".split(),
)


def read_message(message: Json, *, has_converse_blocks: bool = False) -> Message:
    """Strands writes the blocks of Bedrock's Converse. They have no `type`, so a tool's own JSON can look like them."""
    role = _ROLES.get(as_text(message.get("role")).lower(), "user")
    content = message.get("content")
    if "parts" in as_object(content):  # Google ADK 1 sends the model's turns as user events too
        return read_message(as_object(content))
    if "parts" in message:
        return Message(role, tuple(read for part in message["parts"] for read in _parts(part, has_converse_blocks)))
    if has_converse_blocks and isinstance(content, list):
        return Message(role, tuple(_converse_parts(content)))
    return _chat_message(message, role)


def read_content(value: Any) -> tuple[Content, ...]:
    if _is_list_of(value, _CONTENT_TYPES):
        return tuple(part for part in map(_typed_part, value) if isinstance(part, Text | Media))
    return () if value is None else (Text(readable(value)),)


def _is_list_of(value: Any, types: tuple[str, ...]) -> bool:
    return bool(as_list(value)) and all(as_object(block).get("type") in types for block in value)


def _chat_message(message: Json, role: Role) -> Message:
    """A message in OpenAI's manner, which may have been flattened into attributes, or in the Vercel AI SDK's."""
    content = message.get("content")
    if as_text(content).startswith('[{"') and any(_is_list_of([one], _BLOCK_TYPES) for one in as_list(parsed(content))):
        content = parsed(content)
    if _is_list_of(content, ("tool-result", "tool-approval-response")):
        return Message(role, tuple(map(_typed_part, as_list(content))))
    if as_text(message.get("role")).lower() == "tool" or message.get("tool_call_id"):
        call_id = as_text(message.get("tool_call_id") or message.get("name"))  # Gemini's calls need no id
        return Message("user", (ToolResult(call_id, read_content(content)),))

    flattened = (as_object(as_object(one).get("message_content", one)) for one in numbered(message.get("contents")))
    parts = [_typed_part(block) for block in flattened if block.get("type") != "tool_use"]
    if isinstance(content, list) and all("type" in as_object(block) for block in content):
        parts += map(_typed_part, content)
    else:
        parts += read_content(content)
    in_content = {part.id for part in parts if isinstance(part, ToolCall)}
    for entry in map(as_object, numbered(message.get("tool_calls"))):
        call = as_object(entry.get("tool_call")) or entry
        function = as_object(call.get("function")) or call
        made = _call(call.get("id"), function.get("name"), function.get("arguments"))
        if made.id not in in_content:
            parts.append(made)
    return Message(role, tuple(parts))


def _call(call_id: Any, name: Any, arguments: Any) -> ToolCall:
    return ToolCall.from_text(as_text(call_id or name), as_text(name), arguments)


def _result(call_id: Any, response: Any) -> ToolResult:
    return ToolResult(as_text(call_id), read_content(response), structured=response)


def _parts(part: Json, has_converse_blocks: bool) -> Iterator[Part]:
    if "type" not in part:
        yield from map(_with_stated_id, gemini_parts.read_parts([part]))
    elif has_converse_blocks and part["type"] == "tool_call_response" and isinstance(part.get("response"), list):
        yield bedrock_blocks.read_result({"toolUseId": part.get("id"), "content": part["response"]})
    else:
        yield _typed_part(part)


def _with_stated_id(part: Part) -> Part:
    """Google's frameworks keep Gemini's form for every model, and other APIs know a call by its id."""
    if isinstance(part, ToolCall):
        return _call(part.optional_id, part.name, part.arguments)
    if isinstance(part, ToolResult):
        return _result(part.optional_id or part.call_id, part.structured)
    return part


def _converse_parts(blocks: list[Any]) -> Iterator[Part]:
    for block in blocks:
        reasoning = as_object(as_object(block.get("reasoningContent")).get("reasoningText"))
        for part in [_thinking(reasoning)] if reasoning else bedrock_blocks.read_blocks([block]):
            is_cut = isinstance(part, Media) and part.data == "<replaced>"  # Strands exports no bytes
            yield replace(part, data=None) if is_cut else part


def _typed_part(part: Json) -> Part:
    kind = as_text(part.get("type"))
    match kind:
        case "text" | "input_text" | "output_text":
            return Text(readable(part.get("content", part.get("text")) or ""))
        case "reasoning" | "thinking" | "redacted_thinking":
            return _thinking(part)
        case "tool_call":
            return _call(part.get("id"), part.get("name"), part.get("arguments"))
        case "tool_call_response":
            return _result(part.get("id") or part.get("name"), part.get("response", part.get("result")))
        case "tool-call":
            return _call(part.get("toolCallId"), part.get("toolName"), first(part, "input", "args"))
        case "tool-result":
            return _vercel_result(part)
        case "blob":
            return _media(part.get("modality"), part.get("mime_type"), part.get("content"))
        case "uri":
            return _media(part.get("modality"), part.get("mime_type"), url=part.get("uri"))
        case _ if "mediaType" in part:  # the Vercel AI SDK's files
            data, media_type = as_text(first(part, "data", "image", "url")), as_text(part["mediaType"])
            modality = media_type.partition("/")[0]
            return _media(modality, media_type, url=data) if ":" in data else _media(modality, media_type, data)
        case "tool_use" | "tool_result" | "image" | "document" if "source" in part or kind.startswith("tool"):
            return DIALECTS["anthropic"].read_message({"role": "user", "content": [part]}).parts[0]
    return DIALECTS["openai"].read_message({"role": "user", "content": [part]}).parts[0]


def _media(modality: Any, media_type: str | None, data: str | None = None, url: str | None = None) -> Media:
    kind = "image" if modality == "image" else "audio" if modality == "audio" else "document"
    return Media(kind, media_type, data, url)


def _thinking(part: Json) -> Part:
    """Signed thinking is kept as Anthropic's block, so that a replay can send it back."""
    options = as_object(part.get("providerOptions"))  # the Vercel AI SDK's
    sealed = as_object(first(options, "anthropic", "bedrock")) or part
    text = as_text(part.get("thinking") or part.get("text") or part.get("content"))
    if signature := sealed.get("signature"):
        return Opaque("thinking", {"type": "thinking", "thinking": text, "signature": signature})
    if data := first(sealed, "data", "redactedData"):
        return Opaque("thinking", {"type": "redacted_thinking", "data": data})
    return Thinking(text)


def _vercel_result(part: Json) -> ToolResult:
    call_id = as_text(part.get("toolCallId"))
    output = as_object(part.get("output")) or {"type": "json", "value": part.get("result")}  # `result` in version 4
    kind, value = as_text(output.get("type")), first(output, "value", "reason")
    if kind == "content":
        content = tuple(read for read in map(_typed_part, as_list(value)) if isinstance(read, Text | Media))
    else:  # as JavaScript writes JSON
        content = (Text(dumps(value).decode() if kind.endswith("json") else as_text(value)),)
    return ToolResult(call_id, content, flagged=True if kind.startswith("error") or part.get("isError") else None)
