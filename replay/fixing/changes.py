"""An edit as a person reviews it: each text before and after."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...runs.stored_edits import edits_in_words
from ...wire.jsontext import Json, as_object, as_text, readable, without
from ...wire.messages import ToolSpec
from ..spec import Edits
from ..spec.tool_edits import part_of

PROMPT = "the system prompt"


class TextChange(NamedTuple):
    place: str
    old: str
    new: str
    is_prose: bool = True  # as it might stand in the source, unlike a schema or a setting
    after: str = ""  # for an addition to the prompt: the line that it follows

    @property
    def added(self) -> str:
        return self.new.replace(self.old, "", 1) if self.old else self.new


def changes_of(edit: Edits, tools: Mapping[str, ToolSpec], prompt: str) -> list[TextChange]:
    changes = []
    for target, text in edit.describe.items():
        changes.append(TextChange(f"the description of {target}", description_at(target, tools) or "", text))
    for target, patch in edit.schema.items():
        old = {keyword: value for keyword, value in as_object(schema_at(target, tools)).items() if keyword in patch}
        changes.append(TextChange(f"the schema of {target}", readable(old) if old else "", readable(patch), False))
    if edit.system is not None:
        changes.append(TextChange(PROMPT, prompt, edit.system))
    changes += [TextChange(PROMPT, old, new) for old, new in edit.system_replace.items()]
    if edit.system_append:
        last_line = prompt.strip().rpartition("\n")[2].strip()
        changes.append(TextChange(f"the end of {PROMPT}", "", edit.system_append, after=last_line))
    rest = without(edit.to_json(), "describe", "schema", "system", "system_replace", "system_append")
    if "tools" in rest:
        changes.append(TextChange("the tools", "", readable(rest.pop("tools")), False))
    return changes + [TextChange("the request", "", line, False) for line in edits_in_words(rest)]


def diff_lines(changes: list[TextChange]) -> Iterator[str]:
    for change in changes:
        yield f"@@ {change.place}"
        yield from (f"- {line}" for line in change.old.splitlines())
        yield from (f"+ {line}" for line in change.new.splitlines())


def description_at(target: str, tools: Mapping[str, ToolSpec]) -> str | None:
    if target in tools:
        return tools[target].description
    schema = schema_at(target, tools)
    return None if schema is None else as_text(schema.get("description"))


def schema_at(target: str, tools: Mapping[str, ToolSpec]) -> Json | None:
    """Of "tool" or "tool.parameter". A tool's own name may hold dots."""
    if target in tools:
        return tools[target].schema
    name = max((name for name in tools if target.startswith(f"{name}.")), key=len, default=None)
    return None if name is None else part_of(tools[name].schema, target.removeprefix(f"{name}.").split("."))
