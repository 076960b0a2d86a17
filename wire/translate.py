"""A request rewritten for another API, with every loss listed."""

import base64
import hashlib
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from .changes import Changes
from .dialects import Dialect
from .dialects.base import Answer
from .jsontext import Json, as_list, as_object, readable, without
from .messages import (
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
    describe,
    pair,
)
from .paths import value_at, with_value, without_path

_COMBINATORS = ("oneOf", "anyOf", "allOf")


class Translator:
    """Translates the requests of one run. A tool keeps one new name throughout, so that it can be mapped back."""

    def __init__(self, source: Dialect, target: Dialect, changes: Changes) -> None:
        self.source, self.target, self.changes = source, target, changes
        self._names: dict[str, str] = {}

    @property
    def renamed(self) -> dict[str, str]:
        """New name -> old name."""
        return {new: old for old, new in self._names.items() if new != old}

    def request(self, body: Json, model: str | None) -> Json:
        """`body` must pair its calls and results; see `rules.pairing_faults`."""
        source, target = self.source, self.target
        messages = [source.read_message(raw) for raw in source.history(body)]
        tools = self._tools(body)
        used = [tool.name for tool in tools] + [call.name for message in messages for call in message.calls]
        for name in sorted(used, key=lambda name: not re.fullmatch(target.tool_name_pattern, name)):
            self._name(name)  # names that already fit go first, so that they are never the ones to change

        opening = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
        if messages and opening == len(messages):
            self.changes.add("moved_content", "the system prompt became the user's message, since there was no other")
            messages[-1], opening = Message("user", messages[-1].parts), opening - 1
        prompt = [source.system(body), *(message.text for message in messages[:opening]), self._documents(body)]
        written: Json = {"model": model} if model else {}
        written = target.with_history(written, self.history(messages[opening:]))
        written = target.with_system(written, "\n\n".join(filter(None, prompt)))
        if tools:
            renamed = (replace(tool, name=self._name(tool.name)) for tool in tools)
            written = target.with_tools(written, [target.write_tool(tool, self.changes) for tool in renamed])
            choice = source.tool_choice(body)
            named = self._name(choice.name) if choice.name and choice.name in [tool.name for tool in tools] else None
            written = target.with_tool_choice(written, ToolChoice(choice.mode, named), self.changes)
        if schema := source.output_schema(body):
            written = target.with_output_schema(written, schema, self.changes)
        return self._with_parameters(written, body)

    def history(self, messages: list[Message]) -> list[Json]:
        written: list[Json] = []
        taken: set[str] = set()
        ids = (call.optional_id or call.id for message in messages for call in message.calls)
        fitting = set(filter(self._fits, ids))
        calls: list[tuple[ToolCall, ToolCall]] = []
        for from_model, group in groupby(messages, key=lambda message: message.role == "assistant"):
            if from_model:
                turn = Message.joined(group)
                calls = [(call, self._call(call, taken, fitting)) for call in turn.calls]
                if parts := [*self._said(turn), *(new for _, new in calls)]:
                    written += self.target.write_message(Message("assistant", tuple(parts)))
                else:
                    self.changes.add("dropped_content", "an assistant turn with nothing to send was left out")
            else:
                written += self._responses(list(group), calls)
        return written

    def answers(self, answers: list[Answer]) -> list[Json]:
        """Results from the source, as answers to calls that are already the target's."""
        moved: list[Content] = []
        fitted = [(call, self._result(result, call, moved)) for call, result in answers]
        written = self.target.write_answers(fitted) if fitted else []
        return written + self.target.write_message(Message("user", tuple(moved))) if moved else written

    def _said(self, turn: Message) -> Iterator[Part]:
        for part in turn.parts:
            if isinstance(part, Thinking):
                self.changes.add("dropped_thinking", "recorded thinking was left out: it is bound to its own request")
            elif isinstance(part, Opaque | Media):
                self._note_dropped(part)
        plans = [part.text for part in turn.parts if isinstance(part, Plan)]
        if text := "\n\n".join(text for text in (*plans, turn.text) if text.strip()):
            if turn.calls and self.source.has_plan_field != self.target.has_plan_field:
                moved = "the plan became text beside the calls" if plans else "text beside calls became the plan"
                self.changes.add("moved_content", moved)
            yield Text(text)

    def _responses(self, messages: list[Message], calls: list[tuple[ToolCall, ToolCall]]) -> list[Json]:
        """What stands between two assistant turns: the results first, as every API wants, then the rest."""
        given = [result for message in messages for result in message.results]
        results = pair([old for old, _ in calls], given)
        if len(given) > sum(result is not None for result in results):
            self.changes.add("dropped_content", "a result was left out with the built-in or unfinished call it is for")
        written = self.answers([(new, result) for (_, new), result in zip(calls, results, strict=True) if result])
        for message in messages:
            parts = [part for part in message.parts if isinstance(part, Text | Media | Opaque)]
            content = [fitted for part in parts if (fitted := self._content(part))]
            role = "system" if message.role == "system" else "user"
            if role == "system" and content and not self.target.takes_later_system:
                self.changes.add("moved_content", "a system message in mid-conversation became a user message")
                role = "user"
            if not content and role == "user" and message.role == "user" and not message.results:
                self.changes.add("adapted_content", 'an empty user message became "(empty)"')
                content = [Text("(empty)")]
            if content:
                written += self.target.write_message(Message(role, tuple(content)))
        return written

    def _result(self, result: ToolResult, call: ToolCall, moved: list[Content]) -> ToolResult:
        content: list[Content] = []
        for part in result.content:
            if isinstance(part, Media) and not self.target.accepts(part, in_result=True) and self.target.accepts(part):
                self.changes.add("moved_content", f"a tool result's {part.kind} moved to a user message after it")
                moved += (Text(f"The {part.kind} that {call.name} returned:"), part)
                content.append(Text(f"[{part.kind}: see the next message]"))
            elif fitted := part if isinstance(part, Text) else self._content(part, in_result=True):
                content.append(fitted)
        structured = result.structured if self.target is self.source else None
        new = ToolResult(call.id, tuple(content), result.flagged, structured=structured)
        if result.flagged and not self.target.has_error_flag and not new.reads_as_error:
            self.changes.add("adapted_content", f'{self.target.api} has no error flag: failed results start "Error:"')
            media = tuple(part for part in content if not isinstance(part, Text))
            said = "\n".join(part.text for part in content if isinstance(part, Text))
            return ToolResult(call.id, (Text(f"Error: {said}"), *media), True)
        return new

    def _content(self, part: Content, *, in_result: bool = False) -> Content | None:
        if isinstance(part, Text):
            return part if part.text.strip() else None
        if isinstance(part, Media):
            if self.target.accepts(part, in_result=in_result):
                return part
            text = part.text
            if part.data and (part.media_type or "").startswith("text/"):
                text = base64.b64decode(part.data + "==").decode("utf-8", "replace")
            if text:
                self.changes.add("adapted_content", "a text document became plain text")
                return Text(f"{part.name}\n\n{text}" if part.name else text)
        self._note_dropped(part)
        return Text(describe(part)) if isinstance(part, Media) else None

    def _note_dropped(self, part: Media | Opaque) -> None:
        what = f"{part.kind} ({part.media_type or 'by reference'})" if isinstance(part, Media) else f"`{part.kind}`"
        self.changes.add("dropped_content", f"{what} content was left out: {self.target.api} cannot take it there")

    def _call(self, call: ToolCall, taken: set[str], fitting: set[str]) -> ToolCall:
        old_id = new_id = call.optional_id or call.id
        if not self._fits(new_id) or new_id in taken:
            stem = re.sub(r"[^a-zA-Z0-9_-]", "_", old_id)[:30] or "call"
            options = (f"{stem}_{_digest(f'{old_id} {len(taken)} {attempt}')}" for attempt in range(len(fitting) + 2))
            new_id = next(option for option in options if option not in taken and option not in fitting)
            if self.target.has_call_ids and call.stated_id is not None:
                why = "was used twice" if old_id in taken else f"does not suit {self.target.api}"
                self.changes.add("rewritten_id", f"the call id {old_id!r} {why}, and became {new_id}")
        taken.add(new_id)
        arguments = call.arguments
        if not isinstance(arguments, dict):
            self.changes.add(
                "adapted_content", f'arguments of {call.name} that are not a JSON object went under "input"'
            )
            arguments = {"input": arguments}
        return ToolCall(new_id, self._name(call.name), arguments)

    def _fits(self, call_id: str) -> bool:
        return bool(re.fullmatch(self.target.call_id_pattern, call_id))

    def _name(self, name: str) -> str:
        if name not in self._names:
            pattern = self.target.tool_name_pattern
            plain = re.sub(r"^(?=\d)|[^a-zA-Z0-9_]", "_", name)
            options = (name, plain, f"{plain[:55]}_{_digest(name)}")
            new = next(o for o in options if re.fullmatch(pattern, o) and o not in self._names.values())
            self._names[name] = new
            if new != name:
                self.changes.add("renamed_tool", f"the tool {name} became {new}, a name that {self.target.api} takes")
        return self._names[name]

    def _tools(self, body: Json) -> list[ToolSpec]:
        tools: dict[str, ToolSpec] = {}
        for slot in self.source.tool_slots(body):
            if (tool := self.source.read_tool(slot)) is None:
                name = slot.definition.get("name") or slot.entry.get("type")
                self.changes.add("dropped_tool", f"{name} was left out: it is built into {self.source.api}")
                continue
            known = ("type", "name", "description", *self.source.schema_fields)
            for option in (key for key, value in without(slot.definition, *known).items() if value):
                self.changes.add("dropped_parameter", f"the tool option `{option}` was left out")
            tools.setdefault(tool.name, replace(tool, schema=self._schema(tool)))
        return list(tools.values())

    def _schema(self, tool: ToolSpec) -> Json:
        """Every API wants a plain object at the top."""
        schema = tool.schema
        options = [as_object(option) for key in _COMBINATORS for option in as_list(schema.get(key))]
        if options:
            self.changes.add("adapted_schema", f"the alternatives at the top of {tool.name}'s schema were merged")
            properties = {
                name: value for part in (*options, schema) for name, value in as_object(part.get("properties")).items()
            }
            musts = (as_list(as_object(part).get("required")) for part in (schema, *as_list(schema.get("allOf"))))
            required = list(dict.fromkeys(name for names in musts for name in names))
            schema = without(schema, *_COMBINATORS) | {"properties": properties, "required": required}
        return schema if "type" in schema and "properties" in schema else {"type": "object", "properties": {}} | schema

    def _documents(self, body: Json) -> str | None:
        if not (documents := self.source.documents(body)):
            return None
        self.changes.add("moved_content", "`documents` moved into the system prompt")
        return "Documents:\n" + "\n".join(map(readable, documents))

    def _with_parameters(self, written: Json, body: Json) -> Json:
        source, target = self.source, self.target
        rest = without(source.unstreamed(body), *source.understood_fields)
        for old_path, new_path in self._carried_paths():
            value = value_at(rest, old_path)
            rest = without_path(rest, old_path)
            if not _is_set(value) or (new_path == "parallel_tool_calls" and not target.tool_entries(written)):
                continue
            if old_path == "stop" and isinstance(value, str):
                value = [value]
            written = with_value(written, new_path, value)
        for field, value in source.untranslated(rest, body).items():
            if source.output_schema({field: value}):
                self.changes.add("adapted_parameter", f"only the schema of `{field}` was carried over")
            elif _is_set(value):
                what = f"`{field}`" if value == body.get(field, value) else f"the rest of `{field}`"
                self.changes.add("dropped_parameter", f"{what} was left out: {target.api} has no such parameter")
        if source.forbids_parallel_calls(body):
            written = self._one_call_at_a_time(written)
        if target.keeps_requests and not source.keeps_requests and "store" not in written:
            self.changes.add("added_parameter", f"`store` was set to false, or {target.api} would keep the transcript")
            written = written | {"store": False}
        if f'"{source.cache_marker}"' in readable(without(body, source.cache_marker)):
            self.changes.add("dropped_parameter", f"`{source.cache_marker}` marks were left out: {target.api} has none")
        return written

    def _carried_paths(self) -> Iterator[tuple[str, str]]:
        """Where each setting that both APIs have stands in the source, and in the target."""
        source, target = self.source, self.target
        for name, fields in source.parameters.items():
            if name in target.parameters:
                yield from ((field, target.parameters[name][0]) for field in fields)
        for name, path in source.options.items():
            if name in target.options:
                yield path, target.options[name]

    def _one_call_at_a_time(self, written: Json) -> Json:
        if "parallel_tool_calls" in self.target.parameters and self.target.tool_entries(written):
            return written | {"parallel_tool_calls": False}
        detail = f"`disable_parallel_tool_use` was left out: {self.target.api} has no such parameter"
        self.changes.add("dropped_parameter", detail)
        return written


def complete(dialect: Dialect, body: Json, changes: Changes) -> Json:
    """The request with what its API requires and that a translated or imported one can lack."""
    missing = {field: value for field, value in dialect.required_defaults.items() if body.get(field) is None}
    for field, value in missing.items():
        changes.add("added_parameter", f"`{field}` was set to {value}: {dialect.api} requires it")
    history = dialect.history(body)
    if dialect.opens_with_user and history and dialect.read_message(history[0]).role == "assistant":
        changes.add("adapted_content", f'the user message "(start)" was added: {dialect.api} wants the user to open')
        body = dialect.with_history(body, dialect.write_text("(start)") + history)
    return dialect.repair(body | missing, changes)


def _is_set(value: Any) -> bool:
    return value is not None and value != [] and value != {}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:8]
