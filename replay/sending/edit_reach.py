"""Whether each edit has something to change in the steps that a replay covers, settled before any call."""

from collections.abc import Callable
from functools import cached_property

from ...runs.agents import Agent
from ...wire.changes import Changes
from ...wire.errors import RunbackError
from ..spec import Edits
from ..spec.aim import Aim, named_agents
from .recording import Recording


class EditReach:
    def __init__(self, recording: Recording, edits: Edits, aim: Aim, changes: Changes) -> None:
        """It raises for an edit that cannot work, and adds to `changes` which agent gets the others."""
        self._recording, self._run = recording, recording.run
        self._edits, self._aim, self._changes = edits, aim, changes

    @cached_property
    def live_agents(self) -> dict[Agent, int]:
        """Each with the index of its first live step."""
        first: dict[Agent, int] = {}
        for index in range(self._recording.start, max(len(self._recording.steps), self._recording.start + 1)):
            first.setdefault(self._run.agents.at(self._recording.step_at(index)), index)
        return first

    def check(self, goes_elsewhere: Callable[[int], str | None]) -> None:
        """`goes_elsewhere` says why the step at an index cannot be sent, if it cannot."""
        recording = self._recording
        self._check_reach(goes_elsewhere)
        requests = recording.tool_requests
        if self._aim.is_given:
            requests = recording.tool_requests_of(
                [step for step in self._aim.agent.steps if step.dialect is recording.source]
            )
        self._edits.require_targets(recording.source, requests)
        self._require_texts_to_replace()
        self._note_aim()

    def _check_reach(self, goes_elsewhere: Callable[[int], str | None]) -> None:
        """Reports an edit for an agent that this replay does not come to."""
        passed = {self._run.agents.at(step) for step in self._recording.steps[: self._recording.start]}
        for edit, agents in named_agents(self._run, self._edits).items():
            agent = next((one for one in agents if one in self.live_agents), agents[0])
            index = self.live_agents.get(agent)
            if index is None:
                obstacle = f"a replay from step {self._recording.from_step} does not reach it"
            elif not self._aim.is_given or not (obstacle := goes_elsewhere(index)):
                continue
            said = f"is for agent {agent.number} of run {self._run.run_id}, but {obstacle}"
            if agent in passed and not self._aim.is_given:
                self._changes.add("unused_edit", f"{edit} {said}")
                continue
            step = agent.steps[0].number if index is None else self._recording.number_at(index)
            raise RunbackError(f"{edit} {said}. Start there with --from-step {step}.")

    def _require_texts_to_replace(self) -> None:
        for old in self._edits.system_replace:
            searched = [
                at for at in self.live_agents.values() if self._aim.edits_at(self._recording.step_at(at)).system_replace
            ]
            if all(old in self.missing_texts(index) for index in searched):
                steps = " or ".join(str(self._recording.number_at(index)) for index in searched[:10])
                raise RunbackError(
                    f"--system-replace: the system prompt of run {self._run.run_id}, step {steps}, does not have "
                    f"the text {old!r}. It must match exactly, with its case, spaces and line breaks."
                )

    def missing_texts(self, index: int) -> list[str]:
        step = self._recording.step_at(index)
        return self._aim.edits_at(step).on_prompt(step.dialect, self._recording.recorded_request(index))[1]

    def _note_aim(self) -> None:
        aim, edits = self._aim, self._edits
        others = [index for agent, index in self.live_agents.items() if agent is not aim.agent]
        if aim.is_given and len(self._run.agents) > 1:
            step = self._recording.number_at(self.live_agents[aim.agent])
            self._changes.add("aimed_edit", f"the edits are for {aim.in_words()}, which is live from step {step}")
        elif aim.leaves_others_out and (others or self._run.agents.hand_offs):
            flag = "--system-append" if edits.system is None else "--system"
            said = f"is for {aim.in_words()}, unless --agent names another"
            if others:
                said = (
                    f"did not apply to step {self._recording.number_at(others[0])}, which is another agent's. It {said}"
                )
            self._changes.add("aimed_edit", f"{flag} {said}")
        if others and not aim.is_given and (edits.model or edits.tools is not None):
            what = "model" if edits.model else "tools"
            self._changes.add("shared_edit", f"every agent gets the same {what}, since --agent names none")
