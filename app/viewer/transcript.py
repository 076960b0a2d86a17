"""A run's messages as a page lays them out: a chapter for each step, in blocks that a link can lead to."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from ...analysis import Finding
from ...runs.display import agents
from ...runs.display.citations import Citation, citations
from ...runs.display.outline import Entry, is_note_of_program, split_history, trailing_of, turn_of
from ...runs.run import Run
from ...runs.steps import Call, Step
from ...store.ingest.rows import derive
from ...wire.jsontext import Json


@dataclass
class Block:
    """One message, or a call with its result, and what the page puts right under it."""

    anchor: str
    entries: list[Entry]
    findings: list[tuple[int, Finding]] = field(default_factory=list)  # each with its number on the page
    sub_runs: list[Json] = field(default_factory=list)

    @property
    def call(self) -> Call | None:
        return self.entries[0].call if self.entries else None


class Cited(NamedTuple):
    text: str
    links: list[tuple[str, str]]  # the words and the address of each cited call
    sources: list[str]


@dataclass
class Chapter:
    number: int
    anchor: str
    closing: Block  # for the findings and sub-runs that belong to none of its calls
    system: list[Block] = field(default_factory=list)
    history: list[Block] = field(default_factory=list)  # the earlier turns that the run began with
    prompt: list[Block] = field(default_factory=list)
    turn: list[Block] = field(default_factory=list)
    citations: list[Cited] = field(default_factory=list)
    agent: int | None = None  # in a run that has several
    hand_off: agents.Takeover | None = None
    new_prompt: str = ""


class Transcript(NamedTuple):
    chapters: list[Chapter]
    trailing: list[Block]

    def questions(self) -> list[tuple[int, Block]]:
        """The user's last message before each step that has one."""
        asked = {
            chapter.number: block
            for chapter in self.chapters
            for block in chapter.prompt
            if block.entries[0].kind == "user" and not is_note_of_program(block.entries[0].text)
        }
        return list(asked.items())

    def calls(self) -> dict[str, Block]:
        """By their place, such as `3.1`."""
        return {block.call.place: block for chapter in self.chapters for block in chapter.turn if block.call}

    def closings(self) -> dict[int, Block]:
        return {chapter.number: chapter.closing for chapter in self.chapters}


class CallLinks:
    """Where a page shows each call. A call in a resent history is found in the turn that made it."""

    def __init__(self) -> None:
        self._known: dict[object, tuple[str, str]] = {}

    def add(self, block: Block, words: str, address: str, *, is_resent: bool) -> None:
        if block.call and not (is_resent and self._key(block.call) in self._known):
            self._known[self._key(block.call)] = (f"{block.call.name} {words}", f"{address}#{block.anchor}")

    def of(self, call: Call) -> tuple[str, str]:
        return self._known[self._key(call)]

    @staticmethod
    def _key(call: Call) -> object:
        return call.call.id, call.call.key, call.result and call.result.text


def transcript_of(run: Run, prefix: str = "", links: CallLinks | None = None, history_at: str = "") -> Transcript:
    """For a page with several runs: `prefix` keeps their anchors apart, and they share the `links`.

    `history_at` is the address that shows the run's earlier turns, if this page leaves them out.
    """
    links = links or CallLinks()
    chapters = []
    for step in run.steps:
        chapter = _chapter(run, step, prefix, history_prefix="" if history_at else prefix)
        for block in chapter.history:
            links.add(block, "in an earlier turn", history_at, is_resent=True)
        for block in chapter.prompt:
            links.add(block, "before step 1", "", is_resent=True)
        chapter.citations = [_cited(citation, links, prefix) for citation in citations(step)]
        for block in chapter.turn:
            links.add(block, "in an earlier turn", "", is_resent=False)
        chapters.append(chapter)
    if run.figures:
        chapters = [_bare_chapter(row["step"], prefix) for row in run.figures.steps]
    return Transcript(chapters, _blocks(trailing_of(run), f"{prefix}last", prefix))


def figures_of(run: Run) -> tuple[Json, dict[int, Json]]:
    """The run's row of the `runs` view, and each step's of `steps`. A column that an old row lacks is none."""
    rows = derive(run)
    return defaultdict(lambda: None, rows.run), {row["step"]: defaultdict(lambda: None, row) for row in rows.steps}


def _bare_chapter(number: int, prefix: str) -> Chapter:
    return Chapter(number, f"{prefix}step-{number}", Block(f"{prefix}end-of-{number}", []))


def _chapter(run: Run, step: Step, prefix: str, history_prefix: str) -> Chapter:
    number, prompt = step.number, agents.prompt_at(run.agents, step)
    chapter = _bare_chapter(number, prefix)
    if step.follows is None:
        system, history, prompt = split_history(prompt)
        chapter.system = _blocks(system, f"{prefix}system-{number}", prefix)
        chapter.history = _blocks(history, f"{history_prefix}history-{number}", prefix)
    chapter.prompt = _blocks(prompt, f"{prefix}prompt-{number}", prefix)
    chapter.turn = _blocks(turn_of(step), f"{prefix}reply-{number}", prefix)
    if len(run.agents) > 1:
        chapter.agent = run.agents.at(step).number
    if hand_off := run.agents.hand_offs.get(step):
        chapter.hand_off = agents.takeover(run.agents, hand_off)
        chapter.new_prompt = agents.new_prompt(run.agents, step)
    return chapter


def _blocks(entries: list[Entry], name: str, prefix: str) -> list[Block]:
    blocks: list[Block] = []
    for entry in entries:
        if entry.kind == "result":
            blocks[-1].entries.append(entry)
        elif entry.call and entry.step:
            blocks.append(Block(f"{prefix}call-{entry.call.place}", [entry]))
        else:
            blocks.append(Block(f"{name}.{len(blocks) + 1}", [entry]))
    return blocks


def _cited(citation: Citation, links: CallLinks, prefix: str) -> Cited:
    cited = [
        (f"{call.name} {call.place}", f"#{prefix}call-{call.place}") if call.step else links.of(call)
        for call in citation.calls
    ]
    return Cited(citation.text, cited, citation.sources)
