"""Answering a program's functions under `@tracer.tool` from replay's result sources."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...runs.matching import Made
from ...runs.records import ToolRan
from ...runs.steps import Call, CodeCall, Step, as_value
from ...tracer.capture import current
from ...tracer.capture.recorder import WaitingCall
from ...tracer.capture.timing import ToolTiming
from ...tracer.relay import ToolAnswer, ToolUse
from ...wire.changes import Changes
from ...wire.dialects import Dialect
from ...wire.jsontext import Json, readable
from ...wire.messages import Message, Text, ToolCall, ToolResult
from ..sending import splice
from ..sending.recording import CallKey
from ..sources import guesses
from ..sources.base import Found, Pending
from ..sources.results import Miss, may_run
from .prepared import PreparedRerun


class _Recorded(NamedTuple):
    step: Step
    made: Call


@dataclass(eq=False)
class Due:
    """A call that the program may make, with what would answer it."""

    made: Made
    source: Found | Miss
    as_recorded: ToolAnswer | None = None  # what the function itself gave, if the source is the recording
    is_in_prefix: bool = False  # before a fixed start, where all results are the recording's
    turn: int = 0  # which of the replies that the program was given made it
    waiting: WaitingCall | None = None  # its place in the trial's own run, if that reply was live


class ProgramTools:
    def __init__(self, prepared: PreparedRerun, changes: Changes) -> None:
        self._prepared, self._results, self._changes = prepared, prepared.results, changes
        self._in_history = Counter(recorded.call.key for recorded in prepared.requests.calls if not recorded.step)
        self._made: Counter[CallKey] = Counter()
        self._turns: list[Message] = []
        self._due: list[Due] = []
        self._edited: dict[int, dict[int, str]] = defaultdict(dict)  # by the turn's index and the call's position
        self._recorded: dict[CallKey, list[_Recorded]] = defaultdict(list)
        self._in_code: dict[CallKey, list[CodeCall]] = defaultdict(list)
        self._gives_text: dict[str, bool] = {}
        for run in (prepared.run, *prepared.sub_runs):
            for step in run.steps:
                for made in step.calls:
                    self._recorded[made.call.key].append(_Recorded(step, made))
                    if made.ran and not made.ran.is_error:
                        self._gives_text[made.name] = made.ran.is_text and self._gives_text.get(made.name, True)
            for in_code in run.code_calls:
                self._in_code[in_code.call.key].append(in_code)

    def expect(self, turn: Message, calls: Sequence[Made], step: Step | int) -> list[Due]:
        """Notes a reply that the program is about to get: a recorded step's, or the live one with this number."""
        self._turns.append(turn)
        listed = []
        for position, made in enumerate(calls, 1):
            if isinstance(step, Step):
                due = self._due_from(made, _Recorded(step, step.calls[position - 1]))
                due.is_in_prefix = self._prepared.has_fixed_start
            else:
                due = self._due_from(made)
                due.waiting = WaitingCall(step, position, made.call)
            due.turn = len(self._turns)
            if isinstance(due.source, Found) and due.source.label == "edited" and due.source.result:
                self._edited[due.turn - 1][position] = due.source.result.text
            listed.append(due)
        self._due += listed
        return listed

    def claim(self, use: ToolUse) -> Due | None:
        """The model's call that a function is about to answer. A framework may have converted its arguments."""
        named = [due for due in self._due if due.made.call.name == use.name]
        fitting = [due for due in named if _is_part_of(due.made.call.arguments, use.arguments)]
        found = max(fitting, key=lambda due: (due.turn, len(due.made.call.arguments)), default=None)
        newest = [due for due in named if due.turn == len(self._turns)]
        if found is None and len({due.made.call.key for due in newest}) == 1:
            found = newest[0]
        if found:
            self._due.remove(found)
        return found

    def direct(self, use: ToolUse, *, is_in_prefix: bool) -> Due:
        """A call that no reply lists: the model wrote it in code, or the program makes it by itself."""
        made = self._results.read(ToolCall("", use.name, use.arguments))
        if not (equal := self._in_code.get(made.call.key)):
            return self._due_from(made)
        recorded = equal.pop(0)
        text = readable(recorded.result)
        answer = ToolAnswer(text, recorded.result, isinstance(recorded.result, str), recorded.raised)
        return Due(made, Found(self._results.recording, "recorded", ToolResult.of("", text)), answer, is_in_prefix)

    def source_for(self, due: Due, use: ToolUse) -> Found | Miss:
        """A tool that only reads runs even for a recorded call if it may, so that a change inside it takes effect."""
        source = due.source
        is_unanswered = isinstance(source, Miss) and not source.masked
        is_safe_to_repeat = due.as_recorded and use.read_only and not due.is_in_prefix
        if (is_unanswered or is_safe_to_repeat) and may_run(use.name, use.read_only, self._prepared.spec.sources.live):
            return Found(self._results.live, "live", runs_a_tool=True, may_write=not use.read_only)
        return source

    def answer(self, due: Due, found: Found, use: ToolUse) -> ToolAnswer | None:
        """`None` lets the function run."""
        call, recorder, writes = due.made.call, current.recorder(), use.read_only is False
        if found.runs_a_tool:
            if recorder and due.waiting:  # it has yet to run, so its duration is unknown
                step, position, _ = due.waiting
                recorder.write(ToolRan(run=recorder.run_id, step=step, position=position, writes=writes, source="live"))
            return None
        if guess := guesses.guessed_result(call.name, found.label):
            self._changes.add(guess.kind, guess.detail)
        (result,) = self._results.answer([Pending(call, ToolTiming(recorder, due.waiting, writes=writes), found)])
        return due.as_recorded or ToolAnswer(result.text, as_value(result.text), self._gives_text.get(call.name, False))

    def edited_result(self, step: Step, position: int) -> ToolResult | None:
        """What `--result` gives a recorded call."""
        text = self._prepared.spec.edits.results.get((step.number, position))
        return None if text is None or step not in self._prepared.run.steps else ToolResult.of("", text)

    def with_edited_results(self, dialect: Dialect, request: Json) -> Json:
        """So that they also reach the model from a tool that Runback does not answer."""
        if not self._edited:
            return request
        history = dialect.history(request)
        for index, turn in splice.locate(dialect, history, self._turns).items():
            if texts := self._edited.get(index):
                history = splice.with_results(dialect, history, turn, texts)
        return dialect.with_history(request, history)

    def _due_from(self, made: Made, served: _Recorded | None = None) -> Due:
        """A `served` call is known by its place, even if a masked value hides its arguments."""
        key, occurrence = made.call.key, self._made[made.call.key]
        found, misses = self._results.find([made], Counter({key: self._in_history[key] + occurrence}))
        source = found[0] if found else misses[0]
        self._made[key] += 1
        if isinstance(source, Found) and source.label == "edited" and not served:
            return Due(made, source)
        equal = [] if isinstance(source, Miss) and source.masked else self._recorded.get(key, [])
        recorded = served or (equal[occurrence] if occurrence < len(equal) else None)
        if recorded is None:
            return Due(made, source)
        if edited := self.edited_result(recorded.step, recorded.made.position):
            return Due(made, Found(self._results.recording, "edited", edited))
        if (answer := _as_it_ended(recorded)) is None:
            is_lost = isinstance(source, Found) and source.by is self._results.recording
            return Due(made, Miss(made, None, used_up=False, masked=False) if is_lost else source)
        result = recorded.made.result or ToolResult.of("", "", True)
        earlier = recorded.made.source  # a guess stays one where the recording is itself a replay
        label = earlier if earlier and guesses.guessed_result(made.call.name, earlier) else "recorded"
        return Due(made, Found(self._results.recording, label, result), answer)


def _as_it_ended(recorded: _Recorded) -> ToolAnswer | None:
    """`None` if the recording does not show what the function gave, as for an image, which was some object."""
    step, made = recorded
    if raised := step.raised_by(made.position):
        return ToolAnswer(raised=raised)
    if made.result is None or not all(isinstance(part, Text) for part in made.result.content):
        return None
    returned = step.returned.get(made.position, {"result": made.result_json})
    value, is_text = returned.get("result"), bool(made.ran and made.ran.is_text)
    is_tuple = bool(returned.get("is_tuple")) and isinstance(value, list)
    return ToolAnswer(made.result.text, value, is_text, is_tuple=is_tuple)


def _is_part_of(given: Any, arguments: Json) -> bool:
    return isinstance(given, dict) and all(arguments.get(name, ...) == value for name, value in given.items())
