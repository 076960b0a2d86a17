"""What may answer a call that the recording does not have, and who speaks for the user."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypedDict

from ...tracer.agent.tools import Tool
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from .flags import Flag, as_json, optional, repeated
from .keywords import Keywords, json_value, text, without_unset
from .loading import ToolsGiven, load_object, load_tools, name_of, tools_given


class SourceKeywords(TypedDict, total=False):
    fixture: Mapping[str, Any] | None
    fixture_from: Mapping[str, str] | None
    borrow: str | Iterable[str] | None
    live: str | Iterable[str] | None
    impl: ToolsGiven | None
    user: str | None


@dataclass(frozen=True)
class Sources:
    fixture: Mapping[str, Any] = field(default_factory=dict)  # tool -> a result, or a function of the call's arguments
    fixture_from: Mapping[str, str] = field(default_factory=dict)  # tool -> the module:attr of either
    borrow: tuple[str, ...] = ()
    live: tuple[str, ...] = ()  # tools that may really run, or "read-only" for all that are declared so
    impl: ToolsGiven | None = None
    user: str | None = None  # "recorded" or "simulate:API:NAME", for when the recorded turns may no longer fit

    @classmethod
    def read(cls, given: Keywords) -> "Sources":
        return cls(
            fixture=given.mapping("fixture", lambda name, value: value),
            fixture_from=given.mapping("fixture_from", text),
            borrow=given.many("borrow", text),
            live=given.many("live", text),
            impl=given.one("impl", tools_given),
            user=given.one("user", _user),
        )

    def to_json(self) -> Json:
        results, named = self._results_and_names()
        return without_unset(
            {
                "fixture": results,
                "fixture_from": named,
                "borrow": list(self.borrow),
                "live": list(self.live),
                "impl": None if self.impl is None else name_of(self.impl),
                "user": self.user,
            }
        )

    def flags(self) -> list[Flag]:
        results, named = self._results_and_names()
        return [
            *repeated("--fixture", (f"{tool}={as_json(result)}" for tool, result in results.items())),
            *repeated("--fixture", (f"{tool}={reference}" for tool, reference in named.items())),
            *repeated("--borrow", self.borrow),
            *repeated("--live", self.live),
            *optional("--impl", None if self.impl is None else name_of(self.impl)),
            *optional("--user", self.user),
        ]

    @cached_property
    def fixtures(self) -> dict[str, Any]:
        """Each tool's result or function. Imports those that are given by name."""
        return {tool: load_object(reference) for tool, reference in self.fixture_from.items()} | dict(self.fixture)

    @cached_property
    def implementations(self) -> list[Tool]:
        """Imports them, if they are given by name."""
        return [] if self.impl is None else [tool for _, tool in load_tools(self.impl) if tool]

    def _results_and_names(self) -> tuple[Json, dict[str, str]]:
        results, named = {}, dict(self.fixture_from)
        for tool, fixture in self.fixture.items():
            try:
                results[tool] = json_value(tool, fixture)
            except RunbackError:  # a function, or an object of the user's own
                named[tool] = name_of(fixture)
        return results, named


def _user(name: str, value: Any) -> str:
    if text(name, value) != "recorded" and not value.startswith("simulate:"):
        raise RunbackError(f"--user is recorded or simulate:API:NAME, not {value!r}.")
    return value
