"""`compare`: an edit against an unchanged control, both run afresh from the same prefix.

The original is never counted: it was chosen for failing, so counting it would flatter any edit.
"""

import hashlib
import importlib
import inspect
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ..store import Store
from ..store.store import Selector, StoreLike
from ..tracer.redact import Redactor
from ..wire.errors import RunbackError
from ..wire.model import Run
from ..wire.records import Plan, PlannedRun, new_run_id, now
from ..wire.wording import plural
from . import batch, experiments, stats
from .batch import Estimate, Watcher
from .connections import Connections
from .edits import Edits
from .pacing import DEFAULT_CONCURRENCY, Job, Pool, Throttle
from .setup import Options, Setup
from .sources import Lenders
from .stats import Pair, Tally
from .trial import Trial
from .verdicts import Comparison, Outcome, tally

_ERRORS_BEFORE_STOPPING = 4


@dataclass
class _Case:
    """One run, with its two arms."""

    setups: tuple[Setup, Setup]
    key: str
    outcomes: tuple[dict[int, Outcome], dict[int, Outcome]] = field(default_factory=lambda: ({}, {}))

    @property
    def run(self) -> Run:
        return self.setups[0].run

    @property
    def conversation(self) -> Hashable:
        """Trials of one benchmark task are no more independent than turns of one conversation."""
        run = self.run
        return run.conversation_id or ("task" in run.tags and (run.name, run.tags["task"])) or run.run_id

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
    margin: float | None = None,
    control_model: str | None = None,
    control_base_url: str | None = None,
    store: StoreLike = None,
    client: Any = None,
    base_url: str | None = None,
    key_env: str | None = None,
    watcher: Watcher = Watcher(),  # noqa: B008 (immutable)
    **options: Any,
) -> Comparison:
    """A verdict on an edit. `options` are the selection's conditions and `replay`'s keywords.

    Each trial is stored as it ends, and an equal call goes on from those, unless `fresh`. `control_model` runs both
    arms on another model than the recorded one. With the `margin` of a no-worse gate, unknown trials stop it only
    once they rule that gate out.
    """
    opened, throttle = Store(store), Throttle(concurrency)
    runs = batch.choose(opened, selection, options)
    chosen = Options.of(options | {"model": options.get("model") or control_model})
    if chosen.checks.expect_same_writes:  # a run that made no write may not know which tools do
        writes = sorted({*chosen.checks.writes, *(name for run in runs for name in run.writes)})
        chosen = replace(chosen, checks=replace(chosen.checks, writes=writes))
    if trials is not None and trials < 1:
        raise RunbackError("--trials must be at least 1.")
    count = trials or max(5, -(-20 // len(runs)))
    connections, lenders = (
        Connections(client, base_url, throttle, key_env=key_env),
        Lenders(opened, chosen.sources.borrow),
    )
    for_control = Connections(None, control_base_url, throttle) if control_base_url else connections

    def set_up(run: Run) -> _Case:
        edited = Setup(run, chosen, opened, connections, lenders=lenders, focused=True)
        unchanged = replace(chosen, edits=_what_the_run_lacks(edited, control_model))
        control = Setup(run, unchanged, opened, for_control, lenders=lenders, focused=True, control_for=edited)
        batch.require_a_standard(edited)
        places = (base_url, control_base_url, str(getattr(client, "base_url", "")))
        return _Case((control, edited), _key(control, edited, count, places))

    by_id, skipped = batch.prepare({run.run_id: run for run in runs}, set_up)
    cases = list(by_id.values())
    batch.check_names([case.setups[1] for case in cases])
    mask = Redactor(cases[0].setups[1].settings.redact_store).text
    plan = _plan(cases, count, {run_id: mask(reason) for run_id, reason in skipped.items()})
    resumed = None if fresh else experiments.to_resume(opened, plan)
    id, outcomes = (resumed, experiments.stored_trials(opened, resumed)) if resumed else (new_run_id(now()), {})
    for (run_id, arm, number), outcome in outcomes.items():
        if outcome.outcome != "error":
            by_id[run_id].outcomes[arm][number] = outcome
    pool = Pool(throttle, chosen.bounds.max_cost)
    jobs = list(_jobs(id, plan, cases))
    for setup in (setup for case in cases for setup in case.setups) if jobs else ():
        setup.connect()
    stored = 2 * count * len(cases) - len(jobs)
    watcher.on_start(Estimate(len(jobs), batch.total(job.estimate_usd for job in jobs), pool.max_cost, stored))

    # The report's libraries load while the trials wait on the network.
    threading.Thread(target=importlib.import_module, args=("scipy.special",)).start()
    recent: tuple[list[Outcome], list[Outcome]] = ([], [])
    for case, arm, number, outcome in pool.run(jobs):
        case.outcomes[arm][number] = outcomes[case.run.run_id, arm, number] = outcome
        recent[arm].append(outcome)
        watcher.on_trial()
        if outcome.cause and not pool.stopped:
            pool.stopped = _keeps_failing(recent[arm]) or _is_ruled_out(cases, count, margin)
    result = experiments.report(id, plan, list(map(mask, cases[0].edits)), outcomes, pool.stopped)
    later = _adaptations([case.setups[1] for case in cases])  # a request is adapted when a trial first reaches it
    return replace(result, notes=list(dict.fromkeys([*result.notes, *later])))


def _what_the_run_lacks(edited: Setup, control_model: str | None) -> Edits:
    """An imported run may have no model or tools of its own, and then the control needs the given ones too."""
    given, script = edited.options.edits, edited.script
    model = control_model or (None if script.first.requested_model else given.model)
    return Edits(model=model, tools=None if script.source.tools(script.first.whole_request()) else given.tools)


def _key(control: Setup, edited: Setup, trials: int, places: object) -> str:
    """Equal for equal experiments. The number of trials is part of it: adding trials until a verdict shows is cheating."""

    def described(value: Any) -> str:
        with suppress(OSError, TypeError):
            return inspect.getsource(value)
        return getattr(value, "__qualname__", None) or repr(value)

    options = edited.options
    code = (
        *edited.functions,
        *options.sources.fixture.values(),
        *(edited.answers.tools[name].function for name in sorted(edited.answers.live)),
    )
    parts = (
        [setup.options.edits.summary() for setup in (control, edited)],
        [definition.spec for definition, _ in options.edits.loaded_tools],
        (edited.script.from_step, edited.until, edited.limits.steps, options.bounds.user, trials, places),
        (edited.expectations, sorted(edited.writes), options.checks.expect_same_writes, options.checks.judge),
        (
            list(options.sources.fixture),
            sorted(options.sources.borrow),
            sorted(options.sources.live),
            list(map(described, code)),
        ),
    )
    return hashlib.sha256(repr((edited.run.run_id, parts)).encode()).hexdigest()[:16]


def _jobs(id: str, plan: Plan, cases: list[_Case]) -> Iterator[Job[tuple[_Case, int, int, Outcome]]]:
    """Round by round, with the arms taking turns to go first, so that a drift or an early stop falls on both."""
    plan_is_stored = threading.Event()

    def play(case: _Case, arm: int, number: int) -> tuple[tuple[_Case, int, int, Outcome], float | None]:
        carried = None if plan_is_stored.is_set() else plan
        played = Trial(case.setups[arm], experiments.label(id, arm, number, with_plan=bool(carried)), carried).play()
        plan_is_stored.set()
        run = played.run
        took = (run.ended_at - run.started_at) / 1000 if run.ended_at and run.started_at else None
        outcome = Outcome(run.run_id, played.outcome, played.cause, played.cost_usd, took)
        return (case, arm, number, outcome), played.cost_usd

    costs = [list(map(batch.trial_cost, case.setups)) for case in cases]
    for number in range(plan.trials):
        for index, case in enumerate(cases):
            for arm in (0, 1) if (number + index) % 2 else (1, 0):
                if number not in case.outcomes[arm]:
                    yield Job(partial(play, case, arm, number), costs[index][arm])


def _keeps_failing(this_arm: list[Outcome]) -> str | None:
    if len(this_arm) >= _ERRORS_BEFORE_STOPPING and all(outcome.outcome == "error" for outcome in this_arm):
        return f"every trial of one arm ended in an error; see: runback show {this_arm[-1].run_id}"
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


def _plan(cases: list[_Case], trials: int, skipped: dict[str, str]) -> Plan:
    groups: dict[Hashable, int] = {}
    runs = [
        PlannedRun(
            case.run.run_id,
            case.key,
            case.setups[1].script.from_step,
            groups.setdefault(case.conversation, len(groups)),
        )
        for case in cases
    ]
    notes = list(_caveats([case.setups[1] for case in cases]))
    if not any(case.edits or case.setups[0].connections is not case.setups[1].connections for case in cases):
        notes.insert(0, "Both arms are the same, so this shows only how much reruns vary.")
    return Plan(trials, runs, skipped, notes)


def _caveats(setups: list[Setup]) -> Iterator[str]:
    if passing := [
        setup.run.run_id for setup in setups if setup.run.status == "failed" and batch.original_passes(setup)
    ]:
        yield f"The original already passes its check in {plural(len(passing), 'failed run')}, such as {passing[0]}."
    options = setups[0].options
    guesses = {"--fixture": options.sources.fixture, "--borrow": options.sources.borrow, "--user": options.bounds.user}
    if guessed := [flag for flag, used in guesses.items() if used]:
        yield f"Trials may rest on guesses, from {' and '.join(guessed)}."
    if options.checks.judge:
        yield "Outcomes are a model's opinion, from --judge."
    yield from _adaptations(setups)


def _adaptations(setups: list[Setup]) -> list[str]:
    """One of each kind."""
    kinds: dict[str, str] = {}
    for change in (change for setup in setups for change in setup.script.changes):
        kinds.setdefault(change.kind, change.detail)
    return [f"Changed: {detail}." for detail in kinds.values()]
