"""Edits for a turn whose calls were not at fault: its answer was wrong, or it never came to one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from ....analysis.findings.features import MOST_VALUES, leaves
from ....runs.matching import says
from ....wire.jsontext import readable
from ...spec import Edits
from ..attempts import Attempt
from ..privacy import Privacy
from .phrases import listed, quoted, sentences

_FEWEST_QUESTIONS = 3  # that want the same words. With fewer, a rule would only give away one question's answer.
_LONGEST_QUOTE = 200
_MOST_FIELDS = 3
_FOR_AN_ENDING = {
    "step_cap": "Never repeat a call with the same arguments. As soon as you have what you need, answer.",
    "truncated": "Keep each reply short.",
}


def propose(recorded: Sequence[Attempt], failed: Sequence[Attempt], privacy: Privacy) -> Iterator[Edits]:
    these = [attempt for attempt in failed if not attempt.missed_calls and not attempt.forbidden_calls]
    answered = [attempt for attempt in these if attempt.turn.answer]
    rules = [_FOR_AN_ENDING.get(attempt.case.run.failure or "") for attempt in these]
    if fields := _fields_left_out(answered, privacy):
        rules.append(f"In your answer, state {listed(fields, 'and')}, exactly as given.")
    unsaid = ((attempt, text) for attempt in answered for text in _unsaid(attempt))
    for text in _recurring(unsaid, privacy):
        if not any(map(str.isdigit, text)) and not any(_sources(attempt, text) for attempt in recorded):
            rules.append(f"Include the words {quoted(text)} in your answer.")  # which are no fact to look up
    reasons = ((attempt, attempt.reason) for attempt in these if attempt.reason and not attempt.case.wanted)
    rules += [f"Avoid this mistake: {reason}" for reason in _recurring(reasons, privacy)]
    if any(attempt.turn.calls or attempt.earlier_calls for attempt in answered):
        rules.append("Base your answer only on what the tools returned. Copy figures, units and names exactly.")
    elif answered:
        rules.append("Look the answer up with the tools before you give it. Never answer from memory.")
    yield from (Edits(system_append=rule) for rule in dict.fromkeys(rules) if rule)
    yield from _from_errors(failed, privacy)


def _from_errors(failed: Sequence[Attempt], privacy: Privacy) -> Iterator[Edits]:
    """A tool's error often says what it takes, which the model then learns one call too late."""
    errors = [(attempt, call) for attempt in failed for call in attempt.turn.calls if call.is_error and call.result]
    for tool in dict.fromkeys(call.name for attempt, call in errors if call.name in attempt.tools):
        own = [(attempt, call.result.text) for attempt, call in errors if call.name == tool and call.result]
        for error in _recurring(own, privacy, fewest=2):
            if len(error.split()) > 5:  # a shorter one only says no
                description = own[0][0].tools[tool].description
                yield Edits(describe={tool: sentences([description, f"Avoid this error: {error}"])})


def _unsaid(attempt: Attempt) -> list[str]:
    answer = attempt.turn.answer
    return [text for text in attempt.case.wanted.expect_texts if not says(answer, answer, text)]


def _sources(attempt: Attempt, text: str) -> list[tuple[str, str]]:
    """The tools and result fields that hold this text, or a good part of it."""
    found = []
    for call in (*attempt.earlier_calls, *attempt.turn.calls) if text.strip() else ():
        for path, value in islice(leaves(call.result_json, ""), MOST_VALUES):
            held = readable(value)
            if held.strip() and (says(held, held, text) or says(text, text, held)):
                found.append((call.name, path.rpartition(".")[2]))
    return found


def _named_in_the_reason(attempt: Attempt) -> list[tuple[str, str]]:
    """The fields whose value a check function missed in the answer, going by what it said."""
    answer, found = attempt.turn.answer, _sources(attempt, attempt.reason or "")
    return [] if attempt.case.wanted else [source for source in found if source not in _sources(attempt, answer)]


def _fields_left_out(attempts: Sequence[Attempt], privacy: Privacy) -> list[str]:
    counts = Counter[tuple[str, str]]()
    for attempt in attempts:
        unsaid = [source for text in _unsaid(attempt) for source in _sources(attempt, text)]
        counts.update(list(dict.fromkeys(unsaid + _named_in_the_reason(attempt))))
    most = max(counts.values(), default=0)
    common = [source for source, count in counts.most_common(_MOST_FIELDS) if 2 * count > most]
    fields = [f"the {field} that {tool} returned" if field else f"what {tool} returned" for tool, field in common]
    return list(filter(privacy.allows, fields))


def _recurring(said: Iterable[tuple[Attempt, str]], privacy: Privacy, fewest: int = _FEWEST_QUESTIONS) -> list[str]:
    """The commonest text that came with several different questions, and so belongs to none of them."""
    questions = defaultdict[str, set[str]](set)
    for attempt, text in said:
        questions[" ".join(text.split())].add(attempt.question)
    texts = [text for text in questions if len(questions[text]) >= fewest and len(text) <= _LONGEST_QUOTE]
    return sorted(filter(privacy.allows, texts), key=lambda text: -len(questions[text]))[:1]
