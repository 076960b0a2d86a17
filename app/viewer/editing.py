"""The forms that start work: what they offer, and their answers as a spec.

They have no field for an address, a real tool or code, so no request can name one.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ...replay.engine.prepared import require_replayable
from ...replay.engine.starts import first_step
from ...replay.spec import Edits, Spec, edit_files
from ...runs.offered_tools import tools_of
from ...runs.run import Run
from ...wire.errors import RunbackError
from ...wire.jsontext import Json, as_object, as_text, json_or_text, readable, without
from ...wire.messages import ToolSpec

CHECKS = ("expect_call", "forbid_call", "expect_text")
_MOST_TRIALS = 100

Form = Mapping[str, str]


class Editable(NamedTuple):
    step: int | None  # none for a selection of runs
    model: str
    system: str
    tools: dict[str, dict[str, str]]  # tool -> {"tool" or "tool.parameter": its description}
    schemas: dict[str, str]  # "tool.parameter" -> the rest of its schema, as JSON
    agent: int | None = None  # in a run that has several

    @property
    def descriptions(self) -> dict[str, str]:
        return {key: text for tool in self.tools.values() for key, text in tool.items()}

    @property
    def texts(self) -> dict[str, str]:
        """What each field that belongs to the step holds before it is edited."""
        texts = {"model": self.model, "system": self.system}
        for key, text in self.descriptions.items():
            texts[f"describe:{key}"] = text
        for key in self.schemas:
            texts[f"schema:{key}"] = ""
        return texts

    def left_over(self, form: Form) -> dict[str, str]:
        """What was filled in for tools that these runs do not offer, as after a change of filters."""
        offered = {"describe": self.descriptions, "schema": self.schemas, "fixture": self.tools, "borrow": self.tools}
        return {
            f"{kind}:{key}": text
            for kind, known in offered.items()
            for key, text in _by_key(form, kind).items()
            if text and key not in known
        }


def editable(run: Run, given: str | None) -> Editable:
    """The texts at one step: by default where `compare` would start."""
    require_replayable(run)
    step = run.step(whole_number("The step", given) or first_step(run, None, run.checks, (), focused=True))
    # Without its API: a prefix that was left standing would send a private server's run to the vendor.
    model = _as_typed(step.requested_model or "").replace("\n", "").strip()
    system = step.dialect.system_prompt(step.whole_request(strict=False))
    agent = run.agents.at(step).number if len(run.agents) > 1 else None
    return Editable(step.number, model, _as_typed(system), *_tool_texts(tools_of(step)), agent)


def editable_in_all(runs: Iterable[Run]) -> Editable:
    """Every tool that these runs offer. The last run that has a text gives it."""
    tools: dict[str, ToolSpec] = {}
    system = ""
    for run in runs:
        for step in [] if run.figures else [agent.steps[0] for agent in run.agents]:
            tools |= tools_of(step)
            system = step.dialect.system_prompt(step.whole_request(strict=False))
    return Editable(None, "", _as_typed(system), *_tool_texts(tools))


def _tool_texts(tools: Mapping[str, ToolSpec]) -> tuple[dict[str, dict[str, str]], dict[str, str]]:
    descriptions, schemas = {}, {}
    for name, tool in tools.items():
        descriptions[name] = {name: _as_typed(tool.description)}
        for parameter, schema in as_object(tool.schema.get("properties")).items():
            descriptions[name][f"{name}.{parameter}"] = _as_typed(as_text(as_object(schema).get("description")))
            schemas[f"{name}.{parameter}"] = readable(without(as_object(schema), "description"))
    return descriptions, schemas


def moved_to(form: Form, shown: Editable, start: Editable) -> dict[str, str]:
    """A form that was filled in over one step's texts, for a replay from another step, which may be another agent's.

    An untouched field takes the new step's text. An edit is kept only where both steps have the same text to edit.
    """
    moved = dict(form)
    for field, text in shown.texts.items():
        if moved.get(field, text) == text:
            moved.pop(field, None)
        elif field != "model" and start.texts.get(field) != text:
            kind, _, key = field.partition(":")
            what = {"system": "system prompt", "describe": f"description of {key}", "schema": f"schema of {key}"}[kind]
            raise RunbackError(
                f"You edited step {shown.step}'s {what}, and step {start.step} does not have that text. "
                f"Choose step {shown.step} again, or undo that edit."
            )
    return moved


def _as_typed(text: str) -> str:
    """As a browser gives a text back untouched, so that this is not taken for an edit."""
    text = text.encode("utf-8", "replace").decode().replace("\0", "\ufffd")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def whole_number(what: str, given: str | None) -> int | None:
    if given and not (given.isascii() and given.isdecimal() and len(given) < 10):
        raise RunbackError(f"{what} must be a whole number, not {given!r}.")
    return int(given) if given else None


def amount(what: str, given: str | None) -> float | None:
    if not given or not given.strip():
        return None
    try:
        number = float(given.strip().removeprefix("$"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise RunbackError(f"{what} must be a number, such as 2.5, not {given!r}.")
    return number


def limit_of(form: Form) -> float | None:
    limit = amount("The spending limit", form.get("max_cost"))
    if limit is not None and limit <= 0:
        raise RunbackError("The spending limit must be above zero.")
    return limit


def trials_of(form: Form) -> int | None:
    trials = whole_number("Trials", form.get("trials", "").strip())
    if trials is not None and not 1 <= trials <= _MOST_TRIALS:
        raise RunbackError(f"Trials must be from 1 to {_MOST_TRIALS}.")
    return trials


def json_in(form: Form, field: str, label: str) -> Any:
    """None if the field is empty. Other text than JSON is refused, since the library would take it for a file's name."""
    text = form.get(field, "").strip()
    return edit_files.parse_json(text, label) if text else None


def without_untouched(form: Form) -> dict[str, str]:
    """A selection's form says what each description was when it was shown, since the newest run can change."""
    untouched = [field for field, text in form.items() if form.get(f"shown:{field}") == text]
    return {field: text for field, text in form.items() if field not in untouched and not field.startswith("shown:")}


def spec_of(form: Form, recorded: Editable) -> Spec:
    """In one run, only what differs from the recording is an edit, and it is for the agent whose texts are shown."""
    edits = _edits_in_json(form) | _edits_in_fields(form, recorded)
    if edits and edits.agent is None and not form.get("every_agent"):
        edits = replace(edits, agent=recorded.agent)
    results = {tool: text for tool, text in _by_key(form, "fixture").items() if text}
    keywords = {
        "from_step": recorded.step or form.get("from_step") or None,
        "until": form.get("until") or ("turn" if recorded.step else None),
        "max_cost": limit_of(form),
        "fixture": {tool: json_or_text(text, f"The result for {tool}") for tool, text in results.items()},
        "borrow": [tool for tool, is_ticked in _by_key(form, "borrow").items() if is_ticked],
        "user": "recorded" if form.get("recorded_user") else None,
    }
    return replace(Spec.of(keywords | checks_of(form)), edits=edits)


def checks_of(form: Form) -> Json:
    checks: Json = {name: [line.strip() for line in form.get(name, "").split("\n") if line.strip()] for name in CHECKS}
    model, question = form.get("judge_model", "").strip(), form.get("judge_question", "").strip()
    if bool(model) != bool(question):
        raise RunbackError("A judge needs both a question and a model.")
    return checks | {"judge": f"{model}={question}" if question else None}


def _edits_in_fields(form: Form, recorded: Editable) -> Edits:
    described, model, system = _by_key(form, "describe"), form.get("model", "").strip(), form.get("system")
    if recorded.step:
        texts = recorded.descriptions
        described = {key: text for key, text in described.items() if text != texts.get(key, text)}
    old, new = form.get("replace_old", ""), form.get("replace_new", "")
    if new and not old:
        raise RunbackError("Fill in “Replace this text”, or empty “With this text”.")
    schemas = {key: json_in(form, f"schema:{key}", f"The schema of {key}") for key in _by_key(form, "schema")}
    return Edits.of(
        {
            "model": model if model != recorded.model else None,
            "system": system if recorded.step and system != recorded.system else None,
            "system_replace": {old: new} if old else None,
            "system_append": form.get("system_append", "").strip() or None,
            "describe": described,
            "schema": {key: patch for key, patch in schemas.items() if patch is not None},
        }
    )


def _edits_in_json(form: Form) -> Edits:
    given = json_in(form, "other_edits", "“Other edits”")
    if given is not None and not isinstance(given, dict):
        raise RunbackError('“Other edits” takes one JSON object, such as {"drop_tool": ["search"]}.')
    return Edits.from_object(given or {}, "“Other edits”")


def _by_key(form: Form, kind: str) -> dict[str, str]:
    """The fields named `kind:KEY`."""
    return {field.removeprefix(f"{kind}:"): text for field, text in form.items() if field.startswith(f"{kind}:")}
