"""`compare`: an edit against an unchanged control, both run afresh from the same prefix.

The original is never counted: it was chosen for failing, so counting it would flatter any edit.
"""

import math
import threading
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ...runs.display.wording import plural
from ...runs.records import Plan, PlannedRun, new_run_id, now
from ...runs.run import Run
from ...store import Store
from ...store.store import Selector, StoreLike
from ...tracer.masking.redactor import Redactor
from ...wire.errors import RunbackError
from ..engine.prepared import Options, Setup
from ..engine.trial import Trial
from ..sending.connections import Connections
from ..sending.pacing import DEFAULT_CONCURRENCY, DEFAULT_MAX_COST, Job, Pool, Throttle
from ..sources.results import Lenders
from ..spec.edits import Edits
from . import batch, resuming, stats
from . import stored as experiments
from .batch import Estimate, Watcher
from .fingerprints import Opaque
from .stats import Pair, Tally
from .verdicts import LEFT_OUT, Comparison, Outcome, check_gate, tally, untried

_FIRST_ERRORS_BEFORE_STOPPING = 4
_LATER_ERRORS_BEFORE_STOPPING = 10
_TRIALS_AN_ARM = 20
_TRIALS_A_RUN = 5


@dataclass
class _Case:
    """One run, with its two arms."""

    setups: tuple[Setup, Setup]
    outcomes: tuple[dict[int, Outcome], dict[int, Outcome]] = field(default_factory=lambda: ({}, {}))

    @property
    def run(self) -> Run:
        return self.setups[0].run

    @property
    def conversation(self) -> Hashable:
        """Trials of one benchmark task are no more independent than turns of one conversation."""
        run = self.run
        task = (run.name, run.tags["task"]) if "task" in run.tags else None
        return run.conversation_id or task or run.replay_of or run.parent_id or run.run_id

    @property
    def edits(self) -> list[str]:
        return experiments.difference(*(setup.options.edits.summary() for setup in self.setups))

    def at_best(self, winner: int, trials: int) -> Pair:
        """With `winner` as the edited arm, had all its remaining trials passed and all the other's failed."""
        ours, theirs = (self.outcomes[arm].values() for arm in (winner, 1 - winner))
        won, lost = (tally(list(arm), len(arm)) for arm in (ours, theirs))
        return Pair(
            Tally(lost.passed, lost.failed + trials - len(theirs), lost.unknown),
            Tally(won.passed + trials - len(ours), won.failed, won.unknown),
            self.conversation,
        )


def compare(
    selection: Selector | Sequence[Run] = None,
    *,
    trials: int | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    fresh: bool = False,
    require: str | None = None,
    margin: float | None = None,
    control_model: str | None = None,
    control_base_url: str | None = None,
    control_key_env: str | None = None,
    store: StoreLike = None,
    client: Any = None,
    base_url: str | None = None,
    key_env: str | None = None,
    watcher: Watcher = Watcher(),  # noqa: B008 (immutable)
    **options: Any,
) -> Comparison:
    """A verdict on an edit. `options` are the selection's conditions and `replay`'s keywords.

    Each trial is stored as it ends, and an equal call goes on from those, unless `fresh`. `control_model` runs both
    arms on another model than the recorded one. With `require`, a gate that these runs cannot meet is refused before
    any call. With the `margin` of a no-worse gate, unknown trials stop it only once they rule that gate out.
    """
    opened, throttle = Store(store), Throttle(concurrency)
    if control_key_env and not control_base_url:
        raise RunbackError("--control-key-env names the key for --control-base-url, so pass that too.")
    connections = for_control = Connections(client, base_url, throttle, key_env=key_env)
    if control_base_url:
        for_control = Connections(None, control_base_url, throttle, key_env=control_key_env)
    cases, skipped = _set_up(selection, opened, (for_control, connections), control_model, options)
    count = _count_trials(trials, cases)
    if require:
        check_gate(require, margin)
        _refuse_a_hopeless_gate(require, cases, skipped)
    by_id, example = {case.run.run_id: case for case in cases}, cases[0].setups[1]
    mask = Redactor(example.settings.redact_store).text
    try:
        surroundings, opaque_code = resuming.surroundings(*cases[0].setups, opened), None
    except Opaque as opaque:
        surroundings, opaque_code = new_run_id(now()), str(opaque)  # equal to no other
    plan = _plan(cases, count, surroundings, {run_id: mask(reason) for run_id, reason in skipped.items()})
    resumed = None if fresh else experiments.to_resume(opened, plan)
    id, outcomes = (resumed, experiments.stored_trials(opened, resumed)) if resumed else (new_run_id(now()), {})
    for (run_id, arm, number), outcome in outcomes.items():
        if outcome.outcome != "error":
            by_id[run_id].outcomes[arm][number] = outcome
    pool = Pool(throttle, example.options.bounds.max_cost)
    jobs = list(_jobs(id, plan, cases))
    for setup in (setup for case in cases for setup in case.setups) if jobs else ():
        setup.connect()
    stored = 2 * count * len(cases) - len(jobs)
    cost = batch.total(job.estimate_usd for job in jobs)
    watcher.on_start(Estimate(len(jobs), cost, pool.max_cost, stored, opaque_code=opaque_code))

    recent: tuple[list[Outcome], list[Outcome]] = ([], [])
    for case, arm, number, outcome in pool.run(jobs):
        case.outcomes[arm][number] = outcomes[case.run.run_id, arm, number] = outcome
        recent[arm].append(outcome)
        watcher.on_trial()
        if outcome.cause and not pool.stopped:
            pool.stopped = _keeps_failing(recent[arm]) or _is_ruled_out(cases, count, margin)
    result = experiments.report(id, plan, list(map(mask, cases[0].edits)), outcomes, pool.stopped)
    later = _adaptations(cases)  # a request is adapted when a trial first reaches it
    return replace(result, notes=list(dict.fromkeys([*result.notes, *later])))


def estimate(
    selection: Selector | Sequence[Run] = None,
    *,
    trials: int | None = None,
    control_model: str | None = None,
    store: StoreLike = None,
    client: Any = None,
    base_url: str | None = None,
    key_env: str | None = None,
    **options: Any,
) -> Estimate:
    """What a fresh `compare` would cost, with each arm at its own model's price. It needs no key and sends nothing."""
    connections = Connections(client, base_url, key_env=key_env)
    cases, _ = _set_up(selection, Store(store), (connections, connections), control_model, options)
    count = _count_trials(trials, cases)
    costs = [batch.trial_cost(setup) for case in cases for setup in case.setups] * count
    return Estimate(len(costs), batch.total(costs), cases[0].setups[1].options.bounds.max_cost or DEFAULT_MAX_COST)


def _set_up(
    selection: Selector | Sequence[Run],
    store: Store,
    connections: tuple[Connections, Connections],
    control_model: str | None,
    options: dict[str, Any],
) -> tuple[list[_Case], dict[str, str]]:
    """The selected runs that can be compared, and why each other cannot."""
    runs = batch.choose(store, selection, options)
    chosen = Options.of(options | {"model": options.get("model") or control_model})
    if chosen.checks.expect_same_writes:  # a run that made no write may not know which tools do
        writes = sorted({*chosen.checks.writes, *(name for run in runs for name in run.writes)})
        chosen = replace(chosen, checks=replace(chosen.checks, writes=writes))
    lenders = Lenders(store, chosen.sources.borrow)

    def set_up(run: Run) -> _Case:
        edited = Setup(run, chosen, store, connections[1], lenders=lenders, focused=True)
        unchanged = replace(chosen, edits=_what_the_run_lacks(edited, control_model))
        control = Setup(run, unchanged, store, connections[0], lenders=lenders, focused=True, control_for=edited)
        batch.require_a_standard(edited)
        return _Case((control, edited))

    by_id, skipped = batch.prepare({run.run_id: run for run in runs}, set_up)
    batch.check_names([case.setups[1] for case in by_id.values()])
    for run in runs:
        if run.run_id in skipped and _is_left_out(run, chosen.bounds.from_step):
            skipped[run.run_id] += f" {LEFT_OUT}"
    return list(by_id.values()), skipped


def _is_left_out(run: Run, from_step: int | str | None) -> bool:
    """Whether `--from-step first:TOOL` asks about other runs than this one."""
    if not isinstance(from_step, str) or not from_step.startswith("first:") or not run.steps:
        return False
    return all(made.call.name != from_step.removeprefix("first:") for step in run.branch() for made in step.calls)


def _count_trials(given: int | None, cases: list[_Case]) -> int:
    if given is not None and given < 1:
        raise RunbackError("--trials must be at least 1.")
    return given or max(_TRIALS_A_RUN, math.ceil(_TRIALS_AN_ARM / len(cases)))


def _refuse_a_hopeless_gate(require: str, cases: list[_Case], skipped: dict[str, str]) -> None:
    if unchecked := [case.run.run_id for case in cases if not case.setups[1].has_checks]:
        raise RunbackError(
            f"--require needs a check, and there is none for {plural(len(unchecked), 'run')}, such as {unchecked[0]}. "
            "Without one, any trial that ends cleanly passes, whatever it did.\n"
            "Pass one, such as --expect-same-writes or --expect-call TOOL, or store one with `runback mark`."
        )
    if require == "no-worse" and (missing := untried(skipped)):
        run_id, reason = next(iter(missing.items()))
        raise RunbackError(
            f"--require no-worse speaks for every selected run, and {len(missing):,} cannot be tried. "
            f"Narrow the selection, or mend the cause. For {run_id}: {reason}"
        )


def _what_the_run_lacks(edited: Setup, control_model: str | None) -> Edits:
    """An imported run may have no model or tools of its own, and then the control needs the given ones too."""
    given, script = edited.options.edits, edited.script
    model = control_model or (None if script.first.requested_model else given.model)
    return Edits(model=model, tools=None if script.source.tools(script.first.whole_request()) else given.tools)


def _jobs(id: str, plan: Plan, cases: list[_Case]) -> Iterator[Job[tuple[_Case, int, int, Outcome]]]:
    """Round by round, with the arms taking turns to go first, so that a drift or an early stop falls on both."""
    plan_is_stored = threading.Event()

    def play(case: _Case, arm: int, number: int) -> tuple[tuple[_Case, int, int, Outcome], float | None]:
        carried = None if plan_is_stored.is_set() else plan
        played = Trial(case.setups[arm], experiments.label(id, arm, number, with_plan=bool(carried)), carried).play()
        plan_is_stored.set()
        run = played.run
        took = (run.ended_at - run.started_at) / 1000 if run.ended_at and run.started_at else None
        outcome = Outcome(run.run_id, played.outcome, played.cause, played.cost_usd, took, run.detail)
        return (case, arm, number, outcome), played.cost_usd

    costs = [list(map(batch.trial_cost, case.setups)) for case in cases]
    for number in range(plan.trials):
        for index, case in enumerate(cases):
            for arm in (0, 1) if (number + index) % 2 else (1, 0):
                if number not in case.outcomes[arm]:
                    yield Job(partial(play, case, arm, number), costs[index][arm])


def _keeps_failing(this_arm: list[Outcome]) -> str | None:
    latest = this_arm[-_LATER_ERRORS_BEFORE_STOPPING:]
    if len(latest) >= _FIRST_ERRORS_BEFORE_STOPPING and all(outcome.outcome == "error" for outcome in latest):
        return f"{len(latest)} trials of one arm in a row ended in an error; see: runback show {latest[-1].run_id}"
    return None


def _is_ruled_out(cases: list[_Case], trials: int, margin: float | None) -> str | None:
    """Whether the unknowns, and not the known outcomes, leave the remaining trials nothing to show."""
    hopes = [[case.at_best(winner, trials) for case in cases] for winner in (0, 1)]

    def could_win(with_unknowns: bool) -> bool:
        tables = ([(trials, *pair.passes(with_unknowns)) for pair in pairs] for pairs in hopes)
        return any(stats.p_value(table) <= stats.LEVEL for table in tables)

    gate_is_open = margin is not None and 100 * sum(pair.gain(False) for pair in hopes[1]) / len(cases) >= -margin
    if gate_is_open or could_win(False) or not could_win(True):
        return None
    return "the unknown trials already ruled a verdict out"


def _plan(cases: list[_Case], trials: int, surroundings: str, skipped: dict[str, str]) -> Plan:
    groups: dict[Hashable, int] = {}
    runs = [
        PlannedRun(
            case.run.run_id,
            resuming.key(*case.setups, trials, surroundings),
            case.setups[1].script.from_step,
            groups.setdefault(case.conversation, len(groups)),
        )
        for case in cases
    ]
    return Plan(trials, runs, skipped, [*_how_the_arms_differ(cases), *_caveats(cases)])


def _how_the_arms_differ(cases: list[_Case]) -> Iterator[str]:
    control, edited = cases[0].setups
    if control.connections is not edited.connections:
        yield "The arms go to different servers, so any difference between those counts as the edit's."
    elif not any(case.edits for case in cases):
        yield "Both arms are the same, so this shows only how much reruns vary."


def _caveats(cases: list[_Case]) -> Iterator[str]:
    setups = [case.setups[1] for case in cases]
    if passing := [setup.run.run_id for setup in setups if setup.run.status == "failed" and setup.original_passes]:
        yield f"The original already passes its check in {plural(len(passing), 'failed run')}, such as {passing[0]}."
    options = setups[0].options
    guesses = {"--fixture": options.sources.fixture, "--borrow": options.sources.borrow, "--user": options.bounds.user}
    if guessed := [flag for flag, used in guesses.items() if used]:
        yield f"Trials may rest on guesses, from {' and '.join(guessed)}."
    if options.checks.judge:
        yield "Outcomes are a model's opinion, from --judge."
    yield from _adaptations(cases)


def _adaptations(cases: list[_Case]) -> list[str]:
    """Each changed parameter or header, and one change of each other kind. The control's count too."""
    control: dict[str, str] = {}
    edited: dict[str, str] = {}
    for case in cases:
        for details, setup in zip((control, edited), case.setups, strict=True):
            for change in setup.script.changes:
                is_a_setting = change.kind.endswith(("_parameter", "_header"))
                details.setdefault(change.detail if is_a_setting else change.kind, change.detail)
    said = [f"Changed: {detail}." for detail in edited.values()]
    return said + [f"Changed in the control: {detail}." for key, detail in control.items() if key not in edited]
