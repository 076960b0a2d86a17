"""Neutral messages in an API's form. Faults are kept: what a provider refused is worth seeing."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from ....wire.dialects import Dialect, gemini_parts
from ....wire.dialects.base import Answer
from ....wire.jsontext import Json
from ....wire.messages import Media, Message, Opaque, Part, ToolCall, ToolResult


def write_messages(dialect: Dialect, messages: list[Message], calls_before: Sequence[ToolCall] = ()) -> list[Json]:
    unanswered = list(calls_before)
    written: list[Json] = []
    for has_results, group in groupby(messages, lambda message: bool(message.results)):
        listed = list(group)
        if has_results:
            results = [result for message in listed for result in message.results]
            written += dialect.write_answers([_answer(dialect, unanswered, result) for result in results])
        for message in listed:
            unanswered = message.calls or unanswered
            if parts := tuple(_accepted(dialect, message.parts)):
                written += dialect.write_message(Message(message.role, parts))
    return written


def _accepted(dialect: Dialect, parts: Sequence[Part]) -> Iterator[Part]:
    for part in parts:
        match part:
            case Opaque("thinking") if dialect.api == "anthropic":
                yield part
            case Opaque("thinking", {"thinking": text, "signature": signature}) if dialect.api == "bedrock":
                yield Opaque(
                    "thinking", {"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}
                )
            case Opaque() | ToolResult():
                pass
            case Media() if not dialect.accepts(part):
                pass
            case ToolCall():
                yield _as_sent(dialect, part)
            case _:
                yield part


def _as_sent(dialect: Dialect, call: ToolCall) -> ToolCall:
    """Google's instrumentations make up an id, such as `search_0`, for each call that Gemini gave none."""
    if dialect.api == "gemini" and re.fullmatch(rf"{re.escape(call.name)}_\d+", call.id):
        return replace(call, id=call.name)
    return call


def _answer(dialect: Dialect, unanswered: list[ToolCall], result: ToolResult) -> Answer:
    """Some APIs want a result to name its tool."""
    if dialect.api == "gemini" and isinstance(result.structured, dict):  # the very object that was sent
        result = replace(result, content=gemini_parts.read_result({"response": result.structured}).content)
    call = next((call for call in unanswered if result.call_id in (call.id, call.optional_id)), None)
    if call is None:
        return ToolCall(result.call_id, "", {}), result
    unanswered.remove(call)
    return _as_sent(dialect, replace(call, id=result.call_id)), result
