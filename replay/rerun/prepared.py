"""What is settled before a program's first run, and shared by its trials."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import httpx2

from ...runs.records import Expectations
from ...runs.run import Run
from ...runs.steps import Step
from ...store import Store
from ...tracer.proxy.connections import LOOPBACK_HOSTS
from ...tracer.sdks import clients
from ...tracer.sdks.clients import Sender
from ...wire.dialects import Dialect, parse_model
from ...wire.errors import RunbackError, unknown
from ...wire.jsontext import Json
from ..engine.prepared import PreparedReplay
from ..engine.starts import first_step
from ..sending.connections import Connections
from ..sending.request_plan import RequestPlan
from ..spec import Edits, Spec
from .program import Program, input_of

_SECONDS_FOR_A_REPLY = 600  # as the SDKs allow
_RELAYED_UNSIGNED = ("bedrock",)  # boto3 is asked for its request before it signs it
_SUB_RUNS = "SELECT run_id FROM runs WHERE parent_id = ? AND origin <> 'replay' AND has_transcript ORDER BY run_id"


def target_of(dialect: Dialect, edits: Edits) -> Dialect:
    """The API that a request goes to under these edits."""
    return (parse_model(edits.model)[0] if edits.model else None) or dialect


class ProgramPlan(RequestPlan):
    """A recording for a program to make again. The program builds each request, and may take every branch."""

    def request(self, index: int) -> Json:
        return self.recorded_request(index)

    def _steps_to_follow(self, through: int | None) -> list[Step]:
        return self.run.steps

    def _check_edits(self, **_: bool) -> None:
        self.require_edited_calls()
        steps, whose = self.steps, f"run {self.run.run_id}"
        dialect, requests = self.source, self.tool_requests
        if self.aim.is_given:
            steps, whose = self.aim.agent.steps, f"{self.aim.in_words()} of {whose}"
            dialect = steps[0].dialect
            requests = self.tool_requests_of([step for step in steps if step.dialect is dialect])
        self.edits.require_targets(dialect, requests)
        for old in self.edits.system_replace:
            if not any(old in step.dialect.system_prompt(step.request) for step in steps):
                raise RunbackError(
                    f"--system-replace: no system prompt of {whose} has the text {old!r}. "
                    "It must match exactly, with its case, spaces and line breaks."
                )


class PreparedRerun(PreparedReplay):
    runs_a_program = True
    _plan_type = ProgramPlan

    def __init__(
        self,
        program: Program,
        run: Run,
        spec: Spec,
        store: Store,
        connections: Connections,
        *,
        focused: bool = False,
        **options: Any,
    ) -> None:
        """A `focused` one is live from a fixed step, since a recorded reply says nothing of how often a run passes."""
        if spec.sources.impl is not None or spec.sources.user:
            raise RunbackError(
                "Leave out --impl and --user: a program after -- brings its own tools and its own user messages."
            )
        self.program, self._store = program, store
        self.has_fixed_start = focused or spec.extent.from_step is not None
        # To a program that parses actions from text, every reply looks like the end of a turn.
        whole = replace(spec, extent=replace(spec.extent, until=spec.extent.until or "end"))
        super().__init__(run, whole, store, connections, focused=focused, **options)
        self.input = input_of(run)
        self.sub_runs = list(self._sub_runs_of(run))

    def _first_step(self, focused: bool) -> int:
        """A change to the code can act at any step, so by default only a mark moves the start."""
        if self._control_for:
            return self._control_for.requests.from_step
        if (given := self.spec.extent.from_step) is not None:
            return first_step(self.run, given, Expectations(), (), focused)
        return (focused and self.run.marked_step) or self.run.steps[0].number

    def _sub_runs_of(self, run: Run) -> Iterator[Run]:
        if run_ids := [row["run_id"] for row in self._store.portable_query(_SUB_RUNS, [run.run_id])]:
            for sub_run in self._store.load_all(run_ids):
                yield sub_run
                yield from self._sub_runs_of(sub_run)

    def check_names(self, tool_names: set[str]) -> None:
        """The program may have new tools. So only the names are checked whose typo would pass every trial."""
        checks = self.spec.checks
        self.check_patterns(checks.expectations, tool_names)
        for name in set(checks.writes) - tool_names:
            raise unknown("tool", name, tool_names)

    def check_patterns(self, wanted: Expectations, tool_names: set[str]) -> None:
        called_in_code = {made.call.name for made in self.run.code_calls}
        super().check_patterns(Expectations(forbid_calls=wanted.forbid_calls), tool_names | called_in_code)

    def connect(self) -> None:
        source, target = self.requests.source, self._edited_target
        if target is not source or self._is_redirected(target):
            self.sender_for(source, target)
        for client in self._model_clients.values():
            client.connect()

    def sender_for(self, source: Dialect, target: Dialect, addressed_to: str | None = None) -> Sender | None:
        """`None` where a live call goes as the program addressed it, with the program's own key."""
        if self._is_redirected(target):
            return self.sender if target is self.requests.target else self.connections.for_api(target)
        if target is not source:
            return self.connections.without_given(target)
        return self.connections.without_given(target, addressed_to) if target.api in _RELAYED_UNSIGNED else None

    @property
    def _edited_target(self) -> Dialect:
        """With `--agent`, it need not be the first live step's."""
        return target_of(self.requests.target, self.spec.edits)

    def _is_redirected(self, target: Dialect) -> bool:
        """A given client, server or key is for one provider. A program may call several, and so may a control."""
        edited = self._control_for
        if not isinstance(edited, PreparedRerun) or edited.connections is not self.connections:
            edited = self
        return self.connections.is_given and target.provider == edited._edited_target.provider

    @cached_property
    def http(self) -> httpx2.Client:
        """As under `exec --proxy`, a call to this machine never goes to a network's HTTP proxy, which would see its key."""
        direct = {f"all://[{host}]" if ":" in host else f"all://{host}": None for host in LOOPBACK_HOSTS}
        return clients.record(httpx2.Client(timeout=_SECONDS_FOR_A_REPLY, follow_redirects=True, mounts=direct))
