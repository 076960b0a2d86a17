"""Masks the strings of a request or reply, and leaves alone what a replay needs to send it again."""

from functools import lru_cache
from typing import Any, NamedTuple

from ...wire.dialects import DIALECTS, Dialect
from ...wire.jsontext import Json, dumps, loads, parse_object, readable
from ...wire.masked import FAILED, MASK
from ..never_raise import report_once
from ..settings import Redact
from . import known
from .known import note_credentials
from .names import Kind, kind_of
from .secrets import has_hint, holds_key, mask_field, mask_secrets

__all__ = ["Redactor", "mask_secrets", "note_credentials"]

# The structure that all APIs and JSON Schema share. Each dialect names its own.
_SHARED_STRUCTURE = ("type", "role", "id", "name", "model", "tool_choice", "required", "$ref")

# Where spans have a tool's result: the field, and the `type` of the object that has it.
_RESULT_FIELDS = (
    ("value", "json"),
    ("value", "error-json"),
    ("result", "tool-result"),
    ("result", "tool_call_response"),
)

_REMEMBERED_BYTES = 1_000_000


class _Fields(NamedTuple):
    """The dialects' field names taken together, since a piece of text does not say which API it is of."""

    sealed: frozenset[str]
    structure: frozenset[str]
    data: frozenset[str]


@lru_cache(maxsize=1)
def _fields_of(*dialects: Dialect) -> _Fields:
    return _Fields(
        sealed=frozenset().union(*(dialect.sealed_fields for dialect in dialects)),
        structure=frozenset(_SHARED_STRUCTURE).union(*(dialect.structure_fields for dialect in dialects)),
        data=frozenset().union(*(dialect.data_fields for dialect in dialects)),
    )


def _is_suspect(json_text: bytes, field: str | None = None) -> bool:
    """False for nearly all JSON, which then need not be decoded."""
    return known.is_in(json_text) or bool(field and kind_of(field)) or has_hint(json_text)


@lru_cache(maxsize=32)
def _masked_field(json_text: bytes, field: str, credentials: object) -> bytes | None:
    """Every run sends the same system prompt and tools. The answer holds until the process has other credentials."""
    return Redactor().changed(json_text, field)


def _label(holder: dict[str, Any], key: str) -> str:
    """What a field's value is called. In `{"name": "DB_PASSWORD", "value": …}`, the name says."""
    name = holder.get("name") if key == "value" else None
    return name if isinstance(name, str) and kind_of(name) else key


class Redactor:
    def __init__(self, custom: Redact | None = None) -> None:
        self._custom = custom
        self._fields = _fields_of(*DIALECTS.values())
        known.note_environment()

    def piece(self, text: bytes, field: str | None = None) -> bytes:
        """JSON text, masked. Where nothing had to change, the very object that was given."""
        if field and not self._custom and len(text) < _REMEMBERED_BYTES:
            return _masked_field(text, field, known.spellings()) or text
        return self.changed(text, field) or text

    def changed(self, text: bytes, field: str | None) -> bytes | None:
        """JSON text, masked, if that changes it."""
        if not (self._custom or _is_suspect(text, field)):
            return None
        value = loads(text)
        masked = self.value(value, field)
        return None if masked == value else dumps(masked)

    def stream(self, dialect: Dialect, events: str, whole: Json | None) -> tuple[bytes, bool]:
        """What to store of a stream, and whether it was masked.

        A secret can be cut across events, so they are kept only if the whole reply is known and holds none.
        """
        if whole is None:
            text = self.text(events)
            return dumps(text), text != events
        joined, reply = dumps(whole), dialect.read_reply(whole)
        masked = self.piece(joined)
        if masked is not joined or reply is None or reply.stop == "left":
            return masked, masked is not joined
        if holds_key(events):
            return joined, True
        return dumps(events), False

    def text(self, text: str) -> str:
        text = mask_secrets(text)
        if self._custom is None or not text:
            return text
        try:
            redacted = self._custom(text)
            if not isinstance(redacted, str):
                raise TypeError
        except Exception as error:  # only its type is logged: its message could quote the text
            report_once(self._custom, f"a redact function failed with {type(error).__name__}; that text was withheld.")
            return FAILED
        return redacted

    def json(self, value: Any) -> str:
        """The application's own JSON as text, masked."""
        text = dumps(value)
        if self._custom or _is_suspect(text):
            text = dumps(self.data(value))
        return text.decode()

    def data(self, value: Any) -> Any:
        """The application's own JSON, such as a call's arguments."""
        return self.value(value, own=True)

    def value(self, value: Any, field: str | None = None, *, own: bool = False) -> Any:
        if isinstance(value, str):
            return self._string(value, field or "", own)
        own = own or field in self._fields.data
        if isinstance(value, list):
            return [self.value(item, field, own=own) for item in value]
        if isinstance(value, dict):
            if own:
                return {self.text(key): self.value(item, _label(value, key), own=True) for key, item in value.items()}
            return {key: self._member(value, key) for key in value}
        if type(value) is int and field and abs(value) > 999 and kind_of(field) in (Kind.PASSWORD, Kind.CREDENTIAL):
            return MASK
        if own and type(value) is int and abs(value) > 99_999 and (masked := self.text(str(value))) != str(value):
            return masked  # a card or account number
        return value

    def _member(self, holder: dict[str, Any], key: str) -> Any:
        value, kind = holder[key], holder.get("type")
        if key in self._fields.sealed:
            return value
        if key == "data" and any(dialect.is_sealed_data(holder) for dialect in DIALECTS.values()):
            return value
        if key == "dependentRequired":  # a schema's lists of property names
            return value
        if key == "inputSchema" and isinstance(value, dict) and value.keys() == {"json"}:
            return {"json": self.value(value["json"])}  # Converse has it under `json`, as it has results
        if key == "token" and holder.keys() & {"logprob", "logProbability"}:  # a piece of the model's text
            return self.value(value)
        if key == "headers" and isinstance(value, dict) and kind in ("mcp", "url", "http", "sse"):
            return dict.fromkeys(value, MASK)
        is_arguments = key == "input" or (key == "parameters" and holder.keys() == {"name", "parameters"})
        is_speaker = key == "name" and holder.get("role") == "user"
        is_result = (key, kind) in _RESULT_FIELDS
        return self.value(value, _label(holder, key), own=is_arguments or is_speaker or is_result)

    def _string(self, text: str, field: str, own: bool) -> str:
        if kind_of(field):
            text = mask_field(field, text)
            if text == MASK:
                return MASK
        if (not own and field in self._fields.structure) or (text.startswith("data:") and ";base64," in text[:100]):
            return text
        if field == "arguments" and (arguments := parse_object(text)) is not None:  # must stay JSON
            masked = self.data(arguments)
            return text if masked == arguments else readable(masked)
        return self.text(text)
