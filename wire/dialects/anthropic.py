"""Anthropic's Messages API."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar
from urllib.parse import unquote

from msgspec.structs import replace

from ..changes import Changes
from ..jsontext import Json, as_count, as_list, as_object, as_text, without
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
from ..reply import Reply, Stop, Usage
from . import chat_style, streams
from .base import Altered, Answer, Dialect, Rewrite, Route, ToolSlot
from .caches.claude import MessagesCache
from .openai_usage import stated_cost
from .refusals import CLAUDE_SAMPLING, SAMPLING_VERSION
from .spelling import Spelling
from .streams import aws_frames

_STOPS: dict[str | None, Stop] = {
    "end_turn": "answer",
    "stop_sequence": "answer",
    "tool_use": "calls",
    "pause_turn": "pause",
    "compaction": "pause",
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "refusal": "refused",
    "schema_enforcement_failed": "provider_error",
    "server_timeout": "provider_error",
    None: "left",
}
_THINKING = ("thinking", "redacted_thinking")
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_ON_A_CLOUD = re.compile(
    r"/model/(?P<bedrock>[^/]*(?:anthropic|claude|arn:)[^/]*)/invoke(?:-with-response-stream)?$"
    r"|/publishers/anthropic/models/(?!count-tokens:)(?P<vertex>[^/]+):(?:rawPredict|streamRawPredict)$"
)
_OWN_BLOCK_TYPES = {"tool_use", "tool_result", "server_tool_use", "image", "redacted_thinking"}
_OWN_BLOCK_KEYS = {"signature", "source", "cache_control"}


class Anthropic(Dialect):
    api = "anthropic"
    provider = "anthropic"
    path = "/v1/messages"
    schema_key = "input_schema"
    parameters: ClassVar = {
        "max_tokens": ("max_tokens",),
        "temperature": ("temperature",),
        "top_p": ("top_p",),
        "top_k": ("top_k",),
        "stop": ("stop_sequences",),
    }
    other_fields = (
        "anthropic_beta anthropic_version cache_control container context_management inference_geo mcp_servers "
        "metadata output_config output_format service_tier speed thinking"
    )
    understood_fields = Dialect.understood_fields | {"system"}
    required_defaults: ClassVar = {"max_tokens": 4096}
    tool_name_pattern = r"[a-zA-Z0-9_-]{1,128}"
    call_id_pattern = r"[a-zA-Z0-9_-]+"
    cache = MessagesCache()
    has_error_flag = True
    inherits_tools = True
    takes_later_system = False
    opens_with_user = True
    kept_headers = ("anthropic-beta", "anthropic-version")
    bulky_fields = ("system",)
    sealed_fields = ("signature", "encrypted_content", "encrypted_index", "encrypted_stdout")
    structure_fields = ("stop_reason", "tool_use_id", "media_type", "previous_message_id", "service_tier")
    distinctness = 4
    name_hints = ("claude", "anthropic")
    tool_marker = "input_schema"

    def match(self, path: str) -> Route | None:
        found = _ON_A_CLOUD.search(path)
        if found is None:
            return super().match(path)
        return Route(
            path[: found.start()],
            model=unquote(found["bedrock"] or found["vertex"]),
            streams=path.endswith(("-stream", ":streamRawPredict")),
            cloud="aws.bedrock" if found["bedrock"] else "gcp.vertex_ai",
        )

    def recognises(self, spelling: Spelling) -> bool:
        if "system" in spelling.request or "input_schema" in spelling.keys or spelling.types & _OWN_BLOCK_TYPES:
            return True
        return "tool_calls" not in spelling.keys and any(_OWN_BLOCK_KEYS & block.keys() for block in spelling.blocks)

    def could_take(self, spelling: Spelling) -> bool:
        return not chat_style.is_used_in(spelling)

    def is_sealed_data(self, holder: Json) -> bool:
        return holder.get("type") in ("base64", "redacted_thinking")

    def _read_message(self, message: Json) -> Message:
        role = message["role"] if message["role"] in ("assistant", "system") else "user"
        return Message(role, tuple(_read_block(block) for block in _blocks(message["content"])))

    def write_message(self, message: Message) -> list[Json]:
        blocks = _write_blocks(message.parts)
        if len(blocks) == 1 and blocks[0]["type"] == "text":
            return [{"role": message.role, "content": blocks[0]["text"]}]
        return [{"role": message.role, "content": blocks}] if blocks else []

    def write_answers(self, answers: Sequence[Answer]) -> list[Json]:
        blocks = [{"type": "tool_result", "tool_use_id": call.id, **_result_fields(result)} for call, result in answers]
        return [{"role": "user", "content": blocks}]

    def rewrite_results(self, message: Json, rewrite: Rewrite) -> Json:
        def rewritten(block: Json) -> Json:
            if not isinstance(old := _read_block(block), ToolResult):
                return block
            new = rewrite(old)
            if new.content != old.content:
                block = without(block, "status") | _result_fields(new)
            return block | {"tool_use_id": new.call_id}

        return message | {"content": [rewritten(block) for block in message["content"]]}

    def accepts(self, media: Media, *, in_result: bool = False) -> bool:
        if media.data:
            return media.media_type in (_IMAGE_TYPES if media.kind == "image" else ("application/pdf",))
        return bool(media.url or media.text) and media.kind != "audio"

    def system(self, body: Json) -> str | None:
        return self.read_message({"role": "system", "content": body.get("system")}).text or None

    def with_system(self, body: Json, text: str) -> Json:
        if self.system(body) is None:
            body = super().with_system(body, "")  # a system message that opens the history gives way too
        if not text:
            return without(body, "system")
        last = as_object(next(reversed(as_list(body.get("system"))), None))
        if "cache_control" in last:  # or the edit would change the bill for a second reason
            return body | {"system": [{"type": "text", "text": text, "cache_control": last["cache_control"]}]}
        return body | {"system": text}

    def read_tool(self, slot: ToolSlot) -> ToolSpec | None:
        if slot.entry.get("type") not in (None, "custom"):
            return None
        return super().read_tool(slot._replace(entry={}))

    def write_tool(self, tool: ToolSpec, changes: Changes) -> Json:
        return self._definition(tool)

    def tool_choice(self, body: Json) -> ToolChoice:
        choice = as_object(body.get("tool_choice"))
        if choice.get("type") in ("any", "tool"):
            return ToolChoice("required", choice.get("name"))
        return ToolChoice("none" if choice.get("type") == "none" else "auto")

    def with_tool_choice(self, body: Json, choice: ToolChoice, changes: Changes) -> Json:
        kept = without(as_object(body.get("tool_choice")), "type", "name")
        if choice.mode == "auto" and not kept:
            return without(body, "tool_choice")
        if choice.name:
            return body | {"tool_choice": {"type": "tool", "name": choice.name, **kept}}
        return body | {"tool_choice": {"type": "any" if choice.mode == "required" else choice.mode, **kept}}

    def forbids_parallel_calls(self, body: Json) -> bool:
        return bool(as_object(body.get("tool_choice")).get("disable_parallel_tool_use"))

    def output_schema(self, body: Json) -> Json | None:
        return as_object(as_object(body.get("output_config")).get("format") or body.get("output_format")).get("schema")

    def with_output_schema(self, body: Json, schema: Json, changes: Changes) -> Json:
        if (fitted := schema_for_claude(schema, changes)) is None:
            return body
        return body | {"output_config": {"format": {"type": "json_schema", "schema": fitted}}}

    def _read_reply(self, body: Json) -> Reply:
        content = body["content"]
        turn = {"role": "assistant", "content": content}
        message = self._read_message(turn)
        reason = as_text(body.get("stop_reason")) or None
        stop = "provider_error" if body.get("error") else _STOPS.get(reason, "unfinished")
        details = as_object(body.get("stop_details") or body.get("error"))
        return Reply(
            message,
            echo=[turn] if content else [],
            stop="unfinished" if stop == "calls" and not message.calls else stop,
            finish_reason=reason,
            usage=_read_usage(as_object(body.get("usage"))),
            id=as_text(body.get("id")) or None,
            model=as_text(body.get("model")) or None,
            citations=[citation for block in _blocks(content) for citation in as_list(block.get("citations"))],
            detail=as_text(details.get("explanation") or details.get("message") or details.get("category")) or None,
            carried={"container": container["id"]} if (container := body.get("container")) else {},
        )

    def readable_response(self, body: bytes, content_type: str) -> bytes | str:
        return aws_frames.wrapped_events(body) if aws_frames.is_framed(body, content_type) else body

    def write_stream(self, body: Json) -> str:
        return streams.write_events(streams.anthropic_events(body))

    def assemble(self, events: Iterable[Json]) -> Json:
        return streams.anthropic(events)

    def write_reply(self, echo: list[Json], reply: Reply) -> Json:
        counts = reply.usage
        usage = {
            "input_tokens": counts.uncached_input,
            "output_tokens": counts.output,
            "cache_read_input_tokens": counts.cache_read,
            "cache_creation_input_tokens": counts.cache_write,
        }
        usual = {"calls": "tool_use", "truncated": "max_tokens", "refused": "refusal"}.get(reply.stop, "end_turn")
        return {
            "id": reply.id,
            "type": "message",
            "role": "assistant",
            "model": reply.model,
            "content": [block for message in echo for block in _blocks(message.get("content"))],
            "stop_reason": reply.finish_reason if reply.finish_reason and reply.finish_reason in _STOPS else usual,
            "usage": {key: count for key, count in usage.items() if count is not None},
        }

    def continues(self, body: Json) -> str | None:
        return as_text(as_object(body.get("thread")).get("previous_message_id")) or None

    def hosted_names(self, body: Json) -> list[str]:
        return [as_text(as_object(server).get("name")) for server in as_list(body.get("mcp_servers"))]

    def inherit(self, body: Json, earlier: Json) -> Json:
        return without(body, "thread") | {key: earlier[key] for key in ("system", "tools") if key in earlier}

    def detach(self, body: Json, live: Collection[str], changes: Changes) -> Json:
        body = self.drop_fields(body, ["anthropic_version"], "the Bedrock and Vertex clients add their own", changes)
        body = self.drop_fields(body, ["thread"], "a replay keeps no history on the server", changes)
        if (container := body.get("container")) and (isinstance(container, str) or "id" in container):
            changes.add("dropped_parameter", "the container's id was left out: a replay starts a fresh one")
            rest = without(as_object(container), "id")
            body = body | {"container": rest} if rest else without(body, "container")
        servers = as_list(body.get("mcp_servers"))
        if off := [server.get("name") for server in servers if server.get("name") not in live]:
            for name in off:
                changes.add("dropped_tool", f"the MCP server {name} was left out; --live {name} lets it run")
            kept = {
                "mcp_servers": [server for server in servers if server.get("name") not in off],
                "tools": [tool for tool in as_list(body.get("tools")) if tool.get("mcp_server_name", "") not in off],
            }
            body = without(body, *kept) | {key: value for key, value in kept.items() if value}
        return body

    def implied_headers(self, body: Json) -> dict[str, str]:
        has_sampling = any(body.get(field) is not None for field in CLAUDE_SAMPLING)
        return {"anthropic-version": SAMPLING_VERSION} if has_sampling else {}

    def move_to_headers(self, body: Json, headers: dict[str, str], changes: Changes) -> Json:
        if betas := as_list(body.get("anthropic_beta")):
            changes.add("adapted_parameter", "Bedrock's `anthropic_beta` field became the anthropic-beta header")
            _add_betas(headers, betas)
        return without(body, "anthropic_beta")

    def unbind_thinking(self, body: Json, headers: dict[str, str], changes: Changes, altered: Altered) -> Json:
        history = self.history(body)
        thought = any(isinstance(part, Thinking) for raw in history for part in self.read_message(raw).parts)
        if not (thought and altered.prefix):  # blocks that another model cannot read are dropped without error
            return body
        thinking = as_object(body.get("thinking"))
        if thinking.get("type") == "enabled":
            # Thinking on a manual budget refuses a tool turn without its block, so the server must do the dropping.
            changes.add("dropped_thinking", "the provider was asked to drop thinking that the edit invalidates")
            _add_betas(headers, [_BINDING_BETA])
            return body | {"thinking": thinking | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}}
        changes.add("dropped_thinking", "recorded thinking was left out: its signatures cover what was edited")
        stripped = (
            message | {"content": [block for block in message["content"] if block.get("type") not in _THINKING]}
            if isinstance(message["content"], list)
            else message
            for message in history
        )
        return self.with_history(body, [message for message in stripped if message["content"]])

    def own_problems(self, body: Json) -> Iterator[tuple[int, str]]:
        history = self.history(body)
        for index, raw in enumerate(history):
            message = self.read_message(raw)
            if not message.parts and index < len(history) - 1:
                yield index, "it is empty"
            elif any(isinstance(part, Text) and not part.text for part in message.parts):
                yield index, "it holds an empty text block"
            blocks = map(as_object, as_list(as_object(raw).get("content")))
            if any(block.get("type") == "thinking" and "signature" not in block for block in blocks):
                yield index, "its thinking has no signature"
            results = len(message.results)
            if not all(isinstance(part, ToolResult) for part in message.parts[:results]):
                yield index, "other content comes before its tool results"
            for call in message.calls:
                if not re.fullmatch(self.call_id_pattern, call.id):
                    yield index, f"the call id {call.id!r} holds a character that Anthropic refuses"
            if len({call.id for call in message.calls}) < len(message.calls):
                yield index, "two of its calls have one id"


def schema_for_claude(schema: Json, changes: Changes) -> Json | None:
    """An output schema as Claude takes it, if it can be made one."""
    try:
        from anthropic import transform_schema  # here, since recording must not load an SDK
    except ImportError:
        detail = "the output schema was left out: fitting it to Anthropic needs a recent `anthropic` package"
        changes.add("dropped_parameter", detail)
        return None
    try:
        fitted = transform_schema(schema)
    except (ValueError, TypeError):
        changes.add("dropped_parameter", "the output schema was left out: Anthropic wants a type for every value")
        return None
    if fitted != schema:
        detail = "the output schema's objects were closed, and limits that Anthropic refuses became descriptions"
        changes.add("adapted_schema", detail)
    return fitted


def _add_betas(headers: dict[str, str], betas: list[str]) -> None:
    present = [beta.strip() for beta in headers.get("anthropic-beta", "").split(",") if beta.strip()]
    headers["anthropic-beta"] = ",".join(dict.fromkeys([*present, *betas]))


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def _read_block(block: Json) -> Part:
    match block.get("type"):
        case "thinking" | "redacted_thinking":
            return Thinking(as_text(block.get("thinking")))
        case "tool_use":
            return ToolCall(as_text(block.get("id")), as_text(block.get("name")), block.get("input", {}))
        case "tool_result":
            content = tuple(_read_content(inner) for inner in _blocks(block.get("content")))
            status = block.get("status")
            flagged = status == "failed" if status else block.get("is_error")
            return ToolResult(as_text(block.get("tool_use_id")), content, flagged, running=status == "running")
    return _read_content(block)


def _read_content(block: Json) -> Content:
    kind = block.get("type")
    if kind == "text":
        return Text(as_text(block.get("text")))
    if kind == "search_result":
        text = "\n".join(as_text(inner.get("text")) for inner in _blocks(block.get("content")))
        return Media("document", "text/plain", text=text, name=block.get("title"))
    if kind in ("image", "document"):
        source, title = block["source"], block.get("title")
        if source["type"] in ("text", "content"):
            text = source.get("data") or "\n".join(as_text(inner.get("text")) for inner in _blocks(source["content"]))
            return Media(kind, "text/plain", text=text, name=title)
        return Media(kind, source.get("media_type"), source.get("data"), source.get("url"), name=title)
    return Opaque(str(kind), block)


def _write_blocks(parts: Sequence[Part]) -> list[Json]:
    blocks: list[Json] = []
    for part in parts:
        if isinstance(part, Text | Plan) and part.text.strip():
            blocks.append({"type": "text", "text": part.text})
        elif isinstance(part, Thinking):
            blocks.append({"type": "thinking", "thinking": part.text})
        elif isinstance(part, ToolCall):
            blocks.append({"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments})
        elif isinstance(part, Media):
            if part.text:
                source = {"type": "text", "media_type": "text/plain", "data": part.text}
            elif part.data:
                source = {"type": "base64", "media_type": part.media_type, "data": part.data}
            else:
                source = {"type": "url", "url": part.url}
            title = {"title": part.name} if part.name and part.kind == "document" else {}
            blocks.append({"type": part.kind, "source": source, **title})
        elif isinstance(part, Opaque):
            blocks.append(part.value)
    return blocks


def _result_fields(result: ToolResult) -> Json:
    plain = len(result.content) <= 1 and all(isinstance(part, Text) for part in result.content)
    return {"content": result.text if plain else _write_blocks(result.content), "is_error": result.is_error}


def _read_usage(usage: Json) -> Usage:
    counted = _count(usage)
    if not (iterations := [as_object(iteration) for iteration in as_list(usage.get("iterations"))]):
        return counted
    by_type = {
        kind: [iteration for iteration in iterations if iteration.get("type") == kind]
        for kind in ("message", "compaction", "advisor_message")
    }
    # The top level sums the `message` iterations only, though compaction is billed too.
    billed = [counted, *map(_count, by_type["compaction"])]
    totals: dict[str, int] = {}
    for field in ("input", "output", "cache_read", "cache_write", "cache_write_1h"):
        counts = [getattr(part, field) for part in billed if getattr(part, field) is not None]
        if counts:
            totals[field] = sum(counts)
    advisors = tuple((as_text(iteration.get("model")), _count(iteration)) for iteration in by_type["advisor_message"])
    return replace(counted, **totals, context=_count([usage, *by_type["message"]][-1]).input, advisors=advisors)


def _count(usage: Json) -> Usage:
    get = usage.get
    fresh, read = as_count(get("input_tokens")), as_count(get("cache_read_input_tokens"))
    written = as_count(get("cache_creation_input_tokens"))
    total = None if fresh is None else fresh + (read or 0) + (written or 0)  # `input_tokens` leaves the cache out
    tier = {"speed": "fast"} if get("speed") == "fast" else {}
    if get("service_tier") == "batch":
        tier["processing"] = "batch"

    def inner(field: str, key: str) -> int | None:
        return as_count(details.get(key)) or None if isinstance(details := get(field), dict) else None

    return Usage(
        input=total,
        output=as_count(get("output_tokens")),
        context=total,
        cache_read=read,
        cache_write=written,
        cache_write_1h=inner("cache_creation", "ephemeral_1h_input_tokens"),
        reasoning=inner("output_tokens_details", "thinking_tokens"),
        web_searches=inner("server_tool_use", "web_search_requests"),
        tier=tier or None,
        cost=stated_cost(usage),
    )
