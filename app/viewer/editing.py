"""The replay form: what it offers, and its answers as a spec.

It has no field for an address, a real tool or code, so no request can name one.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ...analysis.findings.signals import tools_at
from ...replay.engine.prepared import require_replayable
from ...replay.engine.starts import first_step
from ...replay.spec import Spec
from ...runs.run import Run
from ...wire.errors import RunbackError
from ...wire.jsontext import as_object, as_text, json_or_text

CHECKS = ("expect_call", "forbid_call", "expect_text")
_MOST_TRIALS = 100


class Editable(NamedTuple):
    step: int
    model: str
    system: str
    tools: dict[str, dict[str, str]]  # tool -> {"tool" or "tool.parameter": its description}
    agent: int | None  # in a run that has several

    @property
    def descriptions(self) -> dict[str, str]:
        return {key: text for tool in self.tools.values() for key, text in tool.items()}

    @property
    def texts(self) -> dict[str, str]:
        """What each field holds before it is edited."""
        described = {f"describe:{key}": text for key, text in self.descriptions.items()}
        return {"model": self.model, "system": self.system, **described}


def editable(run: Run, given: str | None) -> Editable:
    """The texts at one step: by default where `compare` would start."""
    require_replayable(run)
    step = run.step(whole_number("The step", given) or first_step(run, None, run.checks, (), focused=True))
    tools = {
        name: {name: _as_typed(tool.description)}
        | {
            f"{name}.{parameter}": _as_typed(as_text(as_object(schema).get("description")))
            for parameter, schema in as_object(tool.schema.get("properties")).items()
        }
        for name, tool in tools_at(run, step.number).items()
    }
    # Without its API: a prefix that was left standing would send a private server's run to the vendor.
    model = _as_typed(step.requested_model or "").replace("\n", "").strip()
    system = step.dialect.system_prompt(step.whole_request(strict=False))
    agent = run.agents.at(step).number if len(run.agents) > 1 else None
    return Editable(step.number, model, _as_typed(system), tools, agent)


def moved_to(form: Mapping[str, str], shown: Editable, start: Editable) -> dict[str, str]:
    """A form that was filled in over one step's texts, for a replay from another step, which may be another agent's.

    An untouched field takes the new step's text. An edit is kept only where both steps have the same text to edit.
    """
    moved = dict(form)
    for field, text in shown.texts.items():
        if moved.get(field, text) == text:
            moved.pop(field, None)
        elif field != "model" and start.texts.get(field) != text:
            what = "system prompt" if field == "system" else f"description of {field.removeprefix('describe:')}"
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


def spec_of(form: Mapping[str, str], recorded: Editable) -> Spec:
    """Only what differs from the recording is an edit. It is for the agent whose texts the form shows."""
    texts = recorded.descriptions
    typed = {key: form.get(f"describe:{key}", text) for key, text in texts.items()}
    model, system = form.get("model", "").strip(), form.get("system")
    results = {tool: form.get(f"fixture:{tool}") for tool in recorded.tools}
    spec = Spec.of(
        {
            "from_step": recorded.step,
            "until": form.get("until") or "turn",
            "model": model if model != recorded.model else None,
            "system": system if system != recorded.system else None,
            "describe": {key: text for key, text in typed.items() if text != texts[key]},
            "fixture": {tool: json_or_text(text, f"The result for {tool}") for tool, text in results.items() if text},
            **{check: form.get(check, "").strip() or None for check in CHECKS},
        }
    )
    if spec.edits and not form.get("every_agent"):
        return replace(spec, edits=replace(spec.edits, agent=recorded.agent))
    return spec


def trials_of(form: Mapping[str, str]) -> int:
    trials = whole_number("Trials", form.get("trials", "").strip() or "10")
    if not trials or trials > _MOST_TRIALS:
        raise RunbackError(f"Trials must be from 1 to {_MOST_TRIALS}.")
    return trials
