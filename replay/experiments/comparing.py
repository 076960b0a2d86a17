"""`compare`: an edit against an unchanged control, both run afresh from the same prefix.

The original is never counted: it was chosen for failing, so counting it would flatter any edit.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Unpack, cast

from msgspec import structs

from ...runs.display.wording import plural
from ...runs.records import ExperimentPlan, PlannedArm, PlannedRun, Skip, new_run_id, now
from ...runs.run import Run
from ...store import Conditions, Selection
from ...store.store import Selector
from ...wire.errors import RunbackError
from ..rerun.program import Command, Program
from ..sending.connections import Connections
from ..spec import Spec
from . import resuming
from .batch import Batch, BatchKeywords, Estimate
from .caveats import SAME_PROGRAM, adaptations, caveats_on, how_the_arms_differ
from .diverging import Divergence, DivergenceWatch
from .fingerprints import Opaque
from .gates import margin_warning, refuse_a_hopeless_gate
from .lineup import Job
from .reporting import Place, report
from .sides import Case, Programs, prepare_cases, spec_for_all
from .stopping import play_until_settled
from .stored import CONTROL, EDITED, ExperimentLog
from .tracking import Asked, Tracker, selection_as_json
from .verdicts import Comparison, check_gate

_TRIALS_AN_ARM = 20
_TRIALS_A_RUN = 5


class CompareKeywords(BatchKeywords, Conditions, total=False):
    """Those of `test` and `bisect`, and the selection's conditions."""


def compare(
    selection: Selector | Sequence[Run] = None,
    *,
    trials: int | None = None,
    fresh: bool = False,
    require: str | None = None,
    margin: float | None = None,
    control_model: str | None = None,
    control_base_url: str | None = None,
    control_key_env: str | None = None,
    expect_own_calls: bool = False,
    on_divergence: Callable[[Divergence], object] | None = None,
    command: Command | None = None,
    control_command: Command | None = None,
    proxy: bool = False,
    timeout: float | None = None,
    tracker: Tracker | None = None,
    **keywords: Unpack[CompareKeywords],
) -> Comparison:
    """Finds out whether an edit helps, by replaying each selected run with it and, as a control, without it.

    Args:
        trials: The replays of each run with the edit, and as many without. By default 5, or more for few runs.
        fresh: Start anew. Otherwise an equal call continues from the stored trials.
        require: `better` or `no-worse`. If these runs cannot meet it, that is raised before any model call. Ask the
            result's `meets` whether it was met.
        margin: With `no-worse`, the drop in pass rate, in points, that you can accept. Unknown trials then stop the
            comparison only once they rule that out.
        control_model: Runs both sides on another model than the recorded one.
        control_base_url: The control's server, if it is not the edit's. `control_key_env` names its key's variable.
        expect_own_calls: A passing run that has no check must make its recorded calls again.
        on_divergence: Called once for each run whose trials keep leaving the recording, as soon as that shows.
        command: Makes each trial a run of your own program, as in `replay`, with its `proxy` and `timeout`. Both sides
            are live from the same step, and no stored trial is used again.
        control_command: The control's program. By default it is `command` without the edits.
        tracker: Lets another thread learn the comparison's id, and cancel it.
    """
    if control_command is not None and command is None:
        raise RunbackError("--control-command runs the old code. Give the new code's command too, last, after --.")
    program = Program.of(command, proxy, timeout)
    control_program = program if control_command is None else Program.of(control_command, proxy, timeout)
    batch = Batch(keywords, besides=Conditions.__annotations__, program=program)
    if control_key_env and not control_base_url:
        raise RunbackError("--control-key-env names the key for --control-base-url, so pass that too.")
    for_control = batch.connections
    if control_base_url:
        for_control = Connections(None, control_base_url, batch.runner.throttle, key_env=control_key_env)
    selected = as_selected(selection, keywords)
    runs = _choose(batch, selected)
    cases, skipped = prepare_cases(runs, batch, for_control, control_model, expect_own_calls, control_program)
    count = _count_trials(trials, cases)
    if require:
        check_gate(require, margin)
        refuse_a_hopeless_gate(require, cases, skipped)
    try:
        surroundings, opaque_code = resuming.surroundings(*cases[0]), None
    except Opaque as opaque:
        surroundings, opaque_code = new_run_id(now()), str(opaque)  # equal to no other
    programs = (control_program, program) if control_program and program else None
    plan = _plan(cases, count, surroundings, skipped, spec_for_all(runs, batch.spec, control_model), programs)
    if tracker and tracker.id:
        log = ExperimentLog.go_on(batch.store, tracker.id, plan)
    else:
        log = ExperimentLog(plan) if fresh else ExperimentLog.resume(batch.store, plan)
    jobs = [log.job(job.key, job.prepared) for job in _jobs(cases, count) if log.is_due(job.key)]
    if jobs or any(result.saved_usd for result in log.results.values()):
        for_caching = batch.forecast(job.prepared for job in _jobs(cases, count)).changes
        plan = structs.replace(plan, notes=[*(f"Changed: {detail}." for detail in for_caching), *plan.notes])
        log.revise(plan)
    stored = len(plan.arms) * count * len(cases) - len(jobs)
    expected = batch.estimate(jobs)
    warnings = [expected.warning, margin_warning(cases, count, margin), SAME_PROGRAM in plan.notes and SAME_PROGRAM]
    warning = "\n".join(filter(None, warnings)) or None
    expected = expected._replace(stored=stored, opaque_code=opaque_code, warning=warning)
    batch.start(jobs, expected)

    asked = {
        "selection": selection_as_json(selected),
        "spec": batch.spec.to_json(),
        "trials": count,
        "margin": margin,
        "control_model": control_model,
        "expect_own_calls": expect_own_calls,
        **batch.pace,
    }
    run_ids, is_repeatable = [run.run_id for run in runs], not (program or control_base_url)
    watch = DivergenceWatch(batch.store, on_divergence)
    with batch.tracked(
        tracker or Tracker(is_watched=False), log, Asked("compare", run_ids, asked, is_repeatable), expected
    ):
        play_until_settled(batch, log, jobs, margin, watch)
    control, edited = plan.arms
    with_causes = structs.replace(plan, skipped=dict(skipped))
    result = report(log.id, with_causes, (control, edited), log.results, batch.runner.stopped)
    later = adaptations(cases)  # a request is adapted when a trial first reaches it
    unknowns = [watch.with_remedy(unknown) for unknown in result.unknowns]
    return replace(result, notes=list(dict.fromkeys([*result.notes, *later])), unknowns=unknowns)


def estimate(
    selection: Selector | Sequence[Run] = None,
    *,
    trials: int | None = None,
    control_model: str | None = None,
    expect_own_calls: bool = False,
    **keywords: Unpack[CompareKeywords],
) -> Estimate:
    """What a fresh `compare` would cost, with each arm at its own model's price. It needs no key and sends nothing."""
    batch = Batch(keywords, besides=Conditions.__annotations__)
    runs = _choose(batch, as_selected(selection, keywords))
    cases, skipped = prepare_cases(runs, batch, batch.connections, control_model, expect_own_calls)
    expected = batch.estimate(list(_jobs(cases, _count_trials(trials, cases))))
    if skipped:
        left_out = f"{plural(len(skipped), 'run')} cannot be tried. {next(iter(skipped.values())).detail}"
        return expected._replace(warning="\n".join(filter(None, [expected.warning, left_out])))
    return expected


def as_selected(selection: Selector | Sequence[Run], keywords: CompareKeywords) -> Selection | Sequence[Run]:
    """The runs themselves if they were given, and else the selection with the keywords' conditions."""
    listed: Any = [selection] if isinstance(selection, Run) else selection
    if isinstance(listed, list | tuple) and listed and isinstance(listed[0], Run):
        return listed
    conditions = {name: value for name, value in keywords.items() if name in Conditions.__annotations__}
    return Selection.of(listed, **cast(Conditions, conditions))


def _choose(batch: Batch, selected: Selection | Sequence[Run]) -> list[Run]:
    listed = batch.store.load_all(selected) if isinstance(selected, Selection) else selected
    runs = list({run.run_id: run for run in listed}.values())
    if not runs:
        raise RunbackError("No run is selected. To see which runs the store has: runback runs")
    return runs


def _count_trials(given: int | None, cases: list[Case]) -> int:
    if given is not None and given < 1:
        raise RunbackError("--trials must be at least 1.")
    return given or max(_TRIALS_A_RUN, math.ceil(_TRIALS_AN_ARM / len(cases)))


def _jobs(cases: list[Case], trials: int) -> Iterator[Job[Place]]:
    """Round by round, with the arms taking turns to go first, so that a drift or an early stop falls on both."""
    for number in range(trials):
        for index, case in enumerate(cases):
            control = Job(Place(case.run.run_id, CONTROL, number), case.control)
            edited = Job(Place(case.run.run_id, EDITED, number), case.edited)
            yield from (control, edited) if (number + index) % 2 else (edited, control)


def _plan(
    cases: list[Case], trials: int, surroundings: str, skipped: dict[str, Skip], spec: Spec, programs: Programs | None
) -> ExperimentPlan:
    """`spec` is what was given. A run's own calls must not be stored where `forget` would not reach them."""
    groups: dict[Hashable, int] = {}
    runs = [
        PlannedRun(
            case.run.run_id,
            resuming.key(case.control, case.edited, trials, surroundings),
            case.edited.requests.from_step,
            groups.setdefault(case.run.unit, len(groups)),
        )
        for case in cases
    ]
    control, edited = cases[0]
    mask = edited.mask.data
    return ExperimentPlan(
        trials=trials,
        runs=runs,
        skipped={run_id: _without_cause(skip) for run_id, skip in skipped.items()},
        notes=[*how_the_arms_differ(cases, programs), *caveats_on(cases, spec, programs)],
        arms=[
            PlannedArm(CONTROL, mask(control.spec.edits.to_json())),
            PlannedArm(EDITED, mask(edited.spec.edits.to_json())),
        ],
        spec=mask(spec.to_json()),
    )


def _without_cause(skip: Skip) -> Skip:
    """The cause may quote the run, and a plan is stored with other runs' trials, out of reach of `forget`."""
    if skip.reason == "left_out":
        return Skip(skip.reason, "It never calls the tool that --from-step names. The verdict is not about such runs.")
    return Skip(skip.reason, "It could not be tried. Repeat the comparison to see why.")
