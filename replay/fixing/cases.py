"""One run in a fix: whether it is a failure, what its trials are held to, and how an edit applies to it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from ...runs.labels import ended_cleanly
from ...runs.records import Expectations
from ...runs.run import Run
from ...wire.errors import RunbackError
from ...wire.messages import ToolSpec
from ..checks import implied
from ..checks.base import Judgement
from ..checks.stored_runs import check_run
from ..engine.prepared import PreparedReplay
from ..experiments.batch import Batch
from ..experiments.implying import held_to, held_to_own_calls
from ..spec import Checks, Edits, Spec
from .changes import schema_at

# No edit mends these, and any rerun would.
_NOT_THE_MODELS_FAULT = ("provider_error", "crashed", "cancelled")


@dataclass(eq=False)
class Case:
    run: Run
    is_failed: bool
    spec: Spec
    batch: Batch
    finding: Judgement | None = None  # what the given checks found in the original
    _edited: dict[str, PreparedReplay] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.unchanged = self.batch.prepare(self.run, self.spec)

    def with_edit(self, edit: Edits) -> PreparedReplay:
        if not edit:
            return self.unchanged
        if (key := repr(edit)) not in self._edited:
            self._edited[key] = self.prepare(self.part_that_applies(edit))
        return self._edited[key]

    def prepare(self, edit: Edits) -> PreparedReplay:
        start = replace(self.spec.extent, from_step=self.unchanged.requests.from_step)
        return self.batch.prepare(self.run, replace(self.spec, edits=self.spec.edits | edit, extent=start))

    def control_for(self, edit: Edits) -> PreparedReplay:
        batch, edited = self.batch, self.with_edit(edit)
        return PreparedReplay(
            self.run,
            self.spec,
            batch.store,
            batch.connections,
            borrowed=batch.borrowed,
            focused=True,
            control_for=edited,
        )

    def part_that_applies(self, edit: Edits) -> Edits:
        """A run that lacks a tool, a parameter or a text to replace, would be left as it is in production too."""
        if edit.tools is not None:
            return edit
        tools = self.tools

        def has(target: str) -> bool:
            return schema_at(target, tools) is not None

        return replace(
            edit,
            describe={target: text for target, text in edit.describe.items() if has(target)},
            schema={target: patch for target, patch in edit.schema.items() if has(target)},
            drop_tool=tuple(filter(has, edit.drop_tool)),
            system_replace={old: new for old, new in edit.system_replace.items() if old in self.prompt},
        )

    @cached_property
    def tools(self) -> dict[str, ToolSpec]:
        return {tool.name: tool for tool in self.unchanged.requests.offered}

    @cached_property
    def prompt(self) -> str:
        requests = self.unchanged.requests
        return requests.target.system_prompt(requests.request(requests.start))

    @cached_property
    def wanted(self) -> Expectations:
        """As far as it is known. A check function says so only where it finds a fault."""
        found = self.finding.expectations if self.finding else None
        return self.unchanged.standard.expectations or found or self.run.checks

    @property
    def tools_involved(self) -> set[str]:
        called = (call.name for step in self.unchanged.standard.cover.covered for call in step.calls)
        named = (pattern.tool for pattern in (*self.wanted.expect_calls, *self.wanted.forbid_calls))
        return {*called, *named}


def as_failure(run: Run, batch: Batch) -> Case | None:
    """None if the run is no failure that an edit could mend. Raises if it is one, but cannot be tried."""
    spec = batch.spec
    if run.failure in _NOT_THE_MODELS_FAULT:
        return None
    if finding := _apply_free_checks(run, spec.checks):
        if finding.outcome == "failed":
            if finding.step and spec.checks.check and not run.marked_step:
                spec = _starting_at(finding.step, spec)
            return Case(run, True, spec, batch, finding)
        if finding.outcome == "passed" and ended_cleanly(run) and not spec.checks.judge:
            return _as_retry(run, batch) if run.status == "failed" else None
    if run.status != "failed":
        is_labelled = any(label.given_by != "import" or label.expectations for label in run.labels)
        return None if spec.checks or is_labelled else _as_retry(run, batch)
    if not spec.checks and not run.checks and ended_cleanly(run):
        _require_its_check(run)
    case = Case(run, True, spec, batch)
    if spec.checks or not case.unchanged.standard.original_passes:
        return case
    if retry := _as_retry(run, batch):
        return retry
    raise RunbackError(
        f"Run {run.run_id} already meets its stored check, so that check does not say what went wrong. "
        "Pass a check that it fails, or store one with `runback mark`."
    )


def _as_retry(run: Run, batch: Batch) -> Case | None:
    retry = implied.right_first_time(run)
    if retry is None:
        return None
    spec = held_to(retry, batch.spec)
    if not retry.expectations.forbid_calls:  # nothing else tells the first try from the retry
        spec = replace(spec, extent=replace(spec.extent, until=spec.extent.until or "step"))
    return Case(run, True, spec, batch)


def _require_its_check(run: Run) -> None:
    """A label names the function or the judge that gave it, but nothing stored is ever run."""
    for label in run.labels:
        if label.passed is False and label.given_by in ("check", "model"):
            flag = "--check" if label.given_by == "check" else "--judge"
            raise RunbackError(
                f"Run {run.run_id} failed the scan {label.name}, which stored no expected call. "
                f"Pass the same {flag} to `fix`, so that it can judge the trials too."
            )


def as_passing(run: Run, batch: Batch, tools: set[str]) -> Case | None:
    """None if the run does not pass. With no check that fits it, it must repeat a turn, if it can one with `tools`.

    A call or a text that the failures lack may be wrong for another question, and a call that they must not make may
    be right there. A check function or a judge holds for every run.
    """
    spec, given = batch.spec, batch.spec.checks
    if run.status == "failed" or not ended_cleanly(run):
        return None
    general = replace(given, expect_call=(), forbid_call=(), expect_text=())
    of_general, of_all = _apply_free_checks(run, general), _apply_free_checks(run, given)
    if of_general and of_general.outcome != "passed":
        return None
    passes_given = of_all is not None and of_all.outcome == "passed"
    if run.status != "ok" and not passes_given:
        return None

    if passes_given and (given.expect_call or given.expect_text):
        return Case(run, False, spec, batch)
    if general:
        return Case(run, False, replace(spec, checks=given if passes_given else general), batch)
    if run.checks and check_run(run, Checks()).outcome == "passed":
        return Case(run, False, replace(spec, checks=Checks(writes=given.writes)), batch)
    return Case(run, False, held_to_own_calls(run, spec, tools), batch)


def _apply_free_checks(run: Run, checks: Checks) -> Judgement | None:
    """Those that need neither a model nor a replay."""
    free = replace(checks, judge=None, expect_same_writes=False)
    return check_run(run, free) if free else None


def _starting_at(step: int, spec: Spec) -> Spec:
    return replace(spec, extent=replace(spec.extent, from_step=spec.extent.from_step or step))
