"""Which of a run's agents gets which edits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...runs.agents import Agent
from ...runs.display.agents import steps_in_words, titles
from ...runs.display.wording import shortened
from ...runs.run import Run
from ...runs.steps import Step
from ...wire.dialects import Dialect
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from .edits import Edits

_AGENTS_LISTED = 10


class Aim:
    """With `agent`, all edits but `result` are that agent's.

    Without it, `system` and `system_append` are for the agent of the first live step, since one text cannot suit them
    all. The rest name their own target, or suit any agent, and are for all.
    """

    def __init__(self, run: Run, edits: Edits, from_step: int) -> None:
        self.run, self.is_given = run, edits.agent is not None
        self.is_by_number = isinstance(edits.agent, int)
        first = next((step for step in run.steps if step.number >= from_step), None) or run.branch()[-1]
        self.agent = run.agents.at(first) if edits.agent is None else agent_named(run, edits.agent)
        self._for_agent = replace(edits, agent=None) if self.is_given else edits
        if self.is_given:
            self._for_others = Edits(result=edits.result)
        elif edits.system is not None or edits.system_append:
            self._for_others = replace(edits, system=None, system_append=None)
        else:
            self._for_others = edits

    @property
    def leaves_others_out(self) -> bool:
        return self._for_agent != self._for_others

    def edits_at(self, step: Step) -> Edits:
        """For a step of the recording. They have no `agent`, so their `on_` methods can be applied as they are."""
        return self._for_agent if self.run.agents.at(step) is self.agent else self._for_others

    def edits_for_request(self, dialect: Dialect, body: Json) -> Edits:
        """The same for a request that the program sends when it runs again."""
        if not self.leaves_others_out:
            return self._for_agent
        agent = self.run.agents.of_request(dialect, body)
        is_the_only_one = len(self.run.agents) == 1 and not self.is_given  # however its prompt has been rewritten
        return self._for_agent if agent is self.agent or is_the_only_one else self._for_others

    def in_words(self) -> str:
        """Such as `agent 2 ("You handle billing.")`."""
        return f'agent {self.agent.number} ("{titles(self.run.agents)[self.agent]}")'


def agent_named(run: Run, given: int | str) -> Agent:
    """By its number, or by text that only its prompt has."""
    if isinstance(given, int):
        found = [agent for agent in run.agents if agent.number == given]
        fault = f"has no agent {given}"
    else:
        found = [agent for agent in run.agents if given.casefold() in agent.prompt.casefold()]
        fault = f"has {'more than one' if found else 'no'} agent whose system prompt holds {given!r}"
    if len(found) != 1:
        raise RunbackError("\n".join([f"--agent: run {run.run_id} {fault}. Its agents:", *_listed(run)]))
    return found[0]


def named_agents(run: Run, edits: Edits) -> dict[str, list[Agent]]:
    """The agents that the edits point to, by what points to them: `--agent`, else each tool and text to replace."""
    if edits.agent is not None:
        return {f"--agent {edits.agent}": [agent_named(run, edits.agent)]}
    named: dict[str, list[Agent]] = {}
    for agent in run.agents if len(run.agents) > 1 else ():
        tools = {name for step in agent.steps for name in run.agents.instructions_at(step).tools}
        for target in (*edits.describe, *edits.schema, *edits.drop_tool) if edits.tools is None else ():
            if any(f"{target}.".startswith(f"{name}.") for name in tools):
                named.setdefault(f"The edit to {target}", []).append(agent)
        for old in edits.system_replace if edits.system is None else ():
            if old in agent.prompt:
                named.setdefault(f"The edit to {shortened(old, 40)!r}", []).append(agent)
    return named


def start_within_reach(run: Run, edits: Edits, usual: int) -> int:
    """The usual first live step, unless a replay from there would come to none of the agents that the edits are for."""
    wanted = [agent for agents in named_agents(run, edits).values() for agent in agents]
    if not wanted or any(step.number >= usual and run.agents.at(step) in wanted for step in run.branch(usual)):
        return usual
    if edits.agent is None and (edits.model or edits.set or edits.system is not None or edits.system_append):
        return usual  # these have their effect there
    agent = wanted[0]
    own = [step for step in agent.steps if not step.is_compaction] or agent.steps
    step = next((step for step in reversed(own) if step.number < usual), own[0])
    while step.follows and run.agents.at(step.follows) is agent:
        step = step.follows
    return step.number


def require_one_agent(aims: Sequence[Aim]) -> None:
    """Runs that take different paths number their agents differently, and one edit is not meant for both."""
    for other in aims[1:] if aims and aims[0].is_by_number else ():
        if not other.agent.has_job_of(aims[0].agent):
            raise RunbackError(
                f"--agent names different agents in these runs: {aims[0].in_words()} of run {aims[0].run.run_id}, "
                f"and {other.in_words()} of run {other.run.run_id}.\n"
                "Name the agent by some words of its system prompt, as in --agent 'You handle billing'."
            )


def _listed(run: Run) -> Iterator[str]:
    for agent, title in list(titles(run.agents).items())[:_AGENTS_LISTED]:
        yield f"  {agent.number}  {steps_in_words(agent)}: {title}"
    if len(run.agents) > _AGENTS_LISTED:
        yield f"  and {len(run.agents) - _AGENTS_LISTED:,} more, which `runback show --json` lists"
