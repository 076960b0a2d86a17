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
from ..spec.aim import Aim
from ..spec.tool_edits import holds_json_schema
from . import splice
from .adapting import Adapter
from .edit_reach import EditReach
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
        needs_tools: bool = True,
        target: Dialect | None = None,
        aimed_from: int | None = None,
    ) -> None:
        """Without `sends`, the requests are for export, and a missing model or tool list is only noted.
        Without `needs_tools`, that goes for the tool list alone.

        With `aimed_from`, the edits mean what they do in a replay from that earlier step, and may have no effect here.
        """
        super().__init__(run, from_step, edits.results)
        self.edits, self.changes = edits, Changes()
        self._sends, self._needs_tools, self._live = sends, needs_tools, live
        self._requests: dict[int, Json] = {}
        self._mutex = threading.RLock()
        self.aim = Aim(run, edits, aimed_from or from_step)
        self.names_api = bool(edits.model and parse_model(edits.model)[0])  # whether it was given as API:NAME
        self._usual_target = target or DIALECTS.get(run.replay_api or "", self.source)
        self.target: Dialect = self._target_at(self.first)
        self.model = self._edited_model(self.first) or self.first.requested_model
        if not self.model and "model" not in edits.set and (run.origin == "imported" or self.target is not self.source):
            self._lacks(f"Run {run.run_id} does not name its model. Supply one with --model API:NAME.")
        self._adapter = Adapter(
            self.first, self.target, self.model, self.changes, unbind=unbind, names_api=self.names_api
        )
        self.translator, self.headers = self._adapter.translator, self._adapter.headers
        self._reach = EditReach(self, edits, self.aim, self.changes)
        self._check_edits(must_apply=aimed_from in (None, from_step))
        self.request(self.start)
        if edits and self.aim.is_given and self.aim.agent in self._reach.live_agents:
            self.request(self._reach.live_agents[self.aim.agent])  # a bad edit is reported before any call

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
        """The tools that an edit takes away, and that no other agent still has."""
        given = {definition.spec.name for definition, _ in self.edits.loaded_tools}
        taken = {*self.edits.drop_tool, *(() if self.edits.tools is None else self.tool_names - given)}
        for step in self.steps if taken and self.aim.is_given else ():
            if self.run.agents.at(step) is not self.aim.agent:
                taken -= self.run.agents.instructions_at(step).tools | {made.name for made in step.calls}
        return taken

    def model_at(self, step: Step) -> str | None:
        """Each agent keeps its own model, unless an edit gives it another."""
        return self._edited_model(step) or step.requested_model or self.model

    def goes_elsewhere(self, index: int) -> str | None:
        """Why a step cannot be sent where the first live step is."""
        step = self.step_at(index)
        if step.api != self.source.api:
            return f"it was recorded on {step.api}, and a replay keeps to one API"
        if (target := self._target_at(step)) is not self.target:
            return f"it would go to {target.api} and step {self.from_step} to {self.target.api}, and a replay keeps to one API"
        urls = {one.sent.url for one in (self.first, step) if one.sent and one.sent.url}
        if len(urls) > 1 and not self._edited_model(step):
            return "it was recorded against another server, and a replay keeps to one"
        return None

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

    def _edited_model(self, step: Step) -> str | None:
        given = self.aim.edits_at(step).model
        return parse_model(given)[1] if given else None

    def _target_at(self, step: Step) -> Dialect:
        given = self.aim.edits_at(step).model
        return (parse_model(given)[0] if given else None) or self._usual_target

    def _check_edits(self, *, must_apply: bool) -> None:
        offers_tools = any(next(self.source.tool_slots(body), None) for body in self.tool_requests)
        if self.run.origin == "imported" and self.calls and not offers_tools and self.edits.tools is None:
            self._lacks(
                f"Run {self.run.run_id} calls tools but came without their definitions. Supply them with --tools FILE "
                "or --tools module:attr. `runback export --as tools -o FILE` drafts them from the calls.",
                is_needed=self._needs_tools,
            )
        self.require_edited_calls()
        if must_apply and self.edits:
            self._reach.check(self.goes_elsewhere)

    def _lacks(self, message: str, *, is_needed: bool = True) -> None:
        if self._sends and is_needed:
            raise RunbackError(message)
        self.changes.add("incomplete", message)

    def _prepare(self, index: int) -> Json:
        source, target = self.source, self.target
        step, recorded = self.step_at(index), self._sendable_request(index)
        edits = self.aim.edits_at(step)
        masked = self._note_fidelity(step)
        accepted = index < len(self.steps) and step.reply is not None and self.run.origin != "imported"
        is_untried = not accepted or target is not source
        if is_untried:
            self._require_paired(recorded, index)

        body = self._edited(recorded, index, edits)
        if target is source:
            body = self._adapter.on_same_api(body, recorded, accepted=accepted, masked=masked)
        else:
            body = self.translator.request(body, self.model_at(step))
        if self._edits_schemas_on_target:
            body = edits.on_schemas(target, body, self.changes)
        if is_untried:
            body = complete(target, body, self.changes)
        body = edits.on_parameters(body)

        moved = target is not source or body.get("model") != recorded.get("model")
        rebuilt = self.run.origin == "imported" and step.fidelity == "reconstructed"
        body = self._adapter.fitted(body, recorded, edits.set, always=moved or rebuilt)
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

    def _edited(self, recorded: Json, index: int, edits: Edits) -> Json:
        """Still in the words of the recording's API."""
        source = self.source
        body = self.with_edited_results(recorded, index)
        if edits.changes_prompt:
            body = self._with_edited_prompt(body, index, edits)
        body = edits.on_tools(source, body, self.changes)
        if not self._edits_schemas_on_target:
            body = edits.on_schemas(source, body, self.changes)
        removed = [field for field, value in edits.set.items() if value is None]
        body = source.detach(without(body, *removed), self._live, self.changes)
        if self.target is source and (model := self._edited_model(self.step_at(index))):
            body = body | {"model": model}
        return body

    @property
    def _edits_schemas_on_target(self) -> bool:
        """The recording's API may have no place for a schema that the target can take."""
        return bool(self.edits.schema) and self.target is not self.source and not holds_json_schema(self.source)

    def _with_edited_prompt(self, body: Json, index: int, edits: Edits) -> Json:
        body, missing = edits.on_prompt(self.source, body)
        first = self._reach.live_agents.get(self.run.agents.at(self.step_at(index)), index)
        if missing and missing != self._reach.missing_texts(first):  # another agent need not have the text at all
            detail = f"--system-replace found one of its texts missing at step {self.number_at(index)}"
            self.changes.add("unused_edit", detail)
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
            self._lacks(f"Run {self.run.run_id}, step {step.number}: part of its request is missing from the store.")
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
    """What to tell someone whose --system would wipe out the text that each run has of its own, or whose new text
    would go to one agent in some runs and to another in the rest.
    """
    aims = [plan.aim for plan in plans if plan.run.agents.hand_offs and plan.aim.leaves_others_out]
    for aim in aims:
        if not aim.is_given and not aim.agent.has_job_of(aims[0].agent):
            return (
                f"The prompt's edit goes to each run's first live agent: {aims[0].in_words()} in one run, and "
                f"{aim.in_words()} in another. To edit one of them, pass --agent with words of its prompt."
            )
    prompts = {
        plan.aim.agent.prompt if plan.aim.is_given else plan.first_prompt
        for plan in plans
        if plan.edits.system is not None
    }
    if len(prompts) < 2:
        return None
    return (
        f"These runs have {len(prompts):,} different system prompts, and --system replaces them all with one text. "
        "To keep what is each run's own, such as a date or a customer, use --system-append or --system-replace."
    )
