"""The neutral form: one view of every API's messages, for display, analysis and translation."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypedDict

from msgspec import Struct
from msgspec.json import Decoder

from .jsontext import Json, canonical, parse_object, readable

Role = Literal["system", "user", "assistant", "tool"]


class Text(Struct, frozen=True):
    text: str


class Plan(Struct, frozen=True):
    text: str


class Thinking(Struct, frozen=True):
    """Reasoning, empty where the provider hides it. Its signature stays in the wire message."""

    text: str


class Media(Struct, frozen=True):
    kind: Literal["image", "document", "audio"]
    media_type: str | None = None
    data: str | None = None  # base64
    url: str | None = None
    text: str | None = None  # a document given as plain text
    name: str | None = None

    @classmethod
    def from_url(cls, kind: Literal["image", "document"], url: str, name: str | None = None) -> "Media":
        if inline := re.match(r"data:([^;,]*)[^,]*;base64,", url):
            return cls(kind, inline[1], data=url[inline.end() :], name=name)
        return cls(kind, url=url or None, name=name)

    @property
    def link(self) -> str | None:
        return f"data:{self.media_type};base64,{self.data}" if self.data else self.url


class Opaque(Struct, frozen=True):
    """Something that only its own provider understands."""

    kind: str
    value: Any = None


class ToolCall(Struct, frozen=True):
    """Where an API needs no ids, as Gemini does not, `id` is the name. Any id that it has there is `optional_id`."""

    id: str
    name: str
    arguments: Any  # an object; the model's own text where that is not one
    kind: str = "function"
    optional_id: str | None = None

    @classmethod
    def from_text(cls, id: str, name: str, arguments: Any, kind: str = "function") -> "ToolCall":
        """A call whose arguments came as JSON text. Providers spell "no arguments" in several ways."""
        if arguments is None or (isinstance(arguments, str) and arguments.strip() in ("", "null")):
            arguments = {}
        elif isinstance(arguments, str) and (parsed := parse_object(arguments)) is not None:
            arguments = parsed
        return cls(id, name, arguments, kind)

    @property
    def stated_id(self) -> str | None:
        """The id that the model or the client gave it, if either did."""
        return self.optional_id or (None if self.id == self.name else self.id)

    @property
    def key(self) -> tuple[str, str]:
        return self.name, canonical(self.arguments)

    def __str__(self) -> str:
        if not isinstance(self.arguments, dict):
            return f"{self.name}({readable(self.arguments)})"
        shown = (f"{key}={readable([value])[1:-1]}" for key, value in self.arguments.items())
        return f"{self.name}({', '.join(shown)})"


Content = Text | Media | Opaque

# How tools and frameworks begin, or end, the result of a call that failed.
_ERROR_TEXT = re.compile(
    r"\s*(\w*(error|exception)\s*:|error\b(?! (rate|count|log))|traceback \(most"
    r"|an error (has )?occurred|(i )?encountered (an )?error)",
    re.IGNORECASE,
)
_RETRY_PROMPT = "Fix the errors and try again."
_OBJECT_START = re.compile(r"\s*\{")


class _ErrorFields(TypedDict, total=False):
    error: Any
    isError: Any


_read_error_fields = Decoder(_ErrorFields).decode


class ToolResult(Struct, frozen=True):
    call_id: str
    content: tuple[Content, ...]
    flagged: bool | None = None  # the API's own error flag, where it has one
    running: bool = False  # more results follow for this call
    optional_id: str | None = None  # as in `ToolCall`
    structured: Any = None  # the JSON value that the text was read from, where the API holds one

    @classmethod
    def of(cls, call_id: str, text: str, flagged: bool | None = None) -> "ToolResult":
        return cls(call_id, (Text(text),), flagged)

    @property
    def text(self) -> str:
        return "\n".join(map(describe, self.content))

    @property
    def is_error(self) -> bool:
        return self.flagged if self.flagged is not None else self.reads_as_error

    @property
    def reads_as_error(self) -> bool:
        """Most APIs have no error flag, so tools say it in the text: `Error: …` or `{"error": …}`."""
        text = self.text
        if _ERROR_TEXT.match(text) or text.endswith(_RETRY_PROMPT):
            return True
        if not _OBJECT_START.match(text) or ('"error"' not in text and '"isError"' not in text):
            return False
        try:
            fields = _read_error_fields(text)  # a result can be megabytes, and this skips the rest of it
        except (ValueError, RecursionError):
            fields = parse_object(text) or {}
        return bool(fields.get("error")) or fields.get("isError") is True  # the second is MCP's


Part = Text | Plan | Thinking | Media | Opaque | ToolCall | ToolResult


def describe(part: Content) -> str:
    if isinstance(part, Text):
        return part.text
    if isinstance(part, Media):
        return part.text or f"[{part.kind}: {part.name or part.url or part.media_type or 'uploaded file'}]"
    return f"[{part.kind}]"


class Message(Struct, frozen=True):
    """A message in the form that is the same for every API."""

    role: Role
    parts: tuple[Part, ...]

    @classmethod
    def joined(cls, messages: Iterable["Message"]) -> "Message":
        """One assistant turn from the several wire messages that some APIs spread it over."""
        parts: tuple[Part, ...] = ()
        for message in messages:
            parts += message.parts
        return cls("assistant", parts)

    @property
    def calls(self) -> list[ToolCall]:
        """Its tool calls."""
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def results(self) -> list[ToolResult]:
        """Its tool results."""
        return [part for part in self.parts if isinstance(part, ToolResult)]

    @property
    def text(self) -> str:
        """Its text, without calls, results or thinking."""
        # A cited answer arrives cut into blocks in mid-sentence; other speakers' blocks are paragraphs.
        separator = "" if self.role == "assistant" else "\n\n"
        return separator.join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def plan(self) -> str | None:
        """Cohere's `tool_plan`, else the thinking or text that came with the calls."""
        if stated := [part.text for part in self.parts if isinstance(part, Plan) and part.text]:
            return "\n".join(stated)
        if not self.calls:
            return None
        said = [part.text.strip() for part in self.parts if isinstance(part, Thinking | Text)]
        return "\n".join(filter(None, said)) or None


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    schema: Json


class ToolChoice(Struct, frozen=True):
    mode: Literal["auto", "none", "required"]
    name: str | None = None


def pair(calls: Sequence[ToolCall], results: Iterable[ToolResult]) -> list[ToolResult | None]:
    """Each call's result. Ids repeat in real transcripts, so equal ids pair in order, within one turn."""
    optional = {(call.id, call.optional_id) for call in calls if call.optional_id}
    waiting: dict[tuple[str, str | None], list[ToolResult]] = {}
    for result in sorted(results, key=lambda result: result.running):
        key = (result.call_id, result.optional_id)
        waiting.setdefault(key if key in optional else (result.call_id, None), []).append(result)
    paired: list[ToolResult | None] = []
    for call in calls:
        equal = waiting.get((call.id, call.optional_id)) or waiting.get((call.id, None))
        paired.append(equal.pop(0) if equal else None)
    return paired
