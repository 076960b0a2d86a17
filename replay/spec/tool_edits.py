"""Changing the tools that a request offers. `body` is always a copy from `with_own_tools`, and is changed in place."""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from ...wire.changes import Changes
from ...wire.definitions import Definition
from ...wire.dialects import Dialect
from ...wire.dialects.base import ToolSlot
from ...wire.errors import RunbackError, unknown
from ...wire.jsontext import Json, as_list, as_object, without
from ...wire.messages import ToolChoice, ToolSpec


def replace_all(dialect: Dialect, body: Json, definitions: Sequence[Definition], changes: Changes) -> Json:
    """The tools that are built into the provider stay."""
    names = {definition.spec.name for definition in definitions}
    for slot in list(dialect.tool_slots(body)):
        if tool := dialect.read_tool(slot):
            slot.siblings.remove(slot.entry)
            if tool.name not in names:
                changes.add("dropped_tool", f"{tool.name} is not among the tools given, and is no longer offered")
    entries = dialect.tool_entries(body)
    entries[:] = [entry for entry in entries if as_object(entry).get("tools") != []]  # a namespace that is now empty
    return dialect.with_tools(body, [copy.deepcopy(definition.written(dialect, changes)) for definition in definitions])


def drop(dialect: Dialect, body: Json, names: Collection[str]) -> None:
    for slot in list(dialect.tool_slots(body)):
        if _name(slot) in names:
            slot.siblings.remove(slot.entry)


def describe(dialect: Dialect, body: Json, descriptions: Mapping[str, str]) -> None:
    for slot in dialect.tool_slots(body):
        for target, path in _aimed_at(slot, descriptions):
            described = _parameter(dialect, slot, path) if path else slot.definition
            if described is not None:
                described["description"] = descriptions[target]


def merge_schemas(dialect: Dialect, body: Json, patches: Mapping[str, Json], changes: Changes) -> None:
    for slot in dialect.tool_slots(body):
        aimed = list(_aimed_at(slot, patches))
        if not aimed or (tool := dialect.read_tool(slot)) is None:
            continue
        schema = copy.deepcopy(tool.schema)
        for target, path in aimed:
            if (part := part_of(schema, path)) is not None:
                _merge_into(part, patches[target], schema)
        if (fault := _fault_in(schema)) and not _fault_in(tool.schema):
            raise RunbackError(f"--schema leaves {tool.name} with a schema that is not valid: {fault}.")
        edited = ToolSpec(tool.name, tool.description, schema)
        if holds_json_schema(dialect):
            dialect.set_schema(slot.definition, schema)
        else:
            _rewrite_parameters(dialect, slot, tool, edited, changes)


def without_dangling_choice(dialect: Dialect, body: Json, changes: Changes) -> Json:
    forced = dialect.tool_choice(body).name
    if forced and forced not in map(_name, dialect.tool_slots(body)):
        changes.add("adapted_parameter", f"`tool_choice` no longer forces {forced}, which is gone")
        body = dialect.with_tool_choice(body, ToolChoice("auto"), changes)
    return dialect.without_empty_tools(body)


def require_targets(dialect: Dialect, bodies: Sequence[Json], targets: Collection[str]) -> None:
    """Each "tool" or "tool.parameter" has to be in one of the requests."""
    slots = [slot for body in bodies for slot in dialect.tool_slots(body)]
    found = {
        target
        for slot in slots
        for target, path in _aimed_at(slot, targets)
        if not path or _parameter(dialect, slot, path) is not None
    }
    for target in targets:
        if target not in found:
            raise _not_found(dialect, slots, target)


def require_whole_tools(dialect: Dialect, bodies: Sequence[Json], names: Iterable[str]) -> None:
    known = {_name(slot) for body in bodies for slot in dialect.tool_slots(body)}
    for name in names:
        if name not in known:
            raise unknown("tool", name, known)


@cache
def holds_json_schema(dialect: Dialect) -> bool:
    """Whether the API takes a tool's schema as it is, and not in a poorer form of its own."""
    tool = ToolSpec("tool", "", {"type": "object", "properties": {"name": {"type": "string", "enum": ["a"]}}})
    return dialect.tools(dialect.with_tools({}, [dialect.write_tool(tool, Changes())])) == [tool]


def _not_found(dialect: Dialect, slots: Sequence[ToolSlot], target: str) -> RunbackError:
    for slot in slots:
        if target.startswith(f"{_name(slot)}."):
            parameter = target.removeprefix(f"{_name(slot)}.")
            return unknown(f"parameter of {_name(slot)}", parameter, dialect.parameter_slots(slot.definition))
    return unknown("tool", target, {_name(slot) for slot in slots})


def _name(slot: ToolSlot) -> str:
    return str(slot.definition.get("name") or slot.entry.get("type"))


def _aimed_at(slot: ToolSlot, targets: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """The targets that name this tool, each with its path of parameters. A tool's own name may hold dots."""
    name = _name(slot)
    for target in targets:
        if target == name:
            yield target, []
        elif target.startswith(f"{name}."):
            yield target, target.removeprefix(f"{name}.").split(".")


def _parameter(dialect: Dialect, slot: ToolSlot, path: list[str]) -> Json | None:
    schema = dialect.schema_of(slot.definition) | {"properties": dialect.parameter_slots(slot.definition)}
    return part_of(schema, path)


def part_of(root: Json, path: list[str]) -> Json | None:
    found: Any = root
    for name in path:
        found = _inner_parameters(found, root).get(name)
        if not isinstance(found, dict):
            return None
    return found


def _inner_parameters(schema: Json, root: Json) -> Json:
    """Through a list, an optional value or a reference, as pydantic writes them."""
    for _ in range(4):
        if "properties" in schema:
            break
        first_option = next(iter(as_list(schema.get("anyOf"))), None)
        schema = as_object(_referred_to(schema, root) or schema.get("items") or first_option)
    return as_object(schema.get("properties"))


def _referred_to(schema: Json, root: Json) -> Json:
    definitions = as_object(root.get("$defs") or root.get("definitions"))
    return as_object(definitions.get(str(schema.get("$ref")).rpartition("/")[2]))


def _merge_into(schema: Json, patch: Json, root: Json) -> None:
    """As a JSON merge patch: objects merge, `null` removes, and anything else replaces."""
    if shared := _referred_to(schema, root):
        # Beside a reference, both would hold, and the patch could only ever narrow what is allowed.
        schema.update(copy.deepcopy(shared) | without(schema, "$ref"))
        if "$ref" not in shared:
            del schema["$ref"]
    for key, value in patch.items():
        if value is None:
            schema.pop(key, None)
        elif isinstance(value, dict):
            schema[key] = as_object(schema.get(key))
            _merge_into(schema[key], value, root)
        else:
            schema[key] = copy.deepcopy(value)


def _fault_in(schema: Json) -> str | None:
    import jsonschema.validators  # slow to import, and only this edit needs it

    try:
        jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator).check_schema(schema)
    except jsonschema.SchemaError as error:
        return f"{'.'.join(map(str, error.absolute_path))}: {error.message}"
    known = schema.get("properties")
    unknown_names = [name for name in as_list(schema.get("required")) if known and name not in known]
    return f"it requires {unknown_names[0]!r}, which is not one of its parameters" if unknown_names else None


def _rewrite_parameters(dialect: Dialect, slot: ToolSlot, tool: ToolSpec, edited: ToolSpec, changes: Changes) -> None:
    """Only what the edit changes is written anew: the API's own spelling can say more, as `List[str]` does."""
    edited_changes = Changes()
    before = dialect.parameter_slots(dialect.write_tool(tool, Changes()))
    after = dialect.parameter_slots(dialect.write_tool(edited, edited_changes))
    recorded = dialect.parameter_slots(slot.definition)
    slot.definition[dialect.schema_key] = {
        name: as_object(recorded.get(name))
        | {key: value for key, value in parameter.items() if value != as_object(before.get(name)).get(key)}
        for name, parameter in after.items()
    }
    for name in after:
        if after[name] != before.get(name):
            for change in edited_changes:
                if f" {tool.name}.{name} " in change.detail:
                    changes.add(change.kind, change.detail)
    if without(edited.schema, "properties", "required") != without(tool.schema, "properties", "required"):
        changes.add("adapted_schema", f"{dialect.api} has no place for a rule on all the parameters of {tool.name}")
