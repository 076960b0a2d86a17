"""The agents of a run, and the hand-offs between them. An agent is a set of steps with one system prompt."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ..wire.dialects import Dialect
from ..wire.jsontext import Json
from ..wire.messages import ToolCall
from .same_agent import Instructions
from .steps import Step, whole_prompt, with_held_start
from .toolsets import toolset_of

_AGENTS_COMPARED = 8  # the newest; a batch of calls that each have their own prompt must not take quadratic time
_HANDS_OFF = re.compile(
    r"hand_?(off|over)|(transfer|delegate|escalate|route|switch)(_?(back|to|agent)|$)", re.IGNORECASE
)


@dataclass(eq=False, repr=False)
class Agent:
    number: int  # from 1, in the order of their first steps
    instructions: Instructions  # at its first step
    steps: list[Step] = field(default_factory=list)
    ways_in: set[str] = field(default_factory=set)  # the tools that were called just before it took over

    def __repr__(self) -> str:
        return f"<Agent {self.number}: {len(self.steps)} steps from step {self.steps[0].number}>"

    @property
    def prompt(self) -> str:
        return self.instructions.prompt

    def has_job_of(self, other: "Agent") -> bool:
        """For an agent of another run, which may have had another version of the prompt."""
        mine, theirs = self.instructions, other.instructions
        if mine.prompt == theirs.prompt or mine.differs_only_in_values(theirs):
            return True
        if self.ways_in and other.ways_in and self.ways_in.isdisjoint(other.ways_in):
            return False
        return mine.resembles(theirs) or (bool(mine.tools) and mine.tools == theirs.tools)


class HandOff(NamedTuple):
    before: Step  # the last of the agent that hands off
    step: Step  # the first of the agent that takes over
    calls: list[ToolCall]  # those of `before` that may have caused it; none if it came after an answer

    @property
    def keeps_history(self) -> bool:
        """False where the program started a new conversation for the next agent."""
        return self.step.follows is self.before


class Agents:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._agents: list[Agent] = []
        self._of_step: dict[Step, Agent] = {}
        self._of_prompt: dict[str, Agent] = {}
        self._told: dict[Step, Instructions] = {}
        self._openings: dict[Step, Json] = {}
        self._told_in_frame: dict[Hashable, Instructions] = {}
        for step in steps:
            self._add(step)

    def __iter__(self) -> Iterator[Agent]:
        return iter(self._agents)

    def __len__(self) -> int:
        return len(self._agents)

    def at(self, step: Step) -> Agent:
        return self._of_step[step]

    def instructions_at(self, step: Step) -> Instructions:
        return self._told[step]

    def of_request(self, dialect: Dialect, body: Json) -> Agent | None:
        """The agent that a new request is for, as when the program runs again. Its prompt may have been rewritten."""
        told = Instructions(whole_prompt(dialect, body, dialect.read_message), toolset_of(dialect, body).names)
        if found := self._of_prompt.get(told.prompt) or self._with_other_values(told):
            return found
        for fits in (told.resembles, told.goes_on_from, lambda other: told.tools and other.tools == told.tools):
            fitting = [agent for agent in self._agents if fits(agent.instructions)]
            if len(fitting) == 1:
                return fitting[0]
        return None

    @cached_property
    def hand_offs(self) -> dict[Step, HandOff]:
        """By the step at which the next agent takes over."""
        found: dict[Step, HandOff] = {}
        followed = {step.follows for step in self._steps}
        left_open: Step | None = None  # its calls have no answer in any later request
        for step in self._steps if len(self) > 1 else ():
            if step.is_compaction:
                continue
            before = step.follows or (left_open if left_open and _ended_before(left_open, step) else None)
            if before and before in self._of_step and self.at(before) is not self.at(step):
                found[step] = HandOff(before, step, self._causes(before, step))
            if before is left_open:
                left_open = None
            if step not in followed and step.calls and not _only_answers(step, self._told[step]):
                left_open = step
        return found

    def _causes(self, before: Step, step: Step) -> list[ToolCall]:
        calls = [made.call for made in before.calls]
        named = [call for call in calls if _HANDS_OFF.search(call.name)]
        return named or [call for call in calls if call.name not in self._told[step].tools] or calls

    def _add(self, step: Step) -> None:
        told = self._told[step] = self._read(step)
        agent = self._of_prompt.get(told.prompt)
        if self._agents and (step.is_compaction or (agent is None and _lost_its_prompt(step, told))):
            agent = self._of_step.get(step.follows) if step.follows else None
            agent = agent or self._of_step[next(reversed(self._of_step))]
        elif agent is None:
            agent = self._of_prompt[told.prompt] = self._with_a_like_prompt(step, told) or self._new(told)
        if step.follows and self._of_step.get(step.follows, agent) is not agent:
            agent.ways_in.update(made.name for made in step.follows.calls)
        self._of_step[step] = agent
        agent.steps.append(step)

    def _new(self, told: Instructions) -> Agent:
        self._agents.append(Agent(len(self._agents) + 1, told))
        return self._agents[-1]

    def _with_a_like_prompt(self, step: Step, told: Instructions) -> Agent | None:
        before = step.follows if step.follows in self._of_step else None
        called = {made.name for made in before.calls} if before else set()
        handed_off = any(map(_HANDS_OFF.search, called))
        if before and not handed_off and told.goes_on_from(self._told[before]):
            return self.at(before)
        all_look_alike = before and handed_off and told.resembles(self._told[before])
        for agent in reversed(self._agents[-_AGENTS_COMPARED:]):
            if called.isdisjoint(agent.ways_in) and (all_look_alike or (called and agent.ways_in)):
                continue  # another call leads to another agent
            if told.resembles(self._told[agent.steps[-1]]):
                return agent
        return self._with_other_values(told)

    def _with_other_values(self, told: Instructions) -> Agent | None:
        if len(self._agents) > 2 * _AGENTS_COMPARED:  # finding a prompt's values takes milliseconds
            return None
        return next((agent for agent in self._agents if told.differs_only_in_values(agent.instructions)), None)

    def _read(self, step: Step) -> Instructions:
        frame = step.frame
        if not step.continues and (told := self._told_in_frame.get(frame)):
            return told
        dialect, body = step.dialect, self._opening(step)
        told = Instructions(whole_prompt(dialect, body, step.read), step.toolset.names)
        history = dialect.history(body)
        if not step.continues and history and step.read(history[0]).role != "system":  # or more of them may follow
            self._told_in_frame[frame] = told
        return told

    def _opening(self, step: Step) -> Json:
        """With what the provider held for it."""
        body = self._openings[step] = step.opening_request
        if not step.continues:
            return body
        earlier = self._openings.get(step.continues) or step.root.opening_request
        self._openings[step] = with_held_start(step.dialect, body, earlier)
        return self._openings[step]


def _lost_its_prompt(step: Step, told: Instructions) -> bool:
    if step.sent is None or step.attempts[-1].pieces.lacks(step.sent.body):
        return True
    return not told.prompt and not step.continues and not step.dialect.history(step.opening_request)


def _ended_before(one: Step, other: Step) -> bool:
    """A guardrail that starts beside an agent has taken nothing over from it. Half its time allows for coarse clocks."""
    if one.started_at is None or one.duration_ms is None or other.started_at is None:
        return True
    return one.started_at + one.duration_ms * 1000 / 2 <= other.started_at


def _only_answers(step: Step, told: Instructions) -> bool:
    """A call that the model was made to make is a way to ask for JSON, and nothing waits for its result."""
    choice = step.dialect.tool_choice(step.opening_request)
    return choice.mode == "required" and (choice.name is not None or len(told.tools) == 1)
