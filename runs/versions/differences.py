"""What changed between two versions, as lines that start with `-` or `+`."""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from ...wire.jsontext import loads, readable
from .setup import AgentSetup, Setup, tools_of

_CONTEXT = 40  # characters before the first difference in a long text
# Past this many pairs of sentences, those that repeat often are not matched, since that can take cubic time.
_MOST_PAIRS = 100_000
# How an agent is known again in another run, surest first.
_SAME_AGENT: tuple[Callable[[AgentSetup, AgentSetup], bool], ...] = (
    lambda one, other: one.tools == other.tools,
    lambda one, other: one.prompt == other.prompt,
    lambda one, other: not one.ways_in.isdisjoint(other.ways_in),
    lambda one, other: _by_name(one.tools).keys() == _by_name(other.tools).keys(),
)


def prompt_changes(before: str, after: str) -> list[str]:
    old, new = _without_shared_ends(_sentences(before), _sentences(after))
    matcher = SequenceMatcher(None, old, new, autojunk=len(old) * len(new) > _MOST_PAIRS)
    lines: list[str] = []
    for action, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if action == "equal":
            continue
        removed, added = old[old_start:old_end], new[new_start:new_end]
        if len(removed) == len(added) == 1:
            removed[0], added[0] = _near_difference(removed[0], added[0])
        lines += [f"- {sentence}" for sentence in removed]
        lines += [f"+ {sentence}" for sentence in added]
    return lines


def shared_agents(before: Setup, after: Setup) -> list[tuple[AgentSetup, AgentSetup]]:
    """A run records only the agents that it reached, so one that the other run lacks says nothing of a change."""
    pairs, old, new = [], list(before.agents), list(after.agents)
    for is_same in _SAME_AGENT:
        for agent in list(old):
            if match := next((other for other in new if is_same(agent, other)), None):
                pairs.append((agent, match))
                old.remove(agent)
                new.remove(match)
    return pairs


def tool_changes(before: Setup, after: Setup) -> list[str]:
    """Of the agents that both runs reached. Two of them can each have a tool of one name, so equal ones go first."""
    pairs = shared_agents(before, after)
    had = tools_of(one for one, _ in pairs) if pairs else before.tools
    has = tools_of(one for _, one in pairs) if pairs else after.tools
    old = _by_name([tool for tool in had if tool not in has])
    new = _by_name([tool for tool in has if tool not in had])
    lines = [f"- tool {name}" for name in old if name not in new]
    lines += [f"+ tool {name}" for name in new if name not in old]
    for name in old:
        if name in new:
            lines += _changes(name, old[name], new[name])
    return lines


def _by_name(definitions: Sequence[str]) -> dict[str, Any]:
    return {readable(definition["name"]): definition for definition in map(loads, definitions)}


def _changes(path: str, old: Any, new: Any) -> Iterator[str]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        if readable([old]) != readable([new]):
            removed, added = _near_difference(readable(old), readable(new))
            yield f"- {path}: {removed}"
            yield f"+ {path}: {added}"
        return
    for key in old | new:
        inner = path if key in ("parameters", "properties") else f"{path}.{key}"  # as `--describe` names a parameter
        if key not in new:
            yield f"- {inner}: {readable(old[key])}"
        elif key not in old:
            yield f"+ {inner}: {readable(new[key])}"
        else:
            yield from _changes(inner, old[key], new[key])


def _sentences(prompt: str) -> list[str]:
    return [" ".join(part.split()) for part in re.split(r"\n|(?<=[.!?])\s|(?<=。)", prompt) if part.strip()]


def _without_shared_ends(old: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    head = _shared_length(old, new)
    old, new = old[head:], new[head:]
    tail = _shared_length(old[::-1], new[::-1])
    return old[: len(old) - tail], new[: len(new) - tail]


def _shared_length(old: Sequence[str], new: Sequence[str]) -> int:
    """Of the beginning that both have."""
    differing = (at for at, (left, right) in enumerate(zip(old, new, strict=False)) if left != right)
    return next(differing, min(len(old), len(new)))


def _near_difference(old: str, new: str) -> tuple[str, str]:
    """Both without most of a long shared beginning, so that a shortened line still shows what changed."""
    shared = _shared_length(old, new)
    if shared <= 2 * _CONTEXT:
        return old, new
    return f"...{old[shared - _CONTEXT :]}", f"...{new[shared - _CONTEXT :]}"
