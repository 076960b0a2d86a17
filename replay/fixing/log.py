"""A fix as a stored experiment. Its search's arms stand between the proof's `control` and `edited`."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

from msgspec.structs import replace

from ...runs.records import ExperimentPlan, PlannedArm, PlannedRun, SearchPlan, new_run_id, now
from ...wire.errors import RunbackError
from ...wire.masked import holds_mask
from ..engine.costs import total
from ..experiments import resuming
from ..experiments.batch import Batch
from ..experiments.fingerprints import Opaque
from ..experiments.stored import CONTROL, EDITED, SEARCH_ARM, ExperimentLog, cannot_go_on, fixes_on, stored_experiment
from ..spec import Edits
from .candidates import Candidate, Source
from .cases import Case
from .split import Split, cases_again

UNCHANGED = f"{SEARCH_ARM}0"
AFTER_THE_SEARCH = 999  # the number of the trial that stores how a search ended, where no proof does
NOT_THE_VERDICT = (
    "This is the proof of a fix, with its failures and its passing runs counted alike. "
    "The fix's own verdict weighs them by the traffic: see `replay.stored_fix`."
)


class FixLog:
    def __init__(self, batch: Batch, split: Split, asked: object, *, fresh: bool, id: str | None = None) -> None:
        """Goes on from the fix of this `id`, or else from one that was `asked` the same of the same runs, unless `fresh`."""
        self._batch, self.split = batch, split
        first = split.search[0].unchanged
        self._mask = first.mask.data
        self.opaque_code: str | None = None
        try:
            self._surroundings = resuming.surroundings(first, first)
        except Opaque as opaque:
            self._surroundings, self.opaque_code = new_run_id(now()), str(opaque)  # equal to no other
        self._key = resuming.digest(asked)
        self._chosen = resuming.digest([self._planned(split.search), self._planned(split.proof)])
        self._earlier = fixes_on(
            batch.store, [case.run.run_id for case in (*split.search, *split.proof) if case.is_failed]
        )
        resumed = None if fresh else self._resume(id)
        if id and not resumed and stored_experiment(batch.store, id):
            raise cannot_go_on(id)
        self.experiment = resumed or ExperimentLog(self._plan(split), id)
        self.search_control = Candidate(UNCHANGED, Edits())
        self._candidates: dict[str, Candidate] = {}

    @property
    def search(self) -> SearchPlan:
        assert self.experiment.plan.search
        return self.experiment.plan.search

    @property
    def finalist(self) -> Edits:
        return Edits.of(self.experiment.plan.arms[-1].edit)

    def candidate(self, edit: Edits, source: Source, number: int) -> Candidate:
        """Under the name that it already has, if it has one."""
        plan, stored = self.experiment.plan, self._mask(edit.to_file_object())
        arm = next((arm for arm in plan.arms[2:-1] if arm.edit == stored), None)
        if arm is None:
            arm = PlannedArm(f"{SEARCH_ARM}{len(plan.arms) - 2}", stored, source, number)
            self.experiment.revise(replace(plan, arms=[*plan.arms[:-1], arm, plan.arms[-1]]))
        return self._candidates.setdefault(arm.name, Candidate(arm.name, edit, arm.source, arm.round))

    def proposed_in(self, number: int) -> list[Edits]:
        """What the proposer gave in this round of an earlier command."""
        arms = self.experiment.plan.arms
        return [Edits.of(arm.edit) for arm in arms if arm.source == "proposer" and arm.round == number]

    def add_proposer_call(self, cost_usd: float | None) -> None:
        self._batch.runner.charge(cost_usd)
        search = self.search
        self._revise(proposer_calls=search.proposer_calls + 1, proposer_cost=total([search.proposer_cost, cost_usd]))

    def plan_proof(self, finalist: Candidate, proof: list[Case], trials: int) -> None:
        self.split = dataclasses.replace(self.split, proof=proof)
        self.experiment.revise(replace(self.experiment.plan, trials=trials, runs=self._planned(proof)))
        self._end_search("proof", finalist)

    def end_with_no_gain(self, finalist: Candidate | None) -> None:
        self._end_search("no_gain", finalist)

    def _end_search(self, stage: str, finalist: Candidate | None) -> None:
        plan = self.experiment.plan
        edited = PlannedArm(EDITED, self._mask(finalist.edit.to_file_object()) if finalist else {})
        self.experiment.revise(replace(plan, arms=[*plan.arms[:-1], edited]))
        earlier = self._earlier_proofs()
        self._revise(
            stage=stage,
            finalist=finalist.name if finalist else None,
            earlier_proofs=len(earlier),
            same_edit_in=next((id for id, proof in earlier.items() if proof.arms[-1].edit == edited.edit), None),
        )

    def _revise(self, **fields: Any) -> None:
        self.experiment.revise(replace(self.experiment.plan, search=replace(self.search, **fields)))

    def _earlier_proofs(self) -> dict[str, ExperimentPlan]:
        """Those that had at least half of this proof's failures, by id, the oldest first."""
        ours = {case.run.run_id for case in self.split.proof if case.is_failed}
        return {
            experiment.id: plan
            for experiment, plan in reversed(self._earlier)
            if experiment.stage == "proof" and 2 * len(ours & {run.run_id for run in plan.runs}) >= len(ours)
        }

    def _resume(self, id: str | None) -> ExperimentLog | None:
        """A finished fix only on the very same runs. An unfinished one keeps its own, though more have come since."""
        for experiment, plan in self._earlier:
            assert plan.search
            is_whole = all(arm.edit for arm in plan.arms[2:-1]) and not holds_mask(plan.arms[-1].edit)
            is_wanted = experiment.id == id if id else plan.search.key == self._key
            if not is_wanted or not is_whole:
                continue
            if experiment.is_finished and plan.search.chosen != self._chosen:
                continue
            split = self._split_of(plan, plan.search)
            if split and self._planned(split.search) == plan.search.runs and self._planned(split.proof) == plan.runs:
                self.split = split
                return ExperimentLog.reopen(self._batch.store, experiment.id, plan)
        return None

    def _split_of(self, plan: ExperimentPlan, search: SearchPlan) -> Split | None:
        searched, proved = ([run.run_id for run in runs] for runs in (search.runs, plan.runs))
        if not self.split.selected.issuperset(search.failed):
            return None
        try:
            cases = cases_again(list({*searched, *proved}), set(search.failed), set(searched), self._batch)
        except RunbackError:  # a run has been forgotten or pruned
            return None
        first, second = ([cases[run_id] for run_id in side if run_id in cases] for side in (searched, proved))
        return Split(first, second, search.is_held_out, search.failure_share, self.split.selected, self.split.skipped)

    def _plan(self, split: Split) -> ExperimentPlan:
        failed = {case.run.run_id for case in (*split.search, *split.proof) if case.is_failed}
        search = SearchPlan(
            self._key, self._chosen, self._planned(split.search), sorted(failed), split.failure_share, split.is_held_out
        )
        return ExperimentPlan(
            trials=1,
            runs=self._planned(split.proof),
            notes=[NOT_THE_VERDICT],
            arms=[PlannedArm(CONTROL), PlannedArm(UNCHANGED), PlannedArm(EDITED)],
            spec=self._mask(self._batch.spec.to_json()),
            search=search,
        )

    def _planned(self, cases: Sequence[Case]) -> list[PlannedRun]:
        groups: dict[Hashable, int] = {}
        return [
            PlannedRun(
                case.run.run_id,
                resuming.key(case.unchanged, case.unchanged, 0, self._surroundings),
                case.unchanged.requests.from_step,
                groups.setdefault(case.run.unit, len(groups)),
            )
            for case in cases
        ]
