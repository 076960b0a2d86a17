"""Which of its stored expectations a run broke, and where."""

from collections.abc import Iterator
from typing import Any

from ...runs.display.wording import shortened
from ...runs.matching import Match, may_match, says, unmet
from ...runs.records import CallPattern
from ...runs.run import Run
from ...runs.steps import Call
from ...wire.jsontext import as_object, canonical, readable
from ...wire.messages import ToolCall
from .signals import Finding


def broken_expectations(run: Run) -> Iterator[Finding]:
    if not run.steps or not run.checks:
        return
    start = 1 if run.checks_are_imported else run.marked_step or 1
    steps = [step for step in run.branch() if step.number >= start] or run.steps[-1:]
    calls = [call for step in steps for call in step.calls]
    done = [call for call in calls if not call.is_error]
    wanted = run.checks.expect_calls
    missing = unmet(wanted, done, lambda pattern, call: may_match(pattern, call.call))
    spare = unmet(done, wanted, lambda call, pattern: may_match(pattern, call.call))

    for pattern in missing:
        if nearest := _nearest(pattern, spare) or _nearest(pattern, [call for call in calls if call.is_error]):
            spare = [call for call in spare if call is not nearest]
            yield Finding("wrong_call", nearest.step, _how_it_differs(nearest, pattern), pattern.tool)
        else:
            where = steps[-1].number if run.checks_are_imported else run.marked_step or steps[-1].number
            yield Finding("missing_call", where, f"it never made the expected {_spelled(pattern)}", pattern.tool)

    # A benchmark judges by what was changed, so an attempt that the tool refused does not count there.
    for call in done if run.checks_are_imported else calls:
        if any(may_match(pattern, call.call) for pattern in run.checks.forbid_calls):
            yield Finding("forbidden_call", call.step, f"{shortened(str(call.call))} is forbidden", call.name)
        elif call.name in run.writes and call.name in {p.tool for p in wanted} and any(call is one for one in spare):
            evidence = f"{shortened(str(call.call))} is a write beyond the expected ones"
            yield Finding("extra_write", call.step, evidence, call.name)

    answers = "\n".join(step.reply.message.text for step in steps if step.reply and not step.calls)
    for text in run.checks.expect_texts:
        if says(answers, answers, text) is Match.NO:
            yield Finding("missing_text", steps[-1].number, f'no answer has the expected "{shortened(text)}"')


def _nearest(pattern: CallPattern, calls: list[Call]) -> Call | None:
    same_tool = [call for call in calls if call.name == pattern.tool]
    return min(same_tool, key=lambda call: len(_differing(call, pattern)), default=None)


def _differing(call: Call, pattern: CallPattern) -> list[str]:
    return [
        key
        for key, value in pattern.arguments.items()
        if not may_match(CallPattern(call.name, {key: value}), call.call)
    ]


def _how_it_differs(call: Call, pattern: CallPattern) -> str:
    if not (keys := _differing(call, pattern)):
        return f"the expected {_spelled(pattern)} was made, and failed"
    given = as_object(call.arguments)
    places = (_first_difference(key, given.get(key, ...), pattern.arguments[key]) for key in keys)
    return f"{call.name} has {shortened('; '.join(places), 300)}"


def _first_difference(path: str, given: Any, wanted: Any) -> str:
    """Inside a list or an object, the first value that differs."""
    parts: list[tuple[str, Any, Any]] = []
    if isinstance(given, dict) and isinstance(wanted, dict):
        parts = [(f"{path}.{key}", given.get(key, ...), value) for key, value in wanted.items()]
    elif isinstance(given, list) and isinstance(wanted, list) and len(given) == len(wanted):
        parts = [(f"{path}[{at}]", *pair) for at, pair in enumerate(zip(given, wanted, strict=True))]
    for inner_path, inner_given, inner_wanted in parts:
        if inner_given is ... or canonical(inner_given) != canonical(inner_wanted):
            return _first_difference(inner_path, inner_given, inner_wanted)
    has = f"no {path}" if given is ... else f"{path}={_value(given)}"
    return f"{has}, where {_value(wanted)} was expected"


def _value(value: Any) -> str:
    return shortened(readable([value])[1:-1], 100)


def _spelled(pattern: CallPattern) -> str:
    return shortened(str(ToolCall("", pattern.tool, pattern.arguments)))
