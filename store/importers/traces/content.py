"""Where each instrumentation keeps a model call's messages."""

from collections.abc import Iterator
from typing import Any

from ....wire.dialects import Dialect
from ....wire.jsontext import Json, as_list, as_object, as_text
from ....wire.messages import Message, Text, ToolCall
from .. import raw_requests
from . import events
from .attributes import first, parsed, unflattened
from .messages import read_message
from .settings import Settings
from .span import Span

_BODIES = (
    ("input.value", "output.value"),
    ("mlflow.spanInputs", "mlflow.spanOutputs"),
    ("request_data", "response_data"),
)
_ADK_REQUEST = "gcp.vertex.agent.llm_request"
# Attributes that hold JSON with a history in it, which every later call repeats.
HISTORIES = frozenset({"gen_ai.input.messages", "ai.prompt.messages", _ADK_REQUEST, *(sent for sent, _ in _BODIES)})
_EMPTY = (0, "", "{}", "[]", None)


class Content:
    """What the layers of one call say together. Where they differ the outermost counts, which tends to say most."""

    def __init__(self, layers: list[Span], agent: Json) -> None:
        """`agent` holds the attributes that only the span of the call's agent has."""
        self._layers, self._agent = layers, agent
        self.attributes: Json = {}
        for span in reversed(layers):
            said = {key: value for _, fields in span.events for key, value in fields.items()} | span.attributes
            inner = {key: self.attributes[key] for key in self.attributes.keys() & said.keys() if said[key] in _EMPTY}
            self.attributes |= said | inner
        self._has_converse_blocks = any(events.is_strands(span.attributes) for span in layers)
        self._adk_request = as_object(parsed(self.attributes.get(_ADK_REQUEST)))

    def bodies(self) -> tuple[Json | None, Any]:
        """The request and the response, where the instrumentation kept them as the API spells them."""
        for request_key, response_key in _BODIES:
            if _is_wire_request(request := parsed(self.attributes.get(request_key))):
                return request, parsed(self.attributes.get(response_key))
        return None, None

    def read(self, message: Json) -> Message:
        return read_message(message, has_converse_blocks=self._has_converse_blocks)

    def sent_messages(self, before: list[Json]) -> list[Json]:
        """`before` is what the run's previous call sent."""
        return next(filter(None, self._sent_in_each_form(before)), [])

    def _sent_in_each_form(self, before: list[Json]) -> Iterator[list[Any]]:
        yield as_list(parsed(self.attributes.get("gen_ai.input.messages")))
        yield as_list(parsed(self.attributes.get("ai.prompt.messages")))
        yield self._flat_messages("llm.input_messages")
        yield self._flat_messages("gen_ai.prompt")
        yield from (events.sent_messages(span, before) for span in self._layers)
        yield as_list(self._adk_request.get("contents"))
        yield _chat_messages(parsed(self.attributes.get("input.value")))

    def reply(self, response: Any) -> Message | None:
        """`response` is a body that the API's dialect could not read."""
        if found := next(filter(None, self._reply_in_each_form(response)), None):
            return Message("assistant", self.read(found[0]).parts)
        # Runback's default spans
        plan = as_text(self.attributes.get("runback.plan"))
        listed = map(as_object, as_list(parsed(self.attributes.get("runback.tool_calls"))))
        calls = [ToolCall(f"call_{n}", as_text(c.get("name")), c.get("arguments", {})) for n, c in enumerate(listed)]
        parts = (Text(plan), *calls) if plan else tuple(calls)
        return Message("assistant", parts) if parts else None

    def _reply_in_each_form(self, response: Any) -> Iterator[list[Any]]:
        yield as_list(parsed(self.attributes.get("gen_ai.output.messages")))
        yield self._vercel_reply()
        yield self._flat_messages("llm.output_messages")
        yield self._flat_messages("gen_ai.completion")
        yield _chat_messages(as_object(response).get("message"))
        yield list(filter(None, map(events.reply_message, self._layers)))
        yield _chat_messages(as_object(parsed(self.attributes.get("gcp.vertex.agent.llm_response"))).get("content"))
        yield _chat_messages(parsed(self.attributes.get("output.value")))

    def _vercel_reply(self) -> list[Json]:
        texts = {
            "reasoning": self.attributes.get("ai.response.reasoning"),
            "text": first(self.attributes, "ai.response.text", "ai.response.object"),
        }
        parts = [{"type": kind, "text": text} for kind, text in texts.items() if text]
        calls = as_list(parsed(self.attributes.get("ai.response.toolCalls")))
        parts += (call | {"type": "tool-call"} for call in calls)
        return [{"role": "assistant", "content": parts}] if parts else []

    def _flat_messages(self, prefix: str) -> list[Json]:
        return [as_object(entry.get("message")) or entry for entry in unflattened(self.attributes, prefix)]

    def settings(self, dialect: Dialect, model: str | None) -> Settings:
        return Settings.of(dialect, model, self.attributes, as_object(self._adk_request.get("config")), self._agent)


def _chat_messages(value: Any) -> list[Json]:
    listed = value if isinstance(value, list) else [value]
    return listed if all(as_object(one).keys() & {"role", "tool_calls", "parts"} for one in listed) else []


def _is_wire_request(value: Any) -> bool:
    """A framework's span has inputs too, but in the framework's own form."""
    if not raw_requests.is_request(value):
        return False
    if listed := as_list(value.get("messages") or value.get("input")):
        return all(map(raw_requests.is_message, listed))
    return "model" in value or "contents" in value  # Gemini's model is in the URL
