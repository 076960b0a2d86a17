"""Working out a fix's result from its stored plan and trials. No model is called."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from ...runs.offered_tools import tools_of
from ...runs.records import PlannedRun, SearchPlan
from ...runs.run import Run
from ...store import Store, tables
from ...store.store import StoreLike
from ...wire.errors import RunbackError
from ..engine.costs import total
from ..experiments import stats
from ..experiments.reporting import report
from ..experiments.runner import Stop
from ..experiments.stats import Pair
from ..experiments.stored import CONTROL, EDITED, SEARCH_ARM, ExperimentLog
from ..experiments.unknowns import NOT_RUN, Unknown
from ..experiments.verdicts import Comparison, TrialResult, tally
from ..spec import Edits
from . import net_effect
from .changes import TextChange, changes_of
from .log import AFTER_THE_SEARCH
from .result import AddedCost, Fix, Score
from .verdict import Judged, judge

_TOKENS = f"""
    SELECT run_id, arg_min(context_tokens, step) AS first_request, count(*) AS requests,
           sum(input_cost_usd) / nullif(sum(context_tokens), 0) AS price
    FROM step_rows WHERE run_id {tables.AMONG} AND answered GROUP BY run_id"""


def stored_fix(id: str, store: StoreLike = None, *, margin: float | None = None) -> Fix:
    """What `fix` reported, rebuilt from its stored trials."""
    opened = Store(store)
    log = ExperimentLog.reopen(opened, id)
    if log.plan.search is None:
        raise RunbackError(
            f"Experiment {id} is a comparison, not a fix. Read it under Comparisons in `runback serve`, or with replay.comparison."
        )
    tried = {place.run_id for place in log.results} & set(log.plan.search.failed)
    kept = opened.portable_query(f"SELECT run_id FROM runs WHERE run_id {tables.AMONG}", [tables.listed(tried)])
    return read_fix(opened, log, list(opened.load_all([row["run_id"] for row in kept])), margin)


def read_fix(
    store: Store, log: ExperimentLog, runs: Sequence[Run], margin: float | None, stopped: Stop | None = None
) -> Fix:
    """`runs` give the texts as they were before the edit."""
    plan, search = log.plan, log.plan.search
    assert search
    edit = plan.arms[-1].edit or None
    level = net_effect.level_after(search.earlier_proofs)
    failures = passing = lowest = None
    judged = Judged("unproven", None, None, mends_failures=False)
    if search.stage == "proof":
        failed = [run for run in plan.runs if run.run_id in search.failed]
        others = [run for run in plan.runs if run.run_id not in search.failed]
        failures, passing = (_compare(log, part, stopped) for part in (failed, others))
        pairs = _pairs(failed, failures), _pairs(others, passing)
        judged = judge(*pairs, search.failure_share, level, margin, held_out=search.is_held_out)
        lowest = stats.lowest_effect(pairs[1], level)

    unknowns = _unknowns(log, search, [part for part in (failures, passing) if part])
    is_cut_short = search.stage == "search" or any(unknown.cause == NOT_RUN for unknown in unknowns)
    return Fix(
        verdict=judged.verdict,
        edit=edit,
        effect=judged.effect,
        interval=judged.interval,
        is_held_out=search.is_held_out,
        failures=failures,
        passing=passing,
        calls=sum(result.calls for result in log.results.values()) + search.proposer_calls,
        cost_usd=total([search.proposer_cost, *(result.cost_usd for result in log.results.values())]),
        id=log.id,
        stage=search.stage,
        candidates=_scores(log, search),
        changes=_changes(Edits.of(edit or {}), runs, [*search.runs, *plan.runs]),
        added=_added_cost(store, log) if edit and "model" not in edit else None,
        failure_share=search.failure_share,
        confidence=1 - level,
        earlier_proofs=search.earlier_proofs,
        same_edit_in=search.same_edit_in,
        passing_is_held_out={run.run_id for run in plan.runs}.isdisjoint(run.run_id for run in search.runs),
        least_margin=None if lowest is None else -100 * lowest,
        mends_failures=judged.mends_failures,
        margin=margin,
        by_margin=judged.by_margin,
        unknowns=unknowns,
        stopped=stopped if is_cut_short else None,
        spec=plan.spec,
    )


def _compare(log: ExperimentLog, runs: list[PlannedRun], stopped: Stop | None) -> Comparison | None:
    if not runs:
        return None
    plan = replace(log.plan, runs=runs, notes=[])
    return report(log.id, plan, (plan.arms[0], plan.arms[-1]), log.results, stopped)


def _pairs(runs: list[PlannedRun], compared: Comparison | None) -> list[Pair]:
    results = compared.runs if compared else []
    return [Pair(result.control, result.edited, run.group) for run, result in zip(runs, results, strict=True)]


def _scores(log: ExperimentLog, search: SearchPlan) -> list[Score]:
    failed, results = set(search.failed), defaultdict[tuple[str, bool], list[TrialResult]](list)
    for place, result in log.results.items():
        if place.number != AFTER_THE_SEARCH:
            results[place.arm, place.run_id in failed].append(result)
    scores = []
    for arm in log.plan.arms[1:-1]:
        on_failures, on_passing = (
            tally(some, len(some)) for some in (results[arm.name, True], results[arm.name, False])
        )
        number = int(arm.name.removeprefix(SEARCH_ARM))
        scores.append(Score(number, arm.source, arm.edit, on_failures, on_passing, arm.name == search.finalist))
    return scores


def _unknowns(log: ExperimentLog, search: SearchPlan, proof: list[Comparison]) -> list[Unknown]:
    """The proof's, or with no proof the finalist's in the search."""
    causes = Counter[str]()
    for unknown in (unknown for part in proof for unknown in part.unknowns):
        causes[unknown.cause] += unknown.trials
    if not proof:
        causes.update(one.cause for place, one in log.results.items() if place.arm == search.finalist and one.cause)
    return [Unknown(cause, trials) for cause, trials in causes.most_common()]


def _changes(edit: Edits, runs: Sequence[Run], planned: list[PlannedRun]) -> list[TextChange]:
    by_id = {run.run_id: run for run in runs if run.steps}
    starts = [(by_id[one.run_id], one.from_step) for one in planned if one.run_id in by_id]
    steps = [(run, run.step(min(number, run.steps[-1].number))) for run, number in starts]
    tools = {name: tool for run, step in reversed(steps) for name, tool in tools_of(step).items()}
    prompts = (step.dialect.system_prompt(step.whole_request(strict=False)) for _, step in steps)
    return changes_of(edit, tools, next(prompts, ""))


def _added_cost(store: Store, log: ExperimentLog) -> AddedCost | None:
    """The provider's own count of the two arms' first requests, at the price that the runs paid for their input."""
    trials = {place: result.run_id for place, result in log.results.items() if place.arm in (CONTROL, EDITED)}
    firsts = {(place.run_id, place.arm): trial for place, trial in trials.items()}
    run_ids = {run_id for run_id, _ in firsts}
    if not run_ids:
        return None
    rows = {row["run_id"]: row for row in store.portable_query(_TOKENS, [tables.listed({*run_ids, *firsts.values()})])}
    added: list[tuple[float, float, float | None]] = []
    for run_id in run_ids & rows.keys():
        before, after = (rows.get(firsts.get((run_id, arm)), {}).get("first_request") for arm in (CONTROL, EDITED))
        if before is not None and after is not None:
            tokens, price = (after - before) * rows[run_id]["requests"], rows[run_id]["price"]
            added.append((after - before, tokens, None if price is None else tokens * price))
    if not added:
        return None
    a_request, a_run, costs = zip(*added, strict=True)
    cost = total(costs)
    return AddedCost(round(statistics.fmean(a_request)), round(statistics.fmean(a_run)), cost and cost / len(costs))
