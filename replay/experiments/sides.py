"""Setting each selected run up twice: with the edit, and without it as a control."""

from dataclasses import replace
from typing import NamedTuple

from ...runs.records import Skip
from ...runs.run import Run
from ...wire.errors import RunbackError
from ..engine.prepared import PreparedReplay
from ..rerun.program import Program
from ..sending.connections import Connections
from ..spec import Edits, Spec
from ..trials import prepare_trials
from .batch import Batch, prepare_each
from .implying import check_given_names, with_own_calls

Programs = tuple[Program, Program]  # the control's, and the edited arm's


class Case(NamedTuple):
    """One run, with its two arms."""

    control: PreparedReplay
    edited: PreparedReplay

    @property
    def run(self) -> Run:
        return self.edited.run


def prepare_cases(
    runs: list[Run],
    batch: Batch,
    for_control: Connections,
    control_model: str | None,
    expect_own_calls: bool = False,
    control_program: Program | None = None,
) -> tuple[list[Case], dict[str, Skip]]:
    """The runs that can be compared, and why each other cannot."""
    spec = spec_for_all(runs, batch.spec, control_model)
    if expect_own_calls and spec.checks:
        raise RunbackError("--expect-own-calls is for runs that have no check, so pass either it or a check.")

    def prepare(run: Run) -> Case:
        edited = batch.prepare(run, with_own_calls(run, spec) if expect_own_calls else spec)
        unchanged = replace(edited.spec, edits=_what_the_run_lacks(edited, control_model))
        control = prepare_trials(
            control_program,
            run,
            unchanged,
            batch.store,
            for_control,
            borrowed=batch.borrowed,
            focused=True,
            control_for=edited,
        )
        return Case(control, edited)

    by_id = {run.run_id: run for run in runs}
    ready, errors = prepare_each(by_id, prepare)
    cases = list(ready.values())
    check_given_names([case.edited for case in cases], spec.checks)
    skipped = {}
    for run_id, error in errors.items():
        detail = cases[0].edited.mask.text(error)
        if _is_left_out(by_id[run_id], spec.extent.from_step):
            skipped[run_id] = Skip("left_out", f"{detail} The verdict is not about such runs.")
        else:
            skipped[run_id] = Skip("unusable", detail)
    return cases, skipped


def spec_for_all(runs: list[Run], spec: Spec, control_model: str | None) -> Spec:
    edits, checks = replace(spec.edits, model=spec.edits.model or control_model), spec.checks
    if checks.expect_same_writes:  # a run that made no write may not know which tools do
        writes = {*checks.writes, *(name for run in runs for name in run.writes)}
        checks = replace(checks, writes=tuple(sorted(writes)))
    return replace(spec, edits=edits, checks=checks)


def _is_left_out(run: Run, from_step: int | str | None) -> bool:
    """Whether `--from-step first:TOOL` asks about other runs than this one."""
    if not isinstance(from_step, str) or not from_step.startswith("first:") or not run.steps:
        return False
    return all(made.call.name != from_step.removeprefix("first:") for step in run.branch() for made in step.calls)


def _what_the_run_lacks(edited: PreparedReplay, control_model: str | None) -> Edits:
    """An imported run may have no model or tools of its own, and then the control needs the given ones too."""
    given, requests = edited.spec.edits, edited.requests
    model = control_model or (None if requests.first.requested_model else given.model)
    lacking = Edits(model=model, tools=None if any(map(requests.source.tools, requests.tool_requests)) else given.tools)
    return replace(lacking, agent=given.agent) if lacking else lacking
