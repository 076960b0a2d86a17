"""A run as a person reads it, and two runs from their first difference. Every display starts from here."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Literal, NamedTuple

from msgspec.structs import replace

from ...wire.messages import Media, Message, Opaque, Plan, Text, Thinking, ToolResult, describe, pair
from ...wire.turns import turns_from_end
from ..records import ReplayNote
from ..run import Call, Run, Step
from ..setting_changes import Setting, changed_results, changed_settings
from . import html
from .wording import facts, plural, tokens

Kind = Literal["system", "user", "thinking", "plan", "call", "result", "answer", "server", "error"]
_LEAD_IN = 80  # characters shown before the place where two texts part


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
    start = next((turns[0].end for turns in turns_from_end(dialect.read_message, history)), 0)
    return _history([dialect.read_message(raw) for raw in history[start:]], step.renamed)


def turn_of(step: Step) -> list[Entry]:
    entries = list(_turn(step.reply.message, step.calls, step.number)) if step.reply else []
    return [*entries, Entry("error", step.error, step.number)] if step.error else entries


def trailing_of(run: Run) -> list[Entry]:
    return _history([run.branch()[-1].dialect.read_message(raw) for raw in run.trailing], {}) if run.steps else []


def outline(run: Run, through: int | None = None) -> list[Entry]:
    run.require_transcript()
    return [entry for step in run.branch(through) for entry in (*prompt_of(step), *turn_of(step))] + trailing_of(run)


def run_html(run: Run) -> str:
    spent = {step.number: tokens(step.usage.input, step.usage.output) for step in run.steps}
    rows: list[tuple[object, ...]] = []
    for entry in outline(run) if not run.figures else ():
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
    said = filter(None, [run.detail, run.note, _other_branches(run)])
    return html.paragraphs(said, title) + html.table(("step", "", "", "tokens"), rows)


def _history(messages: list[Message], renamed: dict[str, str]) -> list[Entry]:
    entries: list[Entry] = []
    index = 0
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
        calls = [
            Call(0, n, *answered, None) for n, answered in enumerate(zip(made, pair(made, results), strict=True), 1)
        ]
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


def from_difference(left: str, right: str) -> tuple[str, str]:
    """Two long texts, each from just before where they part."""
    differing = (at for at, (one, other) in enumerate(zip(left, right, strict=False)) if one != other)
    start = next(differing, min(len(left), len(right))) - _LEAD_IN
    if start <= 0:
        return left, right
    return f"…{left[start:]}", f"…{right[start:]}"


class Difference(NamedTuple):
    settings: list[Setting]
    shared: list[Entry]  # what the runs have in common before they part
    left: list[Entry]
    right: list[Entry]
    step: int | None  # the left run's step at which they part
    offsets: tuple[int, int]  # a replay counts its steps from 1; adding these numbers both sides as the original
    caveat: str | None  # what was not compared

    def _repr_html_(self) -> str:
        rows = [
            [f"{setting.name}: {side}" for side in from_difference(setting.left or "(none)", setting.right or "(none)")]
            for setting in self.settings
        ]
        for both in zip_longest(self.left, self.right):
            rows.append([f"{entry.kind}: {entry.text}" if entry else "" for entry in both])
        said = [] if self.left or self.right else ["The transcripts are the same."]
        if self.caveat:
            said.append(self.caveat)
        table = html.table(("before", "after"), rows) if rows else ""
        return table + html.paragraphs(said)


class _Side(NamedTuple):
    """One of two runs, cut where the comparison starts."""

    earlier: list[Entry]
    entries: list[Entry]
    steps: list[Step]
    note: ReplayNote | None = None  # if it replays the other side, or the same recording as the other side
    offset: int = 0

    @property
    def edits(self) -> list[str]:
        return self.note.edits if self.note else []

    @property
    def guesses_user(self) -> bool:
        return self.note is not None and any(change.kind == "guessed_user" for change in self.note.changes)

    def has_recorded(self, result: Entry) -> bool:
        return self.note is None or (result.call is not None and result.call.source == "recorded")


def diff(left: Run, right: Run) -> Difference:
    """Thinking is not compared: it differs on every rerun, and does not move between providers.

    A replay is compared from its first live step. What it took from the recording counts as equal, however Runback
    had to spell it for another provider.
    """
    left.require_transcript()
    right.require_transcript()
    first, second = _sides(left, right)
    note = first.note or second.note
    settings = changed_settings(first.steps, second.steps, first.edits + second.edits if note else None, first.offset)
    if note:
        original = left if first.note is None else right if second.note is None else None
        settings += changed_results(first.edits, second.edits, original, note.from_step)

    left_cut, right_cut = _parting(first, second)
    left_rest, right_rest = first.entries[left_cut:], second.entries[right_cut:]
    steps = [entry.step for entry in left_rest if entry.step]
    steps += [entry.step + second.offset - first.offset for entry in right_rest if entry.step]
    shared = first.earlier + first.entries[:left_cut]
    if left_rest or right_rest:
        steps += [entry.step for entry in reversed(shared) if entry.step]
    return Difference(
        settings,
        shared,
        left_rest,
        right_rest,
        step=steps[0] if steps else None,
        offsets=(first.offset, second.offset),
        caveat=None if note else _other_branches(left, right),
    )


def _other_branches(*runs: Run) -> str | None:
    """An outline follows one conversation, and a run can hold others, such as a helper agent's."""
    left_out = sum(len(run.steps) - len(run.branch()) for run in runs)
    if not left_out:
        return None
    return f"This follows the longest conversation, and leaves out {plural(left_out, 'step')} on other branches."


def _sides(left: Run, right: Run) -> tuple[_Side, _Side]:
    if right.replay and right.replay_of == left.run_id:
        return _original_side(left, right.replay.from_step), _replay_side(right, right.replay)
    if left.replay and left.replay_of == right.run_id:
        return _replay_side(left, left.replay), _original_side(right, left.replay.from_step)
    if (
        left.replay
        and right.replay
        and (left.replay_of, left.replay.from_step) == (right.replay_of, right.replay.from_step)
    ):
        return _replay_side(left, left.replay), _replay_side(right, right.replay)
    return _whole_side(left), _whole_side(right)


def _whole_side(run: Run) -> _Side:
    offset = run.replay.from_step - 1 if run.replay else 0
    return _Side([], _compared(outline(run)), run.branch(), offset=offset)


def _original_side(run: Run, start: int) -> _Side:
    through = start if any(step.number == start for step in run.steps) else None  # a replay can go on after the end
    entries = _compared(outline(run, through))
    cut = next((at for at, entry in enumerate(entries) if (entry.step or 0) >= start), len(entries))
    branch = run.branch(through)
    steps = [step for step in branch if step.number >= start]
    return _Side(entries[:cut], entries[cut:], steps or branch[-1:])


def _replay_side(run: Run, note: ReplayNote) -> _Side:
    entries = _compared(outline(run))
    cut = next((at for at, entry in enumerate(entries) if entry.step), len(entries))
    return _Side(entries[:cut], entries[cut:], run.branch(), note, note.from_step - 1)


def _compared(entries: list[Entry]) -> list[Entry]:
    """Without thinking, and without the opening system prompt, which is a setting."""
    if entries and entries[0].kind == "system":
        entries = entries[1:]
    return [entry for entry in entries if entry.kind != "thinking"]


def _parting(left: _Side, right: _Side) -> tuple[int, int]:
    """How many entries of each side come before the first difference."""
    is_replay = left.note is not None or right.note is not None
    prompts_are_recorded = is_replay and not left.guesses_user and not right.guesses_user
    skipped = ("user", "system") if prompts_are_recorded else ()
    left_places, right_places = (
        [at for at, entry in enumerate(side.entries) if entry.kind not in skipped] for side in (left, right)
    )
    cuts = (0, 0)
    for left_at, right_at in zip(left_places, right_places, strict=False):
        one, other = left.entries[left_at], right.entries[right_at]
        are_results = one.kind == other.kind == "result"
        is_one_result = is_replay and are_results and left.has_recorded(one) and right.has_recorded(other)
        if not is_one_result and one.essence != other.essence:
            return left_at, right_at
        cuts = (left_at + 1, right_at + 1)
    left_cut = cuts[0] if len(left_places) > len(right_places) else len(left.entries)
    right_cut = cuts[1] if len(right_places) > len(left_places) else len(right.entries)
    return left_cut, right_cut
