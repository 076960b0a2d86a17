"""One model call's span attributes as a request and a response, whichever instrumentation wrote them.

Some keep the bodies whole (OpenInference, MLflow, early Logfire). The rest keep messages in a form of their own, from
which the nearest API's bodies are rebuilt.
"""

import base64
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from ....wire.changes import Changes
from ....wire.definitions import Definition, read_entry
from ....wire.dialects import DIALECTS, Dialect
from ....wire.dialects.openai_usage import reconciled
from ....wire.errors import RunbackError
from ....wire.jsontext import Json, as_count, as_list, as_object, as_text, loads, readable
from ....wire.messages import Content, Media, Message, Opaque, Part, Role, Text, Thinking, ToolCall, ToolResult
from ....wire.paths import with_value
from ....wire.reply import Stop, Usage
from .. import raw_requests
from ..drafts import Supplied, bare_model, nearest_dialect, reply_body

_BODIES = (
    ("input.value", "output.value"),
    ("mlflow.spanInputs", "mlflow.spanOutputs"),
    ("request_data", "response_data"),
)
# Attributes that hold JSON with a history in it, which every later call repeats.
HISTORIES = frozenset({"gen_ai.input.messages", *(sent for sent, _ in _BODIES)})
_STOPS: dict[str, Stop] = {
    "length": "truncated",
    "max_tokens": "truncated",
    "content_filter": "refused",
    "refusal": "refused",
}
_ROLES: dict[str, Role] = {
    "assistant": "assistant",
    "model": "assistant",
    "ai": "assistant",
    "system": "system",
    "developer": "system",
}
_USAGE = {
    "input": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt", "input_tokens"),
    "output": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "output_tokens",
    ),
    "reasoning": ("gen_ai.usage.reasoning.output_tokens", "llm.token_count.completion_details.reasoning"),
    "total": ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total", "total_tokens"),
    "context": ("runback.context_tokens",),
    "cache_read": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
        "cache_read_input_tokens",
    ),
    "cache_write": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
        "cache_creation_input_tokens",
    ),
}


def is_model_call(attributes: Json) -> bool:
    return (
        attributes.get("gen_ai.operation.name") in ("chat", "text_completion", "generate_content")
        or attributes.get("openinference.span.kind") == "LLM"
        or _parsed(attributes.get("mlflow.spanType")) in ("CHAT_MODEL", "LLM")
        or attributes.get("llm.request.type") in ("chat", "completion")
        or raw_requests.is_request(_parsed(attributes.get("request_data")))
    )


def response_id(attributes: Json) -> str | None:
    return as_text(attributes.get("gen_ai.response.id")) or None


class ModelCall:
    def __init__(
        self, attributes: Json, events: list[tuple[str, Json]], supplied: Supplied, earlier: "ModelCall | None"
    ) -> None:
        self._attributes, self._events = attributes, events
        self._given, self._opening, self._history = list[Any](), list[Message](), list[Json]()
        provider = self._first(
            "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system", "mlflow.llm.provider"
        )
        model = self._first("gen_ai.request.model", "llm.request.model_name", "llm.model_name", "mlflow.llm.model")
        self._model = bare_model(model or self._first("gen_ai.response.model"))
        bodies = ((_parsed(attributes.get(sent)), _parsed(attributes.get(received))) for sent, received in _BODIES)
        sent, received = next(((sent, received) for sent, received in bodies if _is_wire_request(sent)), (None, None))
        if sent:
            self.request = raw_requests.wire_form(sent)
            self.dialect: Dialect = raw_requests.recognise(self.request, supplied, provider)
        else:
            self.dialect = nearest_dialect(self._model, supplied, provider)
            self.request = self._rebuild_request(earlier)
        reply = self.dialect.read_reply(received)
        if reply is None or (reply.usage.input is None and self._usage().input is not None):
            received = self._rebuild_response(reply.echo if reply else self._output(received))
            reply = self.dialect.read_reply(received)
        self.response = received
        self._echo = reply.echo if reply else []
        self.calls = reply.message.calls if reply else []

    def _first(self, *keys: str) -> str:
        return next((text for key in keys if (text := as_text(self._attributes.get(key)).strip('"'))), "")

    def _rebuild_request(self, earlier: "ModelCall | None") -> Json:
        dialect, attributes = self.dialect, self._attributes
        self._given = given = as_list(_parsed(attributes.get("gen_ai.input.messages")))
        known = len(earlier._given) if earlier and earlier.dialect is dialect and earlier._history else 0
        if not (
            earlier
            and given[:known] == earlier._given
            and as_object(next(iter(given[known:]), None)).get("role") == "assistant"
        ):
            known = 0
        messages = list(
            map(_genai_message, given[known:])
        )  # each call repeats the one before, which is written already
        messages = messages or self._flat_messages("llm.input_messages", "gen_ai.prompt") or self._event_messages()
        if earlier and "runback.step" in attributes and messages and dialect.history(earlier.request):
            # Runback's own spans carry only what each step adds.
            history = [*dialect.history(earlier.request), *earlier._echo, *_write(dialect, messages, earlier.calls)]
            return dialect.with_history(earlier.request, history)

        request: Json = {"model": self._model} if self._model else {}
        stated = as_object(_parsed(attributes.get("llm.invocation_parameters")))
        for name, fields in dialect.parameters.items():
            value = attributes.get(
                f"gen_ai.request.{'stop_sequences' if name == 'stop' else name}", stated.get(fields[0])
            )
            if value is not None:
                request = with_value(request, fields[0], _parsed(value) if name == "stop" else value)
        if tools := self._tools():
            request = dialect.with_tools(request, [tool.written(dialect, Changes()) for tool in tools])
        opening = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
        instructions = _parsed(attributes.get("gen_ai.system_instructions"))
        self._opening, self._history = (
            (earlier._opening, earlier._history) if earlier and known else (messages[:opening], [])
        )
        self._history = self._history + _write(dialect, messages[opening:])
        prompts = [Message("system", tuple(_content(instructions))), *self._opening]
        request = dialect.with_history(request, self._history)
        return dialect.with_system(
            request, "\n\n".join(dict.fromkeys(filter(None, (prompt.text for prompt in prompts))))
        )

    def _tools(self) -> list[Definition]:
        attributes = self._attributes
        entries = as_list(_parsed(attributes.get("gen_ai.tool.definitions") or attributes.get("mlflow.chat.tools")))
        entries = entries or [
            _parsed(as_object(entry.get("tool")).get("json_schema")) for entry in _nested(attributes, "llm.tools")
        ]
        entries = entries or [
            {key: _parsed(value) if key in ("parameters", "input_schema") else value for key, value in entry.items()}
            for entry in _nested(attributes, "llm.request.functions")
        ]
        tools: list[Definition] = []
        for entry in entries:
            try:
                tools += read_entry(entry, "a tool")
            except RunbackError:  # one that is built into the provider
                continue
        return tools

    def _output(self, received: Any) -> list[Json]:
        attributes = self._attributes
        messages = [_genai_message(message) for message in as_list(_parsed(attributes.get("gen_ai.output.messages")))]
        messages = messages or self._flat_messages("llm.output_messages", "gen_ai.completion")
        choices = (_parsed(fields.get("message")) for name, fields in self._events if name == "gen_ai.choice")
        for message in (as_object(received).get("message"), *choices):
            if not messages and isinstance(message, dict):
                messages = [_chat_message({"role": "assistant"} | message)]
        parts = list(messages[0].parts) if messages else []
        if not messages:  # Runback's default spans
            listed = map(as_object, as_list(_parsed(attributes.get("runback.tool_calls"))))
            parts += [Text(plan)] if (plan := as_text(attributes.get("runback.plan"))) else []
            parts += (
                ToolCall(f"call_{n}", as_text(c.get("name")), c.get("arguments", {})) for n, c in enumerate(listed)
            )
        return _write(self.dialect, [Message("assistant", tuple(parts))])

    def _rebuild_response(self, echo: list[Json]) -> Json:
        reasons = _parsed(self._attributes.get("gen_ai.response.finish_reasons"))
        reason = self._first("anthropic.message.stop_reason", "llm.finish_reason", "gen_ai.completion.0.finish_reason")
        reason = reason or as_text(next(iter(as_list(reasons)), reasons))
        model = self._first("gen_ai.response.model", "llm.response.model_name") or None
        about = {"finish_reason": reason or None, "id": response_id(self._attributes), "model": model}
        return reply_body(self.dialect, echo, self._usage(), _STOPS.get(reason.lower()), **about)

    def _usage(self) -> Usage:
        known = self._attributes | as_object(_parsed(self._attributes.get("mlflow.chat.tokenUsage")))
        counts = {
            name: as_count(next((_parsed(known[key]) for key in keys if key in known), None))
            for name, keys in _USAGE.items()
        }
        total = counts.pop("total")
        usage = reconciled(Usage(**counts), total)  # type: ignore[arg-type]
        cached = (usage.cache_read or 0) + (usage.cache_write or 0)
        # The conventions count the cache as input. A smaller count can only be Anthropic's own, which does not.
        return replace(usage, input=usage.input + cached) if usage.input is not None and usage.input < cached else usage

    def _flat_messages(self, *prefixes: str) -> list[Message]:
        entries = next(filter(None, (_nested(self._attributes, prefix) for prefix in prefixes)), [])
        return [_chat_message(as_object(entry.get("message")) or entry) for entry in entries]

    def _event_messages(self) -> list[Message]:
        named = (
            (name.split(".")[1], fields)
            for name, fields in self._events
            if name.startswith("gen_ai.") and name.endswith(".message")
        )
        return [_chat_message({"role": role, "tool_call_id": fields.get("id")} | fields) for role, fields in named]


def _is_wire_request(value: Any) -> bool:
    """A framework's span has inputs too, but in the framework's own form."""
    if not raw_requests.is_request(value):
        return False
    listed = as_list(value.get("messages") or value.get("input"))
    return all(map(raw_requests.is_message, listed)) if listed else "model" in value


def _parsed(value: Any) -> Any:
    """Structured values arrive as JSON text or as they are."""
    try:
        return loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _nested(attributes: Json, prefix: str) -> list[Json]:
    """The list that `prefix.0.key`, `prefix.1.key.inner` and so on spell out."""
    tree: Json = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            *path, last = key[len(prefix) + 1 :].split(".")
            holder = tree
            for name in path:
                holder = as_object(holder.setdefault(name, {}))
            holder[last] = value
    return [as_object(entry) for entry in _numbered(tree)]


def _numbered(value: Any) -> list[Any]:
    if not isinstance(value, dict):
        return as_list(_parsed(value))
    return [value[key] for key in sorted((key for key in value if key.isdecimal()), key=int)]


def _chat_message(message: Json) -> Message:
    """A message in OpenAI's manner, as OpenInference and earlier OpenLLMetry flatten it."""
    role = as_text(message.get("role")).lower()
    listed = [as_object(entry).get("message_content", entry) for entry in _numbered(message.get("contents"))]
    given = message.get("content")
    blocks = _parsed(given) if as_text(given).startswith('[{"') else given
    is_blocks = isinstance(blocks, list) and all(isinstance(block, dict) and "type" in block for block in blocks)
    if role == "tool" or message.get("tool_call_id"):
        return Message(
            "user", (ToolResult(as_text(message.get("tool_call_id")), _content(blocks if is_blocks else given)),)
        )
    parts = [_part(block) for block in map(as_object, listed) if block.get("type") != "tool_use"]
    parts += map(_part, as_list(blocks)) if is_blocks else _content(given)
    for entry in map(as_object, _numbered(message.get("tool_calls"))):
        call = as_object(entry.get("tool_call")) or entry
        function = as_object(call.get("function")) or call
        if all(not isinstance(part, ToolCall) or part.id != call.get("id") for part in parts):
            parts.append(
                ToolCall.from_text(as_text(call.get("id")), as_text(function.get("name")), function.get("arguments"))
            )
    return Message(_ROLES.get(role, "user"), tuple(parts))


def _genai_message(message: Json) -> Message:
    if "parts" not in message:
        return _chat_message(message)
    return Message(_ROLES.get(as_text(message.get("role")), "user"), tuple(map(_part, message["parts"])))


def _part(part: Json) -> Part:
    kind = as_text(part.get("type"))
    modality = (
        "image" if part.get("modality") == "image" else "audio" if part.get("modality") == "audio" else "document"
    )
    match kind:
        case "text":
            return Text(readable(part.get("content", part.get("text")) or ""))
        case "reasoning" | "thinking" if part.get("signature"):
            thought = part.get("thinking") or part.get("text") or part.get("content") or ""
            return Opaque("thinking", {"type": "thinking", "thinking": thought, "signature": part["signature"]})
        case "reasoning" | "redacted_thinking" if part.get("data"):
            return Opaque("thinking", {"type": "redacted_thinking", "data": part["data"]})
        case "reasoning" | "thinking":
            return Thinking(as_text(part.get("content") or part.get("text")))
        case "tool_call":
            return ToolCall.from_text(as_text(part.get("id")), as_text(part.get("name")), part.get("arguments"))
        case "tool_call_response":
            return ToolResult(as_text(part.get("id")), _content(part.get("response", part.get("result"))))
        case "blob":
            content = part.get("content")
            return Media(
                modality,
                part.get("mime_type"),
                base64.b64encode(content).decode() if isinstance(content, bytes) else content,
            )
        case "uri":
            return Media(modality, part.get("mime_type"), url=part.get("uri"))
        case "tool_use" | "tool_result" | "image" | "document" if "source" in part or kind.startswith("tool"):
            return DIALECTS["anthropic"].read_message({"role": "user", "content": [part]}).parts[0]
    return DIALECTS["openai"].read_message({"role": "user", "content": [part]}).parts[0]


def _content(value: Any) -> tuple[Content, ...]:
    kinds = ("text", "blob", "uri", "image", "image_url")
    if isinstance(value, list) and value and all(as_object(block).get("type") in kinds for block in value):
        return tuple(part for part in map(_part, value) if isinstance(part, Text | Media))
    return () if value is None else (Text(readable(value)),)


def _take_call(calls: list[ToolCall], result: ToolResult) -> ToolCall:
    """Some APIs want a result to name its tool."""
    call = next((call for call in calls if result.call_id in (call.id, call.optional_id)), None)
    if call is None:
        return ToolCall(result.call_id, "", {})
    calls.remove(call)
    return replace(call, id=result.call_id)


def _write(dialect: Dialect, messages: list[Message], calls_before: Sequence[ToolCall] = ()) -> list[Json]:
    """As they are, faults included: what a provider refused is worth seeing."""
    calls = list(calls_before)

    def keeps(part: Part) -> bool:
        if isinstance(part, Opaque):
            return part.kind == "thinking" and dialect.api == "anthropic"
        return not isinstance(part, ToolResult) and (not isinstance(part, Media) or dialect.accepts(part))

    written: list[Json] = []
    for has_results, group in groupby(messages, lambda message: bool(message.results)):
        listed = list(group)
        if has_results:
            results = [result for message in listed for result in message.results]
            written += dialect.write_answers([(_take_call(calls, result), result) for result in results])
        for message in listed:
            calls = message.calls or calls
            if parts := tuple(filter(keeps, message.parts)):
                written += dialect.write_message(Message(message.role, parts))
    return written
