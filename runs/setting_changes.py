"""What two runs' requests set differently: the model, each agent's prompt and tools, and the parameters."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..wire.jsontext import Json, as_object, canonical, parse_object, readable, without
from .steps import Call, Step
from .stored_edits import Touched, edited_results


class Setting(NamedTuple):
    """Something that two runs' requests set differently."""

    name: str
    left: str | None
    right: str | None


def changed_settings(
    left: Sequence[Step], right: Sequence[Step], edits: Sequence[Json] | None, offset: int
) -> list[Setting]:
    """Each change once, at the first step that has it, since a hand-off brings another prompt and other tools.

    A replay's `edits` keep the list to what they touch. The rest was adapted by Runback, and is among its changes.
    """
    found: dict[Setting, Setting] = {}
    for index, steps in enumerate(_counterparts(left, right)):
        before, after = (_settings(step, with_parameters=index == 0) for step in steps)
        touched = None if edits is None else _touched_by(edits, steps[1], before | after)
        for name in before | after:
            change = Setting(name, before.get(name), after.get(name))
            if change.left == change.right or (touched is not None and name not in touched):
                continue
            for part in _by_parameter(change):
                label = f"{part.name} at step {steps[0].number + offset}" if index else part.name
                found.setdefault(part, part._replace(name=label))
    return list(found.values())


def _by_parameter(change: Setting) -> list[Setting]:
    """Schemas that differ only in their parameters' descriptions read better as those descriptions."""
    tool = change.name.removeprefix("schema of ")
    left, right = parse_object(change.left or ""), parse_object(change.right or "")
    if tool == change.name or left is None or right is None:
        return [change]
    before, after = _take_descriptions(left), _take_descriptions(right)
    if canonical(left) != canonical(right):
        return [change]
    described = (Setting(f"parameter {tool}.{name}", before.get(name), after.get(name)) for name in before | after)
    return [setting for setting in described if setting.left != setting.right] or [change]


def _take_descriptions(schema: Json) -> dict[str, str]:
    """Removes them from the schema."""
    parameters = {name: as_object(about) for name, about in as_object(schema.get("properties")).items()}
    return {name: readable(about.pop("description")) for name, about in parameters.items() if "description" in about}


def changed_results(left: Json, right: Json, calls: Sequence[Call], start: int) -> list[Setting]:
    """The results before step `start` that two edits set differently. `calls` are the recording's."""
    before, after = _edited_results(left, start), _edited_results(right, start)
    recorded = {f"result {made.step}.{made.position}": made.result.text for made in calls if made.result}
    changes = []
    for name in before | after:
        unedited = recorded.get(name, "(as recorded)")
        changes.append(Setting(name, before.get(name, unedited), after.get(name, unedited)))
    return [change for change in changes if change.left != change.right]


def _edited_results(edit: Json, start: int) -> dict[str, str]:
    results = {}
    for place, text in edited_results(edit).items():
        step = place.partition(".")[0]
        if step.isdecimal() and int(step) < start:
            results[f"result {place}"] = text
    return results


def _counterparts(left: Sequence[Step], right: Sequence[Step]) -> Iterator[tuple[Step, Step]]:
    """Steps stand for each other until the runs make different calls."""
    for one, other in zip(left, right, strict=False):
        yield one, other
        if Counter(made.call.key for made in one.calls) != Counter(made.call.key for made in other.calls):
            return


def _settings(step: Step, *, with_parameters: bool) -> dict[str, str]:
    dialect, body = step.dialect, step.whole_request(strict=False)
    settings = {"model": f"{step.api}:{step.requested_model or '(no model named)'}"}
    if prompt := dialect.system_prompt(body):
        settings["system"] = prompt
    for tool in dialect.tools(body):
        name = step.renamed.get(tool.name, tool.name)
        settings[f"tool {name}"] = tool.description
        settings[f"schema of {name}"] = canonical(tool.schema)
    if not with_parameters:  # some, such as a request's own id, differ at every step
        return settings
    choice = dialect.tool_choice(body)
    if choice.mode != "auto":
        settings["tool_choice"] = choice.name or choice.mode
    for field, value in without(body, *dialect.understood_fields).items():
        settings[_neutral_name(step, field)] = readable(value)
    return settings


def _neutral_name(step: Step, field: str) -> str:
    return next((name for name, fields in step.dialect.parameters.items() if field in fields), field)


def _touched_by(edits: Sequence[Json], step: Step, settings: dict[str, str]) -> set[str]:
    """The names of the settings that these edits can change."""
    names = {"model"}
    tools = [name.removeprefix("tool ") for name in settings if name.startswith("tool ")]
    for touched in map(Touched, edits):
        if touched.prompt:
            names.add("system")
        names.update(_neutral_name(step, field) for field in touched.fields)
        names.update(path.partition(".")[0] for field in touched.fields for path in step.dialect.nested_paths(field))
        names.update(f"tool {tool}" for tool in tools if touched.description(tool))
        names.update(f"schema of {tool}" for tool in tools if touched.schema(tool))
    return names
