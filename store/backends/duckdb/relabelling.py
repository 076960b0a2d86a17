"""Adding a scan's labels without deriving their runs again, which would cost more than the scan itself.

Labels change only their own rows and a few columns of the run's. Those follow from the labels and from the status that
the run earned by itself, so this shortcut takes the runs whose row still shows that status.
"""

from collections import defaultdict

from ....runs.labels import apply_labels
from ....runs.records import Label, LabelEvent, Marked, Record
from ....runs.run import Run
from ... import schema
from ...contents import ByRun, Contents
from ...ingest.rows import label_row
from ...tables import as_json
from ...validation import read_stored
from . import tables
from .session import DuckDBSession

_DECIDED = ("status", "failure", "detail", "marked_step", "note")
# Events are stored as msgspec writes them, which puts the kind first.
_IS_LABEL_EVENT = " OR ".join(f"""starts_with(body, '{{"kind":"{kind}"')""" for kind in ("label", "unlabel", "mark"))
_UPDATE = """
    UPDATE run_rows SET status = r.status, failure = r.failure, detail = r.detail, marked_step = r.marked_step, note = r.note
    FROM (SELECT unnest(from_json(?, '[{"run_id": "VARCHAR", "status": "VARCHAR", "failure": "VARCHAR",
        "detail": "VARCHAR", "marked_step": "INTEGER", "note": "VARCHAR"}]')) AS r)
    WHERE run_rows.run_id = r.run_id"""


def add_labels(session: DuckDBSession, by_run: ByRun) -> ByRun:
    """Gives back the records that it leaves for a whole fold."""
    candidates = [run_id for run_id, records in by_run.items() if all(map(_is_from_a_scan, records))]
    if not candidates:
        return by_run
    # A run with a detail may have one that labels must not overwrite.
    rows = session.rows(f"""
        SELECT run_id, {", ".join(_DECIDED)} FROM run_rows WHERE {tables.among("run_id", candidates)}
        AND has_transcript AND detail IS NULL AND run_id NOT IN (SELECT run_id FROM open_runs)""")
    stored = _label_events(session, [run_id for run_id, *_ in rows])

    added: dict[str, Contents] = {}
    label_rows, changed_rows = [], []
    for run_id, *before in rows:
        status, failure = before[:2]
        arrived = Contents().add(by_run[run_id]) - stored[run_id]
        earlier, new = _labels_in(stored[run_id]), _labels_in(arrived)
        stays_ok = status == "ok" and all(isinstance(event, Label) and event.passed for event in new)
        if any(map(_has_verdict, earlier)) and not stays_ok:
            continue
        run = Run(run_id, status=status, failure=failure)
        apply_labels(run, earlier + new)
        added[run_id] = arrived
        label_rows += map(label_row, run.labels)
        after = {name: getattr(run, name) for name in _DECIDED}
        if list(after.values()) != before:
            changed_rows.append({"run_id": run_id, **after})

    session.write_contents(added)
    tables.delete(session.connection, schema.LABEL_ROWS.name, [run_id for run_id in added if stored[run_id].events])
    session.insert(schema.LABEL_ROWS, label_rows)
    if changed_rows:
        session.connection.execute(_UPDATE, [as_json(changed_rows)])
    return {run_id: records for run_id, records in by_run.items() if run_id not in added}


def _is_from_a_scan(record: Record) -> bool:
    return isinstance(record.event, Label) and record.event.given_by in ("check", "model")


def _label_events(session: DuckDBSession, run_ids: list[str]) -> dict[str, Contents]:
    found: dict[str, Contents] = defaultdict(Contents)
    query = f"SELECT run_id, body FROM events WHERE {tables.among('run_id', run_ids)} AND ({_IS_LABEL_EVENT})"
    for run_id, text in session.rows(query):
        found[run_id].events[text] = read_stored(text, run_id)
    return found


def _labels_in(contents: Contents) -> list[LabelEvent]:
    return [event for event in contents.events.values() if isinstance(event, LabelEvent)]


def _has_verdict(event: LabelEvent) -> bool:
    if isinstance(event, Marked):
        return event.status is not None
    return isinstance(event, Label) and event.passed is not None
