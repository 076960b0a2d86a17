"""A recording made ready for one target: the request that each of its steps would send there."""

import threading
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from ...runs.run import Run
from ...runs.steps import Step
from ...wire.changes import Changes
from ...wire.dialects import DIALECTS, Dialect, parse_model
from ...wire.errors import RunbackError
from ...wire.jsontext import Json, without
from ...wire.messages import ToolCall, ToolSpec
from ...wire.reply import Reply
from ...wire.rules import pairing_faults, problems
from ...wire.translate import complete
from ..spec import Edits
from ..spec.prompts import is_same_agent
from ..spec.tool_edits import holds_json_schema
from . import splice
from .adapting import Adapter
from .recording import Recording


class RequestPlan(Recording):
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
        super().__init__(run, from_step, edits.results)
        self.edits, self.changes = edits, Changes()
        self._sends, self._live = sends, live
        self._requests: dict[int, Json] = {}
        self._mutex = threading.RLock()
        named, model = parse_model(edits.model) if edits.model else (None, None)
        self.names_api = named is not None  # whether the model was given as API:NAME
        self.target: Dialect = named or target or DIALECTS.get(run.replay_api or "", self.source)
        self.model = model or self.first.requested_model
        if not self.model and "model" not in edits.set and (run.origin == "imported" or self.target is not self.source):
            self._lacks(f"Run {run.run_id} does not name its model. Supply one with --model API:NAME.")
        self._adapter = Adapter(self.first, self.target, self.model, self.changes, unbind=unbind)
        self.translator, self.headers = self._adapter.translator, self._adapter.headers
        self._check_edits()
        self.request(self.start)

    @property
    def changes_model(self) -> bool:
        return self._adapter.changes_model

    @property
    def unbinds(self) -> bool:
        return self._adapter.unbinds

    @cached_property
    def first_prompt(self) -> str:
        """The system prompt that the first live step was recorded with."""
        return self.source.system_prompt(self.recorded_request(self.start))

    @cached_property
    def offered(self) -> list[ToolSpec]:
        """The recording's tools, then those that an edit gives."""
        recorded = [tool for body in self.tool_requests for tool in self.source.tools(body)]
        return recorded + [definition.spec for definition, _ in self.edits.loaded_tools]

    @cached_property
    def tool_names(self) -> set[str]:
        return {*(tool.name for tool in self.offered), *(recorded.call.name for recorded in self.calls)}

    @cached_property
    def withdrawn(self) -> set[str]:
        """The tools that an edit takes away."""
        given = {definition.spec.name for definition, _ in self.edits.loaded_tools}
        return {*self.edits.drop_tool, *(() if self.edits.tools is None else self.tool_names - given)}

    def original(self, call: ToolCall) -> ToolCall:
        """A live call under the name that the recording knows its tool by."""
        return replace(call, name=self.translator.renamed.get(call.name, call.name))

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
        recorded = [splice.reply_of(step, new_names) for step in self.steps[self.start : index]]
        found = splice.locate(self.target, history, recorded)
        if len(live) - 1 not in found:
            return None
        for offset, turn in found.items():  # last first, so that the earlier places stay right
            if (history := splice.with_reply(self.target, history, turn, live[offset])) is None:
                return None
        return self.target.with_history(body, history) | live[-1].carried

    def _check_edits(self) -> None:
        offers_tools = any(next(self.source.tool_slots(body), None) for body in self.tool_requests)
        if self.run.origin == "imported" and self.calls and not offers_tools and self.edits.tools is None:
            self._lacks(
                f"Run {self.run.run_id} calls tools but came without their definitions. "
                "Supply them with --tools FILE or --tools module:attr."
            )
        self.edits.require_targets(self.source, self.tool_requests)
        self.require_edited_calls()

    def _lacks(self, message: str) -> None:
        if self._sends:
            raise RunbackError(message)
        self.changes.add("incomplete", message)

    def _prepare(self, index: int) -> Json:
        source, target = self.source, self.target
        step, recorded = self.step_at(index), self._sendable_request(index)
        masked = self._note_fidelity(step)
        accepted = index < len(self.steps) and step.reply is not None and self.run.origin != "imported"
        is_untried = not accepted or target is not source
        if is_untried:
            self._require_paired(recorded, index)

        body = self._edited(recorded, index)
        if target is source:
            body = self._adapter.on_same_api(body, recorded, accepted=accepted, masked=masked)
        else:
            body = self.translator.request(body, self.model)
        if self._edits_schemas_on_target:
            body = self.edits.on_schemas(target, body, self.changes)
        if is_untried:
            body = complete(target, body, self.changes)
        body = self.edits.on_parameters(body)

        moved = target is not source or body.get("model") != recorded.get("model")
        rebuilt = self.run.origin == "imported" and step.fidelity == "reconstructed"
        body = self._adapter.fitted(body, recorded, self.edits.set, always=moved or rebuilt)
        tolerated = problems(source, recorded) if step.reply and not moved else []
        self._require_acceptable(body, {problem.fault for problem in tolerated}, index)
        return body

    def _sendable_request(self, index: int) -> Json:
        step = self.step_at(index)
        if index < len(self.steps) and step.sent and step.sent.is_compaction:
            raise RunbackError(
                f"Step {step.number} of run {self.run.run_id} compacts the history, and cannot be replayed.\n"
                "Choose a step before or after it with --from-step."
            )
        recorded = self.recorded_request(index)
        if not self.source.history(recorded) and not self.source.has_stored_prompt(recorded):
            raise RunbackError(
                f"Step {step.number} of run {self.run.run_id} has no messages: its source kept only figures."
            )
        return recorded

    def _edited(self, recorded: Json, index: int) -> Json:
        """Still in the words of the recording's API."""
        source, edits = self.source, self.edits
        body = self.with_edited_results(recorded, index)
        if edits.changes_prompt:
            body = self._with_edited_prompt(body, index)
        body = edits.on_tools(source, body, self.changes)
        if not self._edits_schemas_on_target:
            body = edits.on_schemas(source, body, self.changes)
        removed = [field for field, value in edits.set.items() if value is None]
        body = source.detach(without(body, *removed), self._live, self.changes)
        if edits.model and self.model and self.target is source:
            body = body | {"model": self.model}
        return body

    @property
    def _edits_schemas_on_target(self) -> bool:
        """The recording's API may have no place for a schema that the target can take."""
        return bool(self.edits.schema) and self.target is not self.source and not holds_json_schema(self.source)

    def _with_edited_prompt(self, body: Json, index: int) -> Json:
        number = self.number_at(index)
        if self.edits.system is not None:  # it would wipe out whatever sets another prompt apart
            flag, applies = "--system", self.source.system_prompt(body) == self.first_prompt
        else:
            flag = "--system-replace" if self.edits.system_replace else "--system-append"
            applies = is_same_agent(self.source, self.recorded_request(self.start), body)
        if not applies:
            detail = f"{flag} did not apply to step {number}, whose prompt is not that of step {self.from_step}"
            self.changes.add("unused_edit", detail)
            return body
        body, missing = self.edits.on_prompt(self.source, body)
        for old in missing:
            if index == self.start:
                raise RunbackError(
                    f"--system-replace: the system prompt of run {self.run.run_id}, step {number}, does not have "
                    f"the text {old!r}. It must match exactly, with its case, spaces and line breaks."
                )
            self.changes.add("unused_edit", f"--system-replace found one of its texts missing at step {number}")
        return body

    def _require_acceptable(self, body: Json, tolerated: set[str], index: int) -> None:
        for problem in problems(self.target, body):
            if problem.fault in tolerated:
                continue
            if self._sends and self.target.knows_model(body):
                raise RunbackError(
                    f"Run {self.run.run_id}, step {self.number_at(index)}, {problem}.\n"
                    f"{body['model']} would refuse that, so nothing was sent."
                )
            self.changes.add("may_be_refused", f"{self.target.api} may refuse {problem}")

    def _note_fidelity(self, step: Step) -> bool:
        if step.continues:
            self.changes.add("spelled_out", "history that the provider held was written out from the stored steps")
        if step.dialect.conversation(step.request):
            self.changes.add("spelled_out", "what the provider's conversation held before this run is not included")
        if step.fidelity == "reconstructed" and self.run.origin != "imported":
            self._lacks(f"Run {self.run.run_id}, step {step.number}: part of its request was lost with a record.")
        elif step.fidelity == "reconstructed":
            said = "the request was rebuilt from an imported transcript, and may differ from the one that was sent"
            self.changes.add("reconstructed", said)
        if masked := bool(step.sent and step.sent.fidelity == "masked"):
            self.changes.add("masked", "text that was masked in the store is sent masked")
        return masked

    def _require_paired(self, body: Json, index: int) -> None:
        for at, fault in pairing_faults(self.source, self.source.history(body)):
            raise RunbackError(
                f"Run {self.run.run_id}, step {self.number_at(index)}, message {at + 1}: {fault}.\n"
                "No API accepts that history, so nothing was sent. Replay from an earlier step."
            )


def prompt_warning(plans: Sequence[RequestPlan]) -> str | None:
    """What to tell someone whose --system would wipe out the text that each run has of its own."""
    prompts = {plan.first_prompt for plan in plans if plan.edits.system is not None}
    if len(prompts) < 2:
        return None
    return (
        f"These runs have {len(prompts):,} different system prompts, and --system replaces them all with one text. "
        "To keep what is each run's own, such as a date or a customer, use --system-append or --system-replace."
    )
