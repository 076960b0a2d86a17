"""Reading a judge's reply, in the forms that models write it: JSON, labelled lines, or a sentence."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

_FIELDS = {
    **dict.fromkeys(("answer", "verdict", "judgement", "judgment", "decision", "passed", "pass"), "verdict"),
    **dict.fromkeys(("quote", "quotes", "quotation", "evidence"), "quote"),
    **dict.fromkeys(("reason", "reasoning", "explanation", "rationale", "why"), "reason"),
    "step": "step",
}
_VERDICTS = {
    **dict.fromkeys(("yes", "true", "pass", "passed"), True),
    **dict.fromkeys(("no", "false", "fail", "failed"), False),
}
_NO_QUOTE = ("", "none", "null", "n/a", "-")
_FEWEST_WORDS_OF_A_COPY = 4

_NAMES = "|".join(_FIELDS)
_THOUGHTS = re.compile(r"\A\s*<(think|thinking)>.*?</\1>", re.DOTALL)
_FIELD = re.compile(
    rf"(?:[\s>#*_{{\"'-]|\d\.)*(?:(?:final|my) )?({_NAMES})(?: ?\([^)]*\))?[*_\"' ]*[:=][*_ ]*(.*)", re.IGNORECASE
)
_TAG = re.compile(rf"<({_NAMES})>\s*(.*?)\s*</\1>", re.IGNORECASE | re.DOTALL)
_LATER_FIELD = re.compile(r"[\s*]\**(quote|evidence|reason|step|answer|verdict)\**:", re.IGNORECASE)
_STEP = re.compile(r"\bstep\W{0,4}(\d{1,9})", re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)+)"|“([^”]+)”|`([^`]+)`')
_OPINION = re.compile(r"[\W_]*(yes|no)(?![^\W_])", re.IGNORECASE)
# Openings that are no answer, though their first word is one: "YES or NO", "No doubt", "No-one".
_NO_OPINION = re.compile(
    r"\W*(?:(?i:(?:yes|no)\W*(?:or|and|/)\W*(?:yes|no)\b)|[Nn]o[ -](?!(?:it|the|they|because|step|at)\b)[a-z])"
)
_LONE_OPINION = re.compile(r"(?i:[\W_]*(?:yes|no)[\W_]*$)|\W*(?:YES|NO)\b")


@dataclass
class Reply:
    verdicts: set[bool] = field(default_factory=set)  # two, if it contradicts itself
    step: int | None = None
    quotes: list[str] = field(default_factory=list)  # what it gives as evidence
    mentions: list[str] = field(default_factory=list)  # other words in quotation marks, which may be its own
    reason: str = ""


def read_reply(text: str, is_in_run: Callable[[str], bool]) -> Reply:
    """What the reply copies from the run is never taken for its verdict."""

    def is_copy(words: str) -> bool:
        return len(re.findall(r"\w+", words)) >= _FEWEST_WORDS_OF_A_COPY and is_in_run(words)

    text = _THOUGHTS.sub("", text).strip()
    reply = Reply()
    if is_copy(text):
        return reply
    prose = text
    for source, fields in _json_answers(text):
        if is_in_run(source):
            continue
        for name, value in fields.items():
            _take(reply, name, value)
        prose = prose.replace(source, "")
    prose = _TAG.sub(r"\n\1: \2\n", prose)
    for name, value in _fields(prose, is_in_run, is_copy):
        _take(reply, name, value)

    if not reply.quotes:
        reply.mentions = _quoted(reply.reason)
    if reply.step is None and (cited := _STEP.search(prose)):
        reply.step = int(cited[1])
    return reply


def _json_answers(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects with a verdict that begin a line. One inside a sentence or after `Quote:` is being talked about."""
    end = 0
    for opening in re.finditer(r"^[ \t\[]*(?:```(?:json)? *)?(?=\{)", text, re.MULTILINE):
        if opening.end() < end:
            continue
        for closing in ("", "}", '"}'):  # a reply can be cut off in its last field
            try:
                value, end = json.JSONDecoder(strict=False).raw_decode(text + closing, opening.end())
            except (ValueError, RecursionError):
                continue
            if any(_FIELDS.get(name.lower()) == "verdict" for name in value):
                yield text[opening.end() : end], value
            break


def _fields(text: str, is_in_run: Callable[[str], bool], is_copy: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """Each line's name and value. A line with no name is part of the reason."""
    lines = [line.strip() for line in text.splitlines() if line.strip() and not re.fullmatch(r"\s*```\w*\s*", line)]
    lines.reverse()
    is_first = True
    while lines:
        line = lines.pop()
        labelled = _FIELD.match(line)
        name, value = (_FIELDS[labelled[1].lower()], labelled[2]) if labelled else (None, line)
        if name and not value and lines and not _FIELD.match(lines[-1]):
            value = lines.pop().removeprefix("> ")
        if name == "quote":
            while lines and _goes_on(value, lines[-1], is_in_run):
                value += f"\n{lines.pop()}"
        elif is_copy(line):
            continue
        elif lines and is_copy(f"{line}\n{lines[-1]}"):
            lines.pop()
            continue

        later = _LATER_FIELD.search(value)
        if later and not _is_quoted(value, later.start()) and not (name == "quote" and is_in_run(value)):
            lines.append(value[later.start() :].strip())
            value = value[: later.start()]
        if name is None and (is_first or _LONE_OPINION.match(line)) and _verdict_in(value) is not None:
            name = "verdict"
        yield name or "reason", value
        is_first = False


def _goes_on(quote: str, line: str, is_in_run: Callable[[str], bool]) -> bool:
    """Whether a line is more of the quote above it."""
    return is_in_run(f"{quote}\n{line}") or (_is_quoted(quote, len(quote)) and not _FIELD.match(line))


def _is_quoted(text: str, position: int) -> bool:
    before = text[:position]
    return before.count('"') % 2 == 1 or before.count("“") > before.count("”")


def _take(reply: Reply, name: str, value: Any) -> None:
    kind = _FIELDS.get(name.lower())
    if isinstance(value, list):
        for item in value:
            _take(reply, name, item)
    elif isinstance(value, dict) and kind == "quote":
        for inner, item in value.items():
            if _FIELDS.get(inner.lower()) != "verdict":
                _take(reply, "quote" if inner == "text" else inner, item)
    elif kind == "verdict":
        _take_verdict(reply, str(value))
    elif kind == "quote":
        quote = str(value).strip()
        if quote.strip("\"'.,()").lower() not in _NO_QUOTE:
            reply.quotes.append(quote)
    elif kind == "step":
        if number := re.search(r"\d{1,9}", str(value)):
            reply.step = reply.step or int(number[0])
    elif kind == "reason" and value:
        reply.reason = f"{reply.reason} {value}".strip()


def _take_verdict(reply: Reply, said: str) -> None:
    verdict = _VERDICTS.get(said.strip(" *_\"'.,}").lower(), _verdict_in(said))
    if verdict is not None:
        reply.verdicts.add(verdict)
    if opening := _OPINION.match(said):
        _take(reply, "reason", said[opening.end() :].lstrip(" *_.,:;!-–—|").removesuffix('",').rstrip("}"))


def _verdict_in(said: str) -> bool | None:
    opening = _OPINION.match(said)
    if opening is None or _NO_OPINION.match(said):
        return None
    return opening[1].lower() == "yes"


def _quoted(text: str) -> list[str]:
    return ["".join(found) for found in _QUOTED.findall(text)]


def readings_of(quote: str) -> list[str]:
    """The quote as it is given, and then without the words around its quotation marks, such as `(step 2)`."""
    wrapped = re.fullmatch(r'(?:[^"“]*\bstep\b[^"“]*)?["“](.+)["”](?:,|\s+[^"”]*)?', quote, re.DOTALL | re.IGNORECASE)
    if not wrapped:
        return [quote]
    several = re.sub(r'["”](?:,| and|, and| then|;) ["“]', " … ", wrapped[1])
    return [quote, wrapped[1], several]
