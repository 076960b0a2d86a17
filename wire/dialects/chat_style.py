"""What Cohere v2 and OpenAI Chat Completions spell alike."""

from collections.abc import Sequence
from typing import Any

from ..jsontext import Json, as_object, as_text, readable
from ..messages import Content, Media, Opaque, Part, Text, ToolCall
from .spelling import Spelling


def is_used_in(spelling: Spelling) -> bool:
    if spelling.keys & {"tool_calls", "tool_call_id", "function", "function_call"}:
        return True
    if spelling.types & {"image_url", "file"}:
        return True
    return any(message.get("role") == "developer" for message in spelling.messages)


def read_call(call: Json) -> ToolCall:
    if call.get("type") == "custom":
        return ToolCall(as_text(call.get("id")), as_text(call["custom"]["name"]), call["custom"]["input"], "custom")
    function = call["function"]
    return ToolCall.from_text(as_text(call.get("id")), as_text(function.get("name")), function.get("arguments"))


def write_call(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": readable(call.arguments)}}


def blocks(content: Any) -> list[Json]:
    listed = [content] if isinstance(content, str | dict) else content or ()
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in listed]


def read_content(block: Json) -> Content:
    match block.get("type"):
        case "text":
            return Text(as_text(block.get("text")))
        case "image_url":
            image = block["image_url"]
            return Media.from_url("image", as_text(as_object(image).get("url") or image))
        case "file":
            return Media.from_url("document", as_text(block["file"].get("file_data")), block["file"].get("filename"))
        case "input_audio":
            return Media("audio", f"audio/{block['input_audio']['format']}", block["input_audio"]["data"])
        case "refusal":
            return Text(as_text(block.get("refusal")))
    return Opaque(str(block.get("type")), block)


def write_content(parts: Sequence[Part]) -> str | list[Json]:
    written: list[Json] = []
    for part in parts:
        if isinstance(part, Text):
            written.append({"type": "text", "text": part.text})
        elif isinstance(part, Media) and part.kind == "image":
            written.append({"type": "image_url", "image_url": {"url": part.link}})
        elif isinstance(part, Media):
            written.append({"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": part.link}})
    if len(written) == 1 and written[0]["type"] == "text":
        return written[0]["text"]
    return written or ""
