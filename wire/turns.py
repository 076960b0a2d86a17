"""Finding a reply again in a later request's history, however the caller re-spelled it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from .jsontext import as_object
from .messages import Message, Opaque, ToolResult

Reader = Callable[[Any], Message]


class Turn(NamedTuple):
    """`history[start:end]`, which holds one assistant turn."""

    start: int
    end: int
    message: Message


def turn_key(message: Message) -> Hashable:
    """What survives a framework's round trip: the calls' ids and names, or else the words.

    A call without an id is known by its name and arguments.
    """
    if calls := message.calls:
        return tuple([call.key if call.id == call.name else (call.id, call.name) for call in calls])
    if text := _words(message):
        return text
    return tuple(str(as_object(part.value).get("id")) for part in message.parts if isinstance(part, Opaque))


class Gist(NamedTuple):
    """Enough of a reply to know it in a turn that retells it.

    An agent that parses its own actions adds text to the model's words, or writes the model's calls out as text.
    """

    call_ids: tuple[str, ...]
    length: int
    digest: int

    @classmethod
    def of(cls, reply: Message) -> "Gist":
        words = _words(reply)
        return cls(tuple(call.stated_id for call in reply.calls if call.stated_id), len(words), hash(words))

    def is_in(self, turn: Message) -> bool:
        words = _words(turn)
        if self.call_ids and all(call_id in words for call_id in self.call_ids):
            return True
        return self.length > 0 and not turn.calls and hash(words[: self.length]) == self.digest


def _words(message: Message) -> str:
    return "".join(message.text.split())


def turns_from_end(read: Reader, history: Sequence[Any]) -> Iterator[list[Turn]]:
    """Each stretch of assistant messages, last first, as every turn that could end it, longest first.

    One reply can be many messages, and a paused reply is followed directly by the next.
    """
    end = len(history)
    while end > 0:
        stretch: list[Message] = []
        while len(stretch) < end and (last := read(history[end - len(stretch) - 1])).role == "assistant":
            stretch.insert(0, last)
        if len(stretch) == 1:
            yield [Turn(end - 1, end, stretch[0])]
        elif stretch:
            start = end - len(stretch)
            yield [Turn(start + skipped, end, Message.joined(stretch[skipped:])) for skipped in range(len(stretch))]
        end -= len(stretch) + 1


def results_from(read: Reader, history: Sequence[Any], start: int) -> list[ToolResult]:
    """The results between `start` and the next assistant turn."""
    results: list[ToolResult] = []
    for index in range(start, len(history)):
        message = read(history[index])
        if message.role == "assistant":
            break
        results += message.results
    return results
