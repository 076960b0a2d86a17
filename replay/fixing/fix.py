"""`fix`: from failed runs to a proven edit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

from ...runs.display.wording import plural
from ...runs.run import Run
from ...store import Conditions, Selection
from ...store.store import Selector
from ...wire.errors import RunbackError
from ..experiments.batch import Batch, Estimate
from ..experiments.comparing import CompareKeywords, as_selected
from ..experiments.diverging import Divergence, DivergenceWatch
from ..experiments.implying import check_given_names
from ..experiments.lineup import Job
from ..experiments.reporting import Place
from ..experiments.runner import Budget
from ..experiments.stored import CONTROL, EDITED
from ..experiments.tracking import Asked, Tracker, selection_as_json
from ..spec import Edits
from .budget import Allowance
from .candidates import CandidatesGiven, read_candidates
from .cases import Case
from .log import AFTER_THE_SEARCH, UNCHANGED, FixLog
from .proposer import Proposer
from .reading import read_fix
from .result import Fix
from .search import Search
from .split import Split, split
from .track import SearchTrack


def fix(
    selection: Selector | Sequence[Run] = None,
    *,
    proposer: str | None = None,
    candidates: CandidatesGiven | None = None,
    trials: int | None = None,
    margin: float | None = None,
    fresh: bool = False,
    on_stage: Callable[[str], object] | None = None,
    on_divergence: Callable[[Divergence], object] | None = None,
    tracker: Tracker | None = None,
    **keywords: Unpack[CompareKeywords],
) -> Fix:
    """Finds an edit for the selected failures on half of them, and proves it on the other half.

    Edits come from the runs themselves, from `proposer` and from `candidates`. An edit among the keywords, such as
    `model`, applies to every trial.

    Args:
        proposer: A model, as `API:NAME`, that reads the failures and proposes edits.
        candidates: Your own edits: a list of objects as in an edit file, or the path of a JSON file with that list.
        trials: In the proof, the replays of each run with the edit, and as many without.
        margin: The drop in pass rate, in points, that you can accept on passing runs.
        fresh: Start anew. Otherwise an equal call continues from the stored trials.
        on_stage: Called with a sentence as each stage begins.
        on_divergence: Called once for each run whose trials keep leaving the recording.
        tracker: Lets another thread learn the fix's id, and cancel it.
    """
    tracker = tracker or Tracker(is_watched=False)

    def say(stage: str) -> None:
        tracker.note.stage = stage
        if on_stage:
            on_stage(stage)

    options = _Options(proposer, read_candidates(candidates), trials, margin, fresh, tracker.id)
    work = _Work(selection, options, keywords, say, on_divergence)
    work.run(tracker)
    return work.result()


class FixEstimate(NamedTuple):
    trials: Estimate
    runs: str  # in words: those that are searched, and those that are held out
    stored_id: str | None  # of the fix that it would go on from


def estimate(
    selection: Selector | Sequence[Run] = None,
    *,
    proposer: str | None = None,
    candidates: CandidatesGiven | None = None,
    trials: int | None = None,
    margin: float | None = None,
    fresh: bool = False,
    **keywords: Unpack[CompareKeywords],
) -> FixEstimate:
    """What `fix` would take, at most. It needs no key and sends nothing."""
    work = _Work(selection, _Options(proposer, read_candidates(candidates), trials, margin, fresh), keywords)
    experiment = work.log.experiment
    return FixEstimate(work.estimate, _describe(work.log.split), experiment.id if experiment.results else None)


class _Options(NamedTuple):
    proposer: str | None
    given: list[Edits]
    trials: int | None
    margin: float | None
    fresh: bool
    id: str | None = None  # of the fix to go on from


class _Work:
    def __init__(
        self,
        selection: Selector | Sequence[Run],
        options: _Options,
        keywords: CompareKeywords,
        on_stage: Callable[[str], object] = lambda said: None,
        on_divergence: Callable[[Divergence], object] | None = None,
    ) -> None:
        """Does all that takes no model call, so that bad input is reported before any is paid for."""
        proposer, given, trials, margin, fresh, id = options
        if trials is not None and trials < 1:
            raise RunbackError("--trials must be at least 1.")
        if margin is not None and not 0 <= margin <= 100:
            raise RunbackError("--margin is the loss on passing runs that you can accept, from 0 to 100 points.")
        self._batch = batch = Batch(keywords, besides=Conditions.__annotations__)
        if batch.spec.edits.result:
            raise RunbackError(
                "fix takes no --result: that edits one run's own call, and a fix is proved on other runs."
            )
        self._options, self._on_stage = options, on_stage
        self._watch = DivergenceWatch(batch.store, on_divergence)
        self._selected = selected = as_selected(selection, keywords)
        chosen = split(selected, batch, margin)
        failures = [case.unchanged for case in (*chosen.search, *chosen.proof) if case.is_failed]
        check_given_names(failures, batch.spec.checks)
        self._proposer = asker = Proposer(proposer, chosen.search[0], batch.runner.throttle) if proposer else None

        def allowance_for(runs: Split) -> Allowance:
            return Allowance(runs, batch.runner.budget, trials, asker.budget if asker else Budget())

        named = selected if isinstance(selected, Selection) else sorted(chosen.selected)
        asked = (named, [edit.to_file_object() for edit in given], proposer, trials)
        self.log = log = FixLog(batch, allowance_for(chosen).split, asked, fresh=fresh, id=id)
        if log.search.stage == "search":
            self._plan_search(allowance_for(log.split))
        else:
            self._plan_rest_of_proof()

    @property
    def _split(self) -> Split:
        return self.log.split

    def run(self, tracker: Tracker) -> None:
        batch, options = self._batch, self._options
        batch.start(self._first_jobs, self.estimate)
        keywords = {
            "selection": selection_as_json(self._selected),
            "spec": batch.spec.to_json(),
            "proposer": options.proposer,
            "candidates": [edit.to_file_object() for edit in options.given] or None,
            "trials": options.trials,
            "margin": options.margin,
            **batch.pace,
        }
        asked = Asked("fix", [run.run_id for run in self._runs], keywords)
        with batch.tracked(tracker, self.log.experiment, asked, self.estimate):
            self._play()

    def result(self) -> Fix:
        batch = self._batch
        result = read_fix(batch.store, self.log.experiment, self._runs, self._options.margin, batch.runner.stopped)
        unknowns = list(map(self._watch.with_remedy, result.unknowns))
        return replace(result, skipped=self._split.skipped, unknowns=unknowns)

    @property
    def _runs(self) -> list[Run]:
        return [case.run for case in (*self._split.search, *self._split.proof)]

    def _plan_search(self, allowance: Allowance) -> None:
        log, cases, proposer = self.log, self._split.search, self._proposer
        track = SearchTrack(self._batch, log.experiment, allowance, self._watch)
        if proposer:
            proposer.on_call = log.add_proposer_call
        search = Search(cases, track, log, proposer, self._on_stage)
        search.enter_first(self._options.given)
        self._first_jobs: Sequence[Job[Any]] = [Job(None, case.unchanged) for case in cases]
        self.estimate = self._estimate(allowance, track, proposer)
        self._play: Callable[[], None] = lambda: self._search_and_prove(search, track, allowance)

    def _plan_rest_of_proof(self) -> None:
        log = self.log
        self._first_jobs = jobs = self._proof_jobs(log.finalist) if log.search.stage == "proof" else []
        self.estimate = self._batch.estimate(jobs)._replace(stored=len(log.experiment.results))
        self._play = lambda: self._prove(jobs) if jobs else None

    def _search_and_prove(self, search: Search, track: SearchTrack, allowance: Allowance) -> None:
        batch, log, cases = self._batch, self.log, self._split.search
        self._on_stage(_describe(self._split))
        batch.borrowed.withhold({case.run.run_id for case in self._split.proof if case not in cases})
        finalist = search.run()
        batch.borrowed.withhold(())
        if batch.runner.stopped:
            return
        helps = finalist is not None and search.helps(finalist)
        if search.is_starved and not helps:
            limit = "max_calls" if batch.runner.budget.calls < math.inf else "max_cost"
            batch.runner.stop(limit, "the budget left some candidates untried")
        elif finalist and (helps or finalist.source == "given"):
            log.plan_proof(finalist, *allowance.fit_proof(track.spent, track.is_noisy))
            self._prove(self._proof_jobs(finalist.edit))
        else:
            log.end_with_no_gain(finalist)
            self._store_the_ending()

    def _estimate(self, allowance: Allowance, track: SearchTrack, proposer: Proposer | None) -> Estimate:
        stored, searching = len(self.log.experiment.results), track.trials_left()
        proving = 2 * max(map(allowance.proof_trials, (True, False))) * len(self._split.proof)
        cost = uncached = None
        if all(case.unchanged.estimated_cost_usd is not None for case in self._split.search):
            search_usd = max(searching - stored, 0) * allowance.search_trial.cost_usd
            proof_usd, proposer_usd = allowance.for_proof(True).cost_usd, proposer.budget.cost_usd if proposer else 0
            one_arm = [case.unchanged for case in self._split.proof] * allowance.proof_trials(True)
            proof = self._batch.forecast(one_arm)
            cost = search_usd + proof_usd * proof.share + proposer_usd
            uncached = search_usd / allowance.search_share + proof_usd * proof.uncached_share + proposer_usd
        # Trials can end sooner than their recordings, and then more of them fit.
        trials = int(min(max(allowance.search_trials - stored, 0) + proving + 1, self._batch.runner.budget.calls))
        max_cost = self._batch.runner.budget.cost_usd
        return Estimate(trials, cost, max_cost, stored, True, self.log.opaque_code, uncached_usd=uncached)

    def _proof_jobs(self, edit: Edits) -> list[Job[Place]]:
        """Round by round, with the arms taking turns to go first, so that a drift or an early stop falls on both."""
        experiment, jobs = self.log.experiment, []
        arms = [(case, {CONTROL: case.control_for(edit), EDITED: case.with_edit(edit)}) for case in self._split.proof]
        for number in range(experiment.plan.trials):
            for index, (case, prepared) in enumerate(arms):
                order = (CONTROL, EDITED) if (number + index) % 2 else (EDITED, CONTROL)
                places = [Place(case.run.run_id, arm, number) for arm in order]
                jobs += [experiment.job(place, prepared[place.arm]) for place in places if experiment.is_due(place)]
        return jobs

    def _prove(self, jobs: list[Job[Place]]) -> None:
        where = "the held-out runs" if self._split.is_held_out else "the same runs, with new trials"
        self._on_stage(f"Proving the best edit on {where}: {plural(len(jobs), 'trial')}.")
        prepared = {job.key: job.prepared for job in jobs}
        for replay in dict.fromkeys(prepared.values()):
            replay.connect()
        self._batch.runner.expect(len(jobs))
        for place, played in self._batch.runner.play(jobs):
            self.log.experiment.add(place, played)
            self._watch.see(prepared[place], played)

    def _store_the_ending(self) -> None:
        """A plan is stored only with a trial."""
        experiment, case = self.log.experiment, self._split.search[0]
        job = experiment.job(Place(case.run.run_id, UNCHANGED, AFTER_THE_SEARCH), case.unchanged)
        for place, played in self._batch.runner.play([job]):
            experiment.add(place, played)


def _describe(chosen: Split) -> str:
    def counts(cases: Sequence[Case]) -> str:
        failed = sum(case.is_failed for case in cases)
        return f"{failed} failed and {plural(len(cases) - failed, 'passing run')}"

    held_out = f"Held out: {counts(chosen.proof)}." if chosen.is_held_out else "There are too few to hold any out."
    return f"Searching on {counts(chosen.search)}. {held_out}"
