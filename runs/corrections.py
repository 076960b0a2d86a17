"""A person's expectations, added to those that came with an imported run."""

from collections.abc import Sequence
from typing import NamedTuple

from ..wire.messages import ToolCall
from .matching import matches
from .records import CallPattern, Expectations


class Combined(NamedTuple):
    together: Expectations
    personal: Expectations  # the person's part of them


def combine(personal: Expectations, imported: Expectations, made: Sequence[ToolCall], *, at_a_step: bool) -> Combined:
    """The import's stay, except where the person contradicts them. `made` are the run's calls.

    A call that is forbidden `at_a_step` contradicts nothing, since it can be right in another turn.
    """
    others = list(imported.expect_calls)
    corrected: list[CallPattern] = []
    for pattern in personal.expect_calls:
        if same := _same_call(pattern, others, made):
            others.remove(same)
            corrected.append(CallPattern(pattern.tool, same.arguments | pattern.arguments))
        else:
            corrected.append(pattern)
    if not at_a_step:
        others = [one for one in others if not any(covers(forbidden, one) for forbidden in personal.forbid_calls)]
    forbidden = [one for one in imported.forbid_calls if not any(covers(one, wanted) for wanted in corrected)]
    # What the import asks of the whole run is not narrowed to one turn by being said again.
    own_forbidden = [one for one in personal.forbid_calls if one not in forbidden]
    own_texts = [text for text in personal.expect_texts if text not in imported.expect_texts]
    return Combined(
        Expectations(corrected + others, own_forbidden + forbidden, own_texts + imported.expect_texts),
        Expectations(corrected, own_forbidden, own_texts),
    )


def covers(wide: CallPattern, narrow: CallPattern) -> bool:
    """Whether every call that fits `narrow` fits `wide` too."""
    return matches(wide, ToolCall("", narrow.tool, narrow.arguments))


def _same_call(pattern: CallPattern, others: Sequence[CallPattern], made: Sequence[ToolCall]) -> CallPattern | None:
    """The expected call that `pattern` restates, or corrects in a minority of its arguments."""
    ranked: list[tuple[tuple[bool, bool, int], CallPattern]] = []
    for other in others:
        if other.tool != pattern.tool:
            continue
        shared = pattern.arguments.keys() & other.arguments.keys()
        agreeing = sum(covers(CallPattern(other.tool, {name: other.arguments[name]}), pattern) for name in shared)
        agrees_fully = agreeing == len(shared)
        is_open = not any(matches(other, call) for call in made)
        if agrees_fully or (is_open and 2 * agreeing > len(shared)):
            ranked.append(((agrees_fully, is_open, agreeing), other))
    return max(ranked, key=lambda entry: entry[0])[1] if ranked else None
