"""Following a recording's hand-offs, so that each live step is sent as the agent whose turn it is."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...runs.agents import Agent, HandOff
from ...wire.dialects import Dialect
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ...wire.messages import ToolCall
from ...wire.reply import Reply
from .request_plan import RequestPlan

HAND_OFF = "hand-off"  # a cause of an unknown outcome
# Such a tool's name says who takes over, so its arguments, such as a reason, do not.
_NAMES_AN_AGENT = re.compile(r"(transfer|hand_?off|hand_?over|delegate)(_back)?_?to_?(?!(an?other_)?agent$)\w", re.I)


class Blocked(NamedTuple):
    """A hand-off that a replay cannot follow."""

    reason: str


class HandOffFollower:
    """One trial's place among the agents. It is asked about each live reply, before the next request is made."""

    def __init__(self, requests: RequestPlan) -> None:
        self._requests, self._agents = requests, requests.run.agents
        self._places = {step: index for index, step in enumerate(requests.steps)}
        self._recorded = [one for one in self._agents.hand_offs.values() if one.before in self._places]
        self._since = requests.start  # the index of the step whose settings are being sent
        self._due: int | None = None  # and of the step whose settings the next request takes
        self._reached = {self._agent}

    def has_reached(self, agent: Agent) -> bool:
        return agent in self._reached

    def see_calls(self, calls: Sequence[ToolCall], followed: list[Reply] | None) -> Blocked | None:
        """`followed` are the live replies, for as long as each has made the recorded calls."""
        if not self._recorded:
            return None
        if followed and self._requests.start + len(followed) < len(self._requests.steps):
            hand_off = self._agents.hand_offs.get(self._requests.steps[self._requests.start + len(followed)])
            return self._take(hand_off, followed) if hand_off else None
        taken: list[HandOff] = []
        for call in calls:
            if hand_off := self._made_by(call):
                taken.append(hand_off)
            elif self._hands_off(call):
                return self._differently(str(call))
        if len({self._agents.at(hand_off.step) for hand_off in taken}) > 1:
            return self._differently(" and ".join(map(str, calls)))
        return self._take(taken[0], None) if taken else None

    def see_answer(self, leads_to: int, followed: list[Reply] | None) -> Blocked | None:
        """After an answer, the program may go on with another agent. `leads_to` is the index of the next step."""
        hand_off = self._agents.hand_offs.get(self._requests.steps[leads_to])
        if hand_off is None or self._agents.at(hand_off.step) is self._agent:
            return None
        return self._take(hand_off, followed)

    def next_unasked(self, next_user_turn: int | None) -> int | None:
        """The index of a step at which the program gave this agent's answer to another, with no word from the user."""
        for hand_off in self._own():
            index = self._places.get(hand_off.step, 0)
            is_ahead = index > self._since and (next_user_turn is None or index < next_user_turn)
            if is_ahead and not hand_off.calls:
                return index
        return None

    def passed_on(self, body: Json, *, is_recorded: bool) -> Json:
        """The next request: `body`, or its history under the settings of the agent that takes over."""
        if self._due is None:
            return body
        self._since, self._due = self._due, None
        self._reached.add(self._agent)
        if is_recorded:
            return body
        dialect, recorded = self._requests.target, self._requests.request(self._since)
        return dialect.with_history(recorded, _split(dialect, recorded)[0] + _split(dialect, body)[1])

    @property
    def _agent(self) -> Agent:
        return self._agents.at(self._requests.step_at(self._since))

    def _own(self) -> list[HandOff]:
        """Those that the present agent made, the next one first."""
        own = [one for one in self._recorded if self._agents.at(one.before) is self._agent]
        return sorted(own, key=lambda one: self._places[one.before] < self._since)

    def _made_by(self, call: ToolCall) -> HandOff | None:
        for hand_off in self._own():
            for recorded in hand_off.calls:
                if recorded.key == call.key or (recorded.name == call.name and _NAMES_AN_AGENT.match(call.name)):
                    return hand_off
        return None

    def _hands_off(self, call: ToolCall) -> bool:
        """Unless the recording shows that the agent stayed after such a call, or an edit took the tool away."""
        known = (recorded.name for hand_off in self._own() for recorded in hand_off.calls)
        if call.name in self._requests.withdrawn or not (call.name in known or _NAMES_AN_AGENT.match(call.name)):
            return False
        last_steps = {hand_off.before for hand_off in self._recorded}
        ordinary = (made for step in self._agent.steps if step not in last_steps for made in step.calls)
        return not any(made.result and made.call.key == call.key for made in ordinary)

    def _differently(self, said: str) -> Blocked:
        recorded = ", ".join(dict.fromkeys(str(call) for hand_off in self._own() for call in hand_off.calls))
        original = f"where the original's called {recorded}" if recorded else "which the original's never did"
        return Blocked(
            f"agent {self._agent.number} handed off with {said}, {original}. "
            "The recording does not say what prompt and tools come next.\n"
            "Judge the hand-off itself with --until step and --expect-call, or rerun the program with -- COMMAND."
        )

    def _take(self, hand_off: HandOff, followed: list[Reply] | None) -> Blocked | None:
        index = self._places.get(hand_off.step)
        try:
            obstacle = "the program gave it a new history" if index is None else self._obstacle(index, followed)
        except RunbackError as error:
            return Blocked(str(error))
        if obstacle is None:
            self._due = index
            return None
        return Blocked(
            f"agent {self._agent.number} handed off to agent {self._agents.at(hand_off.step).number}, and the "
            f"replay cannot follow: {obstacle}.\n"
            f"Replay that agent with --from-step {hand_off.step.number}, or rerun the program with -- COMMAND."
        )

    def _obstacle(self, index: int, followed: list[Reply] | None) -> str | None:
        requests = self._requests
        if elsewhere := requests.goes_elsewhere(index):
            return elsewhere
        requests.request(index)
        if followed and requests.carrying(followed):
            return None
        before, after = (_split(requests.source, requests.recorded_request(at))[1] for at in (index - 1, index))
        read = requests.source.read_message
        if after[: len(before)] == before or list(map(read, after[: len(before)])) == list(map(read, before)):
            return None
        return "the program rewrote the history for it, and the live history is not the recorded one"


def _split(dialect: Dialect, body: Json) -> tuple[list[Json], list[Json]]:
    """The system messages that open its history, and the conversation."""
    history = dialect.history(body)
    start = next((at for at, raw in enumerate(history) if dialect.read_message(raw).role != "system"), len(history))
    return history[:start], history[start:]
