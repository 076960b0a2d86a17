"""Choosing the runs of a fix, and which of them are held out."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...runs.run import Run
from ...store import Selection
from ...store.halves import is_held_out, stable_hash
from ...wire.errors import RunbackError
from ..experiments.batch import Batch
from .cases import Case, as_failure, as_passing

FEWEST_TO_HOLD_OUT = 12  # failed conversations
_FEWEST_ON_A_SIDE = 3
_MOST_FAILURES = 40  # on each side
_MOST_PASSING_TO_SEARCH = 20
_MOST_PASSING_TO_PROVE = 400
_LOADED_AT_ONCE = 200


@dataclass
class Split:
    search: list[Case]
    proof: list[Case]  # the same runs, if none is held out
    is_held_out: bool
    failure_share: float  # of the traffic
    selected: set[str]  # the ids that the command chose, whether or not they were drawn
    skipped: dict[str, str]  # run id -> why it cannot be tried


def split(given: Selection | Sequence[Run], batch: Batch, margin: float | None) -> Split:
    """Runs are read in a random order that never changes, and only until there are enough."""
    chosen = _Chosen(given, batch)
    failures = _Sides(batch, _MOST_FAILURES, _MOST_FAILURES)
    failures.fill(chosen.ids, chosen.runs, lambda run: as_failure(run, batch))
    if not failures.cases:
        raise RunbackError(next(iter(failures.skipped.values()), None) or _why_none_failed(batch, len(chosen.ids)))
    on_each_side = [len({case.run.unit for case in side}) for side in (failures.search, failures.held_out)]
    holds_out = sum(on_each_side) >= FEWEST_TO_HOLD_OUT and min(on_each_side) >= _FEWEST_ON_A_SIDE
    searched = failures.search if holds_out else failures.cases
    failed_count = failures.estimated_count * chosen.times_more_without_limit()

    selected = set(chosen.ids)
    tools = {name for case in searched for name in case.tools_involved}
    others, without_transcript = chosen.of_the_same_name({case.run.name for case in failures.cases})
    others -= {case.run.run_id for case in failures.cases}
    wanted = _passing_runs_needed(failed_count / (failed_count + len(others)), margin)
    passing = _Sides(batch, _MOST_PASSING_TO_SEARCH, wanted)

    def read_passing(run: Run) -> Case | None:
        return None if run.run_id in selected and as_failure(run, batch) else as_passing(run, batch, tools)

    passing.fill(sorted(others), chosen.runs, read_passing)
    share = failed_count / (failed_count + passing.estimated_count + without_transcript)
    skipped = failures.skipped | passing.skipped
    if holds_out:
        # Harm on runs that the search has seen is still harm.
        search, proof = failures.search + passing.search, failures.held_out + (passing.held_out or passing.search)
    else:
        search = failures.cases + passing.cases[:_MOST_PASSING_TO_SEARCH]
        proof = search if margin is None else failures.cases + passing.cases
    return Split(search, proof, holds_out, share, selected, skipped)


def cases_again(run_ids: list[str], failed: set[str], searched: set[str], batch: Batch) -> dict[str, Case]:
    """The cases of an earlier split, but for any that has changed sides between failed and passing."""
    runs = list(batch.store.load_all(run_ids))
    found = [as_failure(run, batch) for run in runs if run.run_id in failed]
    tools = {name for case in found if case and case.run.run_id in searched for name in case.tools_involved}
    found += [as_passing(run, batch, tools) for run in runs if run.run_id not in failed]
    return {case.run.run_id: case for case in found if case}


def _passing_runs_needed(failure_share: float, margin: float | None) -> int:
    """The rarer the failures, or the smaller the margin, the smaller the harm that must be ruled out."""
    needed = max(_MOST_FAILURES, min(8 / failure_share, _MOST_PASSING_TO_PROVE / 2), 400 / (margin or math.inf))
    return math.ceil(min(needed, _MOST_PASSING_TO_PROVE))


def _why_none_failed(batch: Batch, selected: int) -> str:
    if not selected:
        return "No run is selected. To find the runs that went wrong with no error, use `runback scan`."
    if batch.spec.checks.judge:
        return "No selected run is failed. Let the judge find the failures first, with `runback scan --judge …`."
    if batch.spec.checks:
        return "Every selected run passes the check, so there is nothing to fix."
    return (
        "No selected run has a failure that an edit could fix. "
        "Pass a check that tells right from wrong, or label the failures with `runback scan` or `runback mark`."
    )


class _Chosen:
    """The selected runs, which may be given as they are, and the traffic that they are part of."""

    def __init__(self, given: Selection | Sequence[Run], batch: Batch) -> None:
        self._store = batch.store
        self._selection = given if isinstance(given, Selection) else Selection()
        self.runs = {} if isinstance(given, Selection) else {run.run_id: run for run in given}
        self.ids = list(self.runs) or self._store.select(self._selection)

    def times_more_without_limit(self) -> float:
        if self._selection.limit is None:
            return 1
        return len(self._store.select(replace(self._selection, limit=None))) / len(self.ids)

    def of_the_same_name(self, names: set[str | None]) -> tuple[set[str], int]:
        """The runs that may pass, and how many more passed but have no transcript to try.

        An edit reaches all of an agent's traffic, so only the selection's period and versions narrow these.
        """
        selection, selected = self._selection, set(self.ids)
        period = Selection(
            since=selection.since,
            before=selection.before,
            tools_version=selection.tools_version,
            prompt_version=selection.prompt_version,
        )
        found = {run.run_id for run in self.runs.values() if run.name in names and run.status != "failed"}
        without_transcript = 0
        for name in names:
            for row in self._store.list_runs(replace(period, name=name)):
                may_pass = row["status"] == "ok" or (row["status"] == "unknown" and row["run_id"] in selected)
                if row["name"] == name and may_pass:
                    if row["has_transcript"]:
                        found.add(row["run_id"])
                    else:
                        without_transcript += 1
        return found, without_transcript


class _Sides:
    """A random sample of one kind of run, on each side of the split."""

    def __init__(self, batch: Batch, to_search: int, to_hold_out: int) -> None:
        self._store, self._to_search, self._to_hold_out = batch.store, to_search, to_hold_out
        self.search: list[Case] = []
        self.held_out: list[Case] = []
        self.skipped: dict[str, str] = {}
        self.estimated_count = 0.0  # among all the runs, read or not

    @property
    def cases(self) -> list[Case]:
        return self.search + self.held_out

    def fill(self, run_ids: list[str], at_hand: dict[str, Run], read: Callable[[Run], Case | None]) -> None:
        found = 0
        for seen, run in enumerate(self._shuffled(run_ids, at_hand), 1):
            try:
                case = read(run)
            except RunbackError as error:
                case, self.skipped[run.run_id] = None, str(error)
            if case:
                found += 1
                side, most = (self.held_out, self._to_hold_out) if is_held_out(run) else (self.search, self._to_search)
                if len(side) < most:
                    side.append(case)
            self.estimated_count = found * len(run_ids) / seen
            if len(self.search) == self._to_search and len(self.held_out) == self._to_hold_out:
                break
        for side in (self.search, self.held_out):
            side.sort(key=lambda case: (stable_hash(case.run.unit), case.run.run_id))

    def _shuffled(self, run_ids: list[str], at_hand: dict[str, Run]) -> Iterator[Run]:
        in_order = sorted(run_ids, key=stable_hash)
        for start in range(0, len(in_order), _LOADED_AT_ONCE):
            part = in_order[start : start + _LOADED_AT_ONCE]
            stored = self._store.load_all([run_id for run_id in part if run_id not in at_hand])
            runs = {run.run_id: run for run in stored} | at_hand
            yield from (runs[run_id] for run_id in part)
