"""Everything about a replay that is settled before its first call, and shared by its trials."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

from ...runs.prices import is_priced
from ...runs.records import CallPattern, Expectations
from ...runs.run import Run, Step
from ...store import Store
from ...tracer import settings
from ...tracer.agent.loop import Limits
from ...tracer.sdks.clients import Sender
from ...wire.dialects import parse_model
from ...wire.errors import RunbackError, unknown
from ...wire.jsontext import as_list, as_object
from ..checks.given import Checks
from ..checks.judge import Helper, parse_judge
from ..checks.matching import may_match
from ..checks.standard import Standard
from ..sending.connections import Connections
from ..sending.request_plan import Script
from ..sources import guesses
from ..sources.results import Answers, Lenders, Sources, check_sources
from ..spec.edits import Edits
from .starts import first_step

_SPARE_STEPS = 8
_Group = TypeVar("_Group")


@dataclass(frozen=True)
class Bounds:
    from_step: int | str | None = None  # a number, "last", "marked" or "first:TOOL"
    until: Literal["step", "turn", "end"] | None = None
    max_steps: int | None = None  # live steps; by default, eight more than the recording has left
    max_cost: float | None = None
    user: str | None = None  # "recorded" or "simulate:API:NAME", for when the recorded turns may no longer fit


@dataclass(frozen=True)
class Options:
    edits: Edits
    checks: Checks
    sources: Sources
    bounds: Bounds

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """From keywords named as the command's flags are."""
        groups = (Edits, Checks, Sources, Bounds)
        if stray := given.keys() - {field.name for group in groups for field in fields(group)}:
            raise unknown("option", min(stray), (field.name for group in groups for field in fields(group)))
        options = cls(_pick(Edits, given), _pick(Checks, given), _pick(Sources, given), _pick(Bounds, given))
        bounds = options.bounds
        if bounds.until not in (None, "step", "turn", "end"):
            raise RunbackError(f"--until is step, turn or end, not {bounds.until!r}.")
        if bounds.user and bounds.user != "recorded" and not bounds.user.startswith("simulate:"):
            raise RunbackError(f"--user is recorded or simulate:API:NAME, not {bounds.user!r}.")
        if any(limit is not None and limit <= 0 for limit in (bounds.max_steps, bounds.max_cost)):
            raise RunbackError("--max-steps and --max-cost must be above zero.")
        return options


def _pick(group: type[_Group], given: Mapping[str, Any]) -> _Group:
    values: dict[str, Any] = {}
    for field in fields(group):  # type: ignore[arg-type]
        if (value := given.get(field.name)) is not None:
            is_one = field.default == () and (not isinstance(value, list | tuple | set) or _is_pair(value))
            values[field.name] = [value] if is_one else value
    return group(**values)


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping)


def require_replayable(run: Run) -> None:
    run.require_transcript()
    if not run.steps:
        raise RunbackError(f"Run {run.run_id} made no model call, so there is nothing to replay.")


class Setup:
    def __init__(
        self,
        run: Run,
        options: Options,
        store: Store,
        connections: Connections,
        *,
        lenders: Lenders | None = None,
        focused: bool = False,
        control_for: "Setup | None" = None,
        judges_prefix: bool = False,
    ) -> None:
        """`focused` chooses the defaults of many-trial commands: one turn, from where the run went wrong.

        With `judges_prefix`, the checks also see the recorded steps before the live ones.
        """
        require_replayable(run)
        self.run, self.options, self.connections, self._control_for = run, options, connections, control_for
        checks, bounds, sources = options.checks, options.bounds, options.sources
        self.settings = replace(settings.current(), store=store.folder, keep="all")
        # Within one turn the user never speaks, so naming one asks for the whole conversation.
        self.until = bounds.until or ("turn" if focused and not bounds.user else "end")
        # Both arms are judged and answered alike, also by what only the edit's tools declare.
        given_tools = [tool for _, tool in (control_for or self).options.edits.loaded_tools if tool]
        declared = (*given_tools, *sources.implementations)
        self.writes = {*run.writes, *checks.writes, *(tool.name for tool in declared if tool.read_only is False)}
        wanted = checks.expectations if checks else run.checks
        start = (
            control_for.script.from_step
            if control_for
            else first_step(run, bounds.from_step, wanted, self.writes if checks.expect_same_writes else (), focused)
        )
        unbind = bool(control_for and control_for.script.unbinds)
        self.script = script = Script(run, start, options.edits, sources.live, unbind=unbind)
        self.answers = Answers(script, sources, declared, lenders or Lenders(store, sources.borrow))
        self.standard = Standard(
            script, checks, self.writes, self.until, guesses_user=bool(bounds.user), judges_prefix=judges_prefix
        )
        self.expectations, self.has_checks = self.standard.expectations, self.standard.has_checks
        if focused or judges_prefix:
            self.standard.require_something_to_judge()
        if checks.expect_same_writes and not self.writes:
            raise RunbackError(
                f"--expect-same-writes: no tool of run {run.run_id} is known to write. "
                "Name them with --writes TOOL, or declare them with read_only=False."
            )
        for guess in guesses.in_history(run, self.standard.cover.before):
            script.changes.add(guess.kind, guess.detail)
        left = len(script.steps) - script.start
        priced = is_priced(script.model or "", script.target.provider, base_url=self.base_url)
        max_cost = bounds.max_cost if priced else None
        self.limits = Limits(bounds.max_steps or left + _SPARE_STEPS, cost_usd=max_cost, base_url=self.base_url)
        self.functions = checks.functions  # loaded now, so that a bad one is reported before any call is paid for

    def check_names(self, tool_names: set[str]) -> None:
        """Catches a mistyped tool, which would otherwise pass or fail every trial in silence."""
        checks = self.options.checks
        self.check_patterns(checks.expectations, tool_names)
        for name in set(checks.writes) - tool_names:
            raise unknown("tool", name, tool_names)
        if checks.judge:
            parse_model(parse_judge(checks.judge)[0])
        body = self.script.first.request
        listed = (as_object(item) for key in ("mcp_servers", "tools", "connectors") for item in as_list(body.get(key)))
        servers = [
            item.get("server_label") or ("url" in item and item.get("name")) or item.get("id") for item in listed
        ]
        check_sources(self.options.sources, tool_names, self.answers.tools, [*filter(None, servers), "prompt"])

    def check_patterns(self, wanted: Expectations, tool_names: set[str]) -> None:
        schemas = {tool.name: tool.schema for tool in self.script.offered}
        for pattern in (*wanted.expect_calls, *wanted.forbid_calls):
            if pattern.tool not in tool_names:
                raise unknown("tool", pattern.tool, tool_names)
            schema = schemas.get(pattern.tool, {})
            if (known := as_object(schema.get("properties"))) and not schema.get("additionalProperties"):
                for name in pattern.arguments.keys() - known.keys():
                    raise unknown(f"parameter of {pattern.tool}", name, known)
            self._check_types(pattern, known)

    def _check_types(self, pattern: CallPattern, parameters: Mapping[str, Any]) -> None:
        """An id without its quotes would match no call, so that a forbidden one would pass."""
        if any(may_match(pattern, recorded.call) for recorded in self.script.calls):
            return
        for name, value in pattern.arguments.items():
            if type(value) is int and as_object(parameters.get(name)).get("type") == "string":
                raise RunbackError(f'The parameter {name} of {pattern.tool} is a string. Write {value} as "{value}".')

    def connect(self) -> None:
        """Reports a missing key or a doubtful endpoint before anything is sent."""
        _ = self.sender, self.judge, self.user

    @cached_property
    def sender(self) -> Sender:
        return self.connections.for_target(self.script, endpoint_given=self._takes_given_endpoint)

    @cached_property
    def base_url(self) -> str:
        """Where the calls go, which decides their price."""
        return self.connections.base_url_for(self.script, endpoint_given=self._takes_given_endpoint)

    @property
    def _takes_given_endpoint(self) -> bool:
        """A control goes where the edit does, unless that is another provider's endpoint."""
        edited = self._control_for
        if edited is None or edited.connections is not self.connections:
            return True
        return edited.script.target.provider == self.script.target.provider

    @cached_property
    def judge(self) -> Helper | None:
        judge = self.options.checks.judge
        return self._helper("judge", parse_judge(judge)[0]) if judge else None

    @cached_property
    def user(self) -> Helper | None:
        user = self.options.bounds.user or ""
        return self._helper("simulated user", user.removeprefix("simulate:")) if user.startswith("simulate:") else None

    def _helper(self, role: str, model: str) -> Helper:
        edited = self._control_for or self
        return Helper(role, model, edited.script, edited.connections, self.settings)

    @property
    def original_passes(self) -> bool:
        return self.standard.original_passes

    @property
    def recorded_steps(self) -> list[Step]:
        """The recorded steps that a trial stands in for."""
        return list(self.standard.cover.covered)
