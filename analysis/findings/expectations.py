"""Which of its stored expectations a run met, and where it broke the others."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from ...runs.display.wording import pattern_in_words, shortened
from ...runs.matching import Match, matches, may_match, says, unmet
from ...runs.records import CallPattern
from ...runs.run import Run
from ...runs.steps import Call, Step
from ...wire.jsontext import as_object, canonical, readable
from ...wire.messages import ToolCall
from .signals import Finding


class Expectation(NamedTuple):
    """One stored expectation, and how the run did by it."""

    kind: Literal["call", "no call", "text"]
    wanted: str  # in full
    is_met: bool | None  # none where a masked value hides it
    is_imported: bool
    calls: list[Call]  # those that met it, came nearest, or are forbidden
    findings: list[Finding]


class _Scope(NamedTuple):
    """The steps that an expectation is about."""

    steps: list[Step]
    marked_step: int | None
    is_imported: bool

    @property
    def calls(self) -> list[Call]:
        return [call for step in self.steps for call in step.calls]

    @property
    def done(self) -> list[Call]:
        return [call for call in self.calls if not call.is_error]


def expectations_of(run: Run) -> list[Expectation]:
    return _assess(run)[0]


def broken_expectations(run: Run) -> Iterator[Finding]:
    assessed, spare = _assess(run)
    # A call can fit several forbidden patterns, and is one finding.
    yield from dict.fromkeys(finding for one in assessed for finding in one.findings)
    forbidden = {call.place for one in assessed if one.kind == "no call" for call in one.calls}
    expected_writes = run.writes.intersection(pattern.tool for pattern in run.checks.expect_calls)
    for call in spare:
        if call.name in expected_writes and call.place not in forbidden:
            evidence = f"{shortened(str(call.call))} is a write beyond the expected ones"
            yield Finding("extra_write", call.step, evidence, call.name, call=call.place)


def _assess(run: Run) -> tuple[list[Expectation], list[Call]]:
    """The expectations, and the calls that none of the expected ones accounts for."""
    if not run.steps or not run.checks:
        return [], []
    checks, added = run.checks, run.added_checks
    usual = _scope(run, None if run.checks_are_imported else run.marked_step, run.checks_are_imported)
    of_added = _scope(run, run.added_at_step, is_imported=False)

    def scope(is_added: bool) -> _Scope:
        return of_added if is_added else usual

    wanted = [(pattern, scope(pattern in added.expect_calls)) for pattern in checks.expect_calls]
    found, spare = _expected_calls(wanted, usual.done)
    found += (_forbidden_call(pattern, scope(pattern in added.forbid_calls)) for pattern in checks.forbid_calls)
    found += (_expected_text(text, scope(text in added.expect_texts)) for text in checks.expect_texts)
    return found, spare


def _scope(run: Run, marked_step: int | None, is_imported: bool) -> _Scope:
    """From a marked step to the end of its turn, as in a replay. Without one, the whole run."""
    if marked_step is None or all(step.number != marked_step for step in run.steps):
        return _Scope(run.branch(), None, is_imported)
    steps: list[Step] = []
    for step in run.branch(marked_step):
        if step.number >= marked_step:
            steps.append(step)
            if step.hands_back:
                break
    return _Scope(steps, marked_step, is_imported)


def _expected_calls(wanted: list[tuple[CallPattern, _Scope]], done: list[Call]) -> tuple[list[Expectation], list[Call]]:
    def fits(index: int, call: Call) -> bool:
        pattern, scope = wanted[index]
        return may_match(pattern, call.call) and any(step.number == call.step for step in scope.steps)

    indices = range(len(wanted))
    missing = unmet(indices, done, fits)
    spare = unmet(done, indices, lambda call, index: fits(index, call))
    found = []
    for index, (pattern, scope) in enumerate(wanted):
        if index not in missing:
            fitting = [call for call in done if fits(index, call)]
            is_met = True if any(matches(pattern, call.call) for call in fitting) else None
            found.append(Expectation("call", pattern_in_words(pattern), is_met, scope.is_imported, fitting[:1], []))
            continue
        within = {step.number for step in scope.steps}
        nearest = _nearest(pattern, [call for call in spare if call.step in within])
        if nearest := nearest or _nearest(pattern, [call for call in scope.calls if call.is_error]):
            spare = [call for call in spare if call is not nearest]
            evidence = _how_it_differs(nearest, pattern)
            finding = Finding("wrong_call", nearest.step, evidence, pattern.tool, call=nearest.place)
        else:
            where = scope.marked_step or scope.steps[-1].number
            finding = Finding("missing_call", where, f"it never made the expected {_spelled(pattern)}", pattern.tool)
        calls = [nearest] if nearest else []
        found.append(Expectation("call", pattern_in_words(pattern), False, scope.is_imported, calls, [finding]))
    return found, spare


def _forbidden_call(pattern: CallPattern, scope: _Scope) -> Expectation:
    # A benchmark judges by what was changed, so an attempt that the tool refused does not count there.
    made = [call for call in (scope.done if scope.is_imported else scope.calls) if may_match(pattern, call.call)]
    findings = [
        Finding("forbidden_call", call.step, f"{shortened(str(call.call))} is forbidden", call.name, call=call.place)
        for call in made
    ]
    is_unsure = made and not any(matches(pattern, call.call) for call in made)
    return Expectation(
        "no call", pattern_in_words(pattern), None if is_unsure else not made, scope.is_imported, made, findings
    )


def _expected_text(text: str, scope: _Scope) -> Expectation:
    answers = "\n".join(step.reply.message.text for step in scope.steps if step.reply and not step.calls)
    is_met = {Match.YES: True, Match.NO: False, Match.UNSURE: None}[says(answers, answers, text)]
    missing = Finding("missing_text", scope.steps[-1].number, f'no answer has the expected "{shortened(text)}"')
    return Expectation("text", text, is_met, scope.is_imported, [], [missing] if is_met is False else [])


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
