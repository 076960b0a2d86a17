"""The runs that failures are set against."""

import random
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from ...store import Selection, Store


class Baseline(NamedTuple):
    run_ids: list[str]
    stored: int  # how many there were to draw from


def other_runs(store: Store, selection: Selection, failed: list[str], most: int) -> Baseline:
    """Ended runs that did not fail, have a failure's name and meet the selection's other conditions.

    Of more than `most`, a sample is drawn that is the same each time. The names share it equally.
    """
    if not failed:
        return Baseline([], 0)
    with store.database.reading() as session:
        query, parameters = Selection(runs=failed).query(session, "name, coalesce(started_at, updated_at) AS at")
        earliest = dict(session.rows(f'SELECT name, min("at") FROM ({query}) GROUP BY name', parameters))
        wider = replace(selection, runs=None, failed=False, ok=False, limit=None)
        columns = "run_id, name, status, coalesce(started_at, updated_at) AS at"
        query, parameters = wider.query(session, columns)
        rows = session.rows(
            f"""SELECT run_id, name, "at" FROM ({query}) WHERE status IN ('ok', 'unknown')""", parameters
        )
    is_cut_short = selection.limit == len(failed)  # older runs would differ from the newest failures by their age alone
    by_name: dict[str | None, list[str]] = defaultdict(list)
    for run_id, name, at in rows:
        if name in earliest and not (is_cut_short and at < earliest[name]):
            by_name[name].append(run_id)
    drawn: list[str] = []
    for done, run_ids in enumerate(sorted(by_name.values(), key=len)):
        share = (most - len(drawn)) // (len(by_name) - done)
        drawn += random.Random(0).sample(sorted(run_ids), min(share, len(run_ids)))
    return Baseline(drawn, sum(map(len, by_name.values())))
