"""Changing the turns inside a recorded history, and nothing else in it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from ...runs.steps import Step
from ...wire.dialects import Dialect
from ...wire.messages import Message, Text, ToolCall, ToolResult, pair
from ...wire.reply import Reply
from ...wire.turns import Turn, turn_key, turns_from_end


def reply_of(step: Step, new_names: Mapping[str, str]) -> Message:
    """What the model said at a step, with its calls under the names that translation gave their tools."""
    parts = list(step.reply.message.parts) if step.reply else []
    for index, part in enumerate(parts):
        if isinstance(part, ToolCall) and part.name in new_names:
            parts[index] = replace(part, name=new_names[part.name])
    return Message("assistant", tuple(parts))


def locate(dialect: Dialect, history: list[Any], replies: Sequence[Message]) -> dict[int, Turn]:
    """Where each of `replies` stands in the history. One that the caller trimmed away is absent."""
    places: dict[Hashable, list[int]] = {}
    for index, reply in enumerate(replies):
        for key in _keys(reply):
            places.setdefault(key, []).append(index)
    found: dict[int, Turn] = {}
    limit = len(replies)
    for turns in turns_from_end(dialect.read_message, history):
        options = (
            (index, turn)
            for turn in turns
            for key in _keys(turn.message)
            for index in reversed(places.get(key, ()))
            if index < limit
        )
        if match := next(options, None):
            limit, turn = match
            found[limit] = turn
    return found


def _keys(message: Message) -> list[Hashable]:
    """Translation rewrites ids, so a turn is also known by what its calls ask for."""
    return [turn_key(message), *([("asks", *(call.key for call in message.calls))] if message.calls else [])]


def with_results(dialect: Dialect, history: list[Any], turn: Turn, texts: dict[int, str]) -> list[Any]:
    """The history with new results for the calls of one turn, by their positions."""

    def edited(position: int, result: ToolResult) -> ToolResult:
        if position not in texts:
            return result
        return ToolResult(result.call_id, (Text(texts[position]),), optional_id=result.optional_id)

    return _rewrite_results(dialect, history, turn, edited)


def with_reply(dialect: Dialect, history: list[Any], turn: Turn, live: Reply) -> list[Any] | None:
    """The history with a live reply in place of a recorded turn; `None` unless both make the same calls."""
    unmatched = live.message.calls
    twins: list[ToolCall] = []
    for call in turn.message.calls:
        if (twin := next((other for other in unmatched if other.key == call.key), None)) is None:
            return None
        unmatched.remove(twin)
        twins.append(twin)

    def for_twin(position: int, result: ToolResult) -> ToolResult:
        twin = twins[position - 1]
        return replace(result, call_id=twin.id, optional_id=twin.optional_id)

    history = _rewrite_results(dialect, history, turn, for_twin)
    return None if unmatched else [*history[: turn.start], *live.echo, *history[turn.end :]]


def _rewrite_results(
    dialect: Dialect, history: list[Any], turn: Turn, rewrite: Callable[[int, ToolResult], ToolResult]
) -> list[Any]:
    unanswered = dict(enumerate(turn.message.calls, 1))

    def in_order(result: ToolResult) -> ToolResult:
        answered = zip(unanswered, pair(list(unanswered.values()), [result]), strict=True)
        if (position := next((at for at, paired in answered if paired), None)) is None:
            return result
        del unanswered[position]
        return rewrite(position, result)

    history = list(history)
    for index in range(turn.end, len(history)):
        message = dialect.read_message(history[index])
        if message.role == "assistant" or not unanswered:
            break
        if message.results:
            history[index] = dialect.rewrite_results(history[index], in_order)
    return history
