"""Spans, named and attributed as the OpenTelemetry GenAI conventions say."""

import os
import time
from functools import cache, lru_cache

from msgspec import Struct
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, TracerProvider

from ...wire.jsontext import Json
from ...wire.messages import ToolCall, ToolResult
from ...wire.paths import value_at
from ...wire.reply import Reply
from ..endpoints import Endpoint
from ..never_raise import harmless, report_once
from ..outgoing import Outgoing
from .span_content import Content

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_REQUEST_PARAMETERS = ("max_tokens", "temperature", "top_p", "top_k", "seed")
_USAGE_ATTRIBUTES = {
    "input": "gen_ai.usage.input_tokens",
    "output": "gen_ai.usage.output_tokens",
    "cache_read": "gen_ai.usage.cache_read.input_tokens",
    "cache_write": "gen_ai.usage.cache_write.input_tokens",
    "reasoning": "gen_ai.usage.reasoning.output_tokens",
}


@harmless
def find_tracer() -> Tracer | None:
    """The application's tracer; with none, a private one if an OTLP endpoint is set."""
    provider = trace.get_tracer_provider()
    if not isinstance(provider, trace.ProxyTracerProvider):
        return _tracer_of(provider)
    if any(map(os.environ.get, _ENDPOINT_VARIABLES)) and os.environ.get("OTEL_TRACES_EXPORTER") != "none":
        return _private_tracer()
    return None


@lru_cache(maxsize=4)
def _tracer_of(provider: TracerProvider) -> Tracer:
    return provider.get_tracer("runback")


@cache
def _private_tracer() -> Tracer | None:
    from importlib.metadata import entry_points

    try:
        from opentelemetry.sdk.trace import TracerProvider as SdkProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ModuleNotFoundError:
        report_once("otlp", "no spans are exported without OpenTelemetry's SDK. Install runback-tracer[otlp].")
        return None

    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    transport = "grpc" if protocol == "grpc" else "http"
    for exporter in entry_points(group="opentelemetry_traces_exporter", name=f"otlp_proto_{transport}"):
        provider = SdkProvider()
        provider.add_span_processor(BatchSpanProcessor(exporter.load()()))
        return _tracer_of(provider)
    report_once("otlp", f"no spans are exported without the package opentelemetry-exporter-otlp-proto-{transport}.")
    return None


class _Chat(Struct, frozen=True):
    """The name and attributes of a chat's span, and what they were read from. Most of a run's steps share these."""

    endpoint: Endpoint
    fields: Json
    name: str
    attributes: Json


class RunSpans:
    """One run's spans. Each method is harmless, so that a broken exporter never costs the store a record."""

    def __init__(self, tracer: Tracer, run_id: str, conversation: str | None, content: Content) -> None:
        self._tracer, self.content = tracer, content
        self._identity: Json = {"runback.run_id": run_id}
        self._conversation = {"gen_ai.conversation.id": content.text(conversation)} if conversation else {}
        self._parent: Context | None = None
        self._last_chat: _Chat | None = None
        self.root: Span | None = None

    @harmless
    def start_run(self, name: str | None, replay_of: str | None) -> None:
        attributes = {"gen_ai.operation.name": "invoke_agent", **self._identity, **self._conversation}
        attributes |= {"gen_ai.agent.name": (name := self.content.text(name))} if name else {}
        attributes |= {"runback.replay_of": replay_of} if replay_of else {}
        self.root = self._tracer.start_span(f"invoke_agent {name or ''}".strip(), attributes=attributes)
        self._parent = trace.set_span_in_context(self.root)

    @harmless
    def end_run(self, failure: str | None) -> None:
        if self.root:
            _end(self.root, failure)

    @harmless
    def start_chat(self, step: int, request: Outgoing) -> Span:
        """Never made current: a stream can end in another task than the one that began it."""
        chat = self._last_chat
        if chat is None or chat.fields is not request.fields or chat.endpoint is not request.endpoint:
            chat = self._last_chat = self._chat(request)
        attributes = {**chat.attributes, "runback.step": step}
        return self._tracer.start_span(chat.name, self._parent, SpanKind.CLIENT, attributes)

    def _chat(self, request: Outgoing) -> _Chat:
        endpoint, model = request.endpoint, request.model
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": endpoint.provider,
            "gen_ai.request.model": model,
            "server.address": endpoint.host,
            "server.port": endpoint.port,
            **self._identity,
            **self._conversation,
        }
        for parameter in _REQUEST_PARAMETERS:
            for field in endpoint.dialect.parameters.get(parameter, ()):
                if isinstance(value := value_at(request.fields, field), (int, float)):
                    attributes[f"gen_ai.request.{parameter}"] = value
        return _Chat(endpoint, request.fields, f"chat {model}".strip(), attributes)

    @harmless
    def add_request(self, span: Span, request: Outgoing, *, is_first: bool) -> None:
        if span.is_recording() and (attributes := self.content.of_request(request, is_first=is_first)):
            span.set_attributes(attributes)

    @harmless
    def end_chat(self, span: Span, reply: Reply | None, error: str | None, end_time: int | None = None) -> None:
        try:
            if reply and span.is_recording():
                span.set_attributes(self._reply_attributes(reply))
        finally:
            _end(span, error, end_time)

    def _reply_attributes(self, reply: Reply) -> Json:
        attributes = self.content.of_reply(reply.message)
        for field, name in _USAGE_ATTRIBUTES.items():
            if (count := getattr(reply.usage, field)) is not None:
                attributes[name] = count
        if reply.usage.context not in (None, reply.usage.input):
            attributes["runback.context_tokens"] = reply.usage.context
        if reply.id:
            attributes["gen_ai.response.id"] = reply.id
        if reply.model:
            attributes["gen_ai.response.model"] = reply.model
        if reply.finish_reason:
            attributes["gen_ai.response.finish_reasons"] = [reply.finish_reason]
        if reply.stop == "left":
            attributes["runback.incomplete"] = True
        return attributes

    @harmless
    def start_tool(self, step: int, call: ToolCall) -> Span:
        attributes = _tool_attributes(call) | {"runback.step": step} | self._identity | self.content.of_call(call)
        return self._tracer.start_span(f"execute_tool {call.name}", self._parent, attributes=attributes)

    @harmless
    def add_untimed_tool(self, call: ToolCall, result: ToolResult) -> None:
        """A call that is known only by its result. Its span has no length."""
        now, attributes = time.time_ns(), _tool_attributes(call)
        if self.content.has_values:
            attributes |= self.content.of_result(call.name, result.text)
        span = self._tracer.start_span(f"execute_tool {call.name}", self._parent, attributes=attributes, start_time=now)
        _end(span, "tool_error" if result.is_error else None, now)

    @harmless
    def end_tool(self, span: Span, call: ToolCall, result: str | None, error: str | None) -> None:
        try:
            if result is not None:
                span.set_attributes(self.content.of_result(call.name, result))
        finally:
            _end(span, error)


def _tool_attributes(call: ToolCall) -> Json:
    call_id = call.optional_id or call.id
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call_id}


def _end(span: Span, error: str | None, end_time: int | None = None) -> None:
    if error:  # only its kind: an error's message can quote the transcript
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end(end_time)
