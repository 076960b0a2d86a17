"""Where in a run a search found its text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...runs.display.outline import Entry
from ...runs.display.wording import pattern_in_words
from ...runs.offered_tools import offered_tools
from ...runs.run import Run
from ...runs.steps import as_value
from ...store.selection import as_start_of_id
from ...wire.jsontext import readable
from .transcript import Block, transcript_of

_BEFORE, _AFTER = 40, 120


class Hit(NamedTuple):
    place: str
    anchor: str | None = None
    before: str = ""
    text: str = ""
    after: str = ""


def first_hit(run: Run, text: str) -> Hit:
    """What the run itself said or did comes before what it shares with other runs."""
    if (start := as_start_of_id(text)) and run.run_id.startswith(start):
        return Hit("its id", None, "", start, run.run_id.removeprefix(start))
    wanted = re.compile(re.escape(text), re.IGNORECASE)
    for place, anchor, searched in _places(run):
        if found := wanted.search(searched):
            start, end = found.span()
            before = ("…" if start > _BEFORE else "") + searched[max(start - _BEFORE, 0) : start]
            return Hit(place, anchor, before, found[0], searched[end : end + _AFTER])
    return Hit("a part of the record that its page does not show")


def _places(run: Run) -> Iterator[tuple[str, str | None, str]]:
    transcript = transcript_of(run)
    shared: list[tuple[str, str | None, str]] = []
    for chapter in transcript.chapters:
        for block in (*chapter.prompt, *chapter.turn):
            yield from _in_block(block)
        for block in chapter.history:
            shared += (("an earlier turn", anchor, text) for _, anchor, text in _in_block(block))
        for block in chapter.system:
            shared += _in_block(block)
        if chapter.hand_off:
            shared.append(("the system prompt", f"hand-off-{chapter.number}", chapter.hand_off.system))
    for block in transcript.trailing:
        yield from _in_block(block)
    for label in run.labels:
        said = [label.reason or ""]
        if expected := label.expectations:
            said += [*map(pattern_in_words, expected.expect_calls + expected.forbid_calls), *expected.expect_texts]
        yield f"the label {label.name}", None, "\n".join(said)
    yield "its ending", "ending", run.detail or ""
    yield "its name", None, run.name or ""
    yield "its tags", None, " ".join(f"{key}={value}" for key, value in run.tags.items())
    yield "its conversation's id", None, run.conversation_id or ""
    yield from shared
    for tool, _ in offered_tools(run):
        yield f"the definition of {tool.name}", "tools", f"{tool.name}: {tool.description} {readable(tool.schema)}"


def _in_block(block: Block) -> Iterator[tuple[str, str | None, str]]:
    for entry in block.entries:
        yield _place_of(entry), block.anchor, entry.text
        if "\\" in entry.text and entry.call:  # JSON may spell the text with escapes
            value = entry.call.arguments if entry.kind == "call" else as_value(entry.text)
            yield _place_of(entry), block.anchor, "\n".join(_texts_in(value))


def _texts_in(value: object) -> list[str]:
    texts, left = [], [value]
    while left:
        item = left.pop()
        if isinstance(item, str):
            texts.append(item)
        elif isinstance(item, dict | list):
            left += reversed(item.values() if isinstance(item, dict) else item)
    return texts


def _place_of(entry: Entry) -> str:
    if entry.call:
        what = f"{'the call to' if entry.kind == 'call' else 'the result of'} {entry.call.name}"
    else:
        words = {"user": "the user's message", "system": "the system prompt", "server": "a hosted tool"}
        what = words.get(entry.kind, f"the {entry.kind}")
    return f"step {entry.step}, {what}" if entry.step else what
