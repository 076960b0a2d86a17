"""Everything about a replay that is settled before its first call, and shared by its trials."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from ...runs.prices import is_priced
from ...runs.records import Expectations
from ...runs.run import Run
from ...runs.steps import Step
from ...runs.typos import check_arguments
from ...store import Store
from ...tracer import settings
from ...tracer.agent.loop import Limits
from ...tracer.masking.redactor import Redactor
from ...tracer.sdks.clients import Sender
from ...wire.errors import RunbackError, unknown
from ...wire.reply import Usage
from ..caching.prefixes import Fork
from ..checks.standard import Standard
from ..sending.connections import Connections
from ..sending.model_client import ModelClient
from ..sending.request_plan import RequestPlan
from ..sources import guesses
from ..sources.borrowing import BorrowedResults
from ..sources.results import Results, check_sources
from ..sources.users import choose_user
from ..spec import Spec
from ..spec.aim import start_within_reach
from . import costs
from .starts import first_step

_SPARE_STEPS = 8


def require_replayable(run: Run) -> None:
    run.require_transcript()
    if not run.steps:
        raise RunbackError(f"Run {run.run_id} made no model call, so there is nothing to replay.")


class PreparedReplay:
    runs_a_program = False
    _plan_type = RequestPlan

    def __init__(
        self,
        run: Run,
        spec: Spec,
        store: Store,
        connections: Connections,
        *,
        borrowed: BorrowedResults | None = None,
        focused: bool = False,
        control_for: "PreparedReplay | None" = None,
        judges_prefix: bool = False,
        is_dry_run: bool = False,
    ) -> None:
        """`focused` chooses the defaults of many-trial commands: one turn, from where the run went wrong.

        With `judges_prefix`, the checks also see the recorded steps before the live ones.
        """
        require_replayable(run)
        self.run, self.spec, self.connections, self._control_for = run, spec, connections, control_for
        checks, extent, sources = spec.checks, spec.extent, spec.sources
        self.settings = replace(settings.current(), store=store.folder, keep="all")
        self.mask = Redactor(self.settings.redact_store)
        self._model_clients: dict[tuple[str, str], ModelClient] = {}
        # Within one turn the user never speaks, so naming one asks for the whole conversation.
        self.until = extent.until or ("turn" if focused and not sources.user else "end")
        # Both arms are judged and answered alike, also by what only the edit's tools declare.
        given_tools = [tool for _, tool in (control_for or self).spec.edits.loaded_tools if tool]
        self._tools = (*given_tools, *sources.implementations)
        self.writes = {*run.writes, *checks.writes, *(tool.name for tool in self._tools if tool.read_only is False)}
        unbind = bool(control_for and control_for.requests.unbinds)
        aimed_from = run.branch()[0].number if judges_prefix else None  # the same edit from whichever step
        self.requests = requests = self._plan_type(
            run,
            self._first_step(focused),
            spec.edits,
            sources.live,
            unbind=unbind,
            aimed_from=aimed_from,
            needs_tools=not is_dry_run,
        )
        self.borrowed = borrowed or BorrowedResults(store, sources.borrow)
        self.results = Results(requests, sources, self._tools, self.borrowed, self.mask)
        self.user = choose_user(sources.user, requests, self._model_client)
        self.standard = Standard(
            requests,
            checks,
            self.writes,
            self.until,
            self._model_client,
            guesses_user=self.user is not None,
            judges_prefix=judges_prefix,
        )
        if focused or judges_prefix:
            self.standard.require_something_to_judge()
        if checks.expect_same_writes and not self.writes:
            raise RunbackError(
                f"--expect-same-writes: no tool of run {run.run_id} is known to write. "
                "Name them with --writes TOOL, or declare them with read_only=False."
            )
        for guess in guesses.in_history(run, self.standard.cover.before):
            requests.changes.add(guess.kind, guess.detail)
        left = len(requests.steps) - requests.start
        priced = is_priced(requests.model or "", requests.target.provider, base_url=self.base_url)
        max_cost = extent.max_cost if priced else None
        self.limits = Limits(extent.max_steps or left + _SPARE_STEPS, cost_usd=max_cost, base_url=self.base_url)

    def _first_step(self, focused: bool) -> int:
        if self._control_for:
            return self._control_for.requests.from_step
        checks = self.spec.checks
        wanted = checks.expectations if checks else self.run.checks
        writes = self.writes if checks.expect_same_writes else ()
        step = first_step(self.run, self.spec.extent.from_step, wanted, writes, focused)
        return start_within_reach(self.run, self.spec.edits, step) if self.spec.extent.from_step is None else step

    def check_names(self, tool_names: set[str]) -> None:
        """Catches a mistyped tool, which would otherwise pass or fail every trial in silence."""
        checks = self.spec.checks
        self.check_patterns(checks.expectations, tool_names)
        for name in set(checks.writes) - tool_names:
            raise unknown("tool", name, tool_names)
        hosted = self.requests.source.hosted_names(self.requests.first.request)
        check_sources(self.spec.sources, tool_names, (tool.name for tool in self._tools), hosted)

    def check_patterns(self, wanted: Expectations, tool_names: set[str]) -> None:
        schemas = {tool.name: tool.schema for tool in self.requests.offered}
        for pattern in (*wanted.expect_calls, *wanted.forbid_calls):
            if pattern.tool not in tool_names:
                raise unknown("tool", pattern.tool, tool_names)
            recorded = (made.call for made in self.requests.calls)
            check_arguments(pattern, [schemas.get(pattern.tool, {})], recorded)

    def connect(self) -> None:
        """Reports a missing key or a doubtful endpoint before anything is sent."""
        _ = self.sender
        for client in self._model_clients.values():
            client.connect()

    @cached_property
    def sender(self) -> Sender:
        return self.connections.for_target(self.requests, endpoint_given=self._takes_given_endpoint)

    @cached_property
    def base_url(self) -> str:
        """Where the calls go, which decides their price."""
        return self.connections.base_url_for(self.requests, endpoint_given=self._takes_given_endpoint)

    @property
    def _takes_given_endpoint(self) -> bool:
        """A control goes where the edit does, unless that is another provider's endpoint."""
        edited = self._control_for
        if edited is None or edited.connections is not self.connections:
            return True
        return edited.requests.target.provider == self.requests.target.provider

    def _model_client(self, role: str, model: str) -> ModelClient:
        """A control's judge and user are the edit's."""
        if (role, model) not in self._model_clients:
            edited = self._control_for or self
            client = ModelClient(role, model, edited.requests, edited.connections, self.settings)
            self._model_clients[role, model] = client
        return self._model_clients[role, model]

    @property
    def expected_steps(self) -> Sequence[Step]:
        """The recorded steps that a trial stands in for."""
        return self.standard.cover.covered or self.requests.steps[-1:]

    @cached_property
    def expected_usages(self) -> list[Usage]:
        return costs.expected_usages(self.requests, self.expected_steps)

    @cached_property
    def estimated_cost_usd(self) -> float | None:
        """Of one trial, were it to take those steps with no cache hits."""
        return costs.of_usages(self.requests, self.expected_steps, self.expected_usages, self.base_url)

    @cached_property
    def fork(self) -> Fork | None:
        """None where its requests are a program's, or go to a model or a server that is not known to cache."""
        if self.runs_a_program:
            return None
        wanted = self.standard.expectations
        may_end_early = bool(wanted.expect_calls or wanted.forbid_calls or self.spec.checks.expect_same_writes)
        fork = Fork(self.requests, self.expected_steps, self.base_url, self.until == "step", may_end_early)
        return fork if fork.prefixes else None

    @property
    def most_calls(self) -> int:
        """That one trial can make, to any model."""
        return self.limits.steps + self.side_calls(user_turns=self.limits.steps)

    def side_calls(self, user_turns: int) -> int:
        """A judge's and a simulated user's, in a trial where the user speaks this often."""
        simulates_user = self.user is not None and self.user.asks_a_model and self.until == "end"
        return self.standard.model_calls + (user_turns if simulates_user else 0)
