"""Google's `generateContent`, on the Gemini API and on Vertex AI.

Calls need no ids here, and clients add and drop them freely. So a call is known by its name; see `ToolCall`.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar
from urllib.parse import quote, unquote

from msgspec.structs import replace

from ..changes import Changes
from ..jsontext import Json, as_list, as_object, as_text, without
from ..messages import Media, Message, ToolChoice, ToolSpec
from ..reply import Reply, Stop
from . import gemini_parts, streams
from .base import Altered, Answer, Dialect, Rewrite, Route, ToolSlot
from .caches.automatic import GeminiCache
from .gemini_parts import SIGNATURE_FIELDS, field, key_in, listed, snake
from .gemini_schema import as_json_schema
from .gemini_usage import read_usage, write_usage
from .spelling import Spelling

VERSION = "v1beta"  # of a path that is built without a client

_CALL = re.compile(
    r"(?:/(?P<version>v\d\w*))?(?P<project>/projects/[^/]+/locations/[^/]+)?"
    r"/(?P<model>(?:publishers/[^/]+/models|models|tunedModels|endpoints)/[^/]+)"
    r":(?P<verb>generateContent|streamGenerateContent)$"
)
_RESOURCE = re.compile(
    r"(?P<kind>(?:projects/[\w-]+/locations/[\w-]+/)?(?:publishers/[\w-]+/models|endpoints)|models|tunedModels)/(?P<name>.+)"
)
_REFUSED = (
    "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR "
    "IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION"
).split()
_BROKEN = (
    "MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS MISSING_THOUGHT_SIGNATURE"
).split()
_STOPS: dict[str | None, Stop] = {
    "STOP": "answer",
    "MAX_TOKENS": "truncated",
    **dict.fromkeys(_REFUSED, "refused"),
    **dict.fromkeys(_BROKEN, "provider_error"),
    None: "left",
}
_SETTINGS = {
    "max_tokens": "maxOutputTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "stop": "stopSequences",
    "seed": "seed",
    "frequency_penalty": "frequencyPenalty",
    "presence_penalty": "presencePenalty",
}
_DECLARATIONS = ("functionDeclarations", "function_declarations")
_MEDIA_TYPES = re.compile(r"image/(png|jpeg|webp|heic|heif)|audio/.+|application/pdf")
# Of the SDK's `config`, what stands at the top of a request, and what is never sent. The rest is `generationConfig`.
_OUTER_SETTINGS = "systemInstruction tools toolConfig safetySettings cachedContent labels serviceTier".split()
_CLIENT_SETTINGS = ("http_options", "automatic_function_calling", "should_return_http_response")


def _spellings(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(spelled for name in names for spelled in (name, snake(name))))


class Gemini(Dialect):
    api = "gemini"
    provider = "google"
    cache = GeminiCache()
    history_key = "contents"
    telling_fields = ("contents",)
    kept_headers = ("x-vertex-ai-llm-request-type", "x-vertex-ai-llm-shared-request-type")
    text_fields = ("parts", "text")
    schema_key = "parametersJsonSchema"
    bulky_fields = _spellings("systemInstruction")
    sealed_fields = SIGNATURE_FIELDS
    structure_fields = _spellings("finishReason", "mimeType", "modelVersion", "mode", "modality", "serviceTier")
    data_fields = ("args", "response")
    parameters: ClassVar = {
        name: tuple(f"{outer}.{inner}" for outer in _spellings("generationConfig") for inner in _spellings(setting))
        for name, setting in _SETTINGS.items()
    }
    other_fields = "cachedContent cached_content labels modelArmorConfig safetySettings safety_settings"
    message_fields = "role parts"
    understood_fields = frozenset(_spellings("model", "contents", "systemInstruction", "tools", "toolConfig"))
    tool_name_pattern = r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"
    has_error_flag = True
    takes_later_system = False
    opens_with_user = True
    has_version_in_path = True
    streams_as_array = True
    name_hints = ("gemini",)
    tool_marker = "parametersJsonSchema"
    is_camel_case = True

    # The URL

    def match(self, path: str) -> Route | None:
        found = _CALL.search(path) if path.endswith("enerateContent") else None
        if found is None:
            return None
        model = unquote(found["model"]).removeprefix("publishers/google/").removeprefix("models/")
        is_streamed = found["verb"] != "generateContent"
        if found["project"] or found["model"].startswith("publishers/"):
            return Route(path[: found.start("model") - 1], model, is_streamed, cloud="gcp.vertex_ai")
        return Route(path[: found.start()], model, is_streamed, cloud="gcp.gemini", api_version=found["version"])

    def address(self, body: Json) -> tuple[str, Json]:
        model = as_text(body.get("model"))
        named = _RESOURCE.fullmatch(model)
        kind, name = (named["kind"], named["name"]) if named else ("models", model)
        verb = "streamGenerateContent?alt=sse" if body.get("stream") else "generateContent"
        return f"/{VERSION}/{kind}/{quote(name, safe='@')}:{verb}", without(body, "model", "stream")

    # Recognising the API in a file

    def recognises(self, spelling: Spelling) -> bool:
        parts = [part for message in spelling.messages for part in listed(message.get("parts"))]
        return bool(parts) and not any("type" in as_object(part) for part in parts)  # OpenTelemetry's have one

    def from_arguments(self, request: Json) -> Json:
        config = without(as_object(request.get("config")), *_CLIENT_SETTINGS, "httpOptions")
        config = {key: value for key, value in config.items() if value is not None}
        outer = {key: config.pop(key) for key in _spellings(*_OUTER_SETTINGS) if key in config}
        request = without(request, "config") | outer | ({"generationConfig": config} if config else {})
        if isinstance(prompt := field(request, "systemInstruction"), str):
            request = self.with_system(request, prompt)
        contents = request.get("contents")
        if isinstance(contents, str | list):
            said = [contents] if isinstance(contents, str) else contents
            request["contents"] = [_user([{"text": one}]) if isinstance(one, str) else one for one in said]
        return request

    def is_sealed_data(self, holder: Json) -> bool:
        return field(holder, "mimeType") is not None

    # History

    def history(self, body: Json) -> list[Any]:
        return listed(body.get("contents"))

    def _read_message(self, message: Json) -> Message:
        role = "assistant" if message.get("role") in ("model", "assistant") else "user"
        return Message(role, tuple(gemini_parts.read_parts(message["parts"])))

    def write_message(self, message: Message) -> list[Json]:
        parts = gemini_parts.write_parts(message.parts)
        return [{"role": "model" if message.role == "assistant" else "user", "parts": parts}] if parts else []

    def write_answers(self, answers: Sequence[Answer]) -> list[Json]:
        responses = (
            {**gemini_parts.id_of(call), "name": call.name, **gemini_parts.result_fields(result)}
            for call, result in answers
        )
        return [_user([{"functionResponse": response} for response in responses])]

    def rewrite_results(self, message: Json, rewrite: Rewrite) -> Json:
        def rewritten(part: Json) -> Json:
            if not (response := field(part, "functionResponse")):
                return part
            new = rewrite(old := gemini_parts.read_result(response))
            if new.content != old.content:
                response = without(response, "parts") | gemini_parts.result_fields(new)
            if new.optional_id != old.optional_id:
                response = without(response, "id") | ({"id": new.optional_id} if new.optional_id else {})
            return part | {key_in(part, "functionResponse"): response}

        return message | {"parts": list(map(rewritten, listed(message["parts"])))}

    def accepts(self, media: Media, *, in_result: bool = False) -> bool:
        """Only Gemini 3 takes media in a result."""
        is_known = _MEDIA_TYPES.fullmatch(gemini_parts.media_type_of(media) or "")
        return bool(is_known and (media.data or media.url)) and not in_result

    def system(self, body: Json) -> str | None:
        parts = field(body, "systemInstruction", "parts")
        return self.read_message({"parts": parts}).text or None

    def with_system(self, body: Json, text: str) -> Json:
        body = without(body, *_spellings("systemInstruction"))
        return body | {"systemInstruction": {"parts": [{"text": text}]}} if text else body

    # Tools. Functions are declared in groups, and a group can share its entry with built-in tools.

    def definitions_in(self, entry: Json) -> list[Any] | None:
        if declared := field(entry, "functionDeclarations"):
            return listed(declared)
        return [entry] if entry.keys() & set(_spellings(self.schema_key)) else None

    def tool_entries(self, body: Json) -> list[Any]:
        return [slot.entry for slot in self.tool_slots({"tools": _one_kind_each(body.get("tools"))})]

    def with_tools(self, body: Json, written: list[Json]) -> Json:
        declared = [entry for entry in written if "name" in entry]
        group = [{"functionDeclarations": declared}] if declared else []
        built_in = [entry for entry in written if "name" not in entry]
        return body | {"tools": group + built_in + _one_kind_each(body.get("tools"))}

    def with_own_tools(self, body: Json) -> Json:
        return super().with_own_tools(body | {"tools": _one_kind_each(body["tools"])} if body.get("tools") else body)

    def without_empty_tools(self, body: Json) -> Json:
        tools = _one_kind_each(body.get("tools"))
        body = body | {"tools": tools} if tools else without(body, "tools")
        return body if self.tools(body) else self._with_calling(body, {})

    def tool_slots(self, body: Json) -> Iterator[ToolSlot]:
        entries = listed(body.get("tools"))
        for entry in entries:
            for kind, value in as_object(entry).items():
                if kind in _DECLARATIONS:
                    group = listed(value)
                    yield from (ToolSlot(group, one, one) for one in group if isinstance(one, dict))
                elif value is not None:
                    yield ToolSlot(entries, entry, {"name": kind})

    def read_tool(self, slot: ToolSlot) -> ToolSpec | None:
        tool = super().read_tool(slot) if slot.definition is slot.entry else None
        if tool and slot.definition.get("parameters"):
            return replace(tool, schema=as_json_schema(tool.schema))
        return tool

    def write_tool(self, tool: ToolSpec, changes: Changes) -> Json:
        return self._definition(tool)

    @property
    def schema_fields(self) -> tuple[str, ...]:
        return _spellings("parameters", self.schema_key)

    def schema_of(self, definition: Json) -> Json:
        return as_object(definition.get("parameters") or field(definition, self.schema_key))

    def tool_choice(self, body: Json) -> ToolChoice:
        calling = field(body, "toolConfig", "functionCallingConfig")
        mode, names = as_text(field(calling, "mode")).upper(), as_list(field(calling, "allowedFunctionNames"))
        if mode == "ANY":
            return ToolChoice("required", as_text(names[0]) if len(names) == 1 else None)
        return ToolChoice("none" if mode == "NONE" else "auto")

    def with_tool_choice(self, body: Json, choice: ToolChoice, changes: Changes) -> Json:
        calling: Json = {"auto": {}, "none": {"mode": "NONE"}, "required": {"mode": "ANY"}}[choice.mode]
        return self._with_calling(body, calling | ({"allowedFunctionNames": [choice.name]} if choice.name else {}))

    def _with_calling(self, body: Json, calling: Json) -> Json:
        config = without(as_object(field(body, "toolConfig")), *_spellings("functionCallingConfig"))
        config |= {"functionCallingConfig": calling} if calling else {}
        return without(body, *_spellings("toolConfig")) | ({"toolConfig": config} if config else {})

    # Translation

    def output_schema(self, body: Json) -> Json | None:
        config = field(body, "generationConfig")
        return as_object(field(config, "responseJsonSchema")) or as_json_schema(field(config, "responseSchema")) or None

    def with_output_schema(self, body: Json, schema: Json, changes: Changes) -> Json:
        config = as_object(body.get("generationConfig"))
        return body | {
            "generationConfig": config | {"responseMimeType": "application/json", "responseJsonSchema": schema}
        }

    def untranslated(self, rest: Json, body: Json) -> Json:
        config = as_object(field(rest, "generationConfig"))
        if self.output_schema(body):
            config = without(config, *_spellings("responseMimeType", "responseJsonSchema", "responseSchema"))
        if field(config, "responseModalities") == ["TEXT"]:  # as on every API
            config = without(config, *_spellings("responseModalities"))
        calling = as_object(field(body, "toolConfig", "functionCallingConfig"))
        if calling.get("mode") != "VALIDATED":
            calling = without(calling, "mode")
        if self.tool_choice(body).name:
            calling = without(calling, *_spellings("allowedFunctionNames"))
        nested = {
            "generationConfig": config,
            "toolConfig": without(as_object(field(body, "toolConfig")), *_spellings("functionCallingConfig")),
            "toolConfig.functionCallingConfig": calling,
        }
        inner = {f"{path}.{key}": value for path, settings in nested.items() for key, value in settings.items()}
        return without(rest, *_spellings("generationConfig")) | inner

    # Replies

    def _read_reply(self, body: Json) -> Reply:
        feedback, error = as_object(body.get("promptFeedback")), as_object(body.get("error"))
        blocked = as_text(feedback.get("blockReason"))
        candidate = {} if blocked else body["candidates"][0]
        turn = {"role": "model", "parts": as_list(as_object(candidate.get("content")).get("parts"))}
        message = self._read_message(turn)
        reason = blocked or as_text(candidate.get("finishReason")) or None
        stop = "provider_error" if error else "refused" if blocked else _STOPS.get(reason, "unfinished")
        grounding = as_object(candidate.get("groundingMetadata"))
        usage = read_usage(body, grounding)
        detail = as_text(error.get("message") or feedback.get("blockReasonMessage") or candidate.get("finishMessage"))
        return Reply(
            message,
            echo=[turn] if turn["parts"] else [],
            stop="calls" if stop == "answer" and message.calls else stop,
            finish_reason=reason,
            usage=usage if reason else replace(usage, output=None),  # the model went on after the last count
            id=as_text(body.get("responseId")) or None,
            model=as_text(body.get("modelVersion")).removeprefix("models/") or None,
            citations=_citations(grounding),
            detail=None if stop == "answer" else detail or None,
        )

    def write_stream(self, body: Json) -> str:
        return streams.write_events(streams.gemini_events(body))

    def assemble(self, events: Iterable[Json]) -> Json:
        return streams.gemini(events)

    def write_reply(self, echo: list[Json], reply: Reply) -> Json:
        usual = {"truncated": "MAX_TOKENS", "refused": "SAFETY"}.get(reply.stop, "STOP")
        candidate = {
            "content": {"role": "model", "parts": [part for turn in echo for part in listed(turn.get("parts"))]},
            "finishReason": reply.finish_reason if reply.finish_reason and reply.finish_reason in _STOPS else usual,
        }
        about = {"usageMetadata": write_usage(reply.usage), "modelVersion": reply.model, "responseId": reply.id}
        return {"candidates": [candidate]} | {key: value for key, value in about.items() if value}

    # State that the provider holds

    def hosted_names(self, body: Json) -> list[str]:
        servers = (server for entry in listed(body.get("tools")) for server in listed(field(entry, "mcpServers")))
        return [as_text(field(server, "name")) for server in servers]

    def detach(self, body: Json, live: Collection[str], changes: Changes) -> Json:
        off = [name for name in self.hosted_names(body) if name not in live]
        if not off:
            return body
        for name in off:
            changes.add("dropped_tool", f"the MCP server {name} was left out; --live {name} lets it run")
        tools: list[Json] = []
        for entry in _one_kind_each(body["tools"]):
            servers = listed(field(entry, "mcpServers"))
            if kept := [server for server in servers if field(server, "name") in live]:
                tools.append({"mcpServers": kept})
            elif not servers:
                tools.append(entry)
        return self.without_empty_tools(body | {"tools": tools})

    # What the API rejects

    def unbind_thinking(self, body: Json, headers: dict[str, str], changes: Changes, altered: Altered) -> Json:
        """A signature outlasts an edit, but only the model and the service that made it can read it."""
        if not (altered.model or altered.service):
            return body
        history = self.history(body)
        unsigned = [message for message in map(_without_thinking, history) if message]
        if unsigned == history:
            return body
        changes.add("dropped_thinking", "thoughts and their signatures were left out: only their own model reads them")
        return self.with_history(body, unsigned)

    def own_problems(self, body: Json) -> Iterator[tuple[int, str]]:
        for index, message in enumerate(self.history(body)):
            if not listed(field(message, "parts")):
                yield index, "it is empty"


def _user(parts: list[Json]) -> Json:
    return {"role": "user", "parts": parts}


def _one_kind_each(tools: Any) -> list[Json]:
    """An entry for each group of functions and each built-in tool, so that one can go without the others."""
    return [
        {kind: listed(value) if kind in _DECLARATIONS else value}
        for entry in listed(tools)
        for kind, value in as_object(entry).items()
        if value is not None and (value or kind not in _DECLARATIONS)
    ]


def _without_thinking(message: Any) -> Any:
    parts = list(map(as_object, listed(field(message, "parts"))))
    if not any(part.get("thought") or field(part, "thoughtSignature") for part in parts):
        return message
    unsigned = (without(part, *SIGNATURE_FIELDS) for part in parts if not part.get("thought"))
    kept = [part for part in unsigned if any(part.values())]
    return message | {"parts": kept} if kept else None


def _citations(grounding: Json) -> list[Json]:
    """Each supported passage, with the sources that it names by number."""
    chunks = dict(enumerate(as_list(grounding.get("groundingChunks"))))
    return [
        support | {"groundingChunks": [chunks.get(index) for index in as_list(support.get("groundingChunkIndices"))]}
        for support in map(as_object, as_list(grounding.get("groundingSupports")))
    ]
