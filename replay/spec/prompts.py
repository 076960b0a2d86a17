"""Changing part of a system prompt where it stands, so that its other text, its blocks and its cache markers stay."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from ...wire.dialects import Dialect
from ...wire.jsontext import Json, as_object

Rewrite = Callable[[str], str]


def blocks_of(dialect: Dialect, body: Json) -> list[str]:
    """The text of each block of the prompt."""
    texts: list[str] = []

    def collect(text: str) -> str:
        texts.append(text)
        return text

    _rewritten(dialect, body, collect)
    return texts


def with_replaced(dialect: Dialect, body: Json, replacements: Mapping[str, str]) -> Json:
    """All at once, so that one replacement never changes what another put in."""
    longest_first = sorted(replacements, key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, longest_first)))

    def replace(text: str) -> str:
        return pattern.sub(lambda found: replacements[found[0]], text)

    if not any(replace(text).strip() for text in blocks_of(dialect, body)):
        return dialect.with_system(body, "")
    return _rewritten(dialect, body, replace)


def with_appended(dialect: Dialect, body: Json, paragraph: str) -> Json:
    """Inside the last block, so that it is cached if that block is."""
    texts = blocks_of(dialect, body)
    if not any(texts):
        return dialect.with_system(body, paragraph)
    edited = iter([*texts[:-1], f"{texts[-1]}\n\n{paragraph}"])
    return _rewritten(dialect, body, lambda _: next(edited))


def _rewritten(dialect: Dialect, body: Json, rewrite: Rewrite) -> Json:
    if dialect.system(body) is not None:
        fields = body.keys() - dialect.with_system(body, "").keys()  # where this API keeps the prompt
        return body | {field: _with_texts(dialect, body[field], rewrite) for field in fields}
    history = dialect.history(body)
    if history and dialect.read_message(history[0]).role == "system":
        return dialect.with_history(body, [_with_texts(dialect, history[0], rewrite), *history[1:]])
    return body


def _with_texts(dialect: Dialect, value: Any, rewrite: Rewrite) -> Any:
    if isinstance(value, str):
        return rewrite(value)
    if isinstance(value, dict):
        return {
            key: _with_texts(dialect, item, rewrite) if key in dialect.text_fields else item
            for key, item in value.items()
        }
    if not isinstance(value, list):
        return value
    blocks: list[Any] = []
    for block in value:
        edited = _with_texts(dialect, block, rewrite)
        text = as_object(edited).get("text")
        if edited == block or not isinstance(text, str) or text.strip():
            blocks.append(edited)
        elif blocks and "text" in as_object(blocks[-1]):
            blocks[-1] = edited | blocks[-1]  # APIs refuse an empty block. The one before takes its cache marker.
    return blocks
