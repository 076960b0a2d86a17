"""Finds the secrets in a text in three ways: by exact value, by shape, and by a label with a believable value."""

import re
from collections.abc import Iterable

from ...wire.masked import MASK
from . import known, labelled, shapes
from .values import Span
from .windows import overlapping

_HEADERS_FIELD = re.compile(rb'headers"\s*:')


def mask_secrets(text: str) -> str:
    return _masked(text, _secrets_in(text))


def mask_field(name: str, text: str) -> str:
    """The value of a JSON field, which the field's name may show to be a secret."""
    return _masked(text, labelled.find_in_field(name, text))


def holds_key(text: str) -> bool:
    """Whether a text holds a secret that needs no label to be recognised."""
    return any(known.find(text)) or any(shapes.find(_one_byte_each(text)))


def has_hint(json_text: bytes) -> bool:
    """A quick look at undecoded JSON. If false, nothing in it is a secret by its shape, its label or its being a header."""
    for window in overlapping(json_text):
        if labelled.has_hint(window) or _HEADERS_FIELD.search(window):
            return True
    return bool(shapes.find(json_text))


def _secrets_in(text: str) -> list[Span]:
    data = _one_byte_each(text)
    return [*known.find(text), *shapes.find(data), *labelled.find(text, data)]


def _one_byte_each(text: str) -> bytes:
    """Bytes are quicker to search than text, and in these a position means the same as in the text."""
    return text.encode("ascii", "replace")


def _masked(text: str, secrets: Iterable[Span]) -> str:
    parts: list[str] = []
    done = 0
    for start, end in sorted(secrets):
        if start >= done:
            parts += (text[done:start], MASK)
        done = max(done, end)
    return "".join([*parts, text[done:]])
