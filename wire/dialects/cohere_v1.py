"""Cohere's Chat API, version 1: the newest turn stands outside the history, and calls have no ids."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any, ClassVar

from ..changes import Changes
from ..jsontext import Json, as_list, as_object, as_text, canonical, dumps, readable, without
from ..messages import Message, Part, Plan, Role, Text, ToolCall, ToolChoice, ToolResult, ToolSpec
from ..reply import Reply
from . import cohere, streams
from .base import Answer, Dialect, Rewrite, ToolSlot, as_document, from_document
from .spelling import Spelling

_ROLES: dict[str, Role] = {"USER": "user", "CHATBOT": "assistant", "SYSTEM": "system", "TOOL": "tool"}
_PYTHON_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
}
_JSON_TYPES = {python: name for name, python in _PYTHON_TYPES.items()}


class CohereV1(Dialect):
    api = "cohere-v1"
    provider = "cohere"
    path = "/v1/chat"
    history_key = "chat_history"
    telling_fields = ("model", "message", "chat_history", "tool_results")
    text_fields = ("message",)
    schema_key = "parameter_definitions"
    echoed_fields = ("chat_history",)
    parameters: ClassVar = cohere.Cohere.parameters
    other_fields = (
        "citation_quality connectors conversation_id force_single_step max_input_tokens prompt_truncation "
        "raw_prompting response_format safety_mode search_queries_only"
    )
    message_fields = "role message tool_calls tool_results"
    understood_fields = frozenset(
        {"model", "message", "chat_history", "tool_results", "preamble", "tools", "documents"}
    )
    tool_name_pattern = cohere.Cohere.tool_name_pattern
    has_call_ids = False
    has_plan_field = True
    bulky_fields = ("preamble", "documents")
    structure_fields = ("finish_reason",)
    data_fields = ("outputs", "documents")
    distinctness = 5
    tool_marker = "parameter_definitions"

    @property
    def history_fields(self) -> tuple[str, ...]:
        return ("chat_history", "chatHistory", "message")  # the second is the JavaScript SDK's

    def recognises(self, spelling: Spelling) -> bool:
        return bool(spelling.keys & {"message", "tool_results"}) and "content" not in spelling.keys

    def history(self, body: Json) -> list[Any]:
        history = list(super().history(body))
        if body.get("message"):
            history.append({"role": "USER", "message": body["message"]})
        if results := as_list(body.get("tool_results")):
            if not (history and self.read_message(history[-1]).calls):  # single-step use leaves the model's turn out
                calls = [as_object(result).get("call") for result in results]
                history.append({"role": "CHATBOT", "message": "", "tool_calls": calls})
            history.append({"role": "TOOL", "tool_results": results})
        return history

    def with_history(self, body: Json, history: list[Any]) -> Json:
        body = without(body, "chat_history", "tool_results") | {"message": ""}
        role = self.read_message(history[-1]).role if history else None
        if role == "user":
            body["message"] = history[-1]["message"]
        elif role == "tool":
            body["tool_results"] = history[-1]["tool_results"]
        earlier = history[:-1] if role in ("user", "tool") else history
        return body | {"chat_history": earlier} if earlier else body

    def _read_message(self, message: Json) -> Message:
        role = _ROLES[message["role"].upper()]
        if role == "tool":
            return Message(role, tuple(map(_read_result, message.get("tool_results") or ())))
        calls = [_read_call(call) for call in message.get("tool_calls") or ()]
        text = as_text(message.get("message"))
        said: list[Part] = [Plan(text) if calls else Text(text)] if text else []
        return Message(role, (*said, *calls))

    def write_message(self, message: Message) -> list[Json]:
        role = next(name for name, role in _ROLES.items() if role == message.role)
        said = "\n\n".join(part.text for part in message.parts if isinstance(part, Text | Plan) and part.text)
        calls = {"tool_calls": [_write_call(call) for call in message.calls]} if message.calls else {}
        return [{"role": role, "message": said, **calls}]

    def write_answers(self, answers: Sequence[Answer]) -> list[Json]:
        results = [{"call": _write_call(call), "outputs": [as_document(result.text)]} for call, result in answers]
        return [{"role": "TOOL", "tool_results": results}]

    def rewrite_results(self, message: Json, rewrite: Rewrite) -> Json:
        def rewritten(raw: Json) -> Json:
            new = rewrite(old := _read_result(raw))
            return raw if new.content == old.content else raw | {"outputs": [as_document(new.text)]}

        return message | {"tool_results": [rewritten(raw) for raw in message["tool_results"]]}

    def system(self, body: Json) -> str | None:
        return as_text(body.get("preamble")) or None

    def with_system(self, body: Json, text: str) -> Json:
        history = self.history(body)
        if not body.get("preamble") and history and self.read_message(history[0]).role == "system":
            return super().with_system(body, text)
        return body | {"preamble": text} if text else without(body, "preamble")

    def read_tool(self, slot: ToolSlot) -> ToolSpec | None:
        defined = {name: as_object(value) for name, value in self.parameter_slots(slot.definition).items()}
        schema = {
            "type": "object",
            "properties": {name: _read_parameter(parameter) for name, parameter in defined.items()},
            "required": [name for name, parameter in defined.items() if parameter.get("required")],
        }
        return ToolSpec(as_text(slot.definition.get("name")), as_text(slot.definition.get("description")), schema)

    def write_tool(self, tool: ToolSpec, changes: Changes) -> Json:
        required = as_list(tool.schema.get("required"))
        definitions: Json = {}
        for name, schema in as_object(tool.schema.get("properties")).items():
            schema = as_object(schema)
            description = as_text(schema.get("description"))
            kind = _PYTHON_TYPES.get(as_text(schema.get("type")))
            if rest := without(schema, "description", "title", *(["type"] if kind else [])):
                if "$ref" in readable(rest):
                    rest |= {key: tool.schema[key] for key in ("$defs", "definitions") if key in tool.schema}
                changes.add("adapted_schema", f"the schema of {tool.name}.{name} moved into its description")
                description = f"{description} JSON Schema: {readable(rest)}".strip()
            definitions[name] = {"type": kind or _likely_type(schema), "required": name in required}
            if description:
                definitions[name]["description"] = description
        return {"name": tool.name, "description": tool.description, "parameter_definitions": definitions}

    def parameter_slots(self, definition: Json) -> Json:
        return as_object(definition.get("parameter_definitions"))

    def tool_choice(self, body: Json) -> ToolChoice:
        return ToolChoice("auto")

    def with_tool_choice(self, body: Json, choice: ToolChoice, changes: Changes) -> Json:
        if choice.mode != "auto":
            changes.add("dropped_parameter", "`tool_choice` was left out: Cohere v1 has none")
        return body

    def output_schema(self, body: Json) -> Json | None:
        return as_object(body.get("response_format")).get("schema")

    def with_output_schema(self, body: Json, schema: Json, changes: Changes) -> Json:
        return body | {"response_format": {"type": "json_object", "schema": schema}}

    def documents(self, body: Json) -> list[Any]:
        return as_list(body.get("documents"))

    def _read_reply(self, body: Json) -> Reply:
        calls = {"tool_calls": body["tool_calls"]} if body.get("tool_calls") else {}
        turn = {"role": "CHATBOT", "message": body["text"], **calls}
        message = self._read_message(turn)
        reason = as_text(body.get("finish_reason")) or None
        return Reply(
            message,
            echo=[turn] if message.parts else [],
            stop=cohere.read_stop(message, body),
            finish_reason=reason,
            usage=cohere.read_usage(as_object(body.get("meta"))),
            id=as_text(body.get("generation_id")) or None,
            citations=as_list(body.get("citations")),
        )

    def write_stream(self, body: Json) -> str:
        return "".join(f"{dumps(event).decode()}\n" for event in streams.cohere_v1_events(body))

    def assemble(self, events: Iterable[Json]) -> Json:
        return streams.cohere_v1(events)

    def write_reply(self, echo: list[Json], reply: Reply) -> Json:
        return {
            "generation_id": reply.id,
            "text": "".join(as_text(turn.get("message")) for turn in echo),
            "tool_calls": [call for turn in echo for call in as_list(turn.get("tool_calls"))],
            "finish_reason": "MAX_TOKENS" if reply.stop == "truncated" else "COMPLETE",
            "meta": cohere.write_usage(reply.usage),
        }

    def conversation(self, body: Json) -> str | None:
        return as_text(body.get("conversation_id")) or None

    def hosted_names(self, body: Json) -> list[str]:
        return [as_text(as_object(connector).get("id")) for connector in as_list(body.get("connectors"))]

    def detach(self, body: Json, live: Collection[str], changes: Changes) -> Json:
        body = self.drop_fields(body, ["conversation_id"], "a replay keeps no history on the server", changes)
        if all(connector.get("id") in live for connector in as_list(body.get("connectors"))):
            return body
        return self.drop_fields(body, ["connectors"], "--live with each connector's id lets them run", changes)


def _read_call(call: Json) -> ToolCall:
    name, arguments = as_text(call["name"]), call.get("parameters") or {}
    # A result echoes its call, so a digest of the call pairs the two as an id would.
    return ToolCall(f"call_{hashlib.sha256(canonical([name, arguments]).encode()).hexdigest()[:12]}", name, arguments)


def _write_call(call: ToolCall) -> Json:
    return {"name": call.name, "parameters": call.arguments}


def _read_result(result: Json) -> ToolResult:
    return ToolResult(_read_call(result["call"]).id, tuple(Text(from_document(out)) for out in result["outputs"]))


def _read_parameter(parameter: Json) -> Json:
    kind = _JSON_TYPES.get(as_text(parameter.get("type")).partition("[")[0].lower())
    schema: Json = {"type": kind} if kind else {}
    if kind == "array":
        schema["items"] = {}
    return schema | {"description": parameter["description"]} if parameter.get("description") else schema


def _likely_type(schema: Json) -> str:
    """One Python type for a schema that allows several, such as an optional value's."""
    options = as_list(schema.get("type")) + [
        as_object(option).get("type") for option in as_list(schema.get("anyOf") or schema.get("oneOf"))
    ]
    fallback = "dict" if "$ref" in readable(schema) else "str"
    return next((_PYTHON_TYPES[kind] for kind in map(as_text, options) if kind in _PYTHON_TYPES), fallback)
