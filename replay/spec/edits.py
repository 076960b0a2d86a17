"""What a replay changes in the recorded requests."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypedDict

from ...tracer.agent.tools import Tool
from ...wire.changes import Changes
from ...wire.definitions import Definition
from ...wire.dialects import DIALECTS, Dialect
from ...wire.errors import RunbackError
from ...wire.jsontext import Json, readable, without
from ...wire.paths import with_value
from . import edit_files, prompts, tool_edits
from .edit_files import EditFile
from .flags import Flag, edit_flags
from .keywords import MAX_DEPTH, Keywords, json_object, json_value, text, without_unset, wrong_type
from .loading import ToolsGiven, as_data, load_tools, tools_given

_PLACE = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})")


class EditKeywords(TypedDict, total=False):
    edit: EditFile | Sequence[EditFile] | None  # the other keywords are laid over these
    agent: int | str | None
    model: str | None
    describe: Mapping[str, str] | None
    schema: Mapping[str, Mapping[str, Any]] | None
    tools: ToolsGiven | None
    drop_tool: str | Iterable[str] | None
    system: str | None
    system_replace: Mapping[str, str] | None
    system_append: str | Iterable[str] | None
    set: Mapping[str, Any] | None
    result: Mapping[str, Any] | None


@dataclass(frozen=True)
class Edits:
    """What a replay changes in the recorded requests. Most callers pass keywords or an edit file instead.

    `first | second` combines two. The second wins where both change the same thing.
    """

    model: str | None = None
    describe: Mapping[str, str] = field(default_factory=dict)  # "tool" or "tool.parameter" -> its description
    schema: Mapping[str, Json] = field(default_factory=dict)  # the same -> what to merge into its schema
    tools: ToolsGiven | None = None  # replaces the functions that the run offered
    drop_tool: tuple[str, ...] = ()
    system: str | None = None
    system_replace: Mapping[str, str] = field(default_factory=dict)  # old text -> new text
    system_append: str | None = None
    set: Mapping[str, Any] = field(default_factory=dict)  # "field" or "field.inner" -> value; None removes it
    result: Mapping[str, str] = field(default_factory=dict)  # "step.position" -> what that call returns instead
    agent: int | str | None = None  # whose requests they change: its number, or words of its prompt. See `Aim`.

    # As data

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Edits":
        """Makes one from a mapping of `EditKeywords`, or from what `to_json` gave."""
        given = Keywords(keywords)
        edits = cls.read(given)
        given.refuse_others()
        return edits

    @classmethod
    def from_file(cls, file: EditFile) -> "Edits":
        """From an edit file or its object, which need not be trusted."""
        place, keywords = edit_files.read_object(file)
        return cls.from_object(keywords, place)

    @classmethod
    def from_object(cls, keywords: Mapping[str, Any], place: str) -> "Edits":
        """From an edit file's object, which an error calls `place`."""
        try:
            given = Keywords(keywords)
            edits = cls._read_own(given)
            given.refuse_others("edit")
            edit_files.require_only_data(keywords.get("tools"), edits.set)
            json_value("tools", keywords.get("tools"))
            _ = edits.loaded_tools  # a bad definition is reported with the file's name
        except RunbackError as error:
            raise RunbackError(f"{place}: {error}") from None
        return edits

    @classmethod
    def read(cls, given: Keywords) -> "Edits":
        edits = cls()
        for from_file in given.many("edit", lambda name, file: cls.from_file(file)):
            edits |= from_file
        return edits | cls._read_own(given)

    @classmethod
    def _read_own(cls, given: Keywords) -> "Edits":
        edits = cls(
            model=given.one("model", text) or None,
            describe=given.mapping("describe", text),
            schema=given.mapping("schema", json_object),
            tools=given.one("tools", tools_given),
            drop_tool=given.many("drop_tool", text),
            system=given.one("system", text),
            system_replace=given.mapping("system_replace", text),
            system_append=_paragraphs(given.many("system_append", text)),
            set=given.mapping("set", json_value),
            result=given.mapping("result", lambda name, value: readable(json_value(name, value))),
            agent=given.one("agent", _agent),
        )
        for path in edits.set:
            if path.count(".") > MAX_DEPTH:
                raise RunbackError(f"set names a field that is more than {MAX_DEPTH} levels deep.")
        _ = edits.results  # reports a place that is not one
        return edits

    def to_json(self) -> Json:
        """Its keywords. Tools that are given by name are not loaded."""
        keywords = {
            "agent": self.agent,
            "model": self.model,
            "describe": dict(self.describe),
            "schema": dict(self.schema),
            "drop_tool": list(self.drop_tool),
            "system": self.system,
            "system_replace": dict(self.system_replace),
            "system_append": self.system_append,
            "set": dict(self.set),
            "result": dict(self.result),
        }
        if self.tools is None or isinstance(self.tools, str):
            return without_unset(keywords | {"tools": self.tools})
        return without_unset(keywords) | {"tools": self._tools_as_data()}

    def to_file_object(self) -> Json:
        """What an edit file holds: as `to_json`, but with the tools' definitions in place of their name."""
        return self.to_json() if self.tools is None else self.to_json() | {"tools": self._tools_as_data()}

    def flags(self) -> list[Flag]:
        return [flag for keyword, value in self.to_json().items() for flag in edit_flags(keyword, value)]

    def __bool__(self) -> bool:
        return self != Edits(agent=self.agent)

    def __or__(self, later: "Edits") -> "Edits":
        """Both edits. Where they change the same thing, the later one wins. An `agent` in either aims them all."""
        if self and later and self.agent is not None and later.agent not in (None, self.agent):
            raise RunbackError(
                f"One edit is for agent {self.agent!r} and another for agent {later.agent!r}, "
                "and a replay edits only one agent. Try them one at a time."
            )
        return Edits(
            model=later.model or self.model,
            describe={**self.describe, **later.describe},
            schema=_merged(self.schema, later.schema),
            tools=self.tools if later.tools is None else later.tools,
            drop_tool=tuple(dict.fromkeys([*self.drop_tool, *later.drop_tool])),
            system=self.system if later.system is None else later.system,
            system_replace={**self.system_replace, **later.system_replace},
            system_append=_paragraphs([self.system_append, later.system_append]),
            set=without(dict(self.set), *later.set) | dict(later.set),  # they are applied in order
            result={**self.result, **later.result},
            agent=self.agent if later.agent is None else later.agent,
        )

    @cached_property
    def loaded_tools(self) -> list[tuple[Definition, Tool | None]]:
        """Reads or imports them, if they are given by name."""
        return [] if self.tools is None else load_tools(self.tools)

    @cached_property
    def results(self) -> dict[tuple[int, int], str]:
        """By step and position."""
        results = {}
        for key, result in self.result.items():
            if not (place := _PLACE.fullmatch(key)):
                raise RunbackError(f"--result {key}: name the call as STEP.POSITION, such as 2.1.")
            results[int(place[1]), int(place[2])] = result
        return results

    def _tools_as_data(self) -> list[Json]:
        return [as_data(definition) for definition, _ in self.loaded_tools]

    # On a request

    @property
    def changes_prompt(self) -> bool:
        return self.system is not None or bool(self.system_replace or self.system_append)

    def on_prompt(self, dialect: Dialect, body: Json) -> tuple[Json, list[str]]:
        """The request, and the texts to replace that its prompt does not have."""
        missing: list[str] = []
        if self.system is not None:
            body = dialect.with_system(body, self.system)
        if self.system_replace:
            blocks = prompts.blocks_of(dialect, body)
            missing = [old for old in self.system_replace if not any(old in block for block in blocks)]
            body = prompts.with_replaced(dialect, body, self.system_replace)
        if self.system_append:
            body = prompts.with_appended(dialect, body, self.system_append)
        return body, missing

    def on_tools(self, dialect: Dialect, body: Json, changes: Changes) -> Json:
        if self.tools is None and not self.describe and not self.drop_tool:
            return body
        body = self._with_given_tools(dialect, body, changes)
        tool_edits.drop(dialect, body, self.drop_tool)
        tool_edits.describe(dialect, body, self.describe)
        return tool_edits.without_dangling_choice(dialect, body, changes)

    def on_schemas(self, dialect: Dialect, body: Json, changes: Changes) -> Json:
        if self.schema:
            body = dialect.with_own_tools(body)
            tool_edits.merge_schemas(dialect, body, self.schema, changes)
        return body

    def on_parameters(self, body: Json) -> Json:
        for path, value in self.set.items():
            body = with_value(body, path, value)
        return body

    def require_targets(self, dialect: Dialect, bodies: Sequence[Json]) -> None:
        """Reports an edit that would do nothing: its tool or parameter is in no request, or `set` overwrites it."""
        if self.changes_prompt and (fields := sorted(self.set.keys() & _prompt_fields())):
            raise RunbackError(f"--set {fields[0]} would overwrite the edit to the prompt. Give only one of them.")
        if self.describe or self.schema or self.drop_tool:
            offered = [self._with_given_tools(dialect, body, Changes()) for body in bodies]
            tool_edits.require_targets(dialect, offered, [*self.describe, *self.schema])
            tool_edits.require_whole_tools(dialect, offered, self.drop_tool)

    def _with_given_tools(self, dialect: Dialect, body: Json, changes: Changes) -> Json:
        body = dialect.with_own_tools(body)
        if self.tools is None:
            return body
        return tool_edits.replace_all(dialect, body, [definition for definition, _ in self.loaded_tools], changes)


def _agent(name: str, value: object) -> int | str:
    if isinstance(value, str) and re.fullmatch(r"\s*[+-]?[0-9]{1,9}\s*", value):
        value = int(value)
    if isinstance(value, str) and value.strip():
        return value
    if type(value) is not int:
        raise wrong_type(name, "an agent's number, or words of its system prompt", value)
    if value < 1:
        raise RunbackError(f"Agents are numbered from 1, so there is no agent {value}. `runback show` lists them.")
    return value


def _prompt_fields() -> set[str]:
    return {field for dialect in DIALECTS.values() for field in dialect.with_system({}, "A prompt.")}


def _paragraphs(texts: Iterable[str | None]) -> str | None:
    return "\n\n".join(dict.fromkeys(filter(None, texts))) or None


def _merged(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> Json:
    merged = dict(earlier)
    for key, value in later.items():
        if isinstance(value, dict) and key in merged and not isinstance(merged[key], dict):
            # One merge patch cannot say "remove this, then set it": the old contents would stay.
            raise RunbackError(f"One schema edit removes or replaces {key!r}, and a later one merges into it. Use one.")
        are_objects = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if are_objects else value
    return merged
