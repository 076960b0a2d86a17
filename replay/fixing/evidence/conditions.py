"""What some turns have in common that others lack: a value that a tool returned, or the words of the question."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from ....analysis.findings.features import MOST_VALUES, leaves
from ....analysis.findings.plans import COMMON_WORDS
from ..attempts import Attempt
from ..privacy import Privacy, is_like_a_name
from .phrases import listed, quoted

_T = TypeVar("_T", bound=Hashable)

_MOST_WORDS = 4
_MOST_FACTS = 2
_RARE = 0.1  # among the other turns
_FILLERS = frozenset(
    "could give hello help here just know like many more much show some tell than thanks they want".split()
)


class _Fact(NamedTuple):
    tool: str
    path: str
    value: str | bool


def facts_of(these: Sequence[Attempt], others: Sequence[Attempt], tool: str, privacy: Privacy) -> list[str]:
    """Such as `currency is 'JPY'`, known by the time that `tool` is called. A few runs can leave several to race."""
    if len({attempt.conversation for attempt in these}) < 2:
        return []
    elsewhere = {(fact.tool, fact.path) for attempt in others for fact in _facts(attempt, tool)}
    found = []
    for fact in _telling(these, others, lambda attempt: _facts(attempt, tool), least_share=0.7):
        is_private = not privacy.may_quote(*fact) or is_like_a_name(fact.value)
        if (fact.tool, fact.path) in elsewhere and not is_private:
            found.append(f"{fact.path.rpartition('.')[2] or fact.tool} is {quoted(fact.value)}")
    return list(dict.fromkeys(found))[:_MOST_FACTS]


def topic_of(these: Sequence[Attempt], others: Sequence[Attempt], privacy: Privacy) -> str | None:
    """Such as `'late' or 'delayed'`. Only words in lower case count, since names are not."""

    def words(attempt: Attempt) -> Iterator[str]:
        for word in re.findall(r"(?<![\w@.-])[^\W\d_]{4,20}(?![\w@-])", privacy.masked(attempt.question[:2000])):
            if word == word.lower() and word not in COMMON_WORDS | _FILLERS and word not in ("name", "email", "phone"):
                yield word

    found = _telling(these, others, words, least_share=0.25)[:_MOST_WORDS]
    return listed([quoted(word) for word in found]) or None


def _facts(attempt: Attempt, tool: str) -> Iterator[_Fact]:
    calls = [(call, False) for call in attempt.earlier_calls]
    for call in attempt.turn.calls:
        calls.append((call, call.name == tool))
        if call.name == tool:
            break
    for call, is_the_call in calls:
        for path, value in islice(leaves(call.arguments if is_the_call else call.result_json, ""), MOST_VALUES):
            if isinstance(value, str | bool):
                yield _Fact(call.name, path, value)


def _telling(
    these: Sequence[Attempt], others: Sequence[Attempt], items_of: Callable[[Attempt], Iterable[_T]], least_share: float
) -> list[_T]:
    """The commonest first. Of several conversations, at least two must have it."""

    def conversations_with(attempts: Sequence[Attempt]) -> dict[_T, set[Hashable]]:
        found = defaultdict[_T, set[Hashable]](set)
        for attempt in attempts:
            for item in items_of(attempt):
                found[item].add(attempt.conversation)
        return found

    ours, theirs = conversations_with(these), conversations_with(others)
    count = len({attempt.conversation for attempt in these})
    least = max(least_share * count, min(count, 2))
    telling = [item for item in ours if len(ours[item]) >= least and len(theirs.get(item, ())) <= _RARE * len(others)]
    return sorted(telling, key=lambda item: len(theirs.get(item, ())) - len(ours[item]))
