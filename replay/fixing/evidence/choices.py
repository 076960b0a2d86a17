"""Edits for the choice of tool: the wrong one, none where one was due, or one that is forbidden."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....wire.jsontext import as_object
from ...spec import Edits
from ..attempts import Attempt
from ..privacy import Privacy
from .conditions import facts_of, topic_of
from .phrases import listed, sentences

_MOST_KINDS = 3
_MOST_FIELDS = 5


class _Choice(NamedTuple):
    due: str | None
    taken: str | None
    is_forbidden: bool = False


class _Advice(NamedTuple):
    descriptions: list[dict[str, str]]  # each is one way to put it: what to add, by tool
    rules: list[str]  # for the prompt


def propose(
    recorded: Sequence[Attempt], failed: Sequence[Attempt], privacy: Privacy, *, follows_plans: bool
) -> Iterator[list[Edits]]:
    """A list for each kind of wrong choice.

    A plan that agrees with the wrong call points to the prompt, and one that names the right job to a description.
    """
    groups = defaultdict[_Choice, list[Attempt]](list)
    for attempt in failed:
        if choice := _wrong_choice(attempt):
            groups[choice].append(attempt)
    for choice in sorted(groups, key=lambda choice: -len(groups[choice]))[:_MOST_KINDS]:
        these = groups[choice]
        advise = _against_a_forbidden_call if choice.is_forbidden else _for_the_due_tool
        descriptions, rules = advise(choice, these, recorded, privacy)
        blamed = Counter(attempt.plan_blames for attempt in these).most_common(1)[0][0] if follows_plans else None
        tools = these[0].tools
        described = [
            Edits(describe={name: sentences([tools[name].description, text]) for name, text in added.items()})
            for added in descriptions
        ]
        in_the_prompt = [Edits(system_append=rule) for rule in rules]
        yield {"prompt": in_the_prompt, "description": described, None: described + in_the_prompt}[blamed]


def _wrong_choice(attempt: Attempt) -> _Choice | None:
    called = [call.name for call in attempt.turn.calls if call.name in attempt.tools]
    expected = {pattern.tool for pattern in attempt.case.wanted.expect_calls}
    missed = (pattern.tool for pattern in attempt.missed_calls if pattern.tool in attempt.tools)
    if forbidden := [call.name for call in attempt.forbidden_calls if call.name in attempt.tools.keys() - expected]:
        return _Choice(next(missed, None), forbidden[0], is_forbidden=True)
    due = next((name for name in missed if name not in called), None)
    return _Choice(due, next((name for name in reversed(called) if name not in expected), None)) if due else None


def _for_the_due_tool(choice: _Choice, these: list[Attempt], recorded: Sequence[Attempt], privacy: Privacy) -> _Advice:
    due, taken, _ = choice
    assert due
    needing = [attempt for attempt in recorded if _needs(attempt, due)] or these
    others = [attempt for attempt in recorded if not _needs(attempt, due)]
    topic = topic_of(needing, others, privacy)
    fact = next(iter(facts_of(these, others, taken or due, privacy)), None)
    when = (
        f"when {fact}"
        if fact
        else f"when the user asks about {topic}"
        if topic
        else "when the user asks for what it does"
    )
    use = sentences([_returns(due, recorded, privacy), f"Use it {when}."])
    if taken is None:
        rule = f"Always call {due} {when}. Do not answer from memory, and do not ask for details that it does not need."
        return _Advice([{due: use}, {due: f"{use} Always call it before you answer."}], [rule])

    its_topic = topic_of([attempt for attempt in others if _needs(attempt, taken)], needing, privacy)
    its_use = sentences(
        [_returns(taken, recorded, privacy), its_topic and f"Use it when the user asks about {its_topic}."]
    )
    descriptions = [{due: use}, {due: use, taken: sentences([its_use, f"Do not use it {when}: use {due} instead."])}]
    if its_use:
        descriptions.append({due: use, taken: f"{its_use} Use it for nothing else."})
    return _Advice(descriptions, [f"Call {due}, not {taken}, {when}.", f"Always call {due} {when}."])


def _against_a_forbidden_call(
    choice: _Choice, these: list[Attempt], recorded: Sequence[Attempt], privacy: Privacy
) -> _Advice:
    due, taken, _ = choice
    assert taken
    allowed = [attempt for attempt in recorded if attempt.passed and _needs(attempt, taken)]
    others = allowed or [attempt for attempt in recorded if attempt.passed]
    facts = facts_of(these, others, taken, privacy)
    limits = [f" when {fact}" for fact in facts]
    if others and (topic := topic_of(these, others, privacy)):
        limits.append(f" when the user asks about {topic}")
    limits.append(" unless the user has clearly asked for it, and your instructions allow it")
    if not allowed and not facts:
        limits.append("")
    instead = f"Call {due} instead." if due else "Tell the user why instead."
    return _Advice(
        [{taken: f"Never call it{limit}. {instead}"} for limit in limits],
        [f"Never call {taken}{limit}. {instead}" for limit in limits],
    )


def _needs(attempt: Attempt, tool: str) -> bool:
    return any(pattern.tool == tool for pattern in attempt.right_calls)


def _returns(tool: str, recorded: Sequence[Attempt], privacy: Privacy) -> str | None:
    """The fields that all its results have. Any other key may be a value, such as an id."""
    calls = (call for attempt in recorded for call in (*attempt.earlier_calls, *attempt.turn.calls))
    results = [(as_object(call.result_json), call) for call in calls if call.name == tool and call.is_error is False]
    if not results:
        return None
    first, call = results[0]
    shared = [
        name for name in first if all(name in result for result, _ in results) and name not in as_object(call.arguments)
    ]
    names = [name for name in shared if name.isidentifier() and name == name.lstrip("_") and privacy.allows(name)]
    return f"It returns {listed(names[:_MOST_FIELDS], 'and')}." if names else None
