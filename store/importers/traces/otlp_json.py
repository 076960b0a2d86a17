"""OTLP's JSON behind the interface of its protobuf messages, so that one reader takes both.

Protobuf's own JSON parser would not do: it takes hex ids for base64, and refuses a whole export for one bad span.
"""

import base64
from collections.abc import Callable
from typing import Any

from ....wire.jsontext import as_list, as_object, as_text

_VALUE_KINDS = "string_value bool_value int_value double_value array_value kvlist_value bytes_value".split()
# Tempo still writes these names of earlier versions of the protocol.
_FORMER_NAMES = {
    "resource_spans": ("batches",),
    "scope_spans": ("instrumentationLibrarySpans", "instrumentation_library_spans"),
    "scope": ("instrumentationLibrary", "instrumentation_library"),
}


def spellings(name: str) -> tuple[str, ...]:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest)), name, *_FORMER_NAMES.get(name, ())


_KIND_BY_SPELLING = {spelled: kind for kind in _VALUE_KINDS for spelled in spellings(kind)}


class _Field:
    """As in protobuf, one that is absent has its type's empty value."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert = convert

    def __set_name__(self, owner: type, name: str) -> None:
        self._spellings = spellings(name)

    def __get__(self, message: "JsonMessage", owner: type) -> Any:
        for spelled in self._spellings:
            if spelled in message.fields:
                return self._convert(message.fields[spelled])
        return self._convert(None)


def _text() -> _Field:
    return _Field(as_text)


def _attribute_name(value: Any) -> str:
    if not isinstance(value, str | None):
        raise TypeError(f"an attribute's name is {value!r:.40}, and not a text")
    return value or ""


def _integer() -> _Field:
    return _Field(lambda value: int(value or 0))


def _message() -> _Field:
    return _Field(lambda value: JsonMessage(as_object(value)))


def _repeated() -> _Field:
    return _Field(lambda value: list(map(JsonMessage, as_list(value))))


class JsonMessage:
    """Any message of OTLP's traces and logs. Ids stay text, and a status code may be its name."""

    def __init__(self, fields: Any) -> None:
        self._fields = fields

    @property
    def fields(self) -> dict[str, Any]:
        if not isinstance(self._fields, dict):
            raise TypeError(f"{self._fields!r:.40} stands where an object belongs")
        return self._fields

    def WhichOneof(self, group: str) -> str | None:
        """The kind of an attribute's value."""
        for spelled, value in self.fields.items():
            if value is not None and spelled in _KIND_BY_SPELLING:
                return _KIND_BY_SPELLING[spelled]
        return None

    resource_spans = _repeated()
    scope_spans = _repeated()
    spans = _repeated()
    resource_logs = _repeated()
    scope_logs = _repeated()
    log_records = _repeated()
    attributes = _repeated()
    events = _repeated()
    values = _repeated()

    resource = _message()
    scope = _message()
    status = _message()
    body = _message()
    value = _message()
    array_value = _message()
    kvlist_value = _message()

    trace_id = _text()
    span_id = _text()
    parent_span_id = _text()
    name = _text()
    event_name = _text()
    message = _text()
    key = _Field(_attribute_name)
    string_value = _text()

    start_time_unix_nano = _integer()
    end_time_unix_nano = _integer()
    time_unix_nano = _integer()
    observed_time_unix_nano = _integer()
    dropped_events_count = _integer()
    int_value = _integer()

    code = _Field(lambda value: value)
    bool_value = _Field(bool)
    double_value = _Field(float)
    bytes_value = _Field(base64.urlsafe_b64decode)  # which takes the standard alphabet too
