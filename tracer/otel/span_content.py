"""What a run's spans may say of its transcript, and that much of it, masked."""

from typing import Any

from ...wire.jsontext import Json, as_object, dumps
from ...wire.messages import Media, Message, Part, Plan, Text, Thinking, ToolCall, ToolResult
from ..masking.people import People
from ..masking.redactor import Redactor
from ..outgoing import Outgoing
from ..settings import Redact, SpanContent

_REMEMBERED_CALLS = 1024


class Content:
    """Each method gives the attributes that the level allows."""

    def __init__(self, level: SpanContent, custom: Redact | None, people: People | None = None) -> None:
        self._level, self.has_values = level, level in ("steps", "full")
        self._secrets, self.people = Redactor(custom), people or People()
        self._tools: dict[str, str] = {}  # by call id, since a tool's name says what its result describes

    def text(self, text: str) -> str:
        return self.people.mask_text(self._secrets.text(text)).encode("utf-8", "replace").decode()

    def of_request(self, request: Outgoing, *, is_first: bool) -> Json:
        """For a level that has values. Also learns who the run is about, whether or not that is exported."""
        dialect = request.dialect
        body = request.whole() if is_first else {}
        added = list(map(dialect.read_message, dialect.history(body))) if is_first else request.since_reply
        system = dialect.system(body)
        for message in added:
            self._see(message)
        if system:
            self.people.see_prose(system)
        if self._level != "full":
            return {}

        attributes = {"gen_ai.input.messages": self._messages(added)}
        if system:
            attributes["gen_ai.system_instructions"] = _json([self._part(Text(system))])
        if tools := dialect.tools(body):
            defined = [
                {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.schema}
                for tool in tools
            ]
            attributes["gen_ai.tool.definitions"] = _json(self._secrets.value(defined))
        return attributes

    def of_reply(self, message: Message) -> Json:
        attributes: Json = {}
        if self.has_values:
            self._see(message)  # first, since a plan mentions the values of its calls
            if plan := message.plan:
                attributes["runback.plan"] = self.text(plan)
        if calls := message.calls:
            attributes["runback.tool_calls"] = _json([self._call(call) for call in calls])
        if self._level == "full":
            attributes["gen_ai.output.messages"] = self._messages([message])
        return attributes

    def of_call(self, call: ToolCall) -> Json:
        return {"gen_ai.tool.call.arguments": _json(self._arguments(call))} if self.has_values else {}

    def of_result(self, tool: str, text: str) -> Json:
        return {"gen_ai.tool.call.result": self._result(tool, text)} if self._level == "full" else {}

    def _see(self, message: Message) -> None:
        for part in message.parts:
            if isinstance(part, ToolCall):
                if len(self._tools) > _REMEMBERED_CALLS:
                    self._tools.clear()
                self._tools[part.id] = part.name
                self.people.see_data(part.arguments, part.name)
            elif isinstance(part, ToolResult):
                self.people.see_result(part.text, self._tools.get(part.call_id, ""))
            elif isinstance(part, Text) and message.role != "assistant":
                self.people.see_prose(part.text)

    def _call(self, call: ToolCall) -> Json:
        if self.has_values:
            return {"name": call.name, "arguments": self._arguments(call)}
        if self._level == "names":
            # A key that is no identifier is a value: the model may key an object by an address or a name.
            names = [name for name in as_object(call.arguments) if name.replace("-", "_").isidentifier()]
            return {"name": call.name, "argument_names": names}
        return {"name": call.name}

    def _arguments(self, call: ToolCall) -> Any:
        return self.people.mask_data(self._secrets.data(call.arguments), call.name)

    def _result(self, tool: str, text: str) -> str:
        return self.people.mask_result(self._secrets.text(text), tool).encode("utf-8", "replace").decode()

    def _messages(self, messages: list[Message]) -> str:
        return _json([{"role": message.role, "parts": list(map(self._part, message.parts))} for message in messages])

    def _part(self, part: Part) -> Json:
        match part:
            case Text():
                return {"type": "text", "content": self.text(part.text)}
            case Plan() | Thinking():
                return {"type": "reasoning", "content": self.text(part.text)}
            case ToolCall():
                return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": self._arguments(part)}
            case ToolResult():
                response = self._result(self._tools.get(part.call_id, ""), part.text)
                return {"type": "tool_call_response", "id": part.call_id, "response": response}
            case Media(url=str(url)):
                return {"type": "uri", "modality": part.kind, "uri": self.text(url)}
        return {"type": part.kind}


def _json(value: Any) -> str:
    return dumps(value).decode()
