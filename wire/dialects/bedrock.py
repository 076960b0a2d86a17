"""Amazon Bedrock's Converse and ConverseStream."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar
from urllib.parse import quote, unquote

from ..changes import Changes
from ..jsontext import Json, as_count, as_list, as_object, as_text, parse_object, readable, without
from ..messages import Media, Message, ToolChoice, ToolSpec
from ..paths import value_at, with_value, without_path
from ..reply import Reply, Stop, Usage
from . import bedrock_blocks, streams
from .anthropic import schema_for_claude
from .base import Altered, Answer, Dialect, Rewrite, Route, ToolSlot
from .bedrock_blocks import CACHE_POINT, is_blank
from .caches.claude import ConverseCache
from .spelling import Spelling
from .streams import aws_frames

_CALL = re.compile(r"/model/(?P<model>.+)/converse(?P<stream>-stream)?$")
_STOPS: dict[str | None, Stop] = {
    "end_turn": "answer",
    "stop_sequence": "answer",
    "tool_use": "calls",
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "guardrail_intervened": "refused",
    "content_filtered": "refused",
    "refusal": "refused",
    "malformed_model_output": "provider_error",
    "malformed_tool_use": "provider_error",
    None: "left",
}
_OWN_FIELDS = {"modelId", "inferenceConfig", "toolConfig", "additionalModelRequestFields", "guardrailConfig"}
_BLOCK_KINDS = {"text", "image", "document", "toolUse", "toolResult", "reasoningContent", "guardContent"}
_CHOICE = "toolConfig.toolChoice"
_SCHEMA = "outputConfig.textFormat.structure.jsonSchema"
_NO_TOOL = ToolSpec("no_tool", "No tool is available. Never call this.", {"type": "object", "properties": {}})


class Bedrock(Dialect):
    api = "bedrock"
    provider = "aws"
    telling_fields = ("messages", "promptVariables")
    text_fields = ("text", "guardContent")
    tools_path = "toolConfig.tools"
    schema_key = "inputSchema"
    bulky_fields = ("system",)
    sealed_fields = ("signature", "redactedContent", "bytes")
    structure_fields = ("stopReason", "toolUseId", "format", "status", "ttl")
    data_fields = ("json", "requestMetadata", "promptVariables")
    parameters: ClassVar = {
        "max_tokens": ("inferenceConfig.maxTokens",),
        "temperature": ("inferenceConfig.temperature",),
        "top_p": ("inferenceConfig.topP",),
        "stop": ("inferenceConfig.stopSequences",),
    }
    other_fields = (
        "additionalModelRequestFields additionalModelResponseFieldPaths guardrailConfig modelId outputConfig "
        "performanceConfig promptVariables requestMetadata serviceTier"
    )
    understood_fields = frozenset({"model", "messages", "system", "toolConfig"})
    cache_marker = CACHE_POINT
    cache = ConverseCache()
    call_id_pattern = r"[a-zA-Z0-9_-]{1,64}"  # the API also takes dots and colons, which Claude behind it does not
    has_error_flag = True
    takes_later_system = False
    opens_with_user = True
    name_hints = ("bedrock", "amazon.")
    tool_marker = "toolSpec"
    is_camel_case = True

    # The URL

    def match(self, path: str) -> Route | None:
        found = _CALL.search(path)
        if found is None:
            return None
        return Route(path[: found.start()], unquote(found["model"]), bool(found["stream"]), cloud="aws.bedrock")

    def address(self, body: Json) -> tuple[str, Json]:
        verb = "converse-stream" if body.get("stream") else "converse"
        return f"/model/{quote(as_text(body.get('model')), safe='')}/{verb}", without(body, "model", "stream")

    # Recognising the API in a file

    def recognises(self, spelling: Spelling) -> bool:
        if spelling.request.keys() & _OWN_FIELDS:
            return True
        has_no_types = spelling.types == {""}
        return has_no_types and any(len(block) == 1 and block.keys() <= _BLOCK_KINDS for block in spelling.blocks)

    def could_take(self, spelling: Spelling) -> bool:
        return False  # it takes no plain text as content

    def from_arguments(self, request: Json) -> Json:
        return {"model": request["modelId"]} | without(request, "modelId") if "modelId" in request else request

    # History

    def _read_message(self, message: Json) -> Message:
        role = message["role"] if message["role"] in ("assistant", "system") else "user"
        return Message(role, tuple(bedrock_blocks.read_blocks(message["content"], from_model=role == "assistant")))

    def write_message(self, message: Message) -> list[Json]:
        blocks = bedrock_blocks.write_blocks(message.parts)
        return [{"role": "assistant" if message.role == "assistant" else "user", "content": blocks}] if blocks else []

    def write_answers(self, answers: Sequence[Answer]) -> list[Json]:
        results = ({"toolUseId": call.id, **bedrock_blocks.result_fields(result)} for call, result in answers)
        return [{"role": "user", "content": [{"toolResult": result} for result in results]}]

    def rewrite_results(self, message: Json, rewrite: Rewrite) -> Json:
        def rewritten(block: Json) -> Json:
            if not (result := block.get("toolResult")):
                return block
            new = rewrite(old := bedrock_blocks.read_result(result))
            if new.content != old.content:
                result = without(result, "status") | bedrock_blocks.result_fields(new)
            return {"toolResult": result | {"toolUseId": new.call_id}}

        return message | {"content": list(map(rewritten, message["content"]))}

    def accepts(self, media: Media, *, in_result: bool = False) -> bool:
        """It fetches no URLs. Few models take audio, or documents in a result, and text is better sent as text."""
        if not (media.data and bedrock_blocks.format_of(media)) or as_text(media.media_type).startswith("text/"):
            return False
        return media.kind == "image" or (media.kind == "document" and not in_result)

    def system(self, body: Json) -> str | None:
        return self.read_message({"role": "system", "content": body.get("system") or ()}).text or None

    def with_system(self, body: Json, text: str) -> Json:
        if not text:
            return without(body, "system")
        # The cache point stays, or the edit would change the bill for a second reason.
        cached = [block for block in as_list(body.get("system")) if CACHE_POINT in as_object(block)]
        return body | {"system": [{"text": text}, *cached[-1:]]}

    # Tools

    def definitions_in(self, entry: Json) -> list[Any] | None:
        return [] if CACHE_POINT in entry else super().definitions_in(entry)

    def without_empty_tools(self, body: Json) -> Json:
        return body if next(self.tool_slots(body), None) else without(body, "toolConfig")

    def tool_slots(self, body: Json) -> Iterator[ToolSlot]:
        entries = self.tool_entries(body)
        for entry in map(as_object, entries):
            if definition := as_object(entry.get("toolSpec") or entry.get("systemTool")):
                yield ToolSlot(entries, entry, definition)

    def read_tool(self, slot: ToolSlot) -> ToolSpec | None:
        return super().read_tool(slot) if "toolSpec" in slot.entry else None

    def write_tool(self, tool: ToolSpec, changes: Changes) -> Json:
        described = {"description": tool.description} if tool.description else {}  # it refuses an empty one
        return {"toolSpec": {"name": tool.name, **described, "inputSchema": {"json": tool.schema}}}

    def schema_of(self, definition: Json) -> Json:
        return as_object(value_at(definition, "inputSchema.json"))

    def set_schema(self, definition: Json, schema: Json) -> None:
        definition["inputSchema"] = {"json": schema}

    def tool_choice(self, body: Json) -> ToolChoice:
        choice = as_object(value_at(body, _CHOICE))
        if choice.keys() & {"any", "tool"}:
            return ToolChoice("required", value_at(choice, "tool.name"))
        return ToolChoice("auto")

    def with_tool_choice(self, body: Json, choice: ToolChoice, changes: Changes) -> Json:
        if choice.mode == "required":
            return with_value(body, _CHOICE, {"tool": {"name": choice.name}} if choice.name else {"any": {}})
        if choice.mode == "none":
            changes.add("dropped_parameter", "`tool_choice` was left out: Converse cannot forbid calls")
        return without_path(body, _CHOICE)

    # Translation

    def output_schema(self, body: Json) -> Json | None:
        return parse_object(as_text(value_at(body, f"{_SCHEMA}.schema")))

    def with_output_schema(self, body: Json, schema: Json, changes: Changes) -> Json:
        fitted = schema_for_claude(schema, changes) if "claude" in as_text(body.get("model")) else schema
        if fitted is None:
            return body
        body = with_value(body, "outputConfig.textFormat.type", "json_schema")
        return with_value(body, _SCHEMA, {"name": "answer", "schema": readable(fitted)})

    def untranslated(self, rest: Json, body: Json) -> Json:
        extra = "additionalModelRequestFields"
        return without(rest, extra) | {f"{extra}.{key}": value for key, value in as_object(rest.get(extra)).items()}

    # Replies

    def _read_reply(self, body: Json) -> Reply:
        content = body["output"]["message"]["content"]
        message = self._read_message({"role": "assistant", "content": content})
        kept = [block for block in content if not is_blank(block)]
        reason, error = as_text(body.get("stopReason")) or None, as_object(body.get("error"))
        stop = "provider_error" if error else _STOPS.get(reason, "unfinished")
        if stop == "calls" and not message.calls:
            stop = "unfinished"
        return Reply(
            message,
            echo=[{"role": "assistant", "content": kept}] if kept else [],
            stop="calls" if stop == "answer" and message.calls else stop,
            finish_reason=reason,
            usage=_read_usage(as_object(body.get("usage"))),
            citations=[cited for block in content for cited in as_list(value_at(block, "citationsContent.citations"))],
            detail=as_text(error.get("message") or error.get("type")) or None,
        )

    def readable_response(self, body: bytes, content_type: str) -> bytes | str:
        return aws_frames.named_events(body) if aws_frames.is_framed(body, content_type) else body

    def stream_response(self, text: str) -> tuple[str, bytes]:
        return aws_frames.CONTENT_TYPE, aws_frames.framed(text)

    def write_stream(self, body: Json) -> str:
        return streams.write_events(streams.bedrock_events(body))

    def assemble(self, events: Iterable[Json]) -> Json:
        return streams.bedrock(events)

    def write_reply(self, echo: list[Json], reply: Reply) -> Json:
        counts = reply.usage
        usage = {
            "inputTokens": counts.uncached_input,
            "outputTokens": counts.output,
            "cacheReadInputTokens": counts.cache_read,
            "cacheWriteInputTokens": counts.cache_write,
        }
        usual = {"calls": "tool_use", "truncated": "max_tokens", "refused": "content_filtered"}.get(reply.stop)
        content = [block for message in echo for block in as_list(message.get("content"))]
        is_own_word = reply.finish_reason and reply.finish_reason in _STOPS
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": reply.finish_reason if is_own_word else usual or "end_turn",
            "usage": {key: count for key, count in usage.items() if count is not None},
        }

    def has_stored_prompt(self, body: Json) -> bool:
        return "promptVariables" in body or ":prompt/" in as_text(body.get("model"))

    # What the API rejects

    def repair(self, body: Json, changes: Changes) -> Json:
        history = self.history(body)
        if not self.tool_entries(body) and any("toolUse" in block for raw in history for block in _blocks(raw)):
            changes.add("added_parameter", f"the tool {_NO_TOOL.name} was added: Converse takes no calls without one")
            body = self.with_tools(body, [self.write_tool(_NO_TOOL, changes)])
        introduced = list(map(_with_text_beside_documents, history))
        if introduced == history:
            return body
        changes.add("adapted_content", 'the text "(attached)" was added: Converse takes no document without text')
        return self.with_history(body, introduced)

    def unbind_thinking(self, body: Json, headers: dict[str, str], changes: Changes, altered: Altered) -> Json:
        history = self.history(body)
        has_reasoning = any("reasoningContent" in block for raw in history for block in _blocks(raw))
        is_claude = "claude" in as_text(body.get("model"))
        # On a manual budget Claude refuses a tool turn without its block, and those models check no earlier text.
        needs_it = is_claude and value_at(body, "additionalModelRequestFields.thinking.type") == "enabled"
        if not has_reasoning or needs_it or not (altered.model or altered.prefix):
            return body
        changes.add("dropped_thinking", "recorded reasoning was left out: it is bound to its own model and request")
        stripped = (
            raw | {"content": [block for block in _blocks(raw) if "reasoningContent" not in block]} for raw in history
        )
        return self.with_history(body, [message for message in stripped if message["content"]])

    def own_problems(self, body: Json) -> Iterator[tuple[int, str]]:
        for index, raw in enumerate(self.history(body)):
            if not _blocks(raw):
                yield index, "it is empty"
            elif any(block.get("text") == "" for block in _blocks(raw)):
                yield index, "it holds an empty text block"
            calls = self.read_message(raw).calls
            for call in calls:
                if not re.fullmatch(r"[a-zA-Z0-9_.:-]{1,64}", call.id):
                    yield index, f"the call id {call.id!r} is not one that Bedrock takes"
            if len({call.id for call in calls}) < len(calls):
                yield index, "two of its calls have one id"


def _blocks(message: Any) -> list[Json]:
    return list(map(as_object, as_list(as_object(message).get("content"))))


def _with_text_beside_documents(message: Any) -> Any:
    kinds = {kind for block in _blocks(message) for kind in block}
    if "document" not in kinds or "text" in kinds:
        return message
    return message | {"content": [*message["content"], {"text": "(attached)"}]}


def _read_usage(usage: Json) -> Usage:
    fresh = as_count(usage.get("inputTokens"))  # which leaves the cache out
    read, written = as_count(usage.get("cacheReadInputTokens")), as_count(usage.get("cacheWriteInputTokens"))
    total = None if fresh is None else fresh + (read or 0) + (written or 0)
    details = map(as_object, as_list(usage.get("cacheDetails")))
    for_an_hour = sum(as_count(detail.get("inputTokens")) or 0 for detail in details if detail.get("ttl") == "1h")
    return Usage(
        input=total,
        output=as_count(usage.get("outputTokens")),
        context=total,
        cache_read=read,
        cache_write=written,
        cache_write_1h=for_an_hour or None,
    )
