"""`scan` and `remove_scan`."""

import shlex
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Unpack

import msgspec
from filelock import FileLock, Timeout

from ...store import Conditions, Selection, Store, labelling
from ...store.store import Selector, StoreLike
from ...wire.errors import NotFound, RunbackError
from ..checks.judge import parse_judge
from ..experiments.runner import DEFAULT_CONCURRENCY
from ..experiments.tracking import Asked, Tracker, selection_as_json
from ..sending.connections import Connections
from ..sending.pacing import DEFAULT_MAX_COST, Throttle
from ..spec import CheckKeywords, Checks, Spec
from ..spec.keywords import Keywords, text
from .naming import STORED, author, default_label
from .rates import Rate, Share, failure_rate
from .reading import check_run_name, check_tool_names
from .result import JudgingEstimate, Scan, ScanProgress, Verdicts
from .sampling import check_sampling, draw_sample, remove_sample
from .scanner import Scanner
from .survey import Survey, selected_ids, survey, survey_labels
from .versions import digest

_SCAN_LABELS = "FROM labels WHERE given_by IN ('check', 'model') AND sample IS NULL"
_MOST_UNJUDGED = 0.05  # for each verdict, which raises a rate by a twentieth of itself at most


class ScanKeywords(CheckKeywords, Conditions, total=False):
    """The checks, and the selection's conditions."""


def scan(
    selection: Selector = None,
    *,
    label: str | None = None,
    dry_run: bool = False,
    again: bool = False,
    sample: int | None = None,
    max_cost: float | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    client: Any = None,
    base_url: str | None = None,
    key_env: str | None = None,
    store: StoreLike = None,
    on_start: Callable[[JudgingEstimate], object] | None = None,
    on_progress: Callable[[ScanProgress], object] | None = None,
    cancel: threading.Event | None = None,
    tracker: Tracker | None = None,
    **keywords: Unpack[ScanKeywords],
) -> Scan:
    """Applies checks to stored runs as they are, and labels each run that these checks have not yet seen.

    With no check, each run's stored expectations apply. `again` checks every selected run, for a check whose outside
    data has changed. `dry_run` stores nothing and asks no judge. `sample` draws that many runs for a person to mark.
    `on_start` is called before a judge is asked. Set `cancel` from any thread, and the call returns with what it has.
    A `tracker` lets other processes follow the scan and cancel it, and then no judge's late answer is waited for.
    """
    chosen, checks = _read(selection, keywords)
    budget = Spec.of({"max_cost": max_cost}).extent.max_cost or DEFAULT_MAX_COST
    throttle = Throttle(concurrency, cancel)
    connections = Connections(client, base_url, throttle, key_env=key_env)
    if sample is not None:
        check_sampling(sample)
        if chosen.failed:
            raise RunbackError("--sample cannot be used with --failed, since your marks would change the selection.")
    opened = Store(store)
    check_run_name(opened, chosen.name)
    name = _label_name(opened, label, checks, is_sampling=sample is not None)

    def report(now: ScanProgress) -> None:
        if tracker:
            tracker.advance(now.done, now.total, now.spent_usd)
        if on_progress:
            on_progress(now)

    with ExitStack() as stack:
        if checks.judge and not dry_run:
            stack.enter_context(_only_judge_of(opened, name))
        if not checks and _is_from_other_checks(opened, name):
            found = survey_labels(opened, chosen, name)
        else:
            found = survey(opened, chosen, name, checks, again=again)
        _require_something_to_check(found)
        check_tool_names(opened, checks, [*found.verdicts, *found.pending])
        if found.outdated and not dry_run:
            labelling.remove_labels(opened, name, found.outdated, None)

        if tracker:
            given = {"selection": selection_as_json(chosen), "spec": checks.to_json(), "label": name, "sample": sample}
            tracker.advance(0, len(found.pending), 0)
            asked = Asked("scan", [*found.verdicts, *found.pending], given)
            stack.enter_context(tracker.running(opened, asked, connections, throttle))

        scanner = Scanner(opened, name, checks, found, connections, throttle, report, dry_run=dry_run, again=again)
        stopped = scanner.apply_free_checks()
        estimate = scanner.estimate(budget) if scanner.to_judge and not stopped else None
        if estimate and on_start:
            on_start(estimate)
        if estimate and not dry_run:
            if tracker:
                tracker.set_limit(budget, is_priced=estimate.cost_usd is not None)
            stopped = scanner.ask_judge(budget, waits_after_cancel=tracker is None)

        draws = None if throttle.cancel.is_set() else sample
        result = _conclude(opened, name, chosen, checks, found, scanner, draws, dry_run=dry_run)
        result = replace(result, estimate=estimate, stopped=stopped)
        if tracker:
            tracker.conclude(stopped, msgspec.to_builtins(result))
    return result


def _conclude(
    store: Store,
    name: str,
    chosen: Selection,
    checks: Checks,
    found: Survey,
    scanner: Scanner,
    sample: int | None,
    *,
    dry_run: bool,
) -> Scan:
    """Counts the verdicts, and draws the sample."""
    verdicts = found.verdicts | scanner.verdicts | scanner.kept
    rated = verdicts.keys() - scanner.kept_from_others
    found.skipped["incomplete"] += scanner.incomplete
    found.skipped["not_reached"] += len(found.pending) - len(scanner.verdicts) - scanner.incomplete
    totals = Verdicts.of(verdicts.values())
    has_free_checks = bool(replace(checks, judge=None))
    unjudged = len(scanner.to_judge.keys() - verdicts.keys()) if has_free_checks else found.waiting_for_judge
    withheld = _why_no_rate(found, name, totals, unjudged)
    if sample is not None and not dry_run and not withheld:
        draw_sample(store, name, rated, sample)
    if withheld:
        rate = replace(_uncorrected_rate(Verdicts(0, 0, 0), by_model=False), withheld=withheld)
    elif chosen.failed or (dry_run and scanner.verdicts):
        rate = _uncorrected_rate(totals, by_model=bool(checks.judge))
    else:
        rate = failure_rate(store, name, rated)
    return Scan(
        label=name,
        new=Verdicts.of(scanner.verdicts.values()),
        totals=totals,
        failed_ids=sorted(run_id for run_id, passed in verdicts.items() if passed is False),
        skipped=dict(+found.skipped),
        replays=found.replays,
        failures=scanner.failures,
        errors=scanner.errors,
        first_error=scanner.first_error,
        first_unknown=scanner.first_unknown,
        rate=rate,
        estimate=None,
        cost_usd=scanner.cost_usd,
        stopped=None,
        is_dry_run=dry_run,
    )


def remove_scan(
    label: str,
    selection: Selector = None,
    *,
    dry_run: bool = False,
    store: StoreLike = None,
    **conditions: Unpack[Conditions],
) -> list[str]:
    """Takes back a scan's labels, from the selected runs or from all, and gives those runs' ids. Marks stay."""
    opened, chosen = Store(store), Selection.of(selection, **conditions)
    labelled = {row["run_id"] for row in opened.portable_query(f"SELECT run_id {_SCAN_LABELS} AND name = ?", [label])}
    if not labelled:
        names = [row["name"] for row in opened.portable_query(f"SELECT DISTINCT name {_SCAN_LABELS} ORDER BY name")]
        others = f"The scans' labels are: {', '.join(names)}." if names else "No run has a label from a scan."
        raise NotFound(f"No run has the label {label!r}. {others}")
    if not chosen.is_everything:
        labelled &= set(selected_ids(opened, chosen, label))
    run_ids = sorted(labelled)
    if not dry_run:
        remove_sample(opened, label, None if chosen.is_everything else run_ids)
        labelling.remove_labels(opened, label, run_ids, None)
    return run_ids


def _read(selection: Selector, keywords: Mapping[str, Any]) -> tuple[Selection, Checks]:
    conditions = {name: value for name, value in keywords.items() if name in Conditions.__annotations__}
    given = Keywords({name: value for name, value in keywords.items() if name not in conditions})
    checks = Checks.read(given)
    given.refuse_others()
    if checks.judge:
        parse_judge(checks.judge)
    return Selection.of(selection, **conditions), checks


def _label_name(store: Store, label: str | None, checks: Checks, *, is_sampling: bool) -> str:
    if label is not None:
        if not text("label", label).strip() or not label.isprintable() or label.startswith("sample:"):
            raise RunbackError(f"--label {label!r}: give a name on one line, which does not start with 'sample:'.")
        return label
    if checks or not is_sampling:
        return default_label(checks)
    query = "SELECT DISTINCT name FROM labels WHERE given_by = 'model' ORDER BY name"
    judges = [row["name"] for row in store.portable_query(query)]
    if len(judges) > 1:
        raise RunbackError(f"Say which judge the sample is for, with --label and one of: {', '.join(judges)}.")
    return judges[0] if judges else STORED


def _is_from_other_checks(store: Store, name: str) -> bool:
    """Whether the label is in use for something other than stored expectations, which must not overwrite it."""
    query = f"SELECT name {_SCAN_LABELS} AND name = ? AND coalesce(author, '') <> ? LIMIT 1"
    return bool(store.portable_query(query, [name, author(Checks())]))


def _require_something_to_check(found: Survey) -> None:
    """A selection with no runs is no error, since a quiet hour gives one."""
    if found.verdicts or found.pending or found.outdated:
        return
    if found.skipped["no_expectations"]:
        raise RunbackError(
            "No selected run has stored expectations, so there is nothing to check them by. "
            "Pass a check, such as --check module:function, --forbid-call TOOL or --judge 'API:NAME=QUESTION'."
        )
    if found.skipped["no_original"]:
        raise RunbackError(
            "--expect-same-writes compares a replay with the run that it replays, and no selected run is a replay. "
            "Add --replays, or name the writes with --expect-call and --forbid-call."
        )


def _why_no_rate(found: Survey, name: str, totals: Verdicts, unjudged: int) -> str | None:
    if len(found.versions) > 1:
        return (
            f"these labels come from {len(found.versions)} different checks or judges, or versions of one. "
            f"Scan the same runs with --label {shlex.quote(name)} and the --check or --judge that you want. "
            "That checks only the runs that it has not labelled."
        )
    if _is_lopsided(totals, unjudged):
        return "runs that passed the other checks still wait for the judge."
    return None


def _is_lopsided(totals: Verdicts, unjudged: int) -> bool:
    """A run that fails a free check has its verdict at once, and one that passes waits for the judge.

    So while many wait, failures are too common among the verdicts.
    """
    return totals.failed > 0 and unjudged > _MOST_UNJUDGED * sum(totals)


def _uncorrected_rate(totals: Verdicts, *, by_model: bool) -> Rate:
    """For labels that are not stored, and for a selection of which no sample is random."""
    raw = Share(totals.failed, totals.failed + totals.passed)
    return Rate(raw.value, None, raw.whole, raw, by_model, sample=[], waiting=[])


@contextmanager
def _only_judge_of(store: Store, name: str) -> Iterator[None]:
    """A slow scan that cron starts again would otherwise pay for the same runs twice."""
    if not store.folder.is_dir():
        yield
        return
    try:
        held = FileLock(store.folder / f"scan-{digest(name)}.lock").acquire(blocking=False)
    except Timeout:
        raise RunbackError(f"Another scan is judging {name!r} in this store. Let it end first.") from None
    with held:
        yield
