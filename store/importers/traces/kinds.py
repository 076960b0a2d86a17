"""Whether a span is a model's call, a tool's or an agent's, in each instrumentation's words."""

from typing import Literal

from ....wire.jsontext import Json
from .. import raw_requests
from .attributes import first_text, parsed

Kind = Literal["model", "tool", "agent", "other"]

# The first attribute with a known value decides.
_KINDS: dict[str, dict[str, Kind]] = {
    "ai.operationId": {  # the Vercel AI SDK, whose outer spans repeat the usage of the calls inside them
        "ai.generateText.doGenerate": "model",
        "ai.generateObject.doGenerate": "model",
        "ai.streamText.doStream": "model",
        "ai.streamObject.doStream": "model",
        "ai.toolCall": "tool",
        "ai.generateText": "agent",
        "ai.generateObject": "agent",
        "ai.streamText": "agent",
        "ai.streamObject": "agent",
    },
    "gen_ai.operation.name": {
        "chat": "model",
        "text_completion": "model",
        "generate_content": "model",
        "execute_tool": "tool",
        "invoke_agent": "agent",
    },
    "openinference.span.kind": {"LLM": "model", "TOOL": "tool", "AGENT": "agent"},
    "mlflow.spanType": {"CHAT_MODEL": "model", "LLM": "model", "TOOL": "tool", "AGENT": "agent"},
    "llm.request.type": {"chat": "model", "completion": "model"},
    "traceloop.span.kind": {"tool": "tool", "agent": "agent"},
}
KIND_ATTRIBUTES = tuple(_KINDS)


def kind_of(attributes: Json) -> Kind:
    for key, kinds in _KINDS.items():
        if key in attributes and (kind := kinds.get(first_text(attributes, key))):
            return kind
    if "gcp.vertex.agent.llm_request" in attributes and "gen_ai.request.model" in attributes:  # Google ADK 1
        return "model"
    if "request_data" in attributes and raw_requests.is_request(parsed(attributes["request_data"])):  # early Logfire
        return "model"
    return "tool" if "gen_ai.tool.call.id" in attributes else "other"  # Pydantic AI once named no operation
