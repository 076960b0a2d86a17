"""What a run with no check implies for itself."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...runs.records import CallPattern, Expectations
from ...runs.run import Run
from ...runs.steps import Call, Step
from ...wire.jsontext import Json, as_object, canonical
from ...wire.masked import holds_mask
from .due import calls_of

_MOST_WORDS_IN_A_NAME = 4
_FREE_TEXT = re.compile(
    r"(?:^q|query|question|search|keywords?|text|message|body|subject|notes?|comment|description|reason|summary|thought)$",
    re.IGNORECASE,
)


class Implied(NamedTuple):
    """Expectations for the turn that goes on from `step`."""

    step: int
    expectations: Expectations


def own_calls(run: Run, tools: Collection[str] = (), from_step: int | None = None) -> Implied:
    """A passing run should make one turn's calls again, and make none if it made none.

    The turn is the last that calls one of the `tools`, else the last with any call, else the last.
    """
    if from_step is None:
        turns = list(_turns(run.branch()))[::-1]
        turn = max(turns, key=lambda turn: (any(call.name in tools for call in calls_of(turn)), bool(calls_of(turn))))
    else:
        turn = next(_turns([step for step in run.branch(from_step) if step.number >= from_step] or run.steps[-1:]))
    expected = list(_repeatable(turn))
    if expected:
        return Implied(turn[0].number, Expectations(expect_calls=expected))
    offered = turn[0].dialect.tools(turn[0].whole_request(strict=False))
    return Implied(turn[0].number, Expectations(forbid_calls=[CallPattern(tool.name) for tool in offered]))


def right_first_time(run: Run) -> Implied | None:
    """A call that failed, and worked with other arguments later in its turn, should have had those at once."""
    for turn in _turns(run.branch()):
        failed: dict[str, Call] = {}
        for step in turn:
            for call in step.calls:
                first_try = failed.get(call.name)
                if first_try and call.is_error is False and (expectations := _correction(first_try, call)):
                    return Implied(first_try.step, expectations)
            for call in step.calls:
                if call.is_error:
                    failed.setdefault(call.name, call)
            for call in step.calls:
                if call.is_error is False and call.name in failed and failed[call.name].step < step.number:
                    del failed[call.name]  # the same call worked, so the fault was the tool's
    return None


def _repeatable(turn: list[Step]) -> Iterator[CallPattern]:
    """No rerun words a free text alike, so that argument is left out. Its call has no recorded result, and is the last."""
    any_worked = any(not call.is_error for step in turn for call in step.calls)
    for step in turn:
        calls = [(call.name, as_object(call.arguments)) for call in step.calls if not (call.is_error and any_worked)]
        for tool, arguments in calls:
            kept = {name: value for name, value in arguments.items() if not is_free_text(name, value)}
            yield CallPattern(tool, _unmasked(kept))
        if any(is_free_text(*argument) for _, arguments in calls for argument in arguments.items()):
            return


def is_free_text(name: str, value: object) -> bool:
    """Whether an argument holds words that somebody chose, and not a name, a code or a category."""
    if isinstance(value, dict):
        return any(is_free_text(*inner) for inner in value.items())
    if isinstance(value, list):
        return any(is_free_text(name, item) for item in value)
    return isinstance(value, str) and (len(value.split()) > _MOST_WORDS_IN_A_NAME or bool(_FREE_TEXT.search(name)))


def _correction(wrong: Call, right: Call) -> Expectations:
    """Only the arguments that changed, since the others may be free text that no rerun repeats."""
    before, after = as_object(wrong.arguments), as_object(right.arguments)
    expected, forbidden = _unmasked(_not_in(after, before)), _unmasked(_not_in(before, after))
    if not expected and not forbidden:
        return Expectations()
    return Expectations([CallPattern(right.name, expected)], [CallPattern(wrong.name, forbidden)] if forbidden else [])


def _not_in(arguments: Json, others: Json) -> Json:
    return {
        name: value
        for name, value in arguments.items()
        if name not in others or canonical(others[name]) != canonical(value)
    }


def _unmasked(arguments: Json) -> Json:
    return {name: value for name, value in arguments.items() if not holds_mask(value)}


def _turns(steps: list[Step]) -> Iterator[list[Step]]:
    turn: list[Step] = []
    for step in steps:
        turn.append(step)
        if step.hands_back:
            yield turn
            turn = []
    if turn:
        yield turn
