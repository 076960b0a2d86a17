"""What a platform logged as a model's output: a provider's response, LangChain's generations, a message or text."""

from typing import Any, NamedTuple

from ....wire.jsontext import Json, as_list, as_object, as_text, readable
from ....wire.reply import Usage
from .messages import genai_messages, is_logged_message, is_responses_item, langchain_fields
from .rows import count, decoded, decoded_object, first, snake_case, without_nulls


class LoggedReply(NamedTuple):
    messages: list[Json]
    body: Json | None = None  # where it is the provider's own
    usage: Usage | None = None
    model: str | None = None
    id: str | None = None
    finish_reason: str | None = None
    provider: str | None = None


def read_reply(logged: Any) -> LoggedReply:
    output = decoded(logged)
    while isinstance(output, dict) and output.keys() in ({"output"}, {"outputs"}) and isinstance(logged, dict):
        output = logged = next(iter(output.values()))  # how LangSmith keeps a value that is not an object
    if logged in (None, "", {}, []):
        return LoggedReply([])
    if is_responses_item(output):
        output = [output]
    if as_list(output) and all(map(is_responses_item, output)):
        output = {"object": "response", "status": "completed", "output": list(map(without_nulls, output))}

    whole = as_object(output)
    choice = as_object(_first_of(first(whole, "generations", "choices", "candidates")))
    said = _said(output, choice)
    if not said:  # text, or a structured answer
        text = logged if isinstance(logged, str) and not logged.startswith('"') else readable(output)
        return LoggedReply([{"role": "assistant", "parts": [{"type": "text", "content": text}]}])
    parts = [part for message in genai_messages(said, "assistant") for part in message["parts"]]
    about = whole | as_object(whole.get("llm_output")) | choice | as_object(choice.get("generation_info"))
    reply = _read_metadata(about | _metadata_of(said[-1]))
    return reply._replace(messages=[{"role": "assistant", "parts": parts}], body=whole if _is_body(whole) else None)


def _is_body(output: Json) -> bool:
    if "stop_reason" in output:  # LangSmith rewrites a reply of Anthropic's that has calls
        return "tool_calls" not in output
    return bool(output.keys() & {"choices", "candidates"}) or output.get("object") == "response"


def _first_of(choices: Any) -> Any:
    while isinstance(choices, list) and choices:
        choices = choices[0]
    return choices


def _said(output: Any, choice: Json) -> list[Any]:
    """The messages of an output, or none if it is in no form that holds them."""
    whole = as_object(output)
    if choice:
        return [first(choice, "message", "content") or {"content": choice.get("text")}]
    if whole.get("object") == "response":
        return as_list(whole.get("output")) or [{}]
    if as_list(output):
        if is_logged_message(output):
            return [output]
        if all("toolName" in as_object(item) for item in output):  # the Vercel AI SDK's calls
            return [{"tool_calls": output}]
        if all(as_object(item).get("type") in ("text", "tool_use", "thinking") for item in output):
            return [{"content": output}]
        return output[-1:] if _is_from_model(output[-1]) else []
    held = (whole, whole.get("message"), whole.get("content"), as_object(whole.get("output")).get("message"))
    last = as_list(whole.get("messages"))[-1:]
    return [message for message in (*held, *last) if _is_from_model(message)][:1]


def _is_from_model(value: Any) -> bool:
    fields = langchain_fields(value) or as_object(value)
    if "role" in fields:
        return fields["role"] in ("assistant", "model", "ai")
    return bool(fields.keys() & {"tool_calls", "function_call", "additional_kwargs"})


def about_message(message: Any) -> LoggedReply:
    """What one of LangChain's messages says of the call that it came from."""
    return _read_metadata(_metadata_of(message))


def _metadata_of(message: Any) -> Json:
    fields = langchain_fields(message) or {}
    stated = decoded_object(fields.get("response_metadata")) | {"usage_metadata": fields.get("usage_metadata")}
    return {key: value for key, value in stated.items() if value}


def _read_metadata(about: Json) -> LoggedReply:
    about = snake_case(about)
    return LoggedReply(
        [],
        usage=read_usage(first(about, "usage_metadata", "token_usage", "usage")),
        model=as_text(first(about, "model_name", "model", "model_id")) or None,
        id=as_text(about.get("id")) or None,
        finish_reason=as_text(first(about, "finish_reason", "stop_reason", "done_reason")) or None,
        provider=as_text(about.get("model_provider")) or None,
    )


def read_usage(given: Any) -> Usage | None:
    """LangChain's and LangSmith's counts, or those of OpenAI or Anthropic that they were made from."""
    usage = snake_case(decoded(given))
    read, written = count(usage, "input_tokens", "prompt_tokens"), count(usage, "output_tokens", "completion_tokens")
    if not read and not written:
        return None
    details = ("input_token_details", "prompt_token_details", "prompt_tokens_details", "input_tokens_details")
    of_input = decoded_object(first(usage, *details))
    details = ("output_token_details", "completion_token_details", "completion_tokens_details", "output_tokens_details")
    of_output = decoded_object(first(usage, *details))
    read_apart, written_apart = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    if read is not None and "input_tokens" in usage:  # Anthropic counts the cache apart
        read += (read_apart or 0) + (written_apart or 0)
    by_lifetime = sum(count(of_input, f"ephemeral_{lifetime}_input_tokens") or 0 for lifetime in ("5m", "1h"))
    return Usage(
        input=read,
        output=written,
        cache_read=count(of_input, "cache_read", "cached_tokens", "priority_cache_read", "flex_cache_read")
        or read_apart,
        cache_write=count(of_input, "cache_creation") or by_lifetime or written_apart,
        reasoning=count(of_output, "reasoning", "reasoning_tokens"),
    )
