"""A request body or a bare message array of any API, and Runback's own `wire` export."""

import base64
import re
from itertools import groupby
from typing import Any

import msgspec

from ...tracer.capture.exchange import read_response
from ...tracer.endpoints import find_endpoint
from ...wire.dialects import DIALECTS, Dialect, dialect_spelled_by
from ...wire.errors import BadRecord
from ...wire.jsontext import Json, as_object, as_text, without
from ...wire.messages import Opaque
from .drafts import Draft, Supplied, nearest_dialect
from .foreign_fields import without_foreign_fields

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
# Arguments of an SDK's method that are no part of the request. A stored run never says where to send it.
_CLIENT_ONLY = (
    "extra_headers extra_query extra_body timeout request_options betas api_key api_base base_url self"
).split()
_SIGNS_OF_A_REQUEST = frozenset(
    "model chat_history preamble instructions system_instruction config tools tool_results documents temperature "
    "max_tokens previous_response_id".split()
)


def is_message(value: Any) -> bool:
    if not isinstance(value, dict) or isinstance(value.get("message"), dict):  # that only wraps one
        return False
    kind = as_text(value.get("type"))
    return "role" in value or any(kind in dialect.message_types for dialect in DIALECTS.values())


def is_request(value: Any) -> bool:
    if not isinstance(value, dict) or is_message(value):
        return False
    fields = (field for dialect in DIALECTS.values() for field in dialect.history_fields)
    return any(isinstance(value.get(field), list if field == "messages" else list | str) for field in fields)


def is_bare_text(value: Json) -> bool:
    """Whether all that makes it look like a request is one text, as a program's log line has in its `message`."""
    fields = {field for dialect in DIALECTS.values() for field in dialect.history_fields}
    has_list = any(isinstance(value.get(field), list) for field in fields)
    return not has_list and not _snake(value).keys() & _SIGNS_OF_A_REQUEST


def is_exchange(value: Any) -> bool:
    return isinstance(value, dict) and is_request(value.get("request")) and ("response" in value or "status" in value)


def wire_form(request: Json) -> Json:
    """The body that an SDK would send for these arguments. Cohere's JavaScript SDK spells them in camel case."""
    if (dialect := dialect_spelled_by(request, DIALECTS["openai"])).is_camel_case:
        return dialect.from_arguments(without(request, *_CLIENT_ONLY))
    request = without(_snake(request), *_CLIENT_ONLY) | as_object(request.get("extra_body"))
    for field in ("messages", "chat_history", "tools"):
        if isinstance(request.get(field), list):
            request[field] = [_snake(entry, "content", "citations", "sources") for entry in request[field]]
    if isinstance(request.get("messages"), list):
        request["messages"] = list(map(with_usual_role, request["messages"]))
    return request


def with_usual_role(message: Any) -> Any:
    role = as_text(as_object(message).get("role")).strip().lower()
    if not role or as_object(message).keys() & {"message", "tool_results"}:  # Cohere v1 has roles of its own
        return message
    if (role := {"human": "user", "ai": "assistant", "model": "assistant"}.get(role, role)) not in _ROLES:
        raise BadRecord(f"a message has the role {message['role']!r}, which is none of {', '.join(_ROLES)}")
    return message if role == message["role"] else message | {"role": role}


def _snake(value: Any, *deeper: str) -> Any:
    if not isinstance(value, dict):
        return value
    renamed = {
        key if key.islower() else re.sub(r"(?<=[a-z])([A-Z])", r"_\1", key).lower(): item for key, item in value.items()
    }
    return renamed | {
        key: [_snake(item, *deeper) for item in renamed[key]] for key in deeper if isinstance(renamed.get(key), list)
    }


def recognise(request: Json, supplied: Supplied, provider: str = "") -> Dialect:
    """The API whose spelling a request uses. Where plain text leaves that open, the model's name decides."""
    return dialect_spelled_by(request, nearest_dialect(as_text(request.get("model")) or None, supplied, provider))


def read_messages(messages: list[Any], supplied: Supplied, name: str) -> Draft:
    return _read_given({"messages": messages}, Draft(messages, supplied, name=name), supplied, is_request=False)


def read_request(given: Json, supplied: Supplied, name: str) -> Draft:
    return _read_given(given, Draft(given, supplied, name=name), supplied, is_request=True)


def _read_given(given: Json, draft: Draft, supplied: Supplied, *, is_request: bool) -> Draft:
    request = wire_form(given)
    dialect = recognise(request, supplied)
    if "messages" in request and dialect.history_key != "messages":
        request = without(request, "messages") | {dialect.history_key: request["messages"]}
    request, left_out = without_foreign_fields(request, dialect, given)
    listed = supplied.redactor.text(", ".join(sorted(left_out)))
    if left_out:
        if not any(dialect.read_message(raw).parts for raw in dialect.history(request)):
            raise BadRecord(f"none of its messages has any content, only fields that no API has: {listed}")
        draft.notes.append(f"These fields were left out, since no request or message has them: {listed}.")
    return _read(draft, dialect, request, was_sent=is_request and not left_out)


def _read(draft: Draft, dialect: Dialect, request: Json, *, was_sent: bool) -> Draft:
    history = dialect.history(request)
    if not history:
        raise BadRecord("it has no messages")
    read = [dialect.read_message(raw) for raw in history]
    for number, message in enumerate(read, 1):
        if any(isinstance(part, Opaque) and part.kind == "unreadable message" for part in message.parts):
            raise BadRecord(f"message {number} is not a message of {dialect.api}, the API that the rest resembles")
    if read[0].role == "system" and len(read) > 1 and dialect.opens_with_user and not dialect.system(request):
        request, history, read = dialect.with_system(request, read[0].text), history[1:], read[1:]
    if not any(message.role == "assistant" for message in read):
        draft.exchange(
            dialect,
            request if history == dialect.history(request) else dialect.with_history(request, history),
            exact=was_sent,
        )
        return draft
    transcript = draft.transcript(dialect, dialect.with_history(request, []))
    for number, (from_model, group) in enumerate(
        groupby(zip(history, read, strict=True), lambda both: both[1].role == "assistant")
    ):
        messages = [raw for raw, _ in group]
        has_prompt = number > 1 or (
            number == 1 and any(message.role != "system" for message in read[: history.index(messages[0])])
        )
        if not from_model or not has_prompt:  # a greeting before the user has spoken is the application's
            transcript.add(messages)
        else:
            for turn in [messages] if dialect.spreads_turns else ([raw] for raw in messages):
                transcript.reply(turn)
    transcript.finish(was_sent=was_sent)
    return draft


def read_exchanges(exchanges: list[Any], supplied: Supplied, name: str) -> Draft:
    draft = Draft(exchanges, supplied, name=name)
    attempt, failed = 1, None
    for number, exchange in enumerate(exchanges, 1):
        if not is_exchange(exchange):
            raise BadRecord(f"exchange {number} has no request and response")
        request, status = exchange["request"], exchange.get("status")
        endpoint = find_endpoint(f"https://localhost/{as_text(exchange.get('path'))}")
        dialect = DIALECTS.get(as_text(exchange.get("api"))) or (
            endpoint.dialect if endpoint else recognise(request, supplied)
        )
        model = as_text(exchange.get("model")) or (endpoint.model if endpoint else None)
        attempt = attempt + 1 if request == failed else 1
        if isinstance(status, str | float):
            status = msgspec.convert(status, int, strict=False)
        response = _response(dialect, exchange)
        draft.exchange(dialect, request, response, exact=True, attempt=attempt, status=status, path_model=model)
        failed = request if status is not None and status >= 400 else None
    return draft


def _response(dialect: Dialect, exchange: Json) -> Any:
    if exchange.get("response_encoding") != "base64":
        return exchange.get("response")
    try:
        body = base64.b64decode(as_text(exchange.get("response")))
        return read_response(dialect.readable_response(body, as_text(exchange.get("content_type"))))
    except (ValueError, IndexError):
        raise BadRecord("a response is said to be base64, and cannot be read as that") from None
