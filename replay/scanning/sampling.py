"""The random sample of a judge's runs that a person labels.

A hash of their ids puts all runs in one random order, and a sample of N is the first N of the judged runs. So a draw
cannot be repeated until it pleases, a larger one keeps the smaller, and one after new runs have come reuses the marks
that still belong. A drawn run carries a label with no verdict, apart from its mark, so that clearing a mark cannot take
a run out of the sample.
"""

import hashlib
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from itertools import takewhile
from typing import NamedTuple

from ...runs.display.wording import plural
from ...runs.records import MARK, Label, now
from ...store import Store
from ...store.selection import UNIT
from ...wire.errors import RunbackError

# A draw from other runs can cover the first few of these by chance. That is no sample worth reporting.
_FEWEST_BY_CHANCE = 10
# Where a run has both, the check's label comes last and counts, as it does for the run's status.
_SCAN_LABELS = f"""
    SELECT l.run_id, r.unit, r.has_transcript, l.passed, l.given_by, epoch_us(l.labelled_at)
    FROM labels l JOIN (SELECT run_id, has_transcript, {UNIT} AS unit FROM runs) r ON r.run_id = l.run_id
    WHERE l.name = ? AND l.given_by IN ('model', 'check') ORDER BY l.given_by DESC"""


class JudgedRun(NamedTuple):
    run_id: str
    conversation: str
    has_transcript: bool
    passed: bool | None  # by the scan's label, whatever the run's status
    by_model: bool
    judged_at: int
    drawn_at: int | None
    marked_ok: bool | None


class Sample(NamedTuple):
    runs: Sequence[JudgedRun]
    drawn_from: Sequence[JudgedRun]


def check_sampling(size: int) -> None:
    if size < 1:
        raise RunbackError("--sample must be at least 1.")


def draw_sample(store: Store, name: str, run_ids: Collection[str], size: int) -> list[str]:
    """Draws from those of the runs that have the label `name`. A run that is marked already keeps its mark.

    Which runs are given must not depend on the judge's answers or on marks.
    """
    check_sampling(size)
    runs = judged_runs(store, name, run_ids)
    chosen, rest = runs[:size], runs[size:]
    if unreadable := [run for run in chosen if not run.has_transcript and run.marked_ok is None]:
        raise RunbackError(
            f"The sample would hold {plural(len(unreadable), 'run')} whose transcript was dropped, such as "
            f"{unreadable[0].run_id}. Select runs that can still be read, for example with --since."
        )
    surplus = [run for run in rest if run.drawn_at is not None]
    if any(run.marked_ok is None for run in surplus):
        # This draw replaces an unfinished one. Its marked runs go too, since a person chose which to mark first.
        store.remove_labels(_label_name(name), [run.run_id for run in surplus])

    at = max([now(), *(run.judged_at for run in runs)])
    draw = datetime.fromtimestamp(at / 1e6, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    store.add_labels(
        Label(run=run.run_id, name=_label_name(name), given_by="check", author="random draw", sample=draw, at=at)
        for run in chosen
        if run.drawn_at is None
    )
    return [run.run_id for run in chosen]


def remove_sample(store: Store, name: str, run_ids: Collection[str] | None) -> None:
    """The marks stay."""
    store.remove_labels(_label_name(name), run_ids)


def labelled_sample(runs: Sequence[JudgedRun]) -> Sample | None:
    """The newest sample of these runs in which every run is marked. `runs` is from `judged_runs`.

    A sample that is partly marked is no use, since a person may have begun with the runs that looked wrong.
    """
    for at in sorted({run.drawn_at for run in runs if run.drawn_at is not None}, reverse=True):
        of_earlier = _sample_of([run for run in runs if run.judged_at <= at], at)
        # A draw speaks for the runs that were judged later too, if it would have picked no others with them there.
        of_all = _sample_of(runs, at)
        if found := [sample for sample in (of_all, of_earlier) if sample]:
            return max(found, key=lambda sample: len(sample.runs))
    return None


def _sample_of(runs: Sequence[JudgedRun], at: int) -> Sample | None:
    def was_drawn(run: JudgedRun) -> bool:
        return run.drawn_at is not None and run.drawn_at <= at

    first = list(takewhile(was_drawn, runs))
    drawn = list(filter(was_drawn, runs))
    if not first or len(first) < min(len(drawn), _FEWEST_BY_CHANCE):
        return None
    if any(run.marked_ok is None for run in first):
        return None
    return Sample(first, runs)


def judged_runs(store: Store, name: str, run_ids: Collection[str]) -> list[JudgedRun]:
    """Those of the runs that a scan has given the label `name`, in the order in which they are drawn."""
    wanted = set(run_ids)
    with store.database.reading() as session:
        marks = dict(session.rows("SELECT run_id, passed FROM labels WHERE name = ? AND given_by = 'person'", [MARK]))
        draws = dict(
            session.rows("SELECT run_id, epoch_us(labelled_at) FROM labels WHERE name = ?", [_label_name(name)])
        )
        labels = session.rows(_SCAN_LABELS, [name])
    judged = {
        run_id: JudgedRun(
            run_id=run_id,
            conversation=conversation,
            has_transcript=has_transcript,
            passed=passed,
            by_model=given_by == "model",
            judged_at=at,
            drawn_at=draws.get(run_id),
            marked_ok=marks.get(run_id),
        )
        for run_id, conversation, has_transcript, passed, given_by, at in labels
        if run_id in wanted
    }
    return sorted(judged.values(), key=lambda run: hashlib.sha256(run.run_id.encode()).digest())


def _label_name(name: str) -> str:
    return f"sample:{name}"
