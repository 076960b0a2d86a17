"""The content blocks of Bedrock's Converse API. A block is an object with one field, which names its kind."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..jsontext import Json, as_list, as_object, as_text, readable
from ..messages import Content, Media, Opaque, Part, Plan, Text, Thinking, ToolCall, ToolResult

CACHE_POINT = "cachePoint"
_OFFICE = "application/vnd.openxmlformats-officedocument"
_MEDIA_TYPES = {
    "image": {name: f"image/{name}" for name in ("png", "jpeg", "gif", "webp")},
    "document": {
        "pdf": "application/pdf",
        "txt": "text/plain",
        "csv": "text/csv",
        "html": "text/html",
        "md": "text/markdown",
        "doc": "application/msword",
        "xls": "application/vnd.ms-excel",
        "docx": f"{_OFFICE}.wordprocessingml.document",
        "xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    },
    "audio": {"mp3": "audio/mpeg", "wav": "audio/wav"},
}


def read_blocks(blocks: Any, *, from_model: bool = False) -> Iterator[Part]:
    for block in blocks:
        match block:
            case {"toolUse": call} if call.get("type") != "server_tool_use":
                yield ToolCall(as_text(call["toolUseId"]), as_text(call["name"]), call.get("input", {}))
            case {"toolResult": result} if not from_model:  # in the model's turn, it is a built-in tool's
                yield read_result(result)
            case {"reasoningContent": reasoning}:
                yield Thinking(as_text(as_object(reasoning.get("reasoningText")).get("text")))
            case _ if CACHE_POINT not in block:
                yield _read_content(block)


def read_result(result: Json) -> ToolResult:
    blocks, status = as_list(result.get("content")), result.get("status")
    return ToolResult(
        as_text(result["toolUseId"]),
        tuple(map(_read_content, blocks)),
        flagged=status == "error" if status else None,
        structured=blocks[0].get("json") if len(blocks) == 1 else None,
    )


def _read_content(block: Json) -> Content:
    [(kind, value), *_] = block.items()
    match kind:
        case "text":
            return Text(as_text(value))
        case "json":
            return Text(readable(value))
        case "guardContent" if "text" in value:
            return Text(as_text(value["text"].get("text")))
        case "citationsContent":
            return Text(_joined(value.get("content"), ""))
        case "searchResult":
            return Media("document", "text/plain", text=_joined(value.get("content")), name=value.get("title"))
        case "image" | "document" | "audio":
            source = value["source"]
            return Media(
                kind,
                _MEDIA_TYPES[kind].get(value.get("format")),
                data=as_text(source.get("bytes")) or None,
                text=as_text(source.get("text")) or _joined(source.get("content")) or None,
                name=value.get("name") or as_object(source.get("s3Location")).get("uri"),
            )
    return Opaque(kind, block)


def _joined(blocks: Any, separator: str = "\n") -> str:
    return separator.join(as_text(block.get("text")) for block in as_list(blocks))


def format_of(media: Media) -> str | None:
    return next((name for name, known in _MEDIA_TYPES[media.kind].items() if known == media.media_type), None)


def is_blank(block: Any) -> bool:
    """Models write such blocks, and some refuse them in a request."""
    text = as_object(block).get("text")
    return isinstance(text, str) and not text.strip()


def write_blocks(parts: Sequence[Part]) -> list[Json]:
    blocks: list[Json] = []
    for part in parts:
        if isinstance(part, Text | Plan) and part.text.strip():
            blocks.append({"text": part.text})
        elif isinstance(part, Thinking) and part.text:
            blocks.append({"reasoningContent": {"reasoningText": {"text": part.text}}})
        elif isinstance(part, ToolCall):
            blocks.append({"toolUse": {"toolUseId": part.id, "name": part.name, "input": part.arguments}})
        elif isinstance(part, Media):
            blocks.append(_write_media(part))
        elif isinstance(part, Opaque):
            blocks.append(part.value)
    return blocks


def _write_media(media: Media) -> Json:
    if not media.data:
        return {"text": media.text or f"[{media.kind}: {media.name}]"}
    written = {"format": format_of(media), "source": {"bytes": media.data}}
    if media.kind == "document":  # its name must be plain, and no other document's
        plain = " ".join(re.findall(r"[a-zA-Z0-9()\[\]-]+", media.name or ""))[:100] or "document"
        written["name"] = f"{plain} {hashlib.sha256(media.data.encode()).hexdigest()[:6]}"
    return {media.kind: written}


def result_fields(result: ToolResult) -> Json:
    if result.structured is not None and readable(result.structured) == result.text:
        content = [{"json": result.structured}]
    else:
        content = write_blocks(result.content) or [{"text": "Error" if result.flagged else result.text}]
    # Not every model takes a status, so only a failure has one.
    return {"content": content} | ({"status": "error"} if result.flagged else {})
