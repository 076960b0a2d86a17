"""A run's agents and hand-offs as people read them."""

import re
from collections import Counter
from itertools import dropwhile, groupby
from typing import NamedTuple

from ...wire.jsontext import Json
from ..agents import Agent, Agents, HandOff
from ..steps import Step
from .outline import Entry, prompt_of
from .wording import facts, shortened

_TITLE_LENGTH = 70
_RANGES_SHOWN = 6
_SENTENCE_END = re.compile(r"\n|(?<=[.!?])\s|(?<=。)")


class Takeover(NamedTuple):
    """A hand-off, and what it changed."""

    from_agent: int
    to_agent: int
    after_step: int
    step: int
    calls: list[str]
    keeps_history: bool
    from_model: str | None
    to_model: str | None
    tools_added: list[str]
    tools_removed: list[str]
    system: str  # the next agent's prompt

    @property
    def heading(self) -> str:
        cause = f", by {', '.join(self.calls)}" if self.calls else ""
        history = "" if self.keeps_history else ", with a new history"
        return f"agent {self.from_agent} → agent {self.to_agent}{cause}{history}"

    @property
    def model_change(self) -> str | None:
        return f"{self.from_model} → {self.to_model}" if self.from_model != self.to_model else None

    @property
    def tools_change(self) -> str:
        return "  ".join([*(f"+ {name}" for name in self.tools_added), *(f"- {name}" for name in self.tools_removed)])


def takeover(agents: Agents, hand_off: HandOff) -> Takeover:
    before, step = hand_off.before, hand_off.step
    old, new = agents.instructions_at(before), agents.instructions_at(step)
    return Takeover(
        from_agent=agents.at(before).number,
        to_agent=agents.at(step).number,
        after_step=before.number,
        step=step.number,
        calls=list(dict.fromkeys(call.name for call in hand_off.calls)),
        keeps_history=hand_off.keeps_history,
        from_model=_model(before),
        to_model=_model(step),
        tools_added=sorted(new.tools - old.tools),
        tools_removed=sorted(old.tools - new.tools),
        system=new.prompt,
    )


def new_prompt(agents: Agents, step: Step, *, whole: bool = False) -> str:
    """For a step at which an agent takes over: its prompt, without a long preamble that the one before it had too."""
    hand_off, first = agents.hand_offs[step], agents.at(step).steps[0]
    old, new = agents.instructions_at(hand_off.before).prompt, agents.instructions_at(step).prompt
    if whole or not new:
        return new or "(none)"
    if first is not step:
        is_equal = new == agents.at(step).prompt
        return f"(as at step {first.number}{'' if is_equal else ', but for its changing text'})"
    shared = 0
    for end in _SENTENCE_END.finditer(new):
        if new[shared : end.end()] != old[shared : end.end()]:
            break
        shared = end.end()
    if shared < _TITLE_LENGTH or not new[shared:].strip():
        return new
    return f"(the first {shared:,} characters are as before) {new[shared:].lstrip()}"


def prompt_at(agents: Agents, step: Step) -> list[Entry]:
    """What a step's request adds, without a system prompt that its hand-off shows."""
    entries = prompt_of(step)
    if step.follows is None and step in agents.hand_offs:
        return list(dropwhile(lambda entry: entry.kind == "system", entries))
    return entries


def titles(agents: Agents) -> dict[Agent, str]:
    """For each agent, the first sentence of its prompt that no other has."""
    sentences = {
        agent: [part.strip() for part in _SENTENCE_END.split(agent.prompt) if part.strip()] for agent in agents
    }
    holders = Counter(sentence for listed in sentences.values() for sentence in set(listed))
    found = {}
    for agent, listed in sentences.items():
        own = (sentence for sentence in listed if holders[sentence] == 1)
        found[agent] = shortened(next(own, listed[0] if listed else "(no system prompt)"), _TITLE_LENGTH)
    return found


def summary(agent: Agent) -> str:
    """Such as `steps 1-2, 5 · openai:gpt-4o`."""
    return facts(steps_in_words(agent), _model(agent.steps[0]))


def steps_in_words(agent: Agent) -> str:
    ranges = []
    for _, places in groupby(enumerate(agent.steps), lambda place: place[1].number - place[0]):
        numbers = [step.number for _, step in places]
        ranges.append(f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else str(numbers[0]))
    more = ", …" if len(ranges) > _RANGES_SHOWN else ""
    return f"{'steps' if len(agent.steps) > 1 else 'step'} {', '.join(ranges[:_RANGES_SHOWN])}{more}"


def as_json(agents: Agents) -> Json:
    listed = [
        {
            "agent": agent.number,
            "steps": [step.number for step in agent.steps],
            "model": _model(agent.steps[0]),
            "system": agent.prompt,
            "tools": sorted({name for step in agent.steps for name in agents.instructions_at(step).tools}),
        }
        for agent in agents
    ]
    return {"agents": listed, "hand_offs": [takeover(agents, one)._asdict() for one in agents.hand_offs.values()]}


def _model(step: Step) -> str | None:
    name = step.requested_model or step.model
    return name and f"{step.api}:{name}"
