"""Requests that a provider would answer with a 400, caught before they are sent."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .dialects import Dialect
from .jsontext import Json, as_object, as_text
from .messages import Opaque


class Problem(NamedTuple):
    place: str
    fault: str

    def __str__(self) -> str:
        return f"{self.place}: {self.fault}"


def problems(dialect: Dialect, body: Json) -> list[Problem]:
    history = dialect.history(body)
    held = bool(dialect.continues(body) or dialect.conversation(body))
    faults = sorted([*pairing_faults(dialect, history, starts_midway=held), *dialect.own_problems(body)])
    found = [Problem(f"message {index + 1}", fault) for index, fault in faults]
    if not history and not held and not dialect.has_stored_prompt(body):
        found.append(Problem("the request", "it has no messages"))
    names = [tool.name for tool in dialect.tools(body)]
    found += [
        Problem(f"tool {name!r}", f"its name does not match {dialect.tool_name_pattern}")
        for name in names
        if not re.fullmatch(dialect.tool_name_pattern, name)
    ]
    return found


def pairing_faults(dialect: Dialect, history: list[Any], *, starts_midway: bool = False) -> Iterator[tuple[int, str]]:
    """Calls without results and results without calls, which every API refuses."""
    waiting: list[tuple[int, str, str]] = []
    may_be_answered: dict[str, bool] = {}
    answering = False
    for index, raw in enumerate([*history, None]):
        message = dialect.read_message(raw)
        for result in message.results:
            answered = next((call for call in waiting if call[1] == result.call_id), None)
            if answered:
                waiting.remove(answered)
            elif not starts_midway and not may_be_answered.get(result.call_id):
                yield index, f"the result for {result.call_id} answers no call in the turn before it"
            may_be_answered[result.call_id] = result.running
        moves_on = answering if message.role == "assistant" else message.role != "tool"
        if moves_on and (raw is None or message.role == "assistant" or len(message.results) < len(message.parts)):
            yield from ((at, f"the call {call_id} to {name} has no result") for at, call_id, name in waiting)
            waiting = []
        answering = message.role != "assistant"
        starts_midway = starts_midway and answering
        for part in message.parts:  # a provider's own kind of call may be answered like a function's
            if isinstance(part, Opaque) and (call_id := as_text(as_object(part.value).get("call_id"))):
                may_be_answered[call_id] = True
        waiting += [(index, call.id, call.name) for call in message.calls]
