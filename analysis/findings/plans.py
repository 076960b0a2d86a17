"""The plan against the call, by the words that a plan shares with each tool's name and description."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial

from ...runs.display.wording import shortened
from ...runs.run import Run
from ...runs.steps import Call
from .signals import Finding, replay_command, tools_at

COMMON_WORDS = frozenset(
    """a about all also an and any are as at be by can check do does find first for from get gets has have how i if in
    into is it its let look me my need next now of on once one or out please return returns so that the their then there
    this to tool up use user using we what when which will with would you your""".split()
)
_FEWEST_SHARED_WORDS = 2
_CLEARLY_BETTER = 2.0


@lru_cache(maxsize=256)  # a plan is scored against each tool
def _words(text: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return {
        re.sub(r"(ing|ed|es|s|e)$", "", word)[:6]
        for word in re.findall(r"[^\W\d_]{3,}", spaced)
        if word not in COMMON_WORDS
    }


class _Vocabulary:
    def __init__(self, descriptions: tuple[tuple[str, str], ...]) -> None:
        self._words = {name: _words(f"{name} {description}") for name, description in descriptions}
        self._tools_using = Counter(word for words in self._words.values() for word in words)

    def shared(self, plan: str, name: str) -> set[str]:
        return _words(plan) & self._words.get(name, set())

    def score(self, plan: str, name: str) -> float:
        """A word that few tools use says more."""
        return sum(math.log(1 + len(self._words) / self._tools_using[word]) for word in self.shared(plan, name))


_vocabulary = lru_cache(maxsize=8)(_Vocabulary)  # most steps and runs have the same tools


def plan_findings(run: Run, wrong: Mapping[int, str | None]) -> Iterator[Finding]:
    """`wrong` has the steps that are known to be wrong, each with the tool that was due there if that is known."""
    branch = run.branch()
    for index, step in enumerate(branch):
        if not (
            step.calls
            and step.reply
            and (plan := step.reply.message.plan)
            and len(tools := tools_at(run, step.number)) > 1
        ):
            continue
        vocabulary = _vocabulary(tuple((name, tool.description) for name, tool in tools.items()))
        made, due = step.calls[0], wrong.get(step.number)
        own = max(vocabulary.score(plan, call.call.name) for call in step.calls)
        # A plan often tells of the next steps too, so a tool that is called soon is no rival.
        soon = {call.call.name for later in branch[index : index + (1 if due else 3)] for call in later.calls}
        rivals = [due] if due in tools.keys() - soon and due else sorted(tools.keys() - soon)
        rival = max(rivals, key=partial(vocabulary.score, plan), default=None)
        enough = 1 if rival == due else _FEWEST_SHARED_WORDS
        if (
            rival
            and len(vocabulary.shared(plan, rival)) >= enough
            and vocabulary.score(plan, rival) > _CLEARLY_BETTER * own
        ):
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
