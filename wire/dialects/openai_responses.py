"""OpenAI's Responses API, whose history is a flat list of items."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar

from ..changes import Changes
from ..errors import RunbackError
from ..jsontext import Json, as_list, as_object, as_text, readable, without
from ..messages import (
    Content,
    Media,
    Message,
    Opaque,
    Part,
    Plan,
    Text,
    Thinking,
    ToolCall,
    ToolChoice,
    ToolResult,
    ToolSpec,
)
from ..reply import Reply, Stop
from . import openai, streams
from .base import Altered, Answer, Dialect, Rewrite, Route, ToolSlot
from .caches.automatic import OpenAICache
from .openai_usage import read_usage, write_usage
from .spelling import Spelling

_FETCH = re.compile(r"/responses/([\w-]+)(?:/cancel)?$")
_INCOMPLETE: dict[str, Stop] = {"max_output_tokens": "truncated", "content_filter": "refused"}
_UNCLEAN: dict[str | None, Stop] = {
    "failed": "provider_error",
    "cancelled": "unfinished",
    "queued": "left",
    "in_progress": "left",
}


class OpenAIResponses(Dialect):
    api = "openai-responses"
    provider = "openai"
    cache = OpenAICache()
    path = "/responses"
    history_key = "input"
    telling_fields = ("model", "input", "prompt")
    spreads_turns = True
    echoed_fields = ("tools", "instructions")
    parameters: ClassVar = {
        "max_tokens": ("max_output_tokens",),
        **{name: (name,) for name in ("temperature", "top_p", "parallel_tool_calls")},
    }
    options: ClassVar = {
        "reasoning_effort": "reasoning.effort",
        "verbosity": "text.verbosity",
        **{name: name for name in openai.SHARED_OPTIONS},
    }
    keeps_requests = True
    other_fields = (
        "background context_management conversation include max_tool_calls previous_response_id prompt "
        "prompt_cache_options stream_options top_logprobs truncation"
    )
    understood_fields = frozenset({"model", "input", "instructions", "tools", "tool_choice"})
    call_id_pattern = r".{1,64}"
    kept_headers = openai.KEPT_HEADERS
    bulky_fields = ("instructions",)
    sealed_fields = ("encrypted_content", "file_data")
    structure_fields = ("object", "status", "call_id", "previous_response_id", "service_tier")
    data_fields = ("arguments", "metadata")
    distinctness = 3
    message_types = frozenset(
        "message function_call function_call_output reasoning input_text output_text input_image input_file".split()
    )

    def match(self, path: str) -> Route | None:
        if path.endswith("/responses/compact"):
            return Route(path.removesuffix("/responses/compact"), is_compaction=True)
        return super().match(path)

    def is_deferred(self, body: Json) -> bool:
        return bool(body.get("background"))

    def fetched_reply(self, path: str) -> str | None:
        found = _FETCH.search(path)
        return found[1] if found else None

    def recognises(self, spelling: Spelling) -> bool:
        return bool(spelling.types & self.message_types)

    def history(self, body: Json) -> list[Any]:
        given = body.get("input")
        return [{"role": "user", "content": given}] if isinstance(given, str) else as_list(given)

    def _read_message(self, message: Json) -> Message:
        kind, call_id = message.get("type") or "message", as_text(message.get("call_id"))
        match kind:
            case "message":
                role = {"developer": "system"}.get(message["role"], message["role"])
                return Message(role if role in ("system", "assistant") else "user", _read_content(message["content"]))
            case "function_call":
                part = ToolCall.from_text(call_id, as_text(message["name"]), message.get("arguments"))
            case "custom_tool_call":
                part = ToolCall(call_id, as_text(message["name"]), message["input"], "custom")
            case "function_call_output" | "custom_tool_call_output":
                return Message("tool", (ToolResult(call_id, _read_content(message["output"])),))
            case "reasoning":
                said = as_list(message.get("summary")) or as_list(message.get("content"))
                part = Thinking("\n\n".join(as_text(block.get("text")) for block in said))
            case _:
                from_client = kind.endswith(("_output", "_response", "_tools")) and message.get("execution") != "server"
                role = "tool" if from_client and kind != "mcp_list_tools" else "assistant"
                return Message(role, (Opaque(kind, message),))
        return Message("assistant", (part,))

    def write_message(self, message: Message) -> list[Json]:
        if message.role != "assistant":
            return [{"role": message.role, "content": _write_content(message.parts)}]
        said = "\n\n".join(part.text for part in message.parts if isinstance(part, Text | Plan) and part.text)
        spoken = [{"type": "message", "role": "assistant", "content": said}] if said else []
        return spoken + [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": readable(call.arguments)}
            for call in message.calls
        ]

    def write_answers(self, answers: Sequence[Answer]) -> list[Json]:
        return [
            {
                "type": "custom_tool_call_output" if call.kind == "custom" else "function_call_output",
                "call_id": call.id,
                "output": _write_content(result.content),
            }
            for call, result in answers
        ]

    def rewrite_results(self, message: Json, rewrite: Rewrite) -> Json:
        [old] = self.read_message(message).results
        new = rewrite(old)
        output = {} if new.content == old.content else {"output": _write_content(new.content)}
        return message | {"call_id": new.call_id, **output}

    def accepts(self, media: Media, *, in_result: bool = False) -> bool:
        if media.kind == "document" and media.data:
            return media.media_type == "application/pdf"
        return media.kind != "audio" and bool(media.link)

    def system(self, body: Json) -> str | None:
        return as_text(body.get("instructions")) or None

    def with_system(self, body: Json, text: str) -> Json:
        history = self.history(body)
        if not body.get("instructions") and history and self.read_message(history[0]).role == "system":
            return super().with_system(body, text)
        return body | {"instructions": text} if text else without(body, "instructions")

    def with_tools(self, body: Json, written: list[Json]) -> Json:
        kept = [entry for entry in self.tool_entries(body) if entry.get("tools", True)]  # not an emptied namespace
        return body | {"tools": written + kept}

    def tool_slots(self, body: Json) -> Iterator[ToolSlot]:
        for slot in super().tool_slots(body):
            if slot.entry.get("type") == "namespace":
                yield from self.tool_slots(slot.entry)
            else:
                yield slot

    def write_tool(self, tool: ToolSpec, changes: Changes) -> Json:
        # Strict is the default here, and would make every optional parameter required.
        return {"type": "function", **self._definition(tool), "strict": False}

    def tool_choice(self, body: Json) -> ToolChoice:
        return openai.read_choice(body.get("tool_choice"))

    def with_tool_choice(self, body: Json, choice: ToolChoice, changes: Changes) -> Json:
        if choice.name:
            return body | {"tool_choice": {"type": "function", "name": choice.name}}
        return without(body, "tool_choice") if choice.mode == "auto" else body | {"tool_choice": choice.mode}

    def output_schema(self, body: Json) -> Json | None:
        return as_object(as_object(body.get("text")).get("format")).get("schema")

    def with_output_schema(self, body: Json, schema: Json, changes: Changes) -> Json:
        return body | {"text": {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": False}}}

    def _read_reply(self, body: Json) -> Reply:
        items = body["output"]
        if not isinstance(items, list):
            raise TypeError("its output is not a list")
        made = items
        if body.get("object") == "response.compaction":  # its output also repeats the messages that were kept
            made = [item for item in items if item.get("type") == "compaction"]
        message = Message.joined(map(self.read_message, made))
        blocks = [block for item in made if item.get("type") == "message" for block in as_list(item.get("content"))]
        refusal = next((block.get("refusal") for block in blocks if block.get("type") == "refusal"), None)
        status = as_text(body.get("status")) or None
        reason = as_text(as_object(body.get("incomplete_details")).get("reason"))
        if status == "incomplete":
            stop = _INCOMPLETE.get(reason, "unfinished")
        elif status not in (None, "completed"):
            stop = _UNCLEAN.get(status, "unfinished")
        elif refusal:
            stop = "refused"
        else:
            stop = "calls" if message.calls else "answer"
        return Reply(
            message,
            echo=items,
            stop=stop,
            finish_reason=reason or status,
            usage=read_usage(body, "input", "output", has_output=bool(message.text or message.calls)),
            id=as_text(body.get("id")) or None,
            model=as_text(body.get("model")) or None,
            citations=[note for block in blocks for note in as_list(block.get("annotations"))],
            detail=as_text(refusal or as_object(body.get("error")).get("message")) or None,
        )

    def write_stream(self, body: Json) -> str:
        return streams.write_events(streams.openai_responses_events(body))

    def assemble(self, events: Iterable[Json]) -> Json:
        return streams.openai_responses(events)

    def write_reply(self, echo: list[Json], reply: Reply) -> Json:
        cut = reply.stop == "truncated"
        return {
            "id": reply.id,
            "object": "response",
            "model": reply.model,
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": echo,
            "usage": write_usage(reply.usage, "input", "output"),
        }

    def continues(self, body: Json) -> str | None:
        return as_text(body.get("previous_response_id")) or None

    def conversation(self, body: Json) -> str | None:
        held = body.get("conversation")
        return as_text(as_object(held).get("id") or held) or None

    def has_stored_prompt(self, body: Json) -> bool:
        return bool(body.get("prompt"))

    def hosted_names(self, body: Json) -> list[str]:
        labels = (as_text(slot.entry.get("server_label")) for slot in self.tool_slots(body))
        return [*filter(None, labels), "prompt"]

    def inherit(self, body: Json, earlier: Json) -> Json:
        return without(body, "previous_response_id")

    def detach(self, body: Json, live: Collection[str], changes: Changes) -> Json:
        if body.get("prompt") and "prompt" not in live:
            raise RunbackError(
                "This run uses a prompt stored at OpenAI, which may bring tools that the provider runs.\n"
                "Pass --live prompt to use it, or --set prompt=null and --system to replace it."
            )
        body = self.drop_fields(body, ["conversation"], "a replay keeps no history on the server", changes)
        body = self.drop_fields(body, ["background"], "a replay waits for each reply", changes)
        body = self.with_own_tools(body)
        for slot in list(self.tool_slots(body)):
            tool, label = slot.entry, slot.entry.get("server_label")
            if tool.get("type") == "mcp" and label not in live:
                changes.add("dropped_tool", f"the MCP server {label} was left out; --live {label} lets it run")
                slot.siblings.remove(tool)
            elif isinstance(tool.get("container"), str):
                changes.add("dropped_parameter", "the container's id was left out: a replay starts a fresh one")
                tool["container"] = {"type": "auto"}
            elif as_object(tool.get("environment")).get("type") == "container_reference":
                changes.add("dropped_parameter", "the container's id was left out: a replay starts a fresh one")
                tool["environment"] = {"type": "container_auto"}
        return body

    def unbind_thinking(self, body: Json, headers: dict[str, str], changes: Changes, altered: Altered) -> Json:
        history = self.history(body)
        if not altered.model or not any(item.get("type") == "reasoning" for item in history):
            return body
        changes.add("dropped_thinking", "recorded reasoning and item ids were left out: they belong to another model")
        # An item that keeps its id is refused without the reasoning that came before it.
        kept = (item for item in history if item.get("type") != "reasoning")
        return self.with_history(
            body, [without(item, "id") if item.get("type") in ("function_call", "message") else item for item in kept]
        )

    def own_problems(self, body: Json) -> Iterator[tuple[int, str]]:
        history = self.history(body)
        for index, (item, following) in enumerate(zip(history, [*history[1:], None], strict=False)):
            if as_object(item).get("type") == "reasoning" and item.get("id"):
                named = as_object(following).get("id") or body.get("store") is False
                if not named or self.read_message(following).role != "assistant":
                    yield index, f"the reasoning item {item['id']} lacks the item that followed it"


def _read_content(content: Any) -> tuple[Content, ...]:
    return (Text(content),) if isinstance(content, str) else tuple(map(_read_block, content))


def _read_block(block: Json) -> Content:
    match block.get("type"):
        case "input_text" | "output_text" | "text" | "refusal":
            return Text(as_text(block.get("text") or block.get("refusal")))
        case "input_image":
            return Media.from_url("image", as_text(block.get("image_url")))
        case "input_file":
            source = as_text(block.get("file_data") or block.get("file_url"))
            return Media.from_url("document", source, block.get("filename"))
    return Opaque(str(block.get("type")), block)


def _write_content(parts: Sequence[Part]) -> str | list[Json]:
    blocks: list[Json] = []
    for part in parts:
        if isinstance(part, Text):
            blocks.append({"type": "input_text", "text": part.text})
        elif isinstance(part, Media) and part.kind == "image":
            blocks.append({"type": "input_image", "image_url": part.link, "detail": "auto"})
        elif isinstance(part, Media) and part.data:
            blocks.append({"type": "input_file", "filename": part.name or "document.pdf", "file_data": part.link})
        elif isinstance(part, Media):
            blocks.append({"type": "input_file", "file_url": part.url})
    if len(blocks) == 1 and blocks[0]["type"] == "input_text":
        return blocks[0]["text"]
    return blocks or ""
