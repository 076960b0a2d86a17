"""Checks that nobody typed: those that a passing run implies, and those that a case brings from its proof."""

from collections.abc import Collection, Iterable
from copy import copy
from dataclasses import replace

from ...runs.records import Expectations
from ...runs.run import Run
from ..checks.implied import Implied, own_calls
from ..engine.prepared import PreparedReplay, require_replayable
from ..engine.starts import first_step
from ..spec import Checks, Spec
from .batch import check_names


def with_own_calls(run: Run, spec: Spec) -> Spec:
    """Holds a passing run that has no check to one turn's calls, if it can a turn with a tool that the edit names."""
    if spec.checks or run.checks or run.status != "ok":
        return spec
    targets = (*spec.edits.describe, *spec.edits.schema, *spec.edits.drop_tool)
    tools = {
        call.name for call in run.tool_calls if any(f"{target}.".startswith(f"{call.name}.") for target in targets)
    }
    return held_to_own_calls(run, spec, tools)


def held_to_own_calls(run: Run, spec: Spec, tools: Collection[str]) -> Spec:
    require_replayable(run)
    given = spec.extent.from_step
    start = None if given in (None, "marked") else first_step(run, given, Expectations(), (), focused=True)
    return held_to(own_calls(run, tools, start), spec)


def held_to(implied: Implied, spec: Spec) -> Spec:
    """With these checks in place of its own, and from their step."""
    step, wanted = implied
    checks = Checks(tuple(wanted.expect_calls), tuple(wanted.forbid_calls), writes=spec.checks.writes)
    return replace(spec, checks=checks, extent=replace(spec.extent, from_step=step))


def check_given_names(replays: Iterable[PreparedReplay], given: Checks) -> None:
    """Looks for typing mistakes in what was given alone. A call that a run did make needs no such look."""
    as_given = []
    for prepared in map(copy, replays):
        prepared.spec = replace(prepared.spec, checks=given)
        as_given.append(prepared)
    check_names(as_given)
