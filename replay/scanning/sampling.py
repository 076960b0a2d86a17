"""The random sample of a judge's runs that a person labels.

A hash of their ids puts all runs in one random order, and a sample of N is the first N of the judged runs. So a draw
cannot be repeated until it pleases, a larger one keeps the smaller, and one after new runs have come reuses the marks
that still belong. A drawn run carries a label with no verdict, apart from its mark, so that clearing a mark cannot take
a run out of the sample.
"""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import takewhile
from typing import NamedTuple

from ...runs.display.wording import plural
from ...runs.records import MARK, Label, now
from ...store import Store
from ...store.selection import Selection
from ...wire.errors import RunbackError

# A draw from other runs can cover the first few of these by chance. That is no sample worth reporting.
_FEWEST_BY_CHANCE = 10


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


def check_sampling(selection: Selection, size: int) -> None:
    if size < 1:
        raise RunbackError("--sample must be at least 1.")
    if depends_on_answers(selection):
        raise RunbackError(
            "--sample cannot be used with --failed or --ok. The judge and your marks change a run's status, "
            "so the sample would not be random."
        )


def depends_on_answers(selection: Selection) -> bool:
    return selection.failed or selection.ok


def draw_sample(store: Store, name: str, selection: Selection, size: int) -> list[str]:
    """Draws from the selected runs that have the label `name`. A run that is marked already keeps its mark."""
    check_sampling(selection, size)
    runs = judged_runs(store, name, selection)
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


def remove_sample(store: Store, name: str, selection: Selection | None) -> None:
    """The marks stay."""
    store.remove_labels(_label_name(name), selection)


def labelled_sample(runs: Sequence[JudgedRun]) -> Sample | None:
    """The newest sample of these runs in which every run is marked. `runs` is from `judged_runs`.

    A sample that is partly marked is no use, since a person may have begun with the runs that looked wrong.
    """
    found = None
    for at in sorted({run.drawn_at for run in runs if run.drawn_at is not None}, reverse=True):
        judged_by_then = [run for run in runs if run.judged_at <= at]
        if found := _sample_of(judged_by_then):
            break
    # It speaks for the runs that were judged later too, if the same draw would pick none of them.
    of_all = _sample_of(runs)
    if of_all and (found is None or len(of_all.runs) >= len(found.runs)):
        return of_all
    return found


def _sample_of(runs: Sequence[JudgedRun]) -> Sample | None:
    first = list(takewhile(lambda run: run.drawn_at is not None, runs))
    drawn = [run for run in runs if run.drawn_at is not None]
    if not first or len(first) < min(len(drawn), _FEWEST_BY_CHANCE):
        return None
    if any(run.marked_ok is None for run in first):
        return None
    return Sample(first, runs)


def judged_runs(store: Store, name: str, selection: Selection) -> list[JudgedRun]:
    """The selected runs that a scan has given the label `name`, in the order in which they are drawn."""
    with store.database.reading() as session:
        selected, parameters = selection.query(session, "run_id, conversation_id, has_transcript")

        def labels(label_name: str, givers: str) -> list[tuple]:
            query = f"""
                SELECT l.run_id, r.conversation_id, r.has_transcript, l.passed, l.given_by, epoch_us(l.labelled_at)
                FROM ({selected}) r JOIN labels l ON l.run_id = r.run_id
                WHERE l.name = ? AND l.given_by IN ({givers}) ORDER BY l.labelled_at"""
            return session.rows(query, [*parameters, label_name])

        marks = {run_id: passed for run_id, _, _, passed, _, _ in labels(MARK, "'person'")}
        draws = {run_id: at for run_id, *_, at in labels(_label_name(name), "'check'")}
        judged = {
            run_id: JudgedRun(
                run_id=run_id,
                conversation=conversation or run_id,
                has_transcript=has_transcript,
                passed=passed,
                by_model=given_by == "model",
                judged_at=at,
                drawn_at=draws.get(run_id),
                marked_ok=marks.get(run_id),
            )
            for run_id, conversation, has_transcript, passed, given_by, at in labels(name, "'check', 'model'")
        }
    return sorted(judged.values(), key=lambda run: hashlib.sha256(run.run_id.encode()).digest())


def _label_name(name: str) -> str:
    return f"sample:{name}"
