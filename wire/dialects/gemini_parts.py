"""The parts of Gemini's messages. The API takes each field in camel case or snake case, even mixed."""

import base64
import mimetypes
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from ..jsontext import Json, as_list, as_object, as_text, parse_object, readable, without
from ..messages import Content, Media, Opaque, Part, Plan, Text, Thinking, ToolCall, ToolResult

SIGNATURE_FIELDS = ("thoughtSignature", "thought_signature")
# What Google documents for a call that the model itself did not make.
PLACEHOLDER = "skip_thought_signature_validator"
PLACEHOLDER_SIGNATURE = base64.b64encode(PLACEHOLDER.encode()).decode()

# A result must be an object, so SDKs and frameworks put other values under one of these.
_WRAPPERS = ("result", "output", "return_value")
_PUBLIC_URL = re.compile(r"https?://(?!generativelanguage\.googleapis\.com/)")


@cache
def snake(name: str) -> str:
    return re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def key_in(holder: Json, name: str) -> str:
    """How this object spells a field, given in camel case."""
    return snake(name) if holder.get(name) is None and holder.get(snake(name)) is not None else name


def field(holder: Any, *path: str) -> Any:
    for name in path:
        holder = as_object(holder)
        holder = holder.get(key_in(holder, name))
    return holder


def listed(value: Any) -> list[Any]:
    """The API takes one object in place of a list of them."""
    return [value] if isinstance(value, dict) else as_list(value)


def read_parts(parts: Any) -> Iterator[Part]:
    for part in listed(parts):
        is_signed = field(part, "thoughtSignature") not in (None, PLACEHOLDER_SIGNATURE)
        if part.get("thought") or is_signed:  # a signature is reasoning that Google hides
            yield Thinking(as_text(part.get("text")) if part.get("thought") else "")
        if call := field(part, "functionCall"):
            name = as_text(call["name"])
            yield ToolCall(name, name, call.get("args") or {}, optional_id=as_text(call.get("id")) or None)
        elif response := field(part, "functionResponse"):
            yield read_result(response)
        elif not part.get("thought") and (content := _read_content(part)):
            yield content


def read_result(response: Json) -> ToolResult:
    value = response.get("response")
    media = filter(None, map(_read_content, listed(response.get("parts"))))
    return ToolResult(
        as_text(response.get("name")),
        (Text(_result_text(value)), *media),
        optional_id=as_text(response.get("id")) or None,
        structured=value,
    )


def _result_text(value: Any) -> str:
    if isinstance(value, dict) and len(value) == 1 and next(iter(value)) in _WRAPPERS:
        [value] = value.values()
    return "" if value is None else readable(value)


def _read_content(part: Json) -> Content | None:
    if text := as_text(part.get("text")):
        return Text(text)
    if holder := field(part, "inlineData") or field(part, "fileData"):
        return _read_media(holder, part)
    rest = without(part, "text", "thought", *SIGNATURE_FIELDS)
    kind = next((key for key, value in rest.items() if value is not None), None)
    return Opaque(kind, part) if kind else None


def _read_media(holder: Json, part: Json) -> Content:
    media_type, uri = as_text(field(holder, "mimeType")) or None, as_text(field(holder, "fileUri"))
    family = (media_type or "").partition("/")[0]
    if family == "video":
        return Opaque("video", part)
    kind = "image" if family == "image" else "audio" if family == "audio" else "document"
    name = as_text(field(holder, "displayName")) or None
    if data := as_text(holder.get("data")):  # the SDK writes the URL-safe alphabet, which other APIs refuse
        return Media(kind, media_type, data=data.replace("-", "+").replace("_", "/"), name=name)
    if _PUBLIC_URL.match(uri):
        return Media(kind, media_type, url=uri, name=name)
    return Media(kind, media_type, name=name or uri or None)  # only Google can fetch it


def media_type_of(media: Media) -> str | None:
    return media.media_type or mimetypes.guess_type(media.url or "")[0]


def write_parts(parts: Sequence[Part]) -> list[Json]:
    written: list[Json] = []
    for part in parts:
        if isinstance(part, Text | Plan) and part.text:
            written.append({"text": part.text})
        elif isinstance(part, Thinking) and part.text:
            written.append({"text": part.text, "thought": True})
        elif isinstance(part, ToolCall):
            written.append({"functionCall": {**id_of(part), "name": part.name, "args": part.arguments}})
        elif isinstance(part, Media) and part.data:
            written.append({"inlineData": {"mimeType": part.media_type, "data": part.data}})
        elif isinstance(part, Media):
            written.append({"fileData": {"mimeType": media_type_of(part), "fileUri": part.url or part.name}})
        elif isinstance(part, Opaque):
            written.append(part.value)
    return written


def id_of(call: ToolCall) -> Json:
    return {"id": call.stated_id} if call.stated_id else {}


def result_fields(result: ToolResult) -> Json:
    text = "\n".join(part.text for part in result.content if isinstance(part, Text))
    media = write_parts([part for part in result.content if not isinstance(part, Text)])
    return {"response": _response(text, result)} | ({"parts": media} if media else {})


def _response(text: str, result: ToolResult) -> Json:
    """An object that reads back as this text."""
    if isinstance(result.structured, dict) and _result_text(result.structured) == text:
        return result.structured
    value = parse_object(text) or {}
    if result.flagged and not value.get("error"):
        return {"error": text}
    return value if value and _result_text(value) == text else {"result": text}
