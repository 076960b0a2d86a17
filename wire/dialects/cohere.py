"""Cohere's Chat API, version 2."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

from ..changes import Changes
from ..jsontext import Json, as_count, as_list, as_object, as_text, without
from ..messages import Content, Media, Message, Part, Plan, Text, Thinking, ToolChoice, ToolResult
from ..reply import Reply, Stop, Usage
from . import chat_style, streams
from .base import Answer, Dialect, Rewrite, as_document, from_document
from .spelling import Spelling

_CLEAN = ("", "COMPLETE", "STOP_SEQUENCE", "TOOL_CALL")
_UNCLEAN: dict[str, Stop] = {
    "MAX_TOKENS": "truncated",
    "ERROR_LIMIT": "truncated",
    "ERROR_TOXIC": "refused",
    "ERROR": "provider_error",
    "TIMEOUT": "provider_error",
    "USER_CANCEL": "unfinished",
}


class Cohere(Dialect):
    api = "cohere"
    provider = "cohere"
    path = "/v2/chat"
    parameters: ClassVar = {
        "max_tokens": ("max_tokens",),
        "temperature": ("temperature",),
        "top_p": ("p",),
        "top_k": ("k",),
        "stop": ("stop_sequences",),
        "seed": ("seed",),
        "frequency_penalty": ("frequency_penalty",),
        "presence_penalty": ("presence_penalty",),
    }
    other_fields = "citation_options logprobs priority response_format safety_mode strict_tools thinking"
    message_fields = "role content tool_calls tool_call_id tool_plan citations"
    understood_fields = Dialect.understood_fields | {"documents"}
    tool_name_pattern = r"[a-zA-Z_][a-zA-Z0-9_]{0,127}"
    has_plan_field = True
    bulky_fields = ("documents",)
    structure_fields = ("finish_reason", "tool_call_id")
    data_fields = ("arguments", "data", "documents", "tool_output")
    distinctness = 2
    name_hints = ("cohere", " command")

    def recognises(self, spelling: Spelling) -> bool:
        return bool(
            spelling.keys & {"tool_plan", "citations"}
            or spelling.types & {"document", "thinking"}
            or spelling.request.keys() & {"documents", "p", "k"}
        )

    def _read_message(self, message: Json) -> Message:
        role, blocks = message["role"], chat_style.blocks(message.get("content"))
        if role == "tool":
            content = tuple(_read_result_block(block) for block in blocks)
            return Message("tool", (ToolResult(as_text(message.get("tool_call_id")), content),))
        parts: list[Part] = [Plan(plan)] if (plan := as_text(message.get("tool_plan"))) else []
        for block in blocks:
            is_thinking = block.get("type") == "thinking"
            parts.append(Thinking(as_text(block.get("thinking"))) if is_thinking else chat_style.read_content(block))
        parts += map(chat_style.read_call, message.get("tool_calls") or ())
        return Message(role if role in ("assistant", "system") else "user", tuple(parts))

    def write_message(self, message: Message) -> list[Json]:
        if message.role != "assistant":
            return [{"role": message.role, "content": chat_style.write_content(message.parts)}]
        said = "\n\n".join(part.text for part in message.parts if isinstance(part, Text | Plan) and part.text)
        thought = [{"type": "thinking", "thinking": part.text} for part in message.parts if isinstance(part, Thinking)]
        if not message.calls:
            return [{"role": "assistant", "content": [*thought, *chat_style.blocks(said)] if thought else said}]
        plan: Json = {"tool_plan": said} if said else {}  # text beside calls is refused
        plan |= {"content": thought} if thought else {}
        return [{"role": "assistant", **plan, "tool_calls": [chat_style.write_call(call) for call in message.calls]}]

    def write_answers(self, answers: Sequence[Answer]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": call.id, "content": _documents(result)} for call, result in answers]

    def rewrite_results(self, message: Json, rewrite: Rewrite) -> Json:
        [old] = self.read_message(message).results
        new = rewrite(old)
        content = {} if new.content == old.content else {"content": _documents(new)}
        return message | {"tool_call_id": new.call_id, **content}

    def accepts(self, media: Media, *, in_result: bool = False) -> bool:
        return media.kind == "image" and bool(media.link) and not in_result

    def tool_choice(self, body: Json) -> ToolChoice:
        choice = as_text(body.get("tool_choice")).upper()
        return ToolChoice("required" if choice == "REQUIRED" else "none" if choice == "NONE" else "auto")

    def with_tool_choice(self, body: Json, choice: ToolChoice, changes: Changes) -> Json:
        if choice.name and len(self.tools(body)) > 1:
            changes.add("adapted_parameter", f"Cohere cannot force {choice.name} by name, so any tool is required")
        return without(body, "tool_choice") if choice.mode == "auto" else body | {"tool_choice": choice.mode.upper()}

    def output_schema(self, body: Json) -> Json | None:
        wanted = as_object(body.get("response_format"))
        return wanted.get("json_schema") or wanted.get("schema")

    def with_output_schema(self, body: Json, schema: Json, changes: Changes) -> Json:
        return body | {"response_format": {"type": "json_object", "json_schema": schema}}

    def documents(self, body: Json) -> list[Any]:
        return as_list(body.get("documents"))

    def _read_reply(self, body: Json) -> Reply:
        turn = {"role": "assistant", **body["message"]}
        message = self._read_message(turn)
        if any(not call.arguments for call in message.calls):  # sent back as it came, "" is refused
            calls = zip(turn["tool_calls"], message.calls, strict=True)
            turn["tool_calls"] = [raw if call.arguments else raw | chat_style.write_call(call) for raw, call in calls]
        reason = as_text(body.get("finish_reason")) or None
        return Reply(
            message,
            echo=[turn] if message.parts else [],
            stop=read_stop(message, body),
            finish_reason=reason,
            usage=read_usage(as_object(body.get("usage"))),
            id=as_text(body.get("id")) or None,
            citations=as_list(turn.get("citations")),
            detail=as_text(body.get("error")) or None,
        )

    def write_stream(self, body: Json) -> str:
        return streams.write_events(streams.cohere_events(body))

    def assemble(self, events: Iterable[Json]) -> Json:
        return streams.cohere(events)

    def write_reply(self, echo: list[Json], reply: Reply) -> Json:
        usual = {"calls": "TOOL_CALL", "truncated": "MAX_TOKENS"}.get(reply.stop, "COMPLETE")
        turn = echo[0] if echo else {"role": "assistant"}
        if isinstance(turn.get("content"), str):
            turn = turn | {"content": chat_style.blocks(turn["content"])}
        return {"id": reply.id, "finish_reason": usual, "message": turn, "usage": write_usage(reply.usage)}

    def own_problems(self, body: Json) -> Iterator[tuple[int, str]]:
        seen: set[str] = set()
        for index, raw in enumerate(self.history(body)):
            message = self.read_message(raw)
            if message.calls and message.text:
                yield index, "it has text beside its tool calls"
            if message.role == "tool" and "name" in raw:
                yield index, "a tool message takes no `name`"
            for call in message.calls:
                if call.id in seen:
                    yield index, f"the call id {call.id} was used before"
                seen.add(call.id)


def read_stop(message: Message, body: Json) -> Stop:
    """The calls decide, not the finish reason; but calls that were cut short never run."""
    if streams.INCOMPLETE in body:
        return "left"
    reason = as_text(body.get("finish_reason"))
    if reason.upper() not in _CLEAN and (message.calls or not message.text):
        return _UNCLEAN.get(reason, "unfinished")
    return "calls" if message.calls else "answer"


def read_usage(usage: Json) -> Usage:
    """Cohere bills fewer tokens than the model reads. `cached_tokens` is part of the larger count and has no price."""
    billed, read = as_object(usage.get("billed_units")), as_object(usage.get("tokens"))
    return Usage(
        input=as_count(billed.get("input_tokens")),
        output=as_count(billed.get("output_tokens")),
        context=as_count(read.get("input_tokens", billed.get("input_tokens"))),
    )


def write_usage(usage: Usage) -> Json:
    billed = {"input_tokens": usage.input, "output_tokens": usage.output}
    return {"billed_units": billed, "tokens": {"input_tokens": usage.context or usage.input}}


def _read_result_block(block: Json) -> Content:
    if block.get("type") == "document":
        return Text(from_document(block["document"]["data"]))
    return chat_style.read_content(block)


def _documents(result: ToolResult) -> list[Json]:
    # Without an id of its own, a document is cited as `<call id>:0`.
    return [{"type": "document", "document": {"data": as_document(result.text)}}]
