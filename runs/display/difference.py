"""Two runs from their first difference."""

from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from ...wire.jsontext import Json
from ..records import ReplayNote
from ..setting_changes import Setting, changed_results, changed_settings
from ..steps import Step
from ..stored_edits import edits_of
from . import html
from .outline import Entry, other_branches, outline

if TYPE_CHECKING:
    from ..run import Run

_LEAD_IN = 80  # characters shown before the place where two texts part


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
    def edit(self) -> Json:
        return edits_of(self.note) if self.note else {}

    @property
    def guesses_user(self) -> bool:
        return self.note is not None and any(change.kind == "guessed_user" for change in self.note.changes)

    def has_recorded(self, result: Entry) -> bool:
        return self.note is None or (result.call is not None and result.call.source == "recorded")


def diff(left: "Run", right: "Run") -> Difference:
    """Thinking is not compared: it differs on every rerun, and does not move between providers.

    A replay is compared from its first live step. What it took from the recording counts as equal, however Runback
    had to spell it for another provider.
    """
    left.require_transcript()
    right.require_transcript()
    first, second = _sides(left, right)
    note = first.note or second.note
    settings = changed_settings(first.steps, second.steps, [first.edit, second.edit] if note else None, first.offset)
    if note:
        original = next((run for run, side in ((left, first), (right, second)) if side.note is None), None)
        settings += changed_results(first.edit, second.edit, original.tool_calls if original else [], note.from_step)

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
        caveat=None if note else other_branches(left, right),
    )


def _sides(left: "Run", right: "Run") -> tuple[_Side, _Side]:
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


def _whole_side(run: "Run") -> _Side:
    offset = run.replay.from_step - 1 if run.replay else 0
    return _Side([], _compared(outline(run)), run.branch(), offset=offset)


def _original_side(run: "Run", start: int) -> _Side:
    through = start if any(step.number == start for step in run.steps) else None  # a replay can go on after the end
    entries = _compared(outline(run, through))
    cut = next((at for at, entry in enumerate(entries) if (entry.step or 0) >= start), len(entries))
    branch = run.branch(through)
    steps = [step for step in branch if step.number >= start]
    return _Side(entries[:cut], entries[cut:], steps or branch[-1:])


def _replay_side(run: "Run", note: ReplayNote) -> _Side:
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
