"""What a run with no check implies for itself."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...runs.records import CallPattern, Expectations
from ...runs.run import Run
from ...runs.steps import Call, Step
from ...wire.jsontext import Json, as_object, canonical
from ...wire.masked import holds_mask
from .due import calls_of, hands_back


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
    made = [call for step in turn for call in step.calls]
    worked = [call for call in made if not call.is_error] or made
    if worked:
        expected = [CallPattern(call.name, _unmasked(as_object(call.arguments))) for call in worked]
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
        if hands_back(step):
            yield turn
            turn = []
    if turn:
        yield turn
