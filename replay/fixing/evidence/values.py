"""Edits for a call to the right tool whose arguments were wrong, or lacking."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ....analysis.findings.features import leaves
from ....analysis.findings.plans import COMMON_WORDS
from ....runs.records import CallPattern
from ....wire.jsontext import Json, as_list, as_object, canonical, readable
from ...spec import Edits
from ..attempts import Attempt
from ..privacy import Privacy
from .conditions import facts_of
from .parameters import NOTHING, Parameter, add_mistakes, parameters_in
from .phrases import listed, quoted, sentences

_MOST_PARAMETERS = 6
_MOST_EXAMPLES = 8
_MOST_CORRECTIONS = 4
_MOST_CALLS = 3
_ANY_NAME = "First Last"


def propose(
    recorded: Sequence[Attempt], failed: Sequence[Attempt], privacy: Privacy, *, is_first: bool
) -> Iterator[Edits]:
    """Models differ in what they heed, so the same facts are put in several ways.

    Each edit covers all the parameters at fault, since a call with two wrong values fails until both are right.
    """
    parameters = parameters_in(recorded, privacy)
    add_mistakes(parameters, [attempt for attempt in recorded if not attempt.passed and attempt not in failed])
    wrong = add_mistakes(parameters, failed)[:_MOST_PARAMETERS]
    if not wrong:
        return
    examples = _described(wrong, _by_example)
    corrections = _described(wrong, lambda parameter: _by_correction(parameter, recorded))
    limits = _limits(wrong)
    calls = _example_calls(wrong, recorded, parameters)
    ways = [examples | limits, examples, corrections | limits]
    if is_first:  # later, it would repeat what the leader says of the parameters
        ways.append(_in_the_tools_description(corrections, wrong, recorded))
    if calls:
        ways.append(examples | limits | calls)
    yield from filter(None, ways)


def _described(parameters: Sequence[Parameter], note_on: Callable[[Parameter], str]) -> Edits:
    notes = {parameter: note_on(parameter) for parameter in parameters}
    return Edits(describe={one.target: sentences([one.description, note]) for one, note in notes.items() if note})


def _by_example(parameter: Parameter) -> str:
    return sentences([_what_it_takes(parameter), _when_to_set_it(parameter)])


def _by_correction(parameter: Parameter, recorded: Sequence[Attempt]) -> str:
    known = [one for one in parameter.mistakes if one.given is not NOTHING and one.due is not NOTHING]
    shown = [one for one in known if parameter.may_quote(one.given) and parameter.may_quote(one.due)]
    pairs = list({canonical(one.given): (one.given, one.due) for one in shown}.values())[:_MOST_CORRECTIONS]
    if not pairs:
        return _by_example(parameter)
    if rule := _scale_rule(pairs):
        right = [one for one in recorded if one.passed and any(call.name == parameter.tool for call in one.turn.calls)]
        facts = facts_of([one.attempt for one in known], right, parameter.tool, parameter.privacy)
        return f"When {facts[0]}, {rule}" if facts else rule.capitalize()
    if not all(isinstance(given, str) for given, _ in pairs):  # one wrong number says nothing of the next
        return _by_example(parameter)
    corrections = listed([f"{quoted(due)} for {quoted(given)}" for given, due in pairs], "and")
    return sentences([_what_it_takes(parameter), f"Write {corrections}.", _when_to_set_it(parameter)])


def _what_it_takes(parameter: Parameter) -> str | None:
    texts = [value for value in parameter.commonest if isinstance(value, str)]
    if not texts:
        wrote_text = any(isinstance(value, str) for value in parameter.wrong)
        kind = "true or false" if all(isinstance(value, bool) for value in parameter.right) else "a number"
        return f"Give {kind}, without quotes." if wrote_text else None
    name = parameter.path.rpartition(".")[2].replace("_", " ")
    is_introduced = parameter.description or name in (*COMMON_WORDS, "name", "who")
    subject = "It is" if is_introduced else f"The {name},"
    if parameter.is_closed:
        return f"{subject} one of {listed([quoted(value) for value in parameter.commonest])}."
    if examples := [quoted(text) for text in texts if parameter.may_quote(text)][:_MOST_EXAMPLES]:
        return f"{'Examples:' if is_introduced else f'{subject} such as'} {', '.join(examples)}."
    if parameter.holds_names:
        return f"{subject} a full name."
    form = parameter.form
    if form and not all(map(form.fits, parameter.wrong)):
        return f"{subject} written in the form {quoted(form.outline)}."
    return None


def _when_to_set_it(parameter: Parameter) -> str | None:
    if not any(mistake.given is NOTHING for mistake in parameter.mistakes):
        return None
    return "Always set it." if parameter.is_in_every_call else "Always set it when the user mentions one."


def _scale_rule(pairs: Sequence[tuple[Any, Any]]) -> str | None:
    """For a number in the wrong unit, such as cents or minutes."""
    if not all(type(value) in (int, float) and value for pair in pairs for value in pair):
        return None
    (given, due), factors = pairs[0], {round(max(one / other, other / one), 6) for one, other in pairs}
    goes_one_way = len({one > other for one, other in pairs}) == 1
    if len(factors) > 1 or not goes_one_way or not (factor := float(factors.pop())).is_integer() or factor < 2:
        return None
    return f"{'do not multiply' if given > due else 'multiply'} the value by {factor:g}: write {due}, not {given}."


def _limits(parameters: Sequence[Parameter]) -> Edits:
    """Rules in the schema, which some servers enforce. Each must have ruled out a mistake that was made."""
    schema: dict[str, Json] = {}
    for parameter in parameters:
        if limit := _limit_on(parameter):
            schema[parameter.target] = {"items": limit} if parameter.schema.get("type") == "array" else limit
        if parameter.is_in_every_call and any(mistake.given is NOTHING for mistake in parameter.mistakes):
            required = as_list(schema.get(parameter.tool, parameter.tool_schema).get("required"))
            if parameter.path not in required:
                schema[parameter.tool] = {"required": [*required, parameter.path]}
    return Edits(schema=schema)


def _limit_on(parameter: Parameter) -> Json | None:
    own = as_object(parameter.schema.get("items")) or parameter.schema
    if own.get("type") != "string" or own.keys() & {"enum", "pattern", "format", "const"}:
        return None
    if not all(isinstance(value, str) for value in parameter.right):
        return None
    if parameter.is_closed and any(value not in parameter.right for value in parameter.wrong):
        return {"enum": parameter.commonest}
    form = parameter.form
    return {"pattern": form.pattern} if form and not all(map(form.fits, parameter.wrong)) else None


def _in_the_tools_description(described: Edits, parameters: Sequence[Parameter], recorded: Sequence[Attempt]) -> Edits:
    tools = {name: tool for attempt in recorded for name, tool in attempt.tools.items()}
    descriptions: dict[str, str] = {}
    for parameter in parameters:
        if text := described.describe.get(parameter.target):
            note = text.removeprefix(parameter.description).lstrip(". ")
            so_far = descriptions.get(parameter.tool, tools[parameter.tool].description)
            descriptions[parameter.tool] = sentences([so_far, f"{parameter.path}: {note}"])
    return Edits(describe=descriptions)


def _example_calls(wrong: Sequence[Parameter], recorded: Sequence[Attempt], known: dict[str, Parameter]) -> Edits:
    """Whole calls, chosen to show as many different values of the wrong parameters as a few can."""
    right = [pattern for attempt in recorded for pattern in attempt.right_calls]
    usable = list(filter(None, (_without_private_values(pattern, known) for pattern in right)))

    def shows(pattern: CallPattern) -> set[tuple[str, str]]:
        paths = {parameter.path for parameter in wrong if parameter.tool == pattern.tool}
        return {(path, canonical(value)) for path, value in leaves(pattern.arguments, "") if path in paths}

    lines: list[str] = []
    shown: set[tuple[str, str]] = set()
    while usable and len(lines) < _MOST_CALLS:
        best = max(usable, key=lambda pattern: len(shows(pattern) - shown))
        if not shows(best) - shown:
            break
        shown |= shows(best)
        lines.append(readable({"name": best.tool, "arguments": best.arguments}))
    return Edits(system_append="\n".join(["Examples of correct calls:", *lines]) if len(lines) > 1 else None)


def _without_private_values(pattern: CallPattern, known: dict[str, Parameter]) -> CallPattern | None:
    """With a stand-in for each name. None if it holds any other value that may not be shown."""
    arguments = dict(pattern.arguments)
    for path, value in leaves(pattern.arguments, ""):
        parameter = known.get(f"{pattern.tool}.{path}")
        if parameter and parameter.holds_names and isinstance(arguments.get(path), str):
            arguments[path] = _ANY_NAME
        elif not parameter or not parameter.may_quote(value):
            return None
    return CallPattern(pattern.tool, arguments)
