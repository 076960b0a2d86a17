"""The runs that failures are set against."""

import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ...store import Selection, Store
from ...store.halves import list_search_half
from ..coverage import LABEL_FAILURES, Verdicts, verdicts_on


class Baseline(NamedTuple):
    run_ids: list[str]
    stored: int  # how many there were to draw from
    unchecked: int = 0  # left out, since a label that found the failures has no verdict on them
    set_aside: frozenset[str] = frozenset()  # failed runs that were not checked as these were


def other_runs(
    store: Store, selection: Selection, failed: list[str], most: int, *, search_half: bool = False
) -> Baseline:
    """Ended runs that did not fail, have a failure's name and meet the selection's other conditions.

    Where a check or a judge found the failures, only the runs that it has a verdict on count.
    Of more than `most`, a sample is drawn that is the same each time. The names share it equally.
    """
    if not failed:
        return Baseline([], 0)
    with store.database.reading() as session:
        of_failed = Selection(runs=failed)
        failures = session.rows(*of_failed.query(session, "run_id, name, failure, coalesce(started_at, updated_at)"))
        wider = replace(selection, runs=None, failed=False, ok=False, limit=None)
        columns = "run_id, name, status, coalesce(started_at, updated_at) AS at"
        query, parameters = wider.query(session, columns)
        rows = session.rows(
            f"""SELECT run_id, name, "at" FROM ({query}) WHERE status IN ('ok', 'unknown')""", parameters
        )
        verdicts: defaultdict[str, Verdicts] = defaultdict(Verdicts)
        if any(failure in LABEL_FAILURES for _, _, failure, _ in failures):
            verdicts = verdicts_on(session, wider) | verdicts_on(session, of_failed)

    if search_half:
        searched = {row["run_id"] for row in list_search_half(store, wider)}
        rows = [row for row in rows if row[0] in searched]

    earliest = {}
    found_by: dict[str | None, dict[str, set[str]]] = defaultdict(dict)
    for run_id, name, failure, at in failures:
        earliest[name] = min(at, earliest.get(name, at))
        found_by[name][run_id] = verdicts[run_id].failed if failure in LABEL_FAILURES else set()
    is_cut_short = selection.limit == len(failed)  # older runs would differ from the newest failures by their age alone
    by_name: dict[str | None, list[str]] = defaultdict(list)
    for run_id, name, at in rows:
        if name in earliest and not (is_cut_short and at < earliest[name]):
            by_name[name].append(run_id)

    unchecked = 0
    set_aside: set[str] = set()
    for name, run_ids in by_name.items():
        by_name[name], alike = _checked_alike(run_ids, found_by[name], verdicts)
        unchecked += len(run_ids) - len(by_name[name])
        set_aside |= found_by[name].keys() - alike
    drawn: list[str] = []
    for done, run_ids in enumerate(sorted(by_name.values(), key=len)):
        share = (most - len(drawn)) // (len(by_name) - done)
        drawn += random.Random(0).sample(sorted(run_ids), min(share, len(run_ids)))
    return Baseline(drawn, sum(map(len, by_name.values())), unchecked, frozenset(set_aside))


def _checked_alike(
    others: list[str], found_by: Mapping[str, set[str]], verdicts: Mapping[str, Verdicts]
) -> tuple[list[str], set[str]]:
    """Other runs and failed runs that have verdicts of the same labels. `found_by` has the labels that fail each run.

    Both sides are narrowed, or errors among unchecked runs would differ from the checked runs by their age alone.
    Of the ways to do that, it takes the one that keeps the most failures.
    """
    labels = {label for finders in found_by.values() for label in finders}
    complete = {label for label in labels if all(label in verdicts[run_id].given for run_id in others)}
    partial = labels - complete

    def failures_under(required: set[str]) -> set[str]:
        return {
            run_id
            for run_id, finders in found_by.items()
            if required <= verdicts[run_id].given and (not finders or finders & (required | complete))
        }

    choices: list[set[str]] = [partial, *({label} for label in sorted(partial)), set()]
    required = max(choices, key=lambda choice: len(failures_under(choice)))
    return [run_id for run_id in others if required <= verdicts[run_id].given], failures_under(required)
