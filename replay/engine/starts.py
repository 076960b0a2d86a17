"""Choosing the step from which the model is live."""

from collections.abc import Collection

from ...runs.matching import matches, may_match, unmet
from ...runs.records import Expectations
from ...runs.run import Run
from ...wire.errors import RunbackError, unknown
from ..checks.due import calls_of, is_said


def first_step(run: Run, given: int | str | None, wanted: Expectations, writes: Collection[str], focused: bool) -> int:
    branch = run.branch()
    if given is None:
        return _where_it_went_wrong(run, wanted, writes) if focused else branch[0].number
    if isinstance(given, int) or given.isdecimal():
        goes_on = run.trailing and int(given) == run.steps[-1].number + 1
        return int(given) if goes_on else run.step(int(given)).number
    if given == "last":
        return branch[-1].number
    if given == "marked":
        if run.marked_step is None:
            raise RunbackError(f"Run {run.run_id} has no marked step. Set one with: runback mark {run.run_id} --step N")
        return run.marked_step
    if given.startswith("first:"):
        called = {made.call.name: made.step for step in reversed(branch) for made in step.calls}
        if (tool := given.removeprefix("first:")) not in called:
            offered = {spec.name for spec in branch[0].dialect.tools(branch[0].whole_request(strict=False))}
            if offered and tool not in offered:
                raise unknown("tool", tool, offered)
            raise RunbackError(f"Run {run.run_id} never calls {tool}, so --from-step {given} names no step.")
        return called[tool]
    raise RunbackError(f"--from-step is a number, last, marked or first:TOOL, not {given!r}.")


def _where_it_went_wrong(run: Run, wanted: Expectations, writes: Collection[str]) -> int:
    """The marked step, else the start of the user turn with the call to be judged or a judge's quote, or the last."""
    if run.marked_step:
        return run.marked_step
    branch = run.branch()
    calls = [made for step in branch for made in step.calls]
    judged = {*writes, *(pattern.tool for pattern in wanted.expect_calls)}
    telling = [
        made for made in calls if made.call.name in judged or any(may_match(p, made.call) for p in wanted.forbid_calls)
    ]
    # Of the calls to an expected tool, one that was already right is not where the run went wrong.
    wrong = [made for made in telling if not any(matches(pattern, made.call) for pattern in wanted.expect_calls)]
    if wrong:
        step = run.step(wrong[0].step)
    elif telling and not (wanted is run.checks and _lacks_something(run)):
        step = run.step(telling[0].step)
    elif quoted := [label.step for label in run.labels if label.passed is False and label.step]:
        step = run.step(quoted[0])
    else:
        step = branch[-1]
    while step.follows and not step.follows.hands_back:
        step = step.follows
    return step.number


def _lacks_something(run: Run) -> bool:
    """Whether a stored check asks for a call or a text that the run does not have in any step."""
    branch = run.branch()
    if unmet(run.checks.expect_calls, calls_of(branch), may_match):
        return True
    return not all(is_said(text, branch) for text in run.checks.expect_texts)
