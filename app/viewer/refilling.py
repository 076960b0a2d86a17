"""A stored spec as the answers of a form, so that it can be edited again."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from ...replay.checks.judge import parse_judge
from ...replay.experiments.tracking import selection_as_json
from ...replay.spec import Spec
from ...replay.work import reaching_keywords
from ...store import Selection
from ...wire.errors import RunbackError
from ...wire.jsontext import Json, json_or_text, readable, without
from ...wire.masked import MASK, holds_mask
from .editing import CHECKS, Editable


class Refilled(NamedTuple):
    form: dict[str, str]
    notices: list[str]  # on what the form could not take


def refill(stored: Json, recorded: Editable, *, has_edit_fields: bool = True) -> Refilled:
    """An edit that has no field of its own goes under “Other edits”."""
    left_out = reaching_keywords(stored)
    spec = Spec.of(without(stored, *left_out))
    edits, rest = spec.edits.to_json(), spec.extent.to_json() | spec.sources.to_json() | spec.checks.to_json()

    form = {"model": edits.pop("model")} if "model" in edits else {}
    if has_edit_fields:
        form |= _take_edits(edits, recorded)
    if edits:
        form["other_edits"] = as_json(edits)
    form |= _take_extent(rest, recorded) | _take_results(rest, recorded) | _take_checks(rest)

    notices = []
    if left_out := [name.replace("_", " ") for name in (*left_out, *rest)]:
        notices.append(
            f"Left out: {', '.join(left_out)}. The page has no field for that, and never runs a tool or your own code."
        )
    shown = recorded.texts
    if any(holds_mask(text) and not holds_mask(shown.get(field, "")) for field, text in form.items()):
        notices.append(f"Some text was stored as {MASK}. Type it again if the model needs it.")
    return Refilled(form, notices)


def filters_for(selection: Selection) -> Json:
    """The filters that select the same runs."""
    given = selection_as_json(selection)
    statuses = [status for status in ("failed", "ok") if given.pop(status, False)]
    filters = {
        "status": statuses[0] if len(statuses) == 1 else None,
        "run": given.pop("runs", None),
        "q": given.pop("containing", None),
        "in_tools": 1 if not given.pop("as_search", False) and selection.containing is not None else None,
        "tag": [key if value is None else f"{key}={value}" for key, value in given.pop("tags", {}).items()],
    }
    return given | filters


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _take_edits(edits: Json, recorded: Editable) -> dict[str, str]:
    form = _take_known(edits, "describe", recorded.descriptions) | _take_known(edits, "schema", recorded.schemas)
    if recorded.step and "system" in edits:
        form["system"] = edits.pop("system")
    if "system_append" in edits:
        form["system_append"] = edits.pop("system_append")
    if len(edits.get("system_replace", ())) == 1:
        [(form["replace_old"], form["replace_new"])] = edits.pop("system_replace").items()
    if "agent" not in edits and recorded.agent:
        form["every_agent"] = "1"
    elif edits.get("agent") == recorded.agent:
        edits.pop("agent", None)
    return form


def _take_known(keywords: Json, name: str, known: Json) -> dict[str, str]:
    """The entries of one keyword that have a field."""
    given = keywords.pop(name, {})
    if others := without(given, *known):
        keywords[name] = others
    return {f"{name}:{key}": readable(value) for key, value in given.items() if key in known}


def _take_extent(rest: Json, recorded: Editable) -> dict[str, str]:
    form = {name: str(rest.pop(name)) for name in ("from_step", "until") if name in rest}
    if recorded.step:
        form["from_step"] = str(recorded.step)
    elif form.get("until") == "turn" and "user" not in rest:  # the default for many runs
        del form["until"]
    if isinstance(rest.get("max_cost"), float):
        form["max_cost"] = f"{rest.pop('max_cost'):g}"
    return form


def _take_results(rest: Json, recorded: Editable) -> dict[str, str]:
    rest["fixture"] = {tool: _as_result(value) for tool, value in rest.get("fixture", {}).items()}
    rest["borrow"] = dict.fromkeys(rest.get("borrow", ()), "1")
    form = _take_known(rest, "fixture", recorded.tools) | _take_known(rest, "borrow", recorded.tools)
    if rest.get("user") == "recorded":
        form["recorded_user"] = rest.pop("user")
    return form


def _as_result(value: Any) -> str:
    """Text stays as it was typed, unless it would be read back as something else."""
    with suppress(RunbackError):
        if value and isinstance(value, str) and json_or_text(value, "") == value:
            return value
    return json.dumps(value, ensure_ascii=False)


def _take_checks(rest: Json) -> dict[str, str]:
    form = {}
    for name in CHECKS:
        if name in rest and not any("\n" in line for line in rest[name]):
            form[name] = "\n".join(rest.pop(name))
    if "judge" in rest:
        form["judge_model"], form["judge_question"] = parse_judge(rest.pop("judge"))
    return form
