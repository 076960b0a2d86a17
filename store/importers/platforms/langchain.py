"""A conversation saved as LangChain's messages: a list of them, or a LangGraph state that holds one."""

from itertools import groupby
from typing import Any

from ....wire.errors import BadRecord
from ....wire.jsontext import Json, as_list, as_object
from ..drafts import Draft, Supplied, bare_model, nearest_dialect, run_id_of
from ..traces.messages import read_message
from ..traces.writing import write_messages
from .messages import genai_messages, is_logged_message, langchain_fields
from .replies import about_message

# Where LangGraph keeps a state: in a snapshot or a thread, and in a checkpoint.
_STATE_HOLDERS = ("values", "checkpoint", "channel_values")
_CUT_OFF = ("length", "max_tokens")


def is_message(value: Any) -> bool:
    fields = langchain_fields(value)
    # Other formats have `type` and `content` too, as Claude Code's notices do.
    return fields is not None and not value.keys() & {"sessionId", "uuid", "timestamp", "tool_use_id"}


def recognises(value: Any) -> bool:
    if "trace_id" in as_object(value):  # a platform's record
        return False
    listed = _messages(value)
    return any(map(is_message, listed)) and is_logged_message(listed[0])


def _messages(value: Any) -> list[Any]:
    while holder := next((key for key in _STATE_HOLDERS if as_object(as_object(value).get(key))), None):
        if "messages" in value:
            break
        value = value[holder]
    return as_list(value.get("messages") if isinstance(value, dict) else value)


def read(value: Any, supplied: Supplied, name: str) -> Draft:
    listed = _messages(value)
    state = as_object(value)
    thread = state.get("thread_id") or as_object(as_object(state.get("config")).get("configurable")).get("thread_id")
    draft = Draft(_identity(listed, thread), supplied, name=name, conversation=thread)
    draft.former_id = run_id_of(value)
    add_conversation(draft, listed, supplied)
    return draft


def _identity(listed: list[Any], thread: Any) -> Any:
    """The same in every spelling. A named thread keeps it as it grows; people reuse names, so its opening counts."""
    fields = [langchain_fields(given) or {} for given in listed]
    if thread:
        first_reply = next((index for index, one in enumerate(fields) if one.get("type") == "ai"), len(fields))
        listed, fields = listed[: first_reply + 1], fields[: first_reply + 1]
    return ["langchain", thread, [one.get("id") for one in fields], genai_messages(listed)]


def add_conversation(draft: Draft, listed: list[Any], supplied: Supplied) -> None:
    """Each reply is a step, whose request is all that came before it."""
    for number, given in enumerate(listed, 1):
        if not is_logged_message(given):
            raise BadRecord(f"item {number} of its messages is not a message")
    listed = [given for given in listed if (langchain_fields(given) or {}).get("type") != "remove"]
    if not listed:
        raise BadRecord("it has no messages")
    messages = list(map(read_message, genai_messages(listed)))
    replies = list(map(about_message, listed))
    named = next((reply for reply in replies if reply.model), None)
    model = bare_model(named and named.model)
    dialect = nearest_dialect(model, supplied, (named and named.provider) or "")

    opening = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    frame: Json = dialect.with_history({"model": model} if model else {}, [])
    prompt = "\n\n".join(message.text for message in messages[:opening])
    frame = dialect.with_system(frame, prompt) if prompt else frame
    transcript = draft.transcript(dialect, dialect.with_history(frame, []))
    transcript.add(dialect.history(frame))

    calls, was_asked = [], False
    rest = zip(messages[opening:], replies[opening:], strict=True)
    for from_model, group in groupby(rest, lambda both: both[0].role == "assistant"):
        if not from_model:
            transcript.add(write_messages(dialect, [message for message, _ in group], calls))
            was_asked = True
            continue
        for message, reply in group:
            echo, calls = write_messages(dialect, [message]), message.calls
            if was_asked or reply.usage:
                stop = "truncated" if (reply.finish_reason or "").lower() in _CUT_OFF else None
                transcript.reply(echo, reply.usage, model=reply.model, stop=stop)
            else:  # a greeting before the user has spoken is the application's
                transcript.add(echo)
    transcript.finish()
