"""The tools of a run's agents and the prompt that it started with, in a form that is equal wherever they are the same."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple, Protocol

from ...wire.jsontext import Json, as_text, canonical, without
from ..steps import Step, whole_prompt, with_held_start
from ..toolsets import Toolset

ID_LENGTH = 8
_AT_THE_START = ""  # the way in of a run's first agent


class Agent(Protocol):
    """One of a run's agents. Their module builds on this package, so it is not imported here."""

    steps: list[Step]
    ways_in: set[str]

    @property
    def prompt(self) -> str: ...


class AgentSetup(NamedTuple):
    tools: tuple[str, ...]
    prompt: str
    ways_in: frozenset[str]


class Setup(NamedTuple):
    tools: tuple[str, ...] = ()  # each definition as canonical JSON, sorted
    prompt: str = ""  # the system prompt, with a blank for each per-run value
    agents: tuple[AgentSetup, ...] = ()  # the first, and the others that have tools

    @property
    def tools_version(self) -> str | None:
        return _tools_id(self.tools)

    @property
    def prompt_version(self) -> str | None:
        return _prompt_id(self.prompt)


def setup_of(steps: Sequence[Step], branch: Sequence[Step], agents: Iterable[Agent], tags: Mapping[str, str]) -> Setup:
    from .template import template_of  # its patterns take long to compile, and most commands need none of them

    step = _opening_step(steps, branch)
    if step is None:
        return Setup()
    # Of a history that the provider held, only the start is read: it can be thousands of runs long.
    body = with_held_start(step.dialect, step.request, step.root.request) if step.continues else step.request
    messages = map(step.read, step.dialect.history(body))
    question = next((message.text for message in messages if message.role == "user"), "")
    each = []
    for agent in agents:
        if step in agent.steps:
            each.append(AgentSetup(_definitions(step.toolset), agent.prompt, frozenset([_AT_THE_START])))
        elif first := _first_with_tools(agent.steps):
            each.append(AgentSetup(_definitions(first.own_toolset), agent.prompt, frozenset(agent.ways_in)))
    return Setup(tools_of(each), template_of(_prompt(step, body), tags, question), tuple(each))


def tools_of(agents: Iterable[AgentSetup]) -> tuple[str, ...]:
    return tuple(sorted({tool for agent in agents for tool in agent.tools}))


def _opening_step(steps: Sequence[Step], branch: Sequence[Step]) -> Step | None:
    """The first agent's first step. Side calls, such as for a title, can come before it."""
    if step := _first_with_tools(steps):
        return step
    turns = [step for step in steps if step.sent and not step.is_compaction]
    if len(branch) > 1:
        return branch[0]
    return max(turns, key=lambda step: len(_prompt(step, step.request)), default=None)


def _first_with_tools(steps: Sequence[Step]) -> Step | None:
    return next(
        (step for step in steps if step.sent and not step.is_compaction and _offers_a_choice_of_tools(step)), None
    )


def _offers_a_choice_of_tools(step: Step) -> bool:
    """A single tool that must be called is a way to ask for JSON, as classifiers and guardrails do."""
    offered = step.own_toolset.count
    if offered == 1:
        return step.dialect.tool_choice(step.opening_request).mode != "required"
    return offered > 1


def _prompt(step: Step, body: Json) -> str:
    return whole_prompt(step.dialect, body, step.read)


@lru_cache(maxsize=64)
def _definitions(toolset: Toolset) -> tuple[str, ...]:
    dialect = toolset.dialect
    entries = [entry for entry in dialect.tool_entries(toolset.request) if isinstance(entry, dict)]
    definitions = []
    for slot in dialect.tool_slots(dialect.with_tools({}, entries)):
        spec = dialect.read_tool(slot)
        if spec:
            schema = _plain_schema({"type": "object"} | spec.schema)
            definitions.append({"name": spec.name, "description": spec.description, "parameters": schema})
        else:  # built into the provider
            definitions.append({"name": as_text(slot.entry.get("type"))} | without(slot.entry, "cache_control"))
    return tuple(sorted(map(canonical, definitions)))


def _plain_schema(schema: Any) -> Any:
    """Without what says nothing: the order of `required` and `enum`, which often come from sets, and empty parts."""
    if isinstance(schema, list):
        return [_plain_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    plain = {}
    for key, value in schema.items():
        if (key, value) in (("required", []), ("properties", {})):
            continue
        is_set = key in ("required", "enum") and isinstance(value, list)
        plain[key] = sorted(value, key=canonical) if is_set else _plain_schema(value)
    return plain


@lru_cache(maxsize=64)
def _tools_id(tools: tuple[str, ...]) -> str | None:
    return _short_id("\n".join(tools))


@lru_cache(maxsize=64)
def _prompt_id(prompt: str) -> str | None:
    return _short_id(" ".join(prompt.split()))


def _short_id(text: str) -> str | None:
    return sha256(text.encode("utf-8", "replace")).hexdigest()[:ID_LENGTH] if text else None
