"""The plan against the call, by the words that a plan shares with each tool's name and description."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from ...runs.display.wording import shortened
from ...runs.offered_tools import with_original_names
from ...runs.run import Run
from ...runs.steps import Call
from ...runs.toolsets import Toolset
from .signals import Finding, replay_command

COMMON_WORDS = frozenset(
    """a about all also an and any are as at be by can check do does find first for from get gets has have how i if in
    into is it its let look me my need next now of on once one or out please return returns so that the their then there
    this to tool up use user using we what when which will with would you your""".split()
)
_FEWEST_SHARED_WORDS = 2
_CLEARLY_BETTER = 2.0
_WORD = re.compile(r"[^\W\d_]{3,}")


def _words(text: str) -> set[str]:
    return {stem for word in _WORD.findall(text) for stem in _stems(word)}


@lru_cache(maxsize=2**14)
def _stems(word: str) -> list[str]:
    """Several, for a word in camel case."""
    parts = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", word).lower()
    return [re.sub(r"(ing|ed|es|s|e)$", "", part)[:6] for part in _WORD.findall(parts) if part not in COMMON_WORDS]


class _Match(NamedTuple):
    """Of a plan with one tool."""

    score: float = 0
    shared_words: int = 0


_NO_MATCH = _Match()


class _Vocabulary:
    def __init__(self, toolset: Toolset, renamed: tuple[tuple[str, str], ...]) -> None:
        tools = with_original_names(toolset, dict(renamed))
        self.names = set(tools)
        self._tools_using: dict[str, list[str]] = defaultdict(list)
        for name, tool in tools.items():
            for word in _words(f"{name} {tool.description}"):
                self._tools_using[word].append(name)

    def matches(self, plan: str) -> dict[str, _Match]:
        """With each tool that shares a word with it. A word that few tools use says more."""
        weights: dict[str, list[float]] = defaultdict(list)
        for word in self._tools_using.keys() & _words(plan):
            names = self._tools_using[word]
            weight = math.log(1 + len(self.names) / len(names))
            for name in names:
                weights[name].append(weight)
        return {name: _Match(math.fsum(each), len(each)) for name, each in weights.items()}


_vocabulary = lru_cache(maxsize=8)(_Vocabulary)  # most steps and runs have the same tools


def plan_findings(run: Run, wrong: Mapping[int, str | None]) -> Iterator[Finding]:
    """`wrong` has the steps that are known to be wrong, each with the tool that was due there if that is known."""
    branch = run.branch()
    calls = [step.calls for step in branch]
    for index, step in enumerate(branch):
        if not (calls[index] and step.reply and (plan := step.reply.message.plan)):
            continue
        vocabulary = _vocabulary(step.toolset, tuple(step.renamed.items()))
        if len(vocabulary.names) < 2:
            continue
        made, due = calls[index][0], wrong.get(step.number)
        matches = vocabulary.matches(plan)
        own = max(matches.get(call.name, _NO_MATCH).score for call in calls[index])
        # A plan often tells of the next steps too, so a tool that is called soon is no rival.
        soon = {call.name for later in calls[index : index + (1 if due else 3)] for call in later}
        rivals = [due] if due and due in vocabulary.names and due not in soon else sorted(matches.keys() - soon)
        rival = max(rivals, key=lambda name: matches.get(name, _NO_MATCH).score, default="")
        score, shared_words = matches.get(rival, _NO_MATCH)
        if shared_words >= (1 if rival == due else _FEWEST_SHARED_WORDS) and score > _CLEARLY_BETTER * own:
            yield _describes_another(run, made, plan, rival)
        elif step.number in wrong and own:
            yield _agrees_with_the_call(run, made, plan, due)


def _describes_another(run: Run, made: Call, plan: str, rival: str) -> Finding:
    name = made.call.name
    edits = (word for tool in (name, rival) for word in ("--describe", f"{tool}=WHEN TO USE IT"))
    return Finding(
        "plan_mismatch",
        made.step,
        f'the plan "{shortened(plan)}" reads like {rival}, but the call went to {name}',
        name,
        "a tool description: the model knew what it wanted, and picked another tool",
        replay_command(run, made.step, *edits, "--expect-call", rival),
        made.place,
    )


def _agrees_with_the_call(run: Run, made: Call, plan: str, due: str | None) -> Finding:
    check = ("--expect-call", due) if due and not run.checks else ()
    return Finding(
        "wrong_plan",
        made.step,
        f'the plan "{shortened(plan)}" agrees with the wrong call to {made.call.name}',
        made.call.name,
        "the prompt or the model: it meant to do this",
        replay_command(run, made.step, "--system", "@prompt.txt", *check),
        made.place,
    )
