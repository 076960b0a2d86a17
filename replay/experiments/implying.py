"""Checks that nobody typed: those that a passing run implies, and those that a case brings from its proof."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace

from ...runs.records import Expectations
from ...runs.run import Run
from ..checks.implied import own_calls
from ..engine.prepared import PreparedReplay, require_replayable
from ..engine.starts import first_step
from ..spec import Checks, Spec
from .batch import check_names


def with_own_calls(run: Run, spec: Spec) -> Spec:
    """Holds a passing run that has no check to one turn's calls, if it can a turn with a tool that the edit names."""
    if spec.checks or run.checks or run.status != "ok":
        return spec
    require_replayable(run)
    given, edits = spec.extent.from_step, spec.edits
    start = None if given is None else first_step(run, given, Expectations(), (), focused=True)
    tools = {target.partition(".")[0] for target in (*edits.describe, *edits.schema, *edits.drop_tool)}
    step, wanted = own_calls(run, tools, start)
    checks = replace(spec.checks, expect_call=tuple(wanted.expect_calls), forbid_call=tuple(wanted.forbid_calls))
    return replace(spec, checks=checks, extent=replace(spec.extent, from_step=step))


def check_given_names(replays: Iterable[PreparedReplay], given: Checks) -> None:
    """Looks for typing mistakes in what was given alone. A call that a run did make needs no such look."""
    as_given = []
    for prepared in map(copy, replays):
        prepared.spec = replace(prepared.spec, checks=given)
        as_given.append(prepared)
    check_names(as_given)
