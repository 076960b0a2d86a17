"""Gemini's stream, in which each event is a small reply."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ...jsontext import Json, as_list, as_object, as_text, without
from .fragments import Growing, given

_TEXT_FIELDS = {"text", "thought", "thoughtSignature"}
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\[['"](.*?)['"]\]""")


def gemini(events: Iterable[Json]) -> Json:
    body: Json = {}
    candidates: dict[Any, _Candidate] = {}
    growing = Growing()
    for event in events:
        body |= given(without(event, "candidates", "done"))  # the counts are running totals
        for chunk in as_list(event.get("candidates")):
            index = chunk.get("index") or 0
            if index not in candidates:
                candidates[index] = _Candidate(growing)
            candidates[index].add(chunk)
    growing.finish()
    if candidates:
        body["candidates"] = [candidates[index].whole() for index in sorted(candidates)]
    return body


class _Candidate:
    def __init__(self, growing: Growing) -> None:
        self._growing = growing
        self._fields: Json = {}
        self._parts: list[Json] = []
        self._open_call: _OpenCall | None = None

    def add(self, chunk: Json) -> None:
        parts = [part for part in as_list(as_object(chunk.get("content")).get("parts")) if not _is_blank(part)]
        if any(not _is_blank(without(part, "thoughtSignature")) for part in parts):
            self._fields.pop("finishReason", None)  # it ended only one round with a built-in tool
        self._fields |= {key: value for key, value in without(chunk, "content").items() if value not in (None, {})}
        for part in parts:
            if "functionCall" in part:
                self._add_call(part)
            elif self._parts and _goes_on(self._parts[-1], part):
                self._growing.add(self._parts[-1], "text", part.get("text"))
                self._parts[-1] |= without(part, "text")
            else:
                self._parts.append(dict(part))

    def _add_call(self, part: Json) -> None:
        fragment = part["functionCall"]
        if fragment.get("name") or self._open_call is None:
            self._parts.append(part | {"functionCall": without(fragment, "partialArgs", "willContinue")})
            self._open_call = _OpenCall(self._parts[-1], self._growing)
        self._open_call.add(part)

    def whole(self) -> Json:
        return {"content": {"role": "model", "parts": self._parts}, **self._fields}


class _OpenCall:
    """Vertex can send a call's arguments value by value, each with its JSON path, and a text in fragments."""

    def __init__(self, part: Json, growing: Growing) -> None:
        self._part, self._growing = part, growing

    def add(self, part: Json) -> None:
        self._part |= without(part, "functionCall")
        for argument in as_list(part["functionCall"].get("partialArgs")):
            holder, key = self._place(as_text(argument.get("jsonPath")))
            if "stringValue" in argument:
                self._growing.add(holder, key, argument["stringValue"])
            elif argument.keys() & {"numberValue", "boolValue", "nullValue"}:
                holder[key] = argument.get("numberValue", argument.get("boolValue"))

    def _place(self, path: str) -> tuple[Any, Any]:
        holder: Any = self._part["functionCall"]
        key: Any = "args"
        holder.setdefault(key, None)
        for name, index, quoted in _PATH_STEP.findall(path):
            if holder[key] is None:
                holder[key] = [] if index else {}
            holder = holder[key]
            if index:
                key = min(int(index), len(holder))  # items come in order
                if key == len(holder):
                    holder.append(None)
            else:
                key = name or quoted
                holder.setdefault(key, None)
        return holder, key


def _is_blank(part: Json) -> bool:
    return part.keys() <= _TEXT_FIELDS and not part.get("text") and not part.get("thoughtSignature")


def _goes_on(last: Json, part: Json) -> bool:
    """Text of one kind is one part, as it is in an unstreamed reply, but a part holds only one signature."""
    are_text = "text" in last and last.keys() | part.keys() <= _TEXT_FIELDS
    are_signed = "thoughtSignature" in last and "thoughtSignature" in part
    return are_text and not are_signed and bool(last.get("thought")) == bool(part.get("thought"))


def gemini_events(body: Json) -> Iterator[Json]:
    if reply := without(body, "error"):
        yield reply
    if body.get("error"):
        yield {"error": body["error"]}
