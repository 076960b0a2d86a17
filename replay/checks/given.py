"""Checks: what a replay must do to pass."""

import inspect
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...runs.records import CallPattern, Expectations
from ...runs.run import Run
from ...wire.errors import RunbackError
from ...wire.jsontext import loads
from ...wire.messages import ToolCall
from ..spec.loading import awaited, load_object

Pattern = str | CallPattern | tuple[str, Mapping[str, Any]]

_OPINION = re.compile(r"\W*(yes|no)\b", re.IGNORECASE)
# Openings that are no answer, though their first word is one: "YES or NO", "No doubt", "No-one".
_NO_OPINION = re.compile(
    r"\W*(?:(?i:(?:yes|no)\W*(?:or|and|/)\W*(?:yes|no)\b)|[Nn]o[ -](?!(?:it|the|they|because)\b)[a-z])"
)


class CheckBroke(RunbackError):
    """A check function gave no verdict, which says nothing about the model."""


def parse_pattern(given: Pattern) -> CallPattern:
    """`TOOL`, or `TOOL={"argument": value}` for a subset of its arguments."""
    if not isinstance(given, str):
        return given if isinstance(given, CallPattern) else CallPattern(given[0], dict(given[1]))
    tool, equals, text = given.partition("=")
    try:
        arguments = loads(text) if equals else {}
    except (ValueError, RecursionError):
        arguments = None
    if not tool.strip() or not isinstance(arguments, dict):
        raise RunbackError(f"""{given!r} is not a call. Write it as TOOL or 'TOOL={{"argument": "value"}}'.""")
    return CallPattern(tool.strip(), arguments)


def show(pattern: CallPattern) -> str:
    return str(ToolCall("", pattern.tool, pattern.arguments)) if pattern.arguments else pattern.tool


def in_words(checks: Expectations) -> list[tuple[str, str]]:
    lines = [("expects", show(pattern)) for pattern in checks.expect_calls]
    lines += [("expects", f"the text {text!r}") for text in checks.expect_texts]
    return lines + ([("forbids", ", ".join(map(show, checks.forbid_calls)))] if checks.forbid_calls else [])


@dataclass(frozen=True)
class Checks:
    expect_call: Sequence[Pattern] = ()
    forbid_call: Sequence[Pattern] = ()
    expect_text: Sequence[str] = ()  # in an answer, whatever the case
    expect_same_writes: bool = False
    check: Sequence[str | Callable[[Run], object]] = ()  # given the finished run
    judge: str | None = None  # "API:NAME=question"
    writes: Sequence[str] = ()  # tools that change something, beyond those declared so

    @cached_property
    def expectations(self) -> Expectations:
        if any(not text.strip() for text in self.expect_text):
            raise RunbackError("--expect-text needs some text.")
        expected, forbidden = (list(map(parse_pattern, given)) for given in (self.expect_call, self.forbid_call))
        return Expectations(expected, forbidden, list(self.expect_text))

    @cached_property
    def functions(self) -> list[Callable[[Run], object]]:
        loaded = [load_object(check) if isinstance(check, str) else check for check in self.check]
        for given, function in zip(self.check, loaded, strict=True):
            if not _takes_a_run(function):
                raise RunbackError(f"--check {given} is not a function that takes one argument, the run.")
        return loaded

    def __bool__(self) -> bool:
        return bool(self.expectations or self.expect_same_writes or self.check or self.judge)


def _takes_a_run(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:  # a built-in function may have no signature
        return True
    return True


def run_functions(functions: Iterable[Callable[[Run], object]], run: Run) -> str | None:
    """Why the run fails, or `None`. One function's failure settles it, even if another is broken."""
    broken: CheckBroke | None = None
    for function in functions:
        try:
            if fault := _run_function(function, run):
                return fault
        except CheckBroke as error:
            broken = broken or error
    if broken:
        raise broken
    return None


def _run_function(function: Callable[[Run], object], run: Run) -> str | None:
    name = getattr(function, "__name__", "given")
    try:
        verdict = awaited(function(run))
        passes = bool(verdict)
    except AssertionError as error:
        return f"the check {name} failed" + (f": {error}" if str(error) else "")
    except (Exception, SystemExit) as error:
        raise CheckBroke(f"The check {name} raised {type(error).__name__}: {error}") from error
    # Python takes each of these as true, whatever it holds.
    is_pair = isinstance(verdict, tuple) and any(item is False for item in verdict)
    if is_pair or isinstance(verdict, Iterator | AsyncIterator) or inspect.isroutine(verdict):
        raise CheckBroke(f"The check {name} returned a {type(verdict).__name__}. Return True or False.")
    return None if passes else f"the check {name} returned {verdict!r}"


def read_opinion(answer: str) -> bool | None:
    """A judge's yes or no, or `None` if it gave neither."""
    said = _OPINION.match(answer)
    if said is None or _NO_OPINION.match(answer):
        return None
    return said[1].lower() == "yes"
