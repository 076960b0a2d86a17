"""A run as a person reads it. Every display starts from here."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec.structs import replace

from ...wire.messages import Media, Message, Opaque, Plan, Text, Thinking, ToolResult, describe, pair
from ...wire.turns import turns_from_end
from ..steps import Call, Step
from . import html
from .wording import facts, label_in_words, plural, tokens

if TYPE_CHECKING:
    from ..run import Run

_CLOSING_TAG = re.compile(r"</[\w -]+>\s*$")

Kind = Literal["system", "user", "thinking", "plan", "call", "result", "answer", "server", "error"]


class Entry(NamedTuple):
    kind: Kind
    text: str
    step: int | None = None  # none for history that the run began with
    call: Call | None = None  # for a call and for its result

    @property
    def is_error(self) -> bool:
        return self.kind == "error" or (self.kind == "result" and bool(self.call and self.call.is_error))

    @property
    def essence(self) -> object:
        if self.call and self.kind == "call":
            return self.kind, self.call.call.key
        if self.kind == "result" and self.is_error:  # an API with no error flag is told by this prefix
            return "failed result", self.text.removeprefix("Error: ").strip()
        return self.kind, self.text.strip()


def prompt_of(step: Step) -> list[Entry]:
    """What a step's request adds: its whole history if it follows no step, else what came after the last reply."""
    dialect = step.dialect
    if step.follows is None:
        body = step.whole_request(strict=False)
        system = [Entry("system", text)] if (text := dialect.system(body)) else []
        return system + _history([dialect.read_message(raw) for raw in dialect.history(body)], step.renamed)
    history = dialect.history(step.recent_request)
    start = next((turns[0].end for turns in turns_from_end(step.read, history)), 0)
    return _history([step.read(raw) for raw in history[start:]], step.renamed)


def question_of(first: Step) -> str:
    """What the user asked to start a run. In a later turn of a conversation, the earlier turns come before it."""
    said: list[str] = []
    for raw in reversed(first.dialect.history(first.recent_request)):
        message = first.read(raw)
        if message.role == "assistant" and said:
            break
        if message.role == "user" and message.text:
            said.append(message.text)
    return question_among(said[::-1])


def question_among(said: list[str]) -> str:
    """The first of some user messages that a person typed, else the first."""
    return next((text for text in said if not is_note_of_program(text)), said[0] if said else "")


def is_note_of_program(text: str) -> bool:
    """Coding agents send notes of their own as user messages, in tags."""
    return bool(_CLOSING_TAG.search(text[-80:]))


def split_history(prompt: list[Entry]) -> tuple[list[Entry], list[Entry], list[Entry]]:
    """A first step's prompt as the system prompt, the earlier turns, and what the user said after those."""
    start = next((index for index, entry in enumerate(prompt) if entry.kind != "system"), len(prompt))
    asked = max((index for index, entry in enumerate(prompt) if entry.kind == "user"), default=start)
    while asked > start and prompt[asked - 1].kind in ("user", "system"):
        asked -= 1
    return prompt[:start], prompt[start:asked], prompt[asked:]


def turn_of(step: Step) -> list[Entry]:
    entries = list(_turn(step.reply.message, step.calls, step.number)) if step.reply else []
    return [*entries, Entry("error", step.error, step.number)] if step.error else entries


def trailing_of(run: "Run") -> list[Entry]:
    return _history([run.branch()[-1].dialect.read_message(raw) for raw in run.trailing], {}) if run.steps else []


def outline(run: "Run", through: int | None = None) -> list[Entry]:
    run.require_transcript()
    return [entry for step in run.branch(through) for entry in (*prompt_of(step), *turn_of(step))] + trailing_of(run)


def run_html(run: "Run") -> str:
    spent = {step.number: tokens(step.usage.input, step.usage.output) for step in run.steps}
    rows: list[tuple[object, ...]] = []
    for entry in outline(run) if run.steps else ():
        opens_step = entry.step in spent
        rows.append(
            (
                entry.step if opens_step else None,
                "error" if entry.is_error else entry.kind,
                entry.text,
                spent.pop(entry.step or 0, None),
            )
        )
    title = facts(f"Run {run.run_id}", run.name, f"{run.status}: {run.failure}" if run.failure else run.status)
    said = filter(None, [run.detail, *map(label_in_words, run.labels), other_branches(run)])
    return html.paragraphs(said, title) + html.table(("step", "", "", "tokens"), rows)


def _history(messages: list[Message], renamed: dict[str, str]) -> list[Entry]:
    entries: list[Entry] = []
    index = calls_before = 0
    while index < len(messages):
        message, index = messages[index], index + 1
        if message.role != "assistant":
            if said := [describe(part) for part in message.parts if isinstance(part, Text | Media | Opaque)]:
                entries.append(Entry("system" if message.role == "system" else "user", "\n\n".join(said)))
            continue
        while index < len(messages) and messages[index].role == "assistant":
            message, index = Message.joined([message, messages[index]]), index + 1
        results: list[ToolResult] = []
        for later in range(index, len(messages)):
            if messages[later].role == "assistant":
                break
            results += messages[later].results
        made = [replace(call, name=renamed.get(call.name, call.name)) for call in message.calls]
        answered = zip(made, pair(made, results), strict=True)
        calls = [Call(0, position, *both, None) for position, both in enumerate(answered, calls_before + 1)]
        calls_before += len(calls)
        entries += _turn(message, calls, None)
    return entries


def _turn(message: Message, calls: list[Call], step: int | None) -> Iterator[Entry]:
    if thought := "\n".join(part.text for part in message.parts if isinstance(part, Thinking)).strip():
        yield Entry("thinking", thought, step)
    for part in message.parts:
        if isinstance(part, Opaque):
            name = part.value.get("name") if isinstance(part.value, dict) else None
            yield Entry("server", f"{part.kind} {name}" if name else part.kind, step)
    said = "\n".join(filter(None, [*(part.text for part in message.parts if isinstance(part, Plan)), message.text]))
    if said.strip():
        yield Entry("plan" if calls else "answer", said.strip(), step)
    for call in calls:
        yield Entry("call", str(call.call), step, call)
        if call.result:
            yield Entry("result", call.result.text, step, call)


def other_branches(*runs: "Run") -> str | None:
    """An outline follows one conversation, and a run can hold others, such as a helper agent's."""
    left_out = sum(len(run.steps) - len(run.branch()) for run in runs)
    if not left_out:
        return None
    return f"This follows the longest conversation, and leaves out {plural(left_out, 'step')} on other branches."
