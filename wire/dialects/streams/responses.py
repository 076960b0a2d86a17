"""OpenAI's Responses stream."""

from collections.abc import Iterable, Iterator
from typing import Any

from ...jsontext import Json, as_list, as_object, without
from .fragments import Growing, in_order

# For each delta: the type of item that it adds to, and that item's field.
_ITEM_DELTAS = {
    "response.function_call_arguments.delta": ("function_call", "arguments"),
    "response.custom_tool_call_input.delta": ("custom_tool_call", "input"),
}
# For each delta: the type of item, its list, the event's index into that list, and the type and field of the part there.
_PART_DELTAS = {
    "response.output_text.delta": ("message", "content", "content_index", "output_text", "text"),
    "response.refusal.delta": ("message", "content", "content_index", "refusal", "refusal"),
    "response.reasoning_text.delta": ("reasoning", "content", "content_index", "reasoning_text", "text"),
    "response.reasoning_summary_text.delta": ("reasoning", "summary", "summary_index", "summary_text", "text"),
}


def openai_responses(events: Iterable[Json]) -> Json:
    body: Json = {"status": "in_progress"}
    items = _Items()
    for event in events:
        kind, index = event.get("type"), event.get("output_index")
        if isinstance(event.get("response"), dict):
            body = event["response"]
        elif kind == "response.output_item.added":
            items.add(index, event["item"])
        elif kind == "response.output_item.done":
            items.finish(index, event["item"])
        elif kind in _ITEM_DELTAS or kind in _PART_DELTAS:
            items.grow(event)
        elif kind == "error":
            body = body | {"status": "failed", "error": event.get("error") or without(event, "type")}
    # The finished items win over the last event's copy, which can lack their encrypted reasoning.
    if items.finished_count < len(as_list(body.get("output"))):
        return body
    return body | {"output": items.assembled()}


class _Items:
    """Gateways give every item one id, or every event another, or every item one index. So each of them is a hint."""

    def __init__(self) -> None:
        self._added: list[tuple[Any, Json]] = []
        self._latest: dict[tuple[Any, ...], Json] = {}  # by each hint
        self._finished: dict[int, Json] = {}  # by the `id()` of the item as it was added
        self._parts: dict[tuple[Any, ...], Json] = {}
        self._growing = Growing()

    @property
    def finished_count(self) -> int:
        return len(self._finished)

    def add(self, index: Any, item: Json) -> Json:
        self._added.append((index, item))
        for hint in _hints(item.get("type"), index, item.get("id"), item.get("call_id")):
            self._latest[hint] = item
        return item

    def finish(self, index: Any, item: Json) -> None:
        added = self._find(item.get("type"), index, item.get("id"), item.get("call_id"))
        if added is not None and self._finished.get(id(added)) == item:  # sent twice
            return
        if added is None or id(added) in self._finished:
            added = self.add(index, item)
        self._finished[id(added)] = item

    def grow(self, event: Json) -> None:
        kind, index, item_id = event["type"], event.get("output_index"), event.get("item_id")
        if kind in _ITEM_DELTAS:
            item_type, field = _ITEM_DELTAS[kind]
            self._growing.add(as_object(self._find(item_type, index, item_id)), field, event.get("delta"))
            return
        item_type, listed, position, part_type, field = _PART_DELTAS[kind]
        item = self._find(item_type, index, item_id)
        if item is None:
            role = {"role": "assistant"} if item_type == "message" else {}
            item = self.add(index, {"type": item_type, "id": item_id, **role})
        key = (id(item), part_type, event.get(position) or 0)
        if key not in self._parts:
            self._parts[key] = {"type": part_type, field: ""}
            item[listed] = as_list(item.get(listed))
            item[listed].append(self._parts[key])
        self._growing.add(self._parts[key], field, event.get("delta"))

    def assembled(self) -> list[Json]:
        self._growing.finish()
        return [self._finished.get(id(item), item) for item in in_order(self._added)]

    def _find(self, item_type: Any, index: Any, item_id: Any, call_id: Any = None) -> Json | None:
        hints = _hints(item_type, index, item_id, call_id)
        return next((self._latest[hint] for hint in hints if hint in self._latest), None)


def _hints(item_type: Any, index: Any, item_id: Any, call_id: Any) -> list[tuple[Any, ...]]:
    """Keys that can name an item, the surest first."""
    hints: list[tuple[Any, ...]] = []
    if call_id:
        hints += [("call at", call_id, index), ("call", call_id)]
    if item_id:
        hints += [("item at", item_id, index), ("item", item_id)]
    if index is not None:
        hints.append(("at", index))
    hints.append(("latest",))
    return [(item_type, *hint) for hint in hints]


def openai_responses_events(body: Json) -> Iterator[Json]:
    opening = body | {"status": "in_progress", "output": [], "usage": None}
    events: list[Json] = [{"type": "response.created", "response": opening}]
    for index, item in enumerate(as_list(body.get("output"))):
        events += _item_events(index, item)
    status = body.get("status") or "completed"
    if status not in ("queued", "in_progress"):
        ending = status if status in ("completed", "failed") else "incomplete"
        events.append({"type": f"response.{ending}", "response": body})
    for number, event in enumerate(events):
        yield event | {"sequence_number": number}


def _item_events(index: int, item: Json) -> Iterator[Json]:
    place = {"output_index": index, "item_id": item.get("id")}
    added = {"type": "response.output_item.added", "output_index": index}
    if item.get("type") == "function_call":
        yield added | {"item": item | {"arguments": ""}}
        yield place | {"type": "response.function_call_arguments.delta", "delta": item.get("arguments")}
        yield place | {"type": "response.function_call_arguments.done", "arguments": item.get("arguments")}
    elif item.get("type") == "message":
        yield added | {"item": item | {"content": []}}
        for position, part in enumerate(as_list(item.get("content"))):
            yield from _part_events(place | {"content_index": position}, part)
    else:
        yield added | {"item": item}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _part_events(place: Json, part: Json) -> Iterator[Json]:
    kind, field = ("refusal", "refusal") if part.get("type") == "refusal" else ("output_text", "text")
    yield place | {"type": "response.content_part.added", "part": part | {field: ""}}
    yield place | {"type": f"response.{kind}.delta", "delta": part.get(field), "logprobs": []}
    yield place | {"type": f"response.{kind}.done", field: part.get(field), "logprobs": []}
    yield place | {"type": "response.content_part.done", "part": part}
