"""JSON for people to read, which is safe to print in a terminal."""

import json
import math
from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec

from .wording import UNSAFE


def json_text(value: Any) -> str:
    text = json.dumps(_finite(value), ensure_ascii=False, default=_jsonable)
    # json's own `indent` is several times as slow. Half a surrogate pair passes through, and is escaped below.
    indented = msgspec.json.format(text.encode("utf-8", "surrogatepass"), indent=2).decode("utf-8", "surrogatepass")
    return UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", indented)


def json_array(items: Iterable[bytes]) -> Iterator[bytes]:
    """`json_text` of a list, an item at a time. Each item is the text of a value at a depth of one."""
    opening = b"[\n  "
    for item in items:
        yield opening
        yield item
        opening = b",\n  "
    yield b"[]" if opening.startswith(b"[") else b"\n]"


def json_in_parts(value: Any) -> Iterable[bytes]:
    """`json_text`, in little memory for a long list."""
    return json_array(_at_depth(item, 1) for item in value) if isinstance(value, list) else [_at_depth(value, 0)]


class JsonWriter:
    """`json_text` for values that share objects in their lists, as a run's requests share its messages.

    Each such object is written once. The writer keeps them all, so use one for each run.
    """

    def __init__(self) -> None:
        self._written: dict[tuple[int, int], tuple[Any, bytes]] = {}

    def text(self, value: Any, depth: int = 0) -> bytes:
        indent = b"\n" + b"  " * (depth + 1)
        if value and isinstance(value, dict):
            fields = (b"%b: %b" % (_at_depth(str(key), 0), self.text(item, depth + 1)) for key, item in value.items())
            return b"{%b%b%b}" % (indent, (b"," + indent).join(fields), indent[:-2])
        if value and isinstance(value, list):
            items = (self._item(item, depth + 1) for item in value)
            return b"[%b%b%b]" % (indent, (b"," + indent).join(items), indent[:-2])
        return _at_depth(value, depth)

    def _item(self, item: Any, depth: int) -> bytes:
        if (key := (id(item), depth)) not in self._written:
            self._written[key] = item, _at_depth(item, depth)  # the object is kept, so that its id stays its own
        return self._written[key][1]


def _at_depth(value: Any, depth: int) -> bytes:
    return json_text(value).encode().replace(b"\n", b"\n" + b"  " * depth)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key if isinstance(key, str) else str(key): _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _jsonable(value: Any) -> Any:
    if isinstance(value, datetime):
        return f"{value.isoformat()}Z"
    return _finite(float(value) if isinstance(value, Decimal) else msgspec.to_builtins(value, enc_hook=str))
