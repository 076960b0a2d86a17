"""A model call, from what a platform logged as its input and output, as the attributes of a span."""

from typing import Any, NamedTuple

from ....wire.dialects import DIALECTS, Dialect
from ....wire.jsontext import Json, as_list, as_object, as_text
from ....wire.reply import Usage
from .. import raw_requests
from ..traces.messages import read_message
from ..traces.writing import write_messages
from .messages import genai_messages, is_logged_message, langchain_fields
from .replies import read_reply
from .rows import decoded, first, number, snake_case, without_nulls

# Each setting by the name that spans give it, and the others that it is logged under.
_SETTINGS = {
    "temperature": (),
    "top_p": (),
    "top_k": (),
    "seed": (),
    "frequency_penalty": (),
    "presence_penalty": (),
    "max_tokens": ("max_completion_tokens", "max_output_tokens"),
}
# What shapes a reply. The other arguments of a traced function stay out of a request.
_REQUEST_FIELDS = frozenset(
    "model messages input contents system instructions config tools functions tool_choice function_call "
    "parallel_tool_calls response_format text output_config reasoning reasoning_effort verbosity thinking "
    "previous_response_id stop stop_sequences max_completion_tokens max_output_tokens".split()
).union(_SETTINGS)
_MESSAGE_FIELDS = frozenset(
    "role content name tool_calls tool_call_id function_call refusal reasoning_content audio annotations".split()
)
_CONSTRAINTS = {
    "tool_choice": (str, dict),
    "parallel_tool_calls": bool,
    "response_format": dict,
    "output_config": dict,
    "thinking": dict,
    "reasoning_effort": str,
}
_LANGCHAIN_PROVIDERS = {"openai": DIALECTS["openai"], "azure": DIALECTS["openai"], "anthropic": DIALECTS["anthropic"]}


class LoggedCall(NamedTuple):
    input: Any
    output: Any
    settings: Json
    model: Any = None
    provider: Any = None
    usage: Usage | None = None  # as the platform counted it
    cost: float | None = None


def call_attributes(call: LoggedCall) -> Json:
    given = decoded(call.input)
    reply = read_reply(call.output)
    settings = snake_case(call.settings) | as_object(given)
    model = first(settings, "model", "model_name", "model_id") or call.model
    usage = reply.usage or call.usage or Usage()
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": call.provider,
        "gen_ai.request.model": model or reply.model,
        "gen_ai.response.model": reply.model or call.model,
        "gen_ai.response.id": reply.id,
        "gen_ai.response.finish_reasons": reply.finish_reason and [reply.finish_reason],
        "gen_ai.output.messages": reply.messages or None,
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
        "gen_ai.usage.cost": call.cost or None,  # both platforms write 0 for a model that they have no price for
    }
    if "contents" in as_object(given) and "gemini" not in (as_text(model) or "gemini"):
        attributes["gcp.vertex.agent.llm_request"] = given  # Google ADK logs Gemini's form for every model
    elif request := _wire_request(given, reply.body, model, settings):
        attributes |= {"input.value": request, "output.value": reply.body}
    else:
        attributes |= _request_attributes(given, settings)
        attributes["input.value"] = _constrained_request(attributes, settings, model, call.provider)
    return {key: value for key, value in attributes.items() if value is not None}


def _wire_request(given: Any, response: Any, model: Any, settings: Json) -> Json | None:
    """The request itself, where a wrapper around a provider's SDK logged it."""
    fields, listed = as_object(given), _logged_messages(given)
    if as_object(response).get("object") == "response" or any(map(_is_only_in_responses, listed)):
        if not listed or any(map(langchain_fields, listed)):
            return None
        known = _spelled(DIALECTS["openai-responses"], settings)
        echoed = {key: as_object(response).get(key) for key in ("instructions", "tools")}
        items = [without_nulls(item) for item in listed]
        fields = echoed | known | {key: fields[key] for key in fields.keys() - {"messages"}} | {"input": items}
    elif "contents" not in fields and not ("model" in fields and listed and all(map(_is_wire_message, listed))):
        return None
    request = without_nulls({key: fields[key] for key in sorted(fields.keys() & _REQUEST_FIELDS)})
    request = ({"model": model} if model else {}) | request
    if "messages" not in request:
        return request
    has_schema = any("input_schema" in as_object(tool) for tool in _tools(request))
    return _with_messages(request, list(map(without_nulls, listed)), has_schema or "stop_reason" in as_object(response))


def _constrained_request(attributes: Json, settings: Json, model: Any, provider: Any) -> Json | None:
    """Spans have no attribute for a forced tool, an output schema or thinking, which LangChain logs as it sent them."""
    dialect = _LANGCHAIN_PROVIDERS.get(as_text(provider))
    constraints = {key: settings[key] for key, kinds in _CONSTRAINTS.items() if isinstance(settings.get(key), kinds)}
    if not (dialect and constraints and model and attributes["gen_ai.input.messages"]):
        return None
    tools = attributes["gen_ai.tool.definitions"]
    if "tool_choice" in constraints and not tools:
        return None
    messages = write_messages(dialect, list(map(read_message, attributes["gen_ai.input.messages"])))
    request = {"model": model} | _spelled(dialect, settings) | constraints
    return _with_messages(without_nulls(request | {"tools": tools}), messages, dialect.api == "anthropic")


def _spelled(dialect: Dialect, settings: Json) -> Json:
    given = _numbers(settings) | {"stop": first(settings, "stop", "stop_sequences")}
    return {
        next((field for field in fields if settings.get(field)), fields[0]): given[name]
        for name, fields in dialect.parameters.items()
        if given.get(name) is not None
    }


def _with_messages(request: Json, messages: list[Json], is_anthropic: bool) -> Json:
    if is_anthropic and messages and messages[0]["role"] == "system":  # the platforms list it as a message
        return request | {"system": messages[0].get("content"), "messages": messages[1:]}
    return request | {"messages": messages}


def _is_only_in_responses(item: Any) -> bool:
    return as_object(item).get("type") in ("function_call", "function_call_output", "reasoning")


def _is_wire_message(message: Any) -> bool:
    if not raw_requests.is_message(message) or not message.keys() <= _MESSAGE_FIELDS:
        return False
    return all("function" in as_object(call) for call in as_list(message.get("tool_calls")))


def _logged_messages(given: Any) -> list[Any]:
    """Empty where the input is no conversation, as the arguments of a traced function can be."""
    if isinstance(given, dict) and not is_logged_message(given):
        given = first(given, "messages", "input", "prompts", "prompt")
        given = first(given, "messages") if isinstance(given, dict) and "messages" in given else given
    if isinstance(given, list) and len(given) == 1 and isinstance(given[0], list) and not is_logged_message(given[0]):
        given = given[0]  # LangChain logs a batch of one
    listed = given if isinstance(given, list) else [given] if given else []
    if all(isinstance(item, str) for item in listed):
        return [{"role": "user", "content": text} for text in listed]
    return listed if any(map(is_logged_message, listed)) else []


def _request_attributes(given: Any, settings: Json) -> Json:
    messages, tools = [], _tools(settings)
    for message in _logged_messages(given):
        if _is_tool_definition(message):
            tools.append(message["content"])
        else:
            messages.append(message)
    if system := first(as_object(given), "system", "instructions", "system_prompt"):
        messages.insert(0, {"role": "system", "content": system})
    stop = decoded(first(settings, "stop", "stop_sequences"))
    return {f"gen_ai.request.{name}": value for name, value in _numbers(settings).items()} | {
        "gen_ai.request.stop_sequences": [stop] if isinstance(stop, str) else stop,
        "gen_ai.input.messages": genai_messages(messages) or None,
        "gen_ai.tool.definitions": tools or None,
    }


def _tools(settings: Json) -> list[Any]:
    return [decoded(tool) for tool in as_list(decoded(first(settings, "tools", "functions")))]


def _is_tool_definition(message: Any) -> bool:
    """Langfuse's handler for LangChain lists the tools after the messages, each as a message."""
    fields = as_object(message)
    return fields.keys() == {"role", "content"} and fields["role"] == "tool" and isinstance(fields["content"], dict)


def _numbers(settings: Json) -> Json:
    found = {name: number(first(settings, name, *others)) for name, others in _SETTINGS.items()}
    return {name: int(value) if value.is_integer() else value for name, value in found.items() if value is not None}
