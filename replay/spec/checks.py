"""What a replay must do to pass."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict

from ...runs.records import CallPattern, Expectations
from ...runs.run import Run
from ...wire.errors import RunbackError
from ...wire.jsontext import Json, loads
from .flags import Flag, as_json, optional, repeated
from .keywords import Keywords, json_object, switch, text, without_unset, wrong_type
from .loading import load_object, name_of

Pattern = str | CallPattern | tuple[str, Mapping[str, Any]]
CheckFunction = Callable[[Run], object]


class ExpectationKeywords(TypedDict, total=False):
    expect_call: Pattern | Iterable[Pattern] | None
    forbid_call: Pattern | Iterable[Pattern] | None
    expect_text: str | Iterable[str] | None


class CheckKeywords(ExpectationKeywords, total=False):
    expect_same_writes: bool | None
    writes: str | Iterable[str] | None
    check: str | CheckFunction | Iterable[str | CheckFunction] | None
    judge: str | None


@dataclass(frozen=True)
class Checks:
    expect_call: tuple[CallPattern, ...] = ()
    forbid_call: tuple[CallPattern, ...] = ()
    expect_text: tuple[str, ...] = ()  # in an answer, whatever the case
    expect_same_writes: bool = False
    writes: tuple[str, ...] = ()  # tools that change something, beyond those declared so
    check: tuple[str | CheckFunction, ...] = ()  # given the finished run
    judge: str | None = None  # "API:NAME=question"

    @classmethod
    def read(cls, given: Keywords) -> "Checks":
        return cls(
            expect_call=given.many("expect_call", _pattern),
            forbid_call=given.many("forbid_call", _pattern),
            expect_text=given.many("expect_text", _some_text),
            expect_same_writes=given.one("expect_same_writes", switch) or False,
            writes=given.many("writes", text),
            check=given.many("check", _function),
            judge=given.one("judge", text),
        )

    def to_json(self) -> Json:
        return without_unset(
            {
                "expect_call": [_written(pattern) for pattern in self.expect_call],
                "forbid_call": [_written(pattern) for pattern in self.forbid_call],
                "expect_text": list(self.expect_text),
                "expect_same_writes": self.expect_same_writes or None,
                "writes": list(self.writes),
                "check": [name_of(check) for check in self.check],
                "judge": self.judge,
            }
        )

    def flags(self) -> list[Flag]:
        return [
            *repeated("--expect-call", map(_written, self.expect_call)),
            *repeated("--forbid-call", map(_written, self.forbid_call)),
            *repeated("--expect-text", self.expect_text),
            *([("--expect-same-writes", None)] if self.expect_same_writes else []),
            *repeated("--writes", self.writes),
            *repeated("--check", map(name_of, self.check)),
            *optional("--judge", self.judge),
        ]

    @cached_property
    def expectations(self) -> Expectations:
        return Expectations(list(self.expect_call), list(self.forbid_call), list(self.expect_text))

    @cached_property
    def functions(self) -> list[CheckFunction]:
        """Imports those that are given by name."""
        loaded = [load_object(check) if isinstance(check, str) else check for check in self.check]
        for given, function in zip(self.check, loaded, strict=True):
            if not _takes_a_run(function):
                raise RunbackError(f"--check {given} is not a function that takes one argument, the run.")
        return loaded

    def __bool__(self) -> bool:
        return bool(self.expectations or self.expect_same_writes or self.check or self.judge)


def parse_pattern(given: str) -> CallPattern:
    """`TOOL`, or `TOOL={"argument": value}` for a subset of its arguments."""
    tool, equals, written = given.partition("=")
    try:
        arguments = loads(written) if equals else {}
    except (ValueError, RecursionError):
        arguments = None
    if not tool.strip() or not isinstance(arguments, dict):
        raise RunbackError(f"""{given!r} is not a call. Write it as TOOL or 'TOOL={{"argument": "value"}}'.""")
    return CallPattern(tool.strip(), arguments)


def _written(pattern: CallPattern) -> str:
    return f"{pattern.tool}={as_json(pattern.arguments)}" if pattern.arguments else pattern.tool


def _pattern(name: str, value: Any) -> CallPattern:
    if isinstance(value, str):
        return parse_pattern(value)
    if isinstance(value, CallPattern):
        return value
    if isinstance(value, tuple | list) and len(value) == 2:
        return CallPattern(text(name, value[0]), json_object(name, value[1]))
    raise wrong_type(name, "a tool's name, or a pair of a name and its arguments", value)


def _some_text(name: str, value: Any) -> str:
    if not text(name, value).strip():
        raise RunbackError("--expect-text needs some text.")
    return value


def _function(name: str, value: Any) -> str | CheckFunction:
    if not isinstance(value, str) and not callable(value):
        raise wrong_type(name, "a function or module:function", value)
    return value


def _takes_a_run(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:  # a built-in function may have no signature
        return True
    return True
