"""OpenAI's Chat Completions API, and the servers that copy it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

from ..changes import Changes
from ..jsontext import Json, as_list, as_object, as_text, without
from ..messages import Media, Message, Part, Plan, Text, Thinking, ToolCall, ToolChoice, ToolResult
from ..reply import Reply, Stop
from . import chat_style, streams
from .base import Answer, Dialect, Rewrite, ToolSlot
from .caches.automatic import OpenAICache
from .openai_usage import read_usage, write_usage
from .spelling import Spelling

# With the words of servers that copy the API. Any other reason is unclean, so that a reply cut short never passes.
_CLEAN = (
    "",
    "stop",
    "tool_calls",
    "function_call",
    "eos",
    "eos_token",
    "end_turn",
    "stop_sequence",
    "tool_use",
    "tool_call",
    "complete",
    "completed",
)
_UNCLEAN: dict[str, Stop] = {
    "length": "truncated",
    "max_tokens": "truncated",
    "model_length": "truncated",  # Mistral
    "content_filter": "refused",
    "refusal": "refused",
    "error": "provider_error",
    "insufficient_system_resource": "provider_error",  # DeepSeek
    "function_call_filter": "provider_error",  # Gemini, for a malformed call
}
_SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "stop")
# Options that the Responses API spells alike.
SHARED_OPTIONS = (
    "store",
    "metadata",
    "service_tier",
    "user",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
)
# Gateways that copy OpenAI's APIs pass Anthropic's headers on to Claude.
KEPT_HEADERS = ("openai-beta", "anthropic-beta", "anthropic-version")


class OpenAI(Dialect):
    api = "openai"
    provider = "openai"
    cache = OpenAICache()
    path = "/chat/completions"
    parameters: ClassVar = {
        "max_tokens": ("max_tokens", "max_completion_tokens"),
        **{name: (name,) for name in (*_SAMPLING, "seed", "parallel_tool_calls")},
    }
    options: ClassVar = {name: name for name in (*SHARED_OPTIONS, "reasoning_effort", "verbosity")}
    other_fields = (
        "audio logit_bias logprobs modalities n prediction prompt_cache_options response_format stream_options "
        "top_logprobs web_search_options chat_template_kwargs enable_thinking min_p provider random_seed reasoning "
        "repetition_penalty thinking top_k"
    )
    message_fields = (
        "role content name tool_calls tool_call_id function_call refusal audio annotations cache_control prefix partial "
        "reasoning reasoning_content reasoning_details thinking_blocks extra_content"
    )
    understood_fields = Dialect.understood_fields | {"functions", "function_call"}
    call_id_pattern = r".{1,40}"
    kept_headers = KEPT_HEADERS
    sealed_fields = ("signature", "file_data")
    structure_fields = ("object", "finish_reason", "tool_call_id", "service_tier")
    data_fields = ("arguments", "metadata")
    distinctness = 1
    tool_marker = "function"

    def recognises(self, spelling: Spelling) -> bool:
        """Cohere spells the rest alike, but refuses text beside calls."""
        return any(message.get("tool_calls") and as_text(message.get("content")) for message in spelling.messages)

    def is_sealed_data(self, holder: Json) -> bool:
        return "format" in holder  # audio, or a gateway's encrypted reasoning

    def _read_message(self, message: Json) -> Message:
        role = message["role"]
        content = tuple(map(chat_style.read_content, chat_style.blocks(message.get("content"))))
        if role in ("tool", "function"):
            call_id = message.get("tool_call_id") if role == "tool" else message.get("name")
            return Message("tool", (ToolResult(as_text(call_id), content),))
        if role != "assistant":
            return Message("system" if role in ("system", "developer") else "user", content)
        reasoning = as_text(message.get("reasoning_content") or message.get("reasoning"))
        parts: list[Part] = [Thinking(reasoning), *content] if reasoning else [*content]
        if refusal := as_text(message.get("refusal")):
            parts.append(Text(refusal))
        parts += map(chat_style.read_call, message.get("tool_calls") or ())
        if legacy := message.get("function_call"):
            name = as_text(legacy["name"])
            parts.append(ToolCall.from_text(name, name, legacy.get("arguments"), "legacy"))
        return Message("assistant", tuple(parts))

    def write_message(self, message: Message) -> list[Json]:
        if message.role != "assistant":
            return [{"role": message.role, "content": chat_style.write_content(message.parts)}]
        said = "\n\n".join(part.text for part in message.parts if isinstance(part, Text | Plan) and part.text)
        turn: Json = {"role": "assistant", "content": said}
        if thought := "\n".join(part.text for part in message.parts if isinstance(part, Thinking)):
            turn["reasoning_content"] = thought
        if message.calls:
            turn |= {"content": said or None, "tool_calls": [chat_style.write_call(call) for call in message.calls]}
        return [turn]

    def write_answers(self, answers: Sequence[Answer]) -> list[Json]:
        return [
            {"role": "function", "name": call.name, "content": result.text}
            if call.kind == "legacy"
            else {"role": "tool", "tool_call_id": call.id, "content": result.text}
            for call, result in answers
        ]

    def rewrite_results(self, message: Json, rewrite: Rewrite) -> Json:
        [old] = self.read_message(message).results
        new = rewrite(old)
        if new.content != old.content:
            message = message | {"content": new.text}
        return message | {"tool_call_id": new.call_id} if "tool_call_id" in message else message

    def accepts(self, media: Media, *, in_result: bool = False) -> bool:
        if in_result:
            return False
        return bool(media.link) if media.kind == "image" else bool(media.data) and media.media_type == "application/pdf"

    def with_system(self, body: Json, text: str) -> Json:
        history = self.history(body)
        edited = self.history(super().with_system(body, text))
        if text and history and as_object(history[0]).get("role") == "developer":
            edited[0] = edited[0] | {"role": "developer"}
        return self.with_history(body, edited)

    @property
    def tool_fields(self) -> tuple[str, ...]:
        return ("tools", "functions")

    def without_empty_tools(self, body: Json) -> Json:
        body = super().without_empty_tools(body)
        return without(body, "functions") if body.get("functions") == [] else body

    def tool_slots(self, body: Json) -> Iterator[ToolSlot]:
        yield from super().tool_slots(body)
        functions = as_list(body.get("functions"))
        yield from (ToolSlot(functions, function, function) for function in functions if isinstance(function, dict))

    def tool_choice(self, body: Json) -> ToolChoice:
        return read_choice(body.get("tool_choice") or body.get("function_call"))

    def with_tool_choice(self, body: Json, choice: ToolChoice, changes: Changes) -> Json:
        body = without(body, "tool_choice", "function_call")
        if choice.name:
            return body | {"tool_choice": {"type": "function", "function": {"name": choice.name}}}
        return body if choice.mode == "auto" else body | {"tool_choice": choice.mode}

    def output_schema(self, body: Json) -> Json | None:
        return as_object(as_object(body.get("response_format")).get("json_schema")).get("schema")

    def with_output_schema(self, body: Json, schema: Json, changes: Changes) -> Json:
        return body | {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}

    def _read_reply(self, body: Json) -> Reply:
        choice = body["choices"][0] if body["choices"] else {"message": {}}
        turn = {**choice["message"], "role": "assistant"}
        message = self._read_message(turn)
        reason = as_text(choice.get("finish_reason")) or None
        word = (reason or "").partition(":")[0].lower()
        if body.get("error"):
            stop = "provider_error"
        elif streams.INCOMPLETE in body:
            stop = "left"
        elif word not in _CLEAN:
            stop = _UNCLEAN.get(word, "unfinished")
        elif turn.get("refusal"):
            stop = "refused"
        else:
            stop = "calls" if message.calls else "answer"
        return Reply(
            message,
            # Some servers send an empty `tool_calls`, which OpenAI refuses in a request.
            echo=[turn if turn.get("tool_calls") else without(turn, "tool_calls")] if message.parts else [],
            stop=stop,
            finish_reason=reason,
            usage=read_usage(body, "prompt", "completion", has_output=bool(message.text or message.calls)),
            id=as_text(body.get("id")) or None,
            model=as_text(body.get("model")) or None,
            citations=as_list(turn.get("annotations")),
            detail=as_text(turn.get("refusal") or as_object(body.get("error")).get("message")) or None,
        )

    def write_stream(self, body: Json) -> str:
        return streams.write_events(streams.openai_events(body))

    def assemble(self, events: Iterable[Json]) -> Json:
        return streams.openai(events)

    def write_reply(self, echo: list[Json], reply: Reply) -> Json:
        reason = {"calls": "tool_calls", "truncated": "length", "refused": "content_filter"}.get(reply.stop, "stop")
        turn = echo[0] if echo else {"role": "assistant", "content": ""}
        return {
            "id": reply.id,
            "object": "chat.completion",
            "model": reply.model,
            "choices": [{"index": 0, "message": turn, "finish_reason": reason}],
            "usage": write_usage(reply.usage, "prompt", "completion"),
        }

    def own_problems(self, body: Json) -> Iterator[tuple[int, str]]:
        for index, raw in enumerate(self.history(body)):
            for call in self.read_message(raw).calls:
                if call.kind != "legacy" and not re.fullmatch(self.call_id_pattern, call.id):
                    yield index, f"the call id {call.id!r} is not 1 to 40 characters long"


def read_choice(choice: Any) -> ToolChoice:
    if isinstance(choice, dict):
        if choice.get("type") == "allowed_tools":
            return read_choice(as_object(choice.get("allowed_tools") or choice).get("mode"))
        return ToolChoice("required", as_object(choice.get(as_text(choice.get("type"))) or choice).get("name"))
    return ToolChoice(choice if choice in ("none", "required") else "auto")
