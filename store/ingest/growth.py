"""How a run's requests grew: their parts' sizes, what each step added, and where a cached prefix would break."""

import zlib
from itertools import accumulate, pairwise
from typing import NamedTuple

from ...runs.pieces import LOST, spans
from ...runs.run import Run
from ...runs.steps import Step
from ...wire.jsontext import Json, dumps, readable
from ...wire.messages import Media, Message, Opaque, Part, Text, ToolCall, ToolResult

# For steps without token counts. See docs/prices.md for how close it comes.
CHARACTERS_PER_TOKEN = 3.5
_MESSAGE_CHARACTERS = 16  # the role and its markers
_MEDIA_CHARACTERS = 5000


class Size(NamedTuple):
    """In characters."""

    system: int
    tools: int
    history: int


class Growth(NamedTuple):
    size: Size
    read: int | None  # tokens; an estimate where the provider gave no count
    added: int | None  # since the step that it follows
    prefix: int  # a digest of the system prompt and the tools
    prefix_change: str | None  # what differs from the step that it follows, before that step's end


def _characters(part: Part) -> int:
    if isinstance(part, Text):
        return len(part.text)
    if isinstance(part, ToolResult):
        return sum(map(_characters, part.content))
    if isinstance(part, ToolCall):
        return len(part.name) + len(readable(part.arguments)) + _MESSAGE_CHARACTERS
    if isinstance(part, Media):
        return len(part.text) if part.text else _MEDIA_CHARACTERS
    return len(dumps(part.value)) if isinstance(part, Opaque) else len(part.text)


def characters(message: Message) -> int:
    return _MESSAGE_CHARACTERS + sum(map(_characters, message.parts))


class _Frame(NamedTuple):
    system: int
    system_in_history: int
    tools: int
    beside_history: int  # messages that some APIs take in fields of their own
    digests: tuple[int, int]  # of the system prompt, and of the tools


class _Measurer:
    """Each piece is measured once, so that a long run takes no longer than its transcript is."""

    def __init__(self) -> None:
        self._totals: dict[str, list[int]] = {}
        self._frames: dict[object, _Frame] = {}

    def frame(self, step: Step) -> _Frame:
        key = step.frame
        if key not in self._frames:
            self._frames[key] = self._measure_frame(step)
        return self._frames[key]

    def _measure_frame(self, step: Step) -> _Frame:
        assert step.sent
        layout, dialect, pieces = step.sent.body, step.dialect, step.attempts[-1].pieces
        ranges = layout.get(dialect.history_key)
        first = ranges[0] if isinstance(ranges, list) and ranges else None
        body = pieces.body(layout, last=1)
        opening = step.read(pieces.value(first)) if first else None
        inside = opening.text if opening and opening.role == "system" else ""
        system = ((dialect.system(body) or "") + inside).encode("utf-8", "replace")
        tools = step.own_toolset
        beside = dialect.history({key: pieces.value(at) for key, at in layout.items() if isinstance(at, int)})
        beside_size = sum(characters(dialect.read_message(message)) for message in beside)
        return _Frame(len(system), len(inside), len(tools.text), beside_size, (zlib.crc32(system), tools.digest))

    def history(self, step: Step) -> int:
        assert step.sent
        layout, dialect, pieces = step.sent.body, step.dialect, step.attempts[-1].pieces
        if (totals := self._totals.get(step.api)) is None:
            sizes = [characters(pieces.read(dialect, message)) if message else 0 for message in pieces.listed]
            totals = self._totals[step.api] = list(accumulate(sizes, initial=0))
        ranges = layout.get(dialect.history_key)
        size = 0
        for span in spans(ranges) if isinstance(ranges, list) else ():
            if span.start <= 0:
                size += sum(characters(step.read(pieces.value(number))) for number in span)
                continue
            places = pieces.places(span)
            size += totals[places.stop] - totals[places.start]
            if lost := len(span) - len(places):
                size += lost * characters(step.read(LOST))
        return size


def measure(run: Run, omitted_characters: int = 0) -> dict[Step, Growth]:
    measurer, grown = _Measurer(), dict[Step, Growth]()
    digests: dict[Step, tuple[int, int]] = {}
    for step in (step for step in run.steps if step.sent):
        frame, before = measurer.frame(step), grown.get(step.follows) if step.follows else None
        history = measurer.history(step) + omitted_characters + frame.beside_history - frame.system_in_history
        size = Size(frame.system, frame.tools, max(history, 0))
        digests[step], change = frame.digests, None
        if before and step.follows:
            if step.continues and (said := step.follows.reply):  # the provider holds the rest
                history = before.size.history + characters(said.message) + size.history
                size = Size(size.system or before.size.system, size.tools or before.size.tools, history)
                digests[step] = digests[step.follows]
            change = _prefix_change(step.follows, step, digests[step.follows], digests[step])
        read = step.usage.context
        if read is None and step.reply and size.history:
            read = round(sum(size) / CHARACTERS_PER_TOKEN)
        comparable = before and step.follows and (step.usage.context is None) == (step.follows.usage.context is None)
        added = read - before.read if comparable and before and before.read is not None and read is not None else None
        grown[step] = Growth(size, read, added, digests[step][0] ^ digests[step][1], change)
    return grown


def _prefix_change(earlier: Step, step: Step, before: tuple[int, int], after: tuple[int, int]) -> str | None:
    if earlier.requested_model != step.requested_model:
        return "model"
    if before != after:
        return "tools" if before[1] != after[1] else "system"
    assert earlier.sent and step.sent
    old, new = earlier.sent.body.get(step.dialect.history_key), step.sent.body.get(step.dialect.history_key)
    if step.continues or not isinstance(old, list) or not isinstance(new, list):
        return None
    old, new = map(step.attempts[-1].pieces.without_cache_marks, (old, new))
    only_grew = not old or (new[: len(old) - 1] == old[:-1] and len(new) >= len(old) and new[len(old) - 1] >= old[-1])
    return None if only_grew else "history"


def reply_digest(step: Step) -> int | None:
    """Equal for steps whose replies a later request could mistake for each other."""
    return zlib.crc32(dumps(step.reply_key)) if step.reply else None


def readers(branch: list[Step], grown: dict[Step, Growth]) -> dict[Step, int]:
    """How many later steps read each step's results. A context that shrinks is taken to have lost them."""
    counts: dict[Step, int] = {}
    later = 0
    for step, following in reversed(list(pairwise(branch))):
        after = grown.get(following)
        if not (step in grown and after and after.read and following.reply):
            later = 0
            continue
        later = counts[step] = later + 1
        if after.added is not None and after.added < 0:
            later = 0
    return counts


def result_reads(run: Run, grown: dict[Step, Growth]) -> dict[tuple[int, int], Json]:
    """For each call on the main branch: its result's tokens, and how many later steps read them.

    A step's growth is shared among what it added, by size.
    """
    reads: dict[tuple[int, int], Json] = {}
    branch = run.branch()
    counts = readers(branch, grown)
    for step, following in pairwise(branch):
        if step not in counts:
            continue
        before, after = grown[step], grown[following]
        gained = after.size.history - before.size.history
        is_measured = after.added and after.added > 0 and gained > 0 and not after.prefix_change
        rate = (after.added or 0) / gained if is_measured else (after.read or 0) / (sum(after.size) or 1)
        for position, result in enumerate(step.results, 1):
            if result:
                tokens = round(_characters(result) * rate)
                reads[step.number, position] = {"result_tokens": tokens, "reads": counts[step]}
    return reads
