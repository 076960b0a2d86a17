"""`compare`: an edit against an unchanged control, both run afresh from the same prefix.

The original is never counted: it was chosen for failing, so counting it would flatter any edit.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple, Unpack, cast

from msgspec import structs

from ...runs.display.wording import plural
from ...runs.records import ExperimentPlan, PlannedArm, PlannedRun, Skip, new_run_id, now
from ...runs.run import Run
from ...store import Conditions, Selection
from ...store.store import Selector
from ...wire.errors import RunbackError
from ..engine.prepared import PreparedReplay
from ..rerun.program import Command, Program
from ..sending.connections import Connections
from ..sending.request_plan import prompt_warning
from ..spec import Edits, Spec
from ..trials import prepare_trials
from . import resuming, stats
from .batch import Batch, BatchKeywords, Estimate, prepare_each
from .diverging import Divergence, DivergenceWatch
from .fingerprints import Opaque
from .implying import check_given_names, with_own_calls
from .lineup import Job
from .reporting import Place, report
from .stats import Pair, Tally
from .stored import CONTROL, EDITED, ExperimentLog
from .tracking import Asked, Tracker, selection_as_json
from .verdicts import Comparison, TrialResult, check_gate, tally, untried

_FIRST_ERRORS_BEFORE_STOPPING = 4
_LATER_ERRORS_BEFORE_STOPPING = 10
_DIVERGED_BEFORE_STOPPING = 6
_TRIALS_AN_ARM = 20
_TRIALS_A_RUN = 5

ONLY_FAILED = "These runs all failed, so they can only improve. This does not show what the edit does to passing runs."
_SAME_ARMS = "Both sides are the same, since no edit was given, so this shows only how much reruns vary."
_SAME_PROGRAM = f"{_SAME_ARMS} To test a change to the code, run the old code with --control-command."

_Programs = tuple[Program, Program]  # the control's, and the edited arm's


class CompareKeywords(BatchKeywords, Conditions, total=False):
    """Those of `test` and `bisect`, and the selection's conditions."""


class _Case(NamedTuple):
    """One run, with its two arms."""

    control: PreparedReplay
    edited: PreparedReplay

    @property
    def run(self) -> Run:
        return self.edited.run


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
    cases, skipped = _prepare(runs, batch, for_control, control_model, expect_own_calls, control_program)
    count = _count_trials(trials, cases)
    if require:
        check_gate(require, margin)
        _refuse_a_hopeless_gate(require, cases, skipped)
    try:
        surroundings, opaque_code = resuming.surroundings(*cases[0]), None
    except Opaque as opaque:
        surroundings, opaque_code = new_run_id(now()), str(opaque)  # equal to no other
    programs = (control_program, program) if control_program and program else None
    plan = _plan(cases, count, surroundings, skipped, _for_all(runs, batch.spec, control_model), programs)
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
    warnings = [expected.warning, _margin_warning(cases, count, margin), _SAME_PROGRAM in plan.notes and _SAME_PROGRAM]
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
        _play(batch, log, jobs, margin, watch)
    control, edited = plan.arms
    with_causes = structs.replace(plan, skipped=dict(skipped))
    result = report(log.id, with_causes, (control, edited), log.results, batch.runner.stopped)
    later = _adaptations(cases)  # a request is adapted when a trial first reaches it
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
    cases, skipped = _prepare(runs, batch, batch.connections, control_model, expect_own_calls)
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


def _prepare(
    runs: list[Run],
    batch: Batch,
    for_control: Connections,
    control_model: str | None,
    expect_own_calls: bool = False,
    control_program: Program | None = None,
) -> tuple[list[_Case], dict[str, Skip]]:
    """The runs that can be compared, and why each other cannot."""
    spec = _for_all(runs, batch.spec, control_model)
    if expect_own_calls and spec.checks:
        raise RunbackError("--expect-own-calls is for runs that have no check, so pass either it or a check.")

    def prepare(run: Run) -> _Case:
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
        return _Case(control, edited)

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


def _for_all(runs: list[Run], spec: Spec, control_model: str | None) -> Spec:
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


def _count_trials(given: int | None, cases: list[_Case]) -> int:
    if given is not None and given < 1:
        raise RunbackError("--trials must be at least 1.")
    return given or max(_TRIALS_A_RUN, math.ceil(_TRIALS_AN_ARM / len(cases)))


def _refuse_a_hopeless_gate(require: str, cases: list[_Case], skipped: dict[str, Skip]) -> None:
    if unchecked := [case.run.run_id for case in cases if not case.edited.standard.has_checks]:
        raise RunbackError(
            f"--require needs a check, and there is none for {plural(len(unchecked), 'run')}, such as {unchecked[0]}. "
            "Without one, any trial that ends cleanly passes, whatever it did.\n"
            "For passing runs, add --expect-own-calls. Or pass a check, such as --expect-same-writes or "
            "--expect-call TOOL, or store one with `runback mark`."
        )
    if require == "no-worse" and (missing := untried(skipped)):
        raise RunbackError(
            f"--require no-worse must cover every selected run, and {len(missing):,} cannot be tried. "
            f"Narrow the selection, or remove the cause. For {missing[0]}: {skipped[missing[0]].detail}"
        )


def least_margin(runs: Sequence[Run], trials: int) -> float | None:
    """In points: what a no-worse gate needs on these runs where every trial passes. None if they are too few."""
    lowest = stats.lowest_effect([Pair(Tally(trials), Tally(trials), run.unit) for run in runs])
    return None if lowest is None else -100 * lowest


def _margin_warning(cases: list[_Case], trials: int, margin: float | None) -> str | None:
    """No refusal, since an edit that helps can meet a narrower margin."""
    if margin is None:
        return None
    least = least_margin([case.run for case in cases], trials)
    if least is None:
        return (
            f"--require no-worse cannot be met: it needs runs from at least {stats.FEWEST_CONVERSATIONS} conversations."
        )
    if least <= margin:
        return None
    return (
        f"An edit that changes nothing will not meet --margin {margin:g} on so few conversations. "
        f"Select more of them, or pass --margin {math.ceil(least)} or higher."
    )


def _what_the_run_lacks(edited: PreparedReplay, control_model: str | None) -> Edits:
    """An imported run may have no model or tools of its own, and then the control needs the given ones too."""
    given, requests = edited.spec.edits, edited.requests
    model = control_model or (None if requests.first.requested_model else given.model)
    lacking = Edits(model=model, tools=None if any(map(requests.source.tools, requests.tool_requests)) else given.tools)
    return replace(lacking, agent=given.agent) if lacking else lacking


def _jobs(cases: list[_Case], trials: int) -> Iterator[Job[Place]]:
    """Round by round, with the arms taking turns to go first, so that a drift or an early stop falls on both."""
    for number in range(trials):
        for index, case in enumerate(cases):
            control = Job(Place(case.run.run_id, CONTROL, number), case.control)
            edited = Job(Place(case.run.run_id, EDITED, number), case.edited)
            yield from (control, edited) if (number + index) % 2 else (edited, control)


def _play(
    batch: Batch, log: ExperimentLog, jobs: list[Job[Place]], margin: float | None, watch: DivergenceWatch
) -> None:
    runner = batch.runner
    prepared = {job.key: job.prepared for job in jobs}
    recent: dict[str, list[tuple[Place, TrialResult]]] = {CONTROL: [], EDITED: []}
    runs_to_try = {arm: len({place.run_id for place in prepared if place.arm == arm}) for arm in recent}
    settled: dict[tuple[str, str], list[TrialResult]] = {
        (run.run_id, arm): [] for run in log.plan.runs for arm in recent
    }
    for place, result in log.results.items():
        if not log.is_due(place):
            settled[place.run_id, place.arm].append(result)
    for place, played in runner.play(jobs):
        result = log.add(place, played)
        recent[place.arm].append((place, result))
        settled[place.run_id, place.arm].append(result)
        watch.see(prepared[place], played)
        if runner.stopped or not result.cause:
            continue
        if errors := _keeps_failing(recent[place.arm], runs_to_try[place.arm]):
            runner.stop("errors", errors)
        elif _is_ruled_out(log.plan, settled, margin):
            runner.stop("ruled_out", "too many trials have an unknown outcome for a verdict to be possible")
        elif (foreseen := _if_divergence_goes_on(settled, log.plan.trials)) and _is_ruled_out(
            log.plan, foreseen, margin
        ):
            runner.stop("ruled_out", "so many trials leave the recording that the rest would give no verdict")


def _if_divergence_goes_on(
    settled: dict[tuple[str, str], list[TrialResult]], trials: int
) -> dict[tuple[str, str], list[TrialResult]] | None:
    """The results, were each arm of a run that has only diverged to go on so. None while that could well be chance."""
    stuck = {key: some for key, some in settled.items() if {trial.outcome for trial in some} == {"diverged"}}
    diverged = sum(map(len, stuck.values()))
    scattered = sum(trial.outcome == "diverged" for some in settled.values() for trial in some) - diverged
    has_repeated = any(len(some) > 1 for some in stuck.values())
    if diverged < max(_DIVERGED_BEFORE_STOPPING, 2 * scattered) or not has_repeated:
        return None
    return settled | {key: some[:1] * trials for key, some in stuck.items() if len(some) > 1}


def _keeps_failing(this_arm: list[tuple[Place, TrialResult]], runs: int) -> str | None:
    """The errors must span several runs. A run's trials can come together, and one bad run must not stop the rest."""
    errors = list(takewhile(lambda ended: ended[1].outcome == "error", reversed(this_arm)))
    needed = _FIRST_ERRORS_BEFORE_STOPPING if len(errors) == len(this_arm) else _LATER_ERRORS_BEFORE_STOPPING
    if len(errors) < needed or len({place.run_id for place, _ in errors}) < min(needed, runs):
        return None
    _, latest = errors[0]
    return f"{len(errors)} trials in a row ended in an error; see: runback show {latest.run_id}"


def _is_ruled_out(
    plan: ExperimentPlan, settled: dict[tuple[str, str], list[TrialResult]], margin: float | None
) -> bool:
    """Whether the unknowns, and not the known outcomes, leave the remaining trials nothing to show."""
    trials = plan.trials

    def at_best(run: PlannedRun, winner: str, loser: str) -> Pair:
        """With `winner` as the edited arm, had all its remaining trials passed and all the other's failed."""
        ours, theirs = settled[run.run_id, winner], settled[run.run_id, loser]
        won, lost = tally(ours, len(ours)), tally(theirs, len(theirs))
        return Pair(
            Tally(lost.passed, lost.failed + trials - len(theirs), lost.unknown),
            Tally(won.passed + trials - len(ours), won.failed, won.unknown),
            run.group,
        )

    for_edit = [at_best(run, EDITED, CONTROL) for run in plan.runs]
    for_control = [at_best(run, CONTROL, EDITED) for run in plan.runs]

    def could_win(with_unknowns: bool) -> bool:
        tables = ([(trials, *pair.passes(with_unknowns)) for pair in pairs] for pairs in (for_control, for_edit))
        return any(stats.p_value(table) <= stats.LEVEL for table in tables)

    gate_is_open = margin is not None and 100 * sum(pair.gain(False) for pair in for_edit) / len(for_edit) >= -margin
    return not gate_is_open and not could_win(False) and could_win(True)


def _plan(
    cases: list[_Case], trials: int, surroundings: str, skipped: dict[str, Skip], spec: Spec, programs: _Programs | None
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
        notes=[*_how_the_arms_differ(cases, programs), *_caveats(cases, spec, programs)],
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


def _how_the_arms_differ(cases: list[_Case], programs: _Programs | None) -> Iterator[str]:
    control, edited = cases[0]
    if programs and _differ(programs):
        yield edited.mask.text(f"The control ran `{programs[0]}`, and the edited side `{programs[1]}`.")
    elif programs:
        yield edited.mask.text(f"Each trial ran `{programs[1]}`.")
    if control.connections is not edited.connections:
        yield "The two sides go to different servers, so any difference between those counts as the edit's."
    elif not _differ(programs) and all(case.control.spec.edits == case.edited.spec.edits for case in cases):
        yield _SAME_PROGRAM if programs else _SAME_ARMS


def _differ(programs: _Programs | None) -> bool:
    return programs is not None and programs[0] != programs[1]


def _caveats(cases: list[_Case], spec: Spec, programs: _Programs | None) -> Iterator[str]:
    if _differ(programs) and (late := sum(case.edited.requests.start > 0 for case in cases)):
        yield (
            f"In {plural(late, 'run')} the first steps come from the recording, so what the change does to those "
            "is not tested. --from-step 1 tests it."
        )
    failed = [case for case in cases if case.run.status == "failed"]
    if not spec.checks and (implied := sum(bool(case.edited.spec.checks) for case in cases)):
        yield f"For {plural(implied, 'run')}, a pass means making the original's calls again. Answers are not checked."
    if passing := [case.run.run_id for case in failed if case.edited.standard.original_passes]:
        yield f"The original already passes its check in {plural(len(passing), 'failed run')}, such as {passing[0]}."
    guesses = {"--fixture": spec.sources.fixtures, "--borrow": spec.sources.borrow, "--user": spec.sources.user}
    if guessed := [flag for flag, used in guesses.items() if used]:
        yield f"Trials may rest on guesses: {' and '.join(guessed)} supplied what the recording lacks."
    if spec.checks.judge:
        yield "Outcomes are a model's opinion, from --judge."
    if warning := prompt_warning([case.edited.requests for case in cases]):
        yield warning
    yield from _adaptations(cases)
    if len(failed) == len(cases) and (spec.edits or _differ(programs)):
        yield ONLY_FAILED


def _adaptations(cases: list[_Case]) -> list[str]:
    """Each changed parameter or header, and one change of each other kind. The control's count too."""
    control: dict[str, str] = {}
    edited: dict[str, str] = {}
    for case in cases:
        for details, prepared in zip((control, edited), case, strict=True):
            for change in prepared.requests.changes:
                is_a_setting = change.kind.endswith(("_parameter", "_header"))
                details.setdefault(change.detail if is_a_setting else change.kind, change.detail)
    said = [f"Changed: {detail}." for detail in edited.values()]
    return said + [f"Changed in the control: {detail}." for key, detail in control.items() if key not in edited]
