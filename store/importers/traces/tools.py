"""What a tool's span says of its call."""

from typing import Any, NamedTuple

from ....wire.dialects import DIALECTS
from ....wire.jsontext import Json, as_list, as_object, readable
from ....wire.messages import ToolCall, ToolResult
from .attributes import first, first_text, parsed
from .events import CHOICE, is_strands
from .span import Span

ARGUMENTS, RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
_NAMES = ("gen_ai.tool.name", "ai.toolCall.name", "tool.name", "traceloop.entity.name")
_IDS = ("gen_ai.tool.call.id", "ai.toolCall.id", "tool_call.id", "tool.id")
_ARGUMENTS = (ARGUMENTS, "ai.toolCall.args", "gcp.vertex.agent.tool_call_args", "tool_arguments")
_RESULTS = (RESULT, "ai.toolCall.result", "gcp.vertex.agent.tool_response", "tool_response")
_INPUTS = ("input.value", "mlflow.spanInputs", "traceloop.entity.input")
_OUTPUTS = ("output.value", "mlflow.spanOutputs", "traceloop.entity.output")
_SUMMARIES = ("(merged tools)", "(merged)")  # Google ADK adds such a span beside those of parallel calls


class ToolUse(NamedTuple):
    name: str
    call_id: str
    arguments: Any
    result: str | None
    failed: bool

    @classmethod
    def of(cls, span: Span) -> "ToolUse":
        attributes = span.attributes
        arguments, result = first(attributes, *_ARGUMENTS, *_INPUTS), first(attributes, *_RESULTS, *_OUTPUTS)
        if arguments is None and is_strands(attributes):
            arguments, result = _strands_content(span)
        if result == "{}" == attributes.get("gcp.vertex.agent.tool_response"):  # ADK 1 captured no content
            result = None
        return cls(
            name=first_text(attributes, *_NAMES) or span.name.removeprefix("execute_tool "),
            call_id=first_text(attributes, *_IDS),
            arguments=parsed(arguments),
            result=None if result is None else readable(result),
            failed=bool(span.error) or attributes.get("gen_ai.tool.status") == "error",
        )

    def as_attributes(self) -> Json:
        """From which `of` reads the same again."""
        return {
            "gen_ai.tool.name": self.name,
            "gen_ai.tool.call.id": self.call_id,
            ARGUMENTS: self.arguments,
            RESULT: self.result,
            "gen_ai.tool.status": "error" if self.failed else None,
        }

    @property
    def is_summary(self) -> bool:
        return self.name in _SUMMARIES

    def as_call(self, spare_id: str) -> ToolCall:
        return ToolCall.from_text(self.call_id or spare_id, self.name, self.arguments)

    def as_result(self, call: ToolCall) -> ToolResult | None:
        if self.result is None:
            return None
        return ToolResult.of(call.optional_id or call.id, self.result, self.failed or None)


def _strands_content(span: Span) -> tuple[Any, str | None]:
    """Its tools' spans use the events and attributes that are meant for a model's messages."""
    events = dict(span.events)
    arguments = events.get("gen_ai.tool.message", {}).get("content")
    blocks = events.get(CHOICE, {}).get("message")
    for key in ("gen_ai.input.messages", "gen_ai.output.messages"):
        for message in as_list(parsed(span.attributes.get(key))):
            for part in map(as_object, as_list(as_object(message).get("parts"))):
                arguments, blocks = part.get("arguments", arguments), part.get("response", blocks)
    answer = {"role": "user", "content": [{"toolResult": {"toolUseId": "", "content": blocks}}]}
    results = DIALECTS["bedrock"].read_message(answer).results
    return arguments, results[0].text if results and blocks else None
