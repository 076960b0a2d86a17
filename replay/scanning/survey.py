"""Which of the selected runs a scan has labelled already, which are still to check, and which cannot be checked."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from ...store import Selection, Store
from ...store.backends.protocol import Session
from ...store.selection import NEWEST_FIRST
from ...wire.errors import RunbackError
from ..spec import Checks
from .versions import digest, version_of

Skip = Literal["open", "pruned", "incomplete", "no_expectations", "no_original", "not_reached"]

# What changes when a run gains records or is imported more fully, and not when it is labelled.
_CONTENT = "r.name, r.tags, r.steps, r.tool_calls, r.duration_ms, r.stored_bytes"
_STATED = "FROM labels WHERE given_by IN ('person', 'import') AND expectations IS NOT NULL"


class Fingerprint(NamedTuple):
    """What a label was given by, and on. The judge is apart, so that its answers outlast a change to other checks."""

    checks: str
    judge: str
    run: str

    def __str__(self) -> str:
        return ".".join(self)

    @property
    def version(self) -> tuple[str, str]:
        return self.checks, self.judge

    @classmethod
    def parse(cls, text: str | None) -> "Fingerprint":
        parts = (text or "").split(".")
        return cls(*parts[:3]) if len(parts) >= 3 else cls("?", "?", "?")


@dataclass
class Survey:
    checks: str  # the first two parts of every new label's fingerprint
    judge: str
    verdicts: dict[str, bool | None] = field(default_factory=dict)  # whether each labelled run passed
    pending: dict[str, str] = field(default_factory=dict)  # each run to check, with its fingerprint's last part
    skipped: Counter[Skip] = field(default_factory=Counter)
    outdated: list[str] = field(default_factory=list)  # labelled by expectations that they no longer have
    replays: int = 0
    waiting_for_judge: int = 0  # known only to `survey_labels`, and only beside a free check
    versions: set[tuple[str, str]] = field(default_factory=set)  # of the verdicts; known only to `survey_labels`

    def fingerprint(self, run_id: str) -> Fingerprint:
        return Fingerprint(self.checks, self.judge, self.pending[run_id])


def survey(store: Store, selection: Selection, name: str, checks: Checks, *, again: bool) -> Survey:
    found = Survey(version_of(checks), digest(checks.judge) if checks.judge else "")
    with store.database.reading() as session:
        stated = {} if checks else _stated_expectations(session)
        for row in _rows(session, selection, name):
            run_id = row.run_id
            content = digest(*row.content, stated.get(run_id))
            given = Fingerprint.parse(row.fingerprint)
            is_current = row.fingerprint == str(Fingerprint(found.checks, found.judge, content))
            if row.is_replay:
                found.replays += 1
            if row.is_open:
                found.skipped["open"] += 1
            elif not row.has_transcript:
                if given.version == (found.checks, found.judge):
                    found.verdicts[run_id] = row.passed
                else:
                    found.skipped["pruned"] += 1
            elif not checks and run_id not in stated:
                found.skipped["no_expectations"] += 1
                if row.is_labelled:
                    found.outdated.append(run_id)
            elif checks.expect_same_writes and not row.is_replay:
                found.skipped["no_original"] += 1
            elif is_current and not again:
                found.verdicts[run_id] = row.passed
            else:
                found.pending[run_id] = content
    return found


def survey_labels(store: Store, selection: Selection, name: str) -> Survey:
    """The labels as they stand, whichever check gave them."""
    found = Survey("", "")
    has_check_and_judge = False
    unlabelled = passed_over = 0  # a run that is newer than every label has only just come
    with store.database.reading() as session:
        for row in _rows(session, selection, name):
            if row.is_labelled:
                found.verdicts[row.run_id] = row.passed
                given = Fingerprint.parse(row.fingerprint)
                if row.passed is not None:
                    found.versions.add(given.version)
                has_check_and_judge |= row.given_by == "check" and bool(given.judge)
                passed_over = unlabelled
            else:
                found.skipped["not_reached"] += 1
                unlabelled += row.has_transcript and not row.is_open
    found.waiting_for_judge = passed_over if has_check_and_judge else 0
    return found


def selected_ids(store: Store, selection: Selection, name: str) -> list[str]:
    with store.database.reading() as session:
        return [row.run_id for row in _rows(session, selection, name)]


class _Row(NamedTuple):
    run_id: str
    is_open: bool
    is_replay: bool
    has_transcript: bool
    given_by: str | None
    passed: bool | None
    fingerprint: str | None
    content: tuple[Any, ...]

    @property
    def is_labelled(self) -> bool:
        return bool(self.given_by)


def _rows(session: Session, selection: Selection, name: str) -> Iterator[_Row]:
    """Oldest first. Where a run has both a check's and a model's label of the name, the check's counts."""
    selected, parameters = _stable_query(session, selection, name)
    label = "SELECT run_id, given_by, passed, fingerprint FROM labels WHERE name = ? AND given_by IN ('check', 'model')"
    query = f"""
        SELECT r.run_id, r.origin, r.has_transcript, l.given_by, l.passed, l.fingerprint, {_CONTENT}
        FROM ({selected}) s JOIN run_rows r ON r.run_id = s.run_id LEFT JOIN ({label}) l ON l.run_id = r.run_id
        ORDER BY r.run_id, l.given_by"""
    open_runs = {run_id for (run_id,) in session.rows("SELECT run_id FROM open_runs")}
    previous = None
    for run_id, origin, is_whole, giver, passed, fingerprint, *content in session.query(query, [*parameters, name]):
        if run_id != previous:
            verdict = None if passed is None else bool(passed)
            is_open, is_replay = run_id in open_runs, origin == "replay"
            yield _Row(run_id, is_open, is_replay, bool(is_whole), giver, verdict, fingerprint, tuple(content))
        previous = run_id


def _stable_query(session: Session, selection: Selection, name: str) -> tuple[str, list[Any]]:
    """The selection, whose `--ok` keeps a run that was labelled and then failed, or its rate would fall to nothing."""
    if selection.limit is not None and selection.limit < 1:
        raise RunbackError("--limit must be at least 1.")
    whatever_status = replace(selection, ok=False, failed=False, limit=None)
    query, parameters = whatever_status.query(session, "run_id, status, failure, origin, outcome, updated_at")
    statuses: list[str] = []
    if selection.ok:
        labelled = "run_id IN (SELECT run_id FROM labels WHERE name = ?)"
        statuses.append(f"status = 'ok' OR (failure IN ('check', 'judge', 'marked') AND {labelled})")
        parameters.append(name)
    if selection.failed:
        statuses.append("status = 'failed'")
    # The calls of judges and simulated users are stored as replays with no outcome. A judge must not feed on its own.
    where = f"(origin <> 'replay' OR outcome IS NOT NULL) AND ({' OR '.join(statuses) or 'true'})"
    limit = f" {NEWEST_FIRST} LIMIT {int(selection.limit)}" if selection.limit else ""
    return f"SELECT run_id FROM ({query}) WHERE {where}{limit}", parameters


def _stated_expectations(session: Session) -> dict[str, str]:
    """A digest of what a person or an import expects of each run that has such expectations."""
    stated: dict[str, str] = {}
    query = f"SELECT run_id, step, expectations {_STATED} ORDER BY run_id, given_by, name"
    for run_id, step, expectations in session.query(query):
        stated[run_id] = digest(stated.get(run_id), step, expectations)
    return stated
