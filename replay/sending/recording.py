"""The branch of a run that a replay follows, as it was recorded: its requests, calls and user turns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ...runs.run import Run
from ...runs.steps import Step
from ...wire.changes import Changes
from ...wire.dialects import Dialect
from ...wire.errors import RunbackError
from ...wire.jsontext import Json, without
from ...wire.messages import Message, ToolCall, ToolChoice, ToolResult, pair
from ...wire.turns import results_from, turns_from_end
from . import splice

CallKey = tuple[str, str]


class RecordedCall(NamedTuple):
    step: int  # 0 for one in the history that the run began with
    position: int
    call: ToolCall
    result: ToolResult | None
    edited: bool = False


class UserTurn(NamedTuple):
    leads_to: int  # the index of a step
    calls_before: Counter[CallKey]  # from the replay's start


class Recording:
    """An `index` is a place in `steps`. One past the last stands for the request that would have come next."""

    def __init__(self, run: Run, from_step: int, edited_results: Mapping[tuple[int, int], str]) -> None:
        self.run, self.from_step, self._edited_results = run, from_step, edited_results
        goes_on = bool(run.trailing) and from_step == run.steps[-1].number + 1
        self.steps: list[Step] = self._steps_to_follow(None if goes_on else from_step)
        self.start = len(self.steps) if goes_on else [step.number for step in self.steps].index(from_step)
        self.first = self.step_at(self.start)
        self.source: Dialect = self.first.dialect

    def _steps_to_follow(self, through: int | None) -> list[Step]:
        return self.run.branch(through)

    def step_at(self, index: int) -> Step:
        return self.steps[min(index, len(self.steps) - 1)]

    def number_at(self, index: int) -> int:
        return self.steps[index].number if index < len(self.steps) else self.from_step

    def recorded_request(self, index: int) -> Json:
        if index < len(self.steps):
            return self.steps[index].whole_request()
        return self.source.with_history(self.steps[-1].whole_request(), self.run.messages)

    @cached_property
    def tool_requests(self) -> list[Json]:
        """One request for each distinct set of tools."""
        bodies = (self.first.whole_request(), *(step.request for step in self.steps if step.api == self.source.api))
        return self._with_distinct_tools(bodies)

    def tool_requests_of(self, steps: Sequence[Step]) -> list[Json]:
        return self._with_distinct_tools([steps[0].whole_request(strict=False), *(step.request for step in steps)])

    def _with_distinct_tools(self, bodies: Sequence[Json]) -> list[Json]:
        distinct = {tuple(id(body.get(field)) for field in self.source.tool_fields): body for body in bodies}
        return list(distinct.values())

    @cached_property
    def calls(self) -> list[RecordedCall]:
        """The recording's calls in order, with those of the history that it began with."""
        history = self.source.history(self.steps[0].whole_request(strict=False))
        calls: list[RecordedCall] = []
        for turn, *_ in reversed(list(turns_from_end(self.source.read_message, history))):
            results = pair(turn.message.calls, results_from(self.source.read_message, history, turn.end))
            calls += (RecordedCall(0, 0, *answered) for answered in zip(turn.message.calls, results, strict=True))
        for step in self.steps:
            for made, call in zip(step.calls, step.reply.message.calls if step.reply else (), strict=True):
                text = self._edited_results.get((step.number, made.position))
                result = made.result if text is None else ToolResult.of(call.id, text)
                calls.append(RecordedCall(step.number, made.position, call, result, text is not None))
        return calls

    def steps_before_start(self) -> list[Step]:
        """Copies of them, with the results as they were edited."""
        edited = {(recorded.step, recorded.position): recorded.result for recorded in self.calls if recorded.edited}
        copies: list[Step] = []
        for step in self.steps[: self.start]:
            results = [edited.get((step.number, made.position), made.result) for made in step.calls]
            copies.append(replace(step, follows=copies[-1] if copies else None, results=results))
        return copies

    def require_edited_calls(self) -> None:
        places = [(recorded.step, recorded.position) for recorded in self.calls if recorded.step]
        for step, position in self._edited_results:
            if (step, position) not in places:
                known = ", ".join(f"{number}.{at}" for number, at in places[:40]) or "none"
                raise RunbackError(f"Run {self.run.run_id} has no call {step}.{position}. Its calls: {known}.")

    def with_edited_results(self, body: Json, index: int) -> Json:
        if not self._edited_results:
            return body
        history = self.source.history(body)
        replies = [splice.reply_of(step, {}) for step in self.steps[:index]]
        for offset, turn in splice.locate(self.source, history, replies).items():
            number = self.steps[offset].number
            texts = {position: text for (step, position), text in self._edited_results.items() if step == number}
            if texts:
                history = splice.with_results(self.source, history, turn, texts)
        return self.source.with_history(body, history)

    @cached_property
    def user_turns(self) -> list[UserTurn]:
        turns: list[UserTurn] = []
        made: Counter[CallKey] = Counter()
        for index, step in enumerate(self.steps[self.start : -1], self.start):
            if step.reply and step.reply.message.calls:
                made.update(call.key for call in step.reply.message.calls)
            elif step.reply and step.reply.stop != "pause" and self.user_messages(index + 1):
                turns.append(UserTurn(index + 1, made.copy()))
        return turns

    def user_messages(self, index: int) -> list[Message]:
        """What the user said before a step."""
        history = self.source.history(self.steps[index].recent_request)
        start = next((turns[0].end for turns in turns_from_end(self.source.read_message, history)), 0)
        messages = map(self.source.read_message, history[start:])
        return [message for message in messages if not message.results]

    def unrepeatable_after(self, index: int) -> int | None:
        """The first later step whose request is more than the one before it with messages added."""
        return next((self.steps[at].number for at in self._rewritten if at > index), None)

    @cached_property
    def _rewritten(self) -> list[int]:
        return [index for index in range(self.start + 1, len(self.steps)) if not self._only_appends(index)]

    def _only_appends(self, index: int) -> bool:
        dialect, step, before = self.source, self.steps[index], self.steps[index - 1].request
        if (
            step.continues or step.api != dialect.api or step in self.run.agents.hand_offs
        ):  # `HandOffFollower` repeats those
            return True
        old, new = (_settings(dialect, body) for body in (before, step.request))
        earlier = dialect.history(before)
        return old == new and dialect.history(step.request)[: len(earlier)] == earlier


def _settings(dialect: Dialect, body: Json) -> Json:
    """A request without its history and its tool choice, which a loop changes as it goes."""
    unforced = dialect.with_tool_choice(dialect.with_history(body, []), ToolChoice("auto"), Changes())
    return without(unforced, "tool_choice")
