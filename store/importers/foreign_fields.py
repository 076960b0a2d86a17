"""What a file keeps beside a conversation, such as a data set's answers or a library's own arguments.

A replay must not send those, and most providers would refuse them.
"""

from typing import Any

from ...wire.dialects import DIALECTS, Dialect
from ...wire.jsontext import Json, as_list, as_object, without

_ITEM_FIELDS = {"type", "id", "status", "phase"}  # of an API whose messages are typed items


def without_foreign_fields(request: Json, dialect: Dialect, arguments: Json) -> tuple[Json, set[str]]:
    """The request as its API has it, and the names of the fields that were left out.

    `arguments` is what the request was made from. The fields of its `extra_body` were sent on purpose, and stay.
    """
    history = as_list(request.get(dialect.history_key))
    # Those of every API, since a gateway takes one's fields in another's messages.
    known = {name for any_dialect in DIALECTS.values() for name in any_dialect.message_fields.split()}
    of_messages = [_foreign_to_message(message, dialect, known) for message in history]
    in_messages = set[str]().union(*of_messages)
    if in_messages:
        pairs = zip(history, of_messages, strict=True)
        request = request | {dialect.history_key: [without(raw, *names) if names else raw for raw, names in pairs]}
    beside = request.keys() - dialect.request_fields - as_object(arguments.get("extra_body")).keys()
    if beside or in_messages or not request.get("model"):  # it is no plain request, so these are its notes too
        beside |= request.keys() & {"metadata", "user"}
    return without(request, *beside), beside | in_messages


def _foreign_to_message(message: Any, dialect: Dialect, known: set[str]) -> set[str]:
    fields = as_object(message)
    if "role" not in fields or (dialect.message_types and fields.get("type", "message") != "message"):
        return set()
    return fields.keys() - known - (_ITEM_FIELDS if dialect.message_types else set())
