"""Everything about a replay that is settled before its first call, and shared by its trials."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

from ..store import Store
from ..tracer import settings
from ..tracer.clients import Sender
from ..tracer.loop import Limits
from ..wire.dialects import parse_model
from ..wire.errors import RunbackError, unknown
from ..wire.jsontext import as_list, as_object
from ..wire.model import Run, Step
from ..wire.prices import is_priced
from ..wire.records import CallPattern, Expectations
from . import guesses
from .checks import Checks, run_functions
from .connections import Connections
from .due import Cover, calls_ahead, calls_of, first_forbidden, hands_back, still_due, why_not_due
from .edits import Edits
from .matching import matches, may_match
from .models import Helper, parse_judge
from .referee import MarkedTurn, Referee, answer_in
from .script import Script
from .sources import Answers, Lenders, Sources, check_sources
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
        self.judges_prefix = judges_prefix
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
        self.expectations, self._acceptable = wanted, wanted.expect_calls or None
        self.not_applied: str | None = None  # which stored checks lie outside the replay
        if not checks:
            self._fit_stored_checks()
        self.has_checks = bool(checks or self.expectations)
        if focused or judges_prefix:
            self._require_something_to_judge()
        if checks.expect_same_writes and not self.writes:
            raise RunbackError(
                f"--expect-same-writes: no tool of run {run.run_id} is known to write. "
                "Name them with --writes TOOL, or declare them with read_only=False."
            )
        self._note_history()
        left = len(script.steps) - script.start
        priced = is_priced(script.model or "", script.target.provider, base_url=self.base_url)
        max_cost = bounds.max_cost if priced else None
        self.limits = Limits(bounds.max_steps or left + _SPARE_STEPS, cost_usd=max_cost, base_url=self.base_url)
        self.functions = checks.functions  # loaded now, so that a bad one is reported before any call is paid for

    def _fit_stored_checks(self) -> None:
        cover = self._cover
        if self.judges_prefix:
            cover = Cover([], [*cover.before, *cover.covered], cover.after)
        self.expectations = still_due(self.run, cover, to_the_end=self.until == "end")
        # A later turn's call, made early, is no fault; and a turn with no call of its own to make can make a wrong one.
        applies = self.run.checks.expect_calls and (self.expectations or not self.run.marked_step)
        self._acceptable = calls_ahead(self.run, cover) if applies else None
        self.not_applied = why_not_due(self.run, self.expectations)
        if self.not_applied:
            self.script.changes.add("check_not_applied", self.not_applied)

    def _require_something_to_judge(self) -> None:
        """Many-trial commands count a clean ending as a pass, which must not stand in for a check that fell away."""
        run = self.run
        if self.has_checks:
            return
        advice = "Choose other steps with --from-step and --until, or pass a check."
        if self.not_applied:
            raise RunbackError(f"Nothing is left to judge run {run.run_id} by, since {self.not_applied}. {advice}")
        ended_badly = run.failure not in (None, "check", "marked")
        if ended_badly and (self._cover.after or (self.until == "step" and run.failure in ("step_cap", "unfinished"))):
            raise RunbackError(f"Run {run.run_id} has no check, and a trial would stop before its ending. {advice}")

    def _note_history(self) -> None:
        """Says what the recorded steps hold that a reader could take for part of the replay."""
        script, wanted = self.script, self.expectations
        for guess in guesses.in_history(self.run, self._cover.before):
            script.changes.add(guess.kind, guess.detail)
        if self.judges_prefix:
            return
        expected = self.options.checks.expectations.expect_calls
        for call in (recorded.call for recorded in script.calls if recorded.step < script.from_step):
            if any(matches(pattern, call) for pattern in wanted.forbid_calls):
                detail = f"the forbidden {call.name} was called before the live steps, and is not judged"
                script.changes.add("before_start", detail)
            if any(matches(pattern, call) for pattern in expected):
                detail = f"the expected {call.name} was called before the live steps, which does not count"
                script.changes.add("before_start", detail)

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

    def referee(self) -> Referee:
        """A new one, which has seen the recorded steps if they are judged too."""
        referee = self._new_referee()
        self._show(referee, self._judged_prefix)
        return referee

    @cached_property
    def is_lost_already(self) -> bool:
        """Whether a step before the live ones has failed a check."""
        return self._show(self._new_referee(), self._judged_prefix) is not None

    @cached_property
    def original_passes(self) -> bool:
        """Whether the recording is known to meet the checks, which then do not capture what went wrong."""
        if not self.has_checks or self.options.checks.judge or self.run.failure not in (None, "check", "marked"):
            return False
        referee = self.referee()
        if self._show(referee, self.recorded_steps) or referee.see_end() or referee.doubt:
            return False
        return not run_functions(self.functions, self.run)

    @cached_property
    def went_wrong_after_expected_calls(self) -> bool:
        """Whether the original made the expected calls and then a forbidden one, so that those alone prove nothing."""
        referee = self.referee()
        for step in self.recorded_steps:
            was_satisfied = referee.is_satisfied
            if self._show(referee, [step]):
                return was_satisfied
        return False

    @cached_property
    def forbidden_out_of_reach(self) -> Step | None:
        """Where the original made its forbidden call, if that is all to check and lies outside the replay."""
        wanted, checks, cover = self.expectations, self.options.checks, self._cover
        has_others = wanted.expect_calls or wanted.expect_texts or checks.expect_same_writes
        if has_others or checks.check or checks.judge or self._marked_turn or first_forbidden(wanted, cover.covered):
            return None
        # A check that is given with a start may well ask whether the model repeats an earlier call.
        return first_forbidden(wanted, cover.after if checks else [*cover.before, *cover.after])

    @cached_property
    def closing_tools(self) -> set[str]:
        """Tools whose call is itself the answer. A replay also ends on a call where it is judged or diverges."""
        note = self.run.replay
        if note and not any(change.kind == "closing_call" for change in note.changes):
            return set()
        return self.script.closing_tools

    def _new_referee(self) -> Referee:
        checks = self.options.checks
        recorded = calls_of([*self._judged_prefix, *self.recorded_steps])
        return Referee(
            self.expectations,
            self.writes,
            [call for call in recorded if call.name in self.writes] if checks.expect_same_writes else None,
            acceptable=self._acceptable,
            reads_whole_run=bool(checks.check or checks.judge),
            marked_turn=self._marked_turn,
        )

    def _show(self, referee: Referee, steps: Iterable[Step]) -> str | None:
        """Has recorded steps judged, and returns the first fault."""
        for step in steps:
            calls = calls_of([step])
            if fault := referee.see_calls(calls, calls):
                return fault
            if step.reply and not calls:
                referee.see_answer(step.reply.message.text, hands_back=hands_back(step))
            elif calls and all(call.name in self.closing_tools for call in calls):
                referee.see_answer(answer_in(calls))
        return None

    @cached_property
    def _marked_turn(self) -> MarkedTurn | None:
        if self.options.checks or not self.run.marked_step:
            return None
        turns: list[list[Step]] = [[]]
        for step in (*self._judged_prefix, *self.recorded_steps):
            turns[-1].append(step)
            if hands_back(step):
                turns.append([])
        for number, turn in enumerate(turns):
            if any(step.number == self.run.marked_step for step in turn):
                elsewhere = calls_of(step for other in turns if other is not turn for step in other)
                return MarkedTurn(number, {call.key for call in elsewhere}, bool(self.options.bounds.user))
        return None

    @property
    def _judged_prefix(self) -> Sequence[Step]:
        return self._cover.before if self.judges_prefix else []

    @cached_property
    def _cover(self) -> Cover:
        steps, start = self.script.steps, self.script.start
        end = len(steps)
        if self.until == "step":
            end = start + 1
        elif self.until == "turn" and self.script.user_turns:
            end = self.script.user_turns[0].leads_to
        return Cover(steps[:start], steps[start:end], steps[end:])

    @property
    def recorded_steps(self) -> list[Step]:
        """The recorded steps that a trial stands in for."""
        return list(self._cover.covered)
