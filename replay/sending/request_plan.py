"""A recording made ready for one target: the request that each of its steps would send there."""

import threading
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...runs.run import Run, Step
from ...tracer.endpoints import KEPT_HEADERS
from ...wire.changes import Changes
from ...wire.dialects import DIALECTS, Dialect, parse_model
from ...wire.dialects.base import Altered
from ...wire.errors import RunbackError
from ...wire.jsontext import Json, without
from ...wire.messages import Message, ToolCall, ToolResult, ToolSpec, pair
from ...wire.reply import Reply
from ...wire.rules import pairing_faults, problems
from ...wire.translate import Translator, complete
from ...wire.turns import results_from, turns_from_end
from ..spec.edits import Edits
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


class Script:
    """Shared by every trial of one run and one set of edits."""

    def __init__(
        self,
        run: Run,
        from_step: int,
        edits: Edits,
        live: Collection[str] = (),
        *,
        unbind: bool = False,
        sends: bool = True,
        target: Dialect | None = None,
    ) -> None:
        """Without `sends`, the requests are for export, and a missing model or tool list is only noted."""
        self._sends, self.changes = sends, Changes()
        self.run, self.edits, self.from_step = run, edits, from_step
        goes_on = bool(run.trailing) and from_step == run.steps[-1].number + 1
        self.steps: list[Step] = run.branch(None if goes_on else from_step)
        self.start = len(self.steps) if goes_on else [step.number for step in self.steps].index(from_step)
        self.first = self.steps[min(self.start, len(self.steps) - 1)]
        self.source: Dialect = self.first.dialect
        named, model = parse_model(edits.model) if edits.model else (None, None)
        self.names_api = named is not None  # whether the model was given as API:NAME
        self.target: Dialect = named or target or DIALECTS.get(run.replay_api or "", self.source)
        self.model = model or self.first.requested_model
        if not self.model and "model" not in edits.set and (run.origin == "imported" or self.target is not self.source):
            self._lacks(f"Run {run.run_id} does not name its model. Supply one with --model API:NAME.")
        self.translator = Translator(self.source, self.target, self.changes)
        recorded = self.first.sent.headers if self.first.sent and self.target is self.source else {}
        self.headers = {name: value for name, value in recorded.items() if name in KEPT_HEADERS}
        self.unbinds = unbind  # whether recorded thinking has to go
        self._live, self._requests, self._mutex = live, {}, threading.RLock()
        self._applied: set[str] = set()
        self._check_edits()
        self.request(self.start)

    @property
    def changes_model(self) -> bool:
        return self.target is not self.source or self.model != self.first.requested_model

    @cached_property
    def offered(self) -> list[ToolSpec]:
        """The recording's tools, then those that an edit gives."""
        recorded = [tool for body in self._frames for tool in self.source.tools(body)]
        return recorded + [definition.spec for definition, _ in self.edits.loaded_tools]

    @cached_property
    def tool_names(self) -> set[str]:
        return {*(tool.name for tool in self.offered), *(recorded.call.name for recorded in self.calls)}

    @cached_property
    def withdrawn(self) -> set[str]:
        """The tools that an edit takes away."""
        given = {definition.spec.name for definition, _ in self.edits.loaded_tools}
        return {*self.edits.drop_tool, *(() if self.edits.tools is None else self.tool_names - given)}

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
                text = self.edits.results.get((step.number, made.position))
                result = made.result if text is None else ToolResult.of(call.id, text)
                calls.append(RecordedCall(step.number, made.position, call, result, text is not None))
        return calls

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

    @cached_property
    def closing_tools(self) -> set[str]:
        """Tools whose call is itself the answer, as a framework's structured output is."""
        last = self.steps[-1]
        ended_by_itself = self.run.failure in (None, "check", "marked") and not self.run.is_open
        if not (ended_by_itself and last.reply and last.reply.stop == "calls") or last.tools_ran:
            return set()
        answered = {recorded.call.name for recorded in self.calls if recorded.result}  # as a loop's own cap leaves one
        return {call.name for call in last.reply.message.calls} - answered

    def original(self, call: ToolCall) -> ToolCall:
        """A live call under the name that the recording knows its tool by."""
        return replace(call, name=self.translator.renamed.get(call.name, call.name))

    def user_messages(self, index: int) -> list[Message]:
        """What the user said before a step."""
        history = self.source.history(self.steps[index].recent_request)
        start = next((turns[0].end for turns in turns_from_end(self.source.read_message, history)), 0)
        return [message for raw in history[start:] if not (message := self.source.read_message(raw)).results]

    def user_turn(self, index: int) -> list[Json]:
        if self.target is not self.source:
            return self.translator.history(self.user_messages(index))
        said = self.source.history(self.steps[index].recent_request)[-len(self.user_messages(index)) :]
        if not self.changes_model:
            return said
        alone = self.target.with_history({"model": self.model}, said)
        return self.target.history(self.target.fit(alone, self.changes))

    def request(self, index: int) -> Json:
        with self._mutex:
            if index not in self._requests:
                self._requests[index] = self._prepare(index)
            return self._requests[index]

    def carrying(self, live: list[Reply]) -> Json | None:
        """The recorded request that comes after these live replies, with them in place of the recorded ones."""
        index = self.start + len(live)
        if index >= len(self.steps) or self.steps[index].api != self.source.api:
            return None
        try:
            body = self.request(index)
        except RunbackError:
            return None
        history: list[Any] | None = self.target.history(body)
        new_names = {old: new for new, old in self.translator.renamed.items()}
        recorded = [_renamed(step, new_names) for step in self.steps[self.start : index]]
        found = splice.locate(self.target, history, recorded)
        if len(live) - 1 not in found:
            return None
        for offset, turn in found.items():  # last first, so that the earlier places stay right
            if (history := splice.with_reply(self.target, history, turn, live[offset])) is None:
                return None
        return self.target.with_history(body, history) | live[-1].carried

    def unrepeatable_after(self, index: int) -> int | None:
        """The first later step whose request is more than the one before it with messages added."""
        return next((step for at, step in self._edited_steps if at > index), None)

    @cached_property
    def _edited_steps(self) -> list[tuple[int, int]]:
        edited: list[tuple[int, int]] = []
        for index in range(self.start + 1, len(self.steps)):
            step, before = self.steps[index], self.steps[index - 1].request
            if step.continues or step.api != self.source.api:
                continue
            earlier, frames = (
                self.source.history(before),
                [self.source.with_history(b, []) for b in (before, step.request)],
            )
            same_frame = without(frames[0], "tool_choice") == without(frames[1], "tool_choice")
            if not same_frame or self.source.history(step.request)[: len(earlier)] != earlier:
                edited.append((index, step.number))
        return edited

    @cached_property
    def _frames(self) -> list[Json]:
        """One request for each distinct set of tools."""
        bodies = (self.first.whole_request(), *(step.request for step in self.steps if step.api == self.source.api))
        return list({(id(body.get("tools")), id(body.get("functions"))): body for body in bodies}.values())

    def _check_edits(self) -> None:
        for body in self._frames:
            self.edits.on_tools(self.source, body, Changes(), self._applied)
        offers_tools = any(next(self.source.tool_slots(body), None) for body in self._frames)
        if self.run.origin == "imported" and self.calls and not offers_tools and self.edits.tools is None:
            self._lacks(
                f"Run {self.run.run_id} calls tools but came without their definitions. "
                "Supply them with --tools FILE or --tools module:attr."
            )
        self.edits.require_applied(self.source, self._frames, self._applied)
        places = [(recorded.step, recorded.position) for recorded in self.calls if recorded.step]
        if wrong := [place for place in self.edits.results if place not in places]:
            known = ", ".join(f"{step}.{position}" for step, position in places[:40]) or "none"
            raise RunbackError(f"Run {self.run.run_id} has no call {wrong[0][0]}.{wrong[0][1]}. Its calls: {known}.")

    def _lacks(self, message: str) -> None:
        if self._sends:
            raise RunbackError(message)
        self.changes.add("incomplete", message)

    def _recorded(self, index: int) -> Json:
        if index < len(self.steps):
            return self.steps[index].whole_request()
        return self.source.with_history(self.steps[-1].whole_request(), self.run.messages)

    def _prepare(self, index: int) -> Json:
        source, target, changes = self.source, self.target, self.changes
        step = self.steps[min(index, len(self.steps) - 1)]
        if index < len(self.steps) and step.sent and step.sent.is_compaction:
            raise RunbackError(
                f"Step {step.number} of run {self.run.run_id} compacts the history, and cannot be replayed.\n"
                "Choose a step before or after it with --from-step."
            )
        recorded = self._recorded(index)
        if not source.history(recorded) and not recorded.get("prompt"):
            raise RunbackError(
                f"Step {step.number} of run {self.run.run_id} has no messages: its source kept only figures."
            )
        masked = self._note_fidelity(step)
        accepted = index < len(self.steps) and step.reply is not None and self.run.origin != "imported"
        if not accepted or target is not source:
            self._require_paired(recorded, index)

        body = self._with_edited_system(self._with_edited_results(recorded, index), step)
        body = self.edits.on_tools(source, body, changes, self._applied)
        removed = [field for field, value in self.edits.set.items() if value is None]
        body = source.detach(without(body, *removed), self._live, changes)
        if target is source:
            body = self._on_same_api(body, recorded, accepted=accepted, masked=masked)
        else:
            body = self.translator.request(body, self.model)
        if not accepted or target is not source:
            body = complete(target, body, changes)
        body = self.edits.on_parameters(body)

        moved = target is not source or body.get("model") != recorded.get("model")
        rebuilt = self.run.origin == "imported" and step.fidelity == "reconstructed"
        # Where the table objects to the recording itself, that either worked or is the failure to reproduce.
        if moved or rebuilt or self._fits_as_recorded(recorded):
            body = target.fit(body, changes, self.headers, self.edits.set)
        self._add_needed_headers(body, recorded)
        tolerated = problems(source, recorded) if step.reply and not moved else []
        self._require_acceptable(body, {problem.fault for problem in tolerated}, index)
        return body

    def _with_edited_system(self, body: Json, step: Step) -> Json:
        if self.edits.system is None:
            return body
        if self.source.system_prompt(body) == self._first_prompt:
            return self.source.with_system(body, self.edits.system)
        detail = f"--system did not apply to step {step.number}, whose prompt is not that of step {self.from_step}"
        self.changes.add("unused_edit", detail)
        return body

    @cached_property
    def _first_prompt(self) -> str:
        return self.source.system_prompt(self._recorded(self.start))

    def _on_same_api(self, body: Json, recorded: Json, *, accepted: bool, masked: bool) -> Json:
        dialect, changes = self.source, self.changes
        if self.edits.model and self.model:
            body = body | {"model": self.model}
        other_model = body.get("model") != recorded.get("model")
        may_be_refused = not accepted or (other_model and dialect.knows_model(body))
        if may_be_refused and (problem := next(dialect.own_problems(body), None)):
            at, fault = problem
            changes.add("repaired_history", f"the history was written anew, because in message {at + 1} {fault}")
            messages = [dialect.read_message(raw) for raw in dialect.history(body)]
            body = dialect.with_history(body, self.translator.history(messages))
        # A run that was imported, or stored without its headers, shows by its fields which it must have sent.
        for name, value in dialect.implied_headers(recorded).items():
            self.headers.setdefault(name, value)
        body = dialect.move_to_headers(body, self.headers, changes)
        self.unbinds |= masked or _prefix(dialect, body) != _prefix(dialect, recorded)
        altered = Altered(self.unbinds, self.changes_model or other_model)
        return dialect.unbind_thinking(body, self.headers, changes, altered)

    def _fits_as_recorded(self, recorded: Json) -> bool:
        try:
            return self.source.fit(recorded, Changes(), self.headers) == recorded
        except RunbackError:
            return False

    def _add_needed_headers(self, body: Json, recorded: Json) -> None:
        """For fields that the recording did not have, such as a `temperature` from --set."""
        unchanged = self.source.implied_headers(recorded)
        for name, value in self.target.implied_headers(body).items():
            if name not in unchanged and self.headers.get(name) != value:
                self.changes.add("added_header", f"the header `{name}: {value}` is sent, as the request's fields need")
                self.headers[name] = value

    def _require_acceptable(self, body: Json, tolerated: set[str], index: int) -> None:
        for problem in problems(self.target, body):
            if problem.fault in tolerated:
                continue
            if self._sends and self.target.knows_model(body):
                raise RunbackError(
                    f"Run {self.run.run_id}, step {self._number(index)}, {problem}.\n"
                    f"{body['model']} would refuse that, so nothing was sent."
                )
            self.changes.add("may_be_refused", f"{self.target.api} may refuse {problem}")

    def _number(self, index: int) -> int:
        return self.steps[index].number if index < len(self.steps) else self.from_step

    def _note_fidelity(self, step: Step) -> bool:
        if step.continues:
            self.changes.add("spelled_out", "history that the provider held was written out from the stored steps")
        if step.dialect.conversation(step.request):
            self.changes.add("spelled_out", "what the provider's conversation held before this run is not included")
        if step.fidelity == "reconstructed":
            lost = self.run.origin != "imported"
            what = "lost part of itself with a damaged record" if lost else "was rebuilt from an imported transcript"
            self.changes.add("reconstructed", f"the request {what}, and may differ from the one that was sent")
        if masked := bool(step.sent and step.sent.fidelity == "masked"):
            self.changes.add("masked", "text that was masked in the store is sent masked")
        return masked

    def _require_paired(self, body: Json, index: int) -> None:
        for at, fault in pairing_faults(self.source, self.source.history(body)):
            raise RunbackError(
                f"Run {self.run.run_id}, step {self._number(index)}, message {at + 1}: {fault}.\n"
                "No API accepts that history, so nothing was sent. Replay from an earlier step."
            )

    def _with_edited_results(self, body: Json, index: int) -> Json:
        if not self.edits.results:
            return body
        history = self.source.history(body)
        for offset, turn in splice.locate(
            self.source, history, [_renamed(step, {}) for step in self.steps[:index]]
        ).items():
            number = self.steps[offset].number
            if texts := {position: text for (step, position), text in self.edits.results.items() if step == number}:
                history = splice.with_results(self.source, history, turn, texts)
        return self.source.with_history(body, history)


def _prefix(dialect: Dialect, body: Json) -> tuple[Any, ...]:
    return dialect.system(body), body.get("tools"), dialect.history(body)


def _renamed(step: Step, names: dict[str, str]) -> Message:
    parts = step.reply.message.parts if step.reply else ()
    return Message(
        "assistant",
        tuple(
            replace(part, name=names.get(part.name, part.name)) if isinstance(part, ToolCall) else part
            for part in parts
        ),
    )
