"""A request on its way out, parsed only as far as it is asked about. Most of it was seen on the step before."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from ..runs.splitting import split
from ..wire.jsontext import Json, as_text, loads
from ..wire.messages import Message, ToolCall, ToolResult, pair
from .endpoints import Endpoint

_MOST_RECENT = 256


class Outgoing:
    def __init__(self, endpoint: Endpoint, headers: dict[str, str], body: bytes, previous: "Outgoing | None") -> None:
        self.endpoint, self.dialect, self.headers = endpoint, endpoint.dialect, headers
        self.split = split(body, self.dialect.history_key, previous and previous.split)
        texts = self.split.fields
        self.fields: Json
        if previous and previous.split.fields is texts:
            self.fields = previous.fields
        else:
            bulky = self.dialect.bulky_fields + self.dialect.tool_fields
            self.fields = {key: loads(text) for key, text in texts.items() if text and key not in bulky}

    @property
    def model(self) -> str:
        return self.endpoint.model or as_text(self.fields.get("model"))

    @property
    def is_streamed(self) -> bool:
        return self.endpoint.streams or bool(self.fields.get("stream"))

    @property
    def is_model_call(self) -> bool:
        """Other services have a `/v1/messages` or a `/responses` too."""
        return not self.split.fields.keys().isdisjoint(self.dialect.telling_fields)

    @property
    def identity(self) -> Hashable:
        """Equal for two attempts at one step."""
        return hash((self.endpoint.model, *self.split.fields.items(), *self.split.digests))

    @cached_property
    def recent(self) -> list[Any]:
        """The end of the history, back to the message before the model's last turn."""
        items: list[Any] = []
        in_turn = False
        for text in reversed(self.split.items[-_MOST_RECENT:]):
            items.append(loads(text))
            from_model = self.dialect.read_message(items[-1]).role == "assistant"
            if in_turn and not from_model:
                break
            in_turn = from_model
        return self.dialect.history(self.fields | {self.dialect.history_key: items[::-1]} if items else self.fields)

    @property
    def since_reply(self) -> list[Message]:
        """The messages after the model's last turn."""
        return list(self._back_to_reply())[::-1]

    def results_for(self, calls: Sequence[ToolCall]) -> list[ToolResult | None]:
        """Each call's result, among the messages after the model's last turn."""
        results: list[ToolResult] = []
        unanswered = {call.id for call in calls}
        for message in self._back_to_reply():
            results[:0] = found = message.results
            for result in found:
                unanswered.discard(result.call_id)
            if not unanswered and len(results) >= len(calls):  # so the model's turn need not be parsed
                break
        return pair(calls, results)

    def _back_to_reply(self) -> Iterator[Message]:
        beside = self.dialect.history(self.fields)[-1:]  # v1 holds its newest message in other fields
        for item in chain(beside, map(loads, reversed(self.split.items))):
            message = self.dialect.read_message(item)
            if message.role == "assistant":
                return
            yield message

    def whole(self) -> Json:
        items = self.split.items
        return {key: loads(text) if text else list(map(loads, items)) for key, text in self.split.fields.items()}
