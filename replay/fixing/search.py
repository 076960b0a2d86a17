"""Proposing edits and racing them, in rounds. It sees the search half alone."""

from collections.abc import Callable, Iterable, Sequence

from ...runs.display.wording import plural
from ...wire.errors import RunbackError
from ..spec import Edits
from . import evidence
from .attempts import Attempt
from .candidates import Candidate, Source, combined, length_of, targets_of
from .cases import Case
from .log import FixLog
from .privacy import Privacy
from .proposer import ROUNDS as PROPOSER_ROUNDS
from .proposer import Proposer, Tried
from .race import Race
from .track import Heat, SearchTrack

_ROUNDS = 5
_FIRST_RACE_SHARE = 0.8
_CONTROL_SHARE = 1 / 6
_MOST_CONTROL_HEATS = 30
_MOST_MISSES = 8  # that challengers are first tried on
_MOST_CHALLENGERS = 8
_DUEL_HEATS = 12


class Search:
    def __init__(
        self,
        cases: Sequence[Case],
        track: SearchTrack,
        log: FixLog,
        proposer: Proposer | None,
        on_stage: Callable[[str], object],
    ) -> None:
        self._cases, self._track, self._log = cases, track, log
        self._proposer, self._on_stage = proposer, on_stage
        self._recorded = [Attempt.recorded(case) for case in cases]
        self._privacy = Privacy(self._recorded)
        self._entered: list[Candidate] = []
        self._beaten: set[Candidate] = set()

    def enter_first(self, given: Sequence[Edits]) -> None:
        """The candidates that take no model call, so that a bad one is reported before any is paid for."""
        self._enter(given, "given", 0)
        self._enter(evidence.propose(self._recorded, self._privacy), "evidence", 0)
        if not self._entered and not self._proposer:
            raise RunbackError(
                "These runs show nothing that an edit could be made from, such as an expected call that was missed. "
                "Pass --proposer API:NAME to have a model suggest edits, or --candidates FILE with your own."
            )

    def run(self) -> Candidate | None:
        """The finalist. None if there was no candidate, or if it was stopped before any was tried."""
        track, control = self._track, self._log.search_control
        if not self._try_control():
            return None
        self._ask_proposer(control, self._recorded, 0)
        if not (entrants := self._entered):
            return None

        self._on_stage(f"Trying {plural(len(entrants), 'candidate edit')}.")
        race = Race(track, _shortest_first(entrants), _FIRST_RACE_SHARE)
        race.run(track.first_heats)
        track.learn_from_leader(control, race.leader)
        leader = race.run(track.heats)
        for number in range(1, _ROUNDS):
            if not (next_leader := self._challenge(leader, number)):
                break
            leader = next_leader
        return self._finalist(leader)

    @property
    def is_starved(self) -> bool:
        """Whether the budget left a candidate of the first round untried."""
        return any(not self._track.results(one) for one in self._entered if one.round == 0)

    def helps(self, candidate: Candidate) -> bool:
        """Whether it passed more of the failures than no edit did."""
        control = self._track.score(self._log.search_control, on_failures=True)
        return self._track.score(candidate, on_failures=True).least_rate > control.least_rate

    def _try_control(self) -> bool:
        track, control = self._track, self._log.search_control
        count = min(max(int(track.trials_left() * _CONTROL_SHARE), 1), _MOST_CONTROL_HEATS)
        finished = track.play([control], track.first_heats[:count])
        results = list(track.results(control).values())
        if results and all(result.outcome == "error" for result in results):
            raise RunbackError(f"Every trial ended in an error. {results[-1].detail}")
        track.learn_from_control(control)
        return finished

    def _challenge(self, leader: Candidate, number: int) -> Candidate | None:
        """The leader after one more round, in which edits are added to it. None once no further round is worth it."""
        track = self._track
        track.play([leader], track.first_heats[: max(track.trials_left() // 4, 1)])
        weak = track.weak_cases(leader)[:_MOST_MISSES]
        if not weak or track.trials_left() < len(weak):
            return None
        challengers = self._challengers(leader, number)
        if not challengers:
            return None

        self._on_stage(
            f"Trying {plural(len(challengers), 'addition')} to the best edit, on the runs that it still fails."
        )
        first_look = [Heat(case, 0) for case in weak]
        best = Race(track, challengers, share_of_budget=0.5).run(first_look)
        if not track.play([best], first_look):
            return None
        if set(first_look) <= set(track.misses(best)):
            self._beaten.update(challengers)
            return leader
        winner = self._duel(leader, best, weak)
        self._beaten.add(best if winner is leader else leader)
        return winner

    def _duel(self, leader: Candidate, challenger: Candidate, weak: Sequence[Case]) -> Candidate:
        track = self._track
        if not track.is_noisy:
            return Race(track, [leader, challenger], share_of_budget=1).run(track.heats)
        # These runs were chosen for the leader's bad luck, and the challenger for its good luck, so both run afresh.
        afresh = [Heat(case, track.unused_number + number) for number in range(_DUEL_HEATS) for case in weak]
        race = Race(track, [leader, challenger], share_of_budget=0.7)
        if race.run(afresh[:_DUEL_HEATS], needs_clear_lead=True) is leader:
            return leader
        return Race(track, [challenger, leader], share_of_budget=1).run(track.first_heats)

    def _challengers(self, leader: Candidate, number: int) -> list[Candidate]:
        unsolved = self._track.failed_attempts(leader)
        base = leader if self.helps(leader) else self._log.search_control
        winners = [other for other in self._entered if other.round == 0 and self._may_add(other, leader)]
        pairs = (combined(leader.edit, other.edit) for other in winners if base is leader)
        additions = evidence.propose(self._recorded, self._privacy, unsolved)
        found = self._ask_proposer(base, unsolved, number)
        found += self._enter(filter(None, pairs), "combined", number)
        found += self._enter((base.edit | edit for edit in additions), "evidence", number)
        fresh = [one for one in dict.fromkeys(found) if one is not leader and one not in self._beaten]
        return _shortest_first(fresh[:_MOST_CHALLENGERS])

    def _may_add(self, other: Candidate, leader: Candidate) -> bool:
        """It may have lost only because it mends a rarer kind of failure, or before it met one."""
        if other.source == leader.source == "evidence":  # which is asked again, about the misses alone
            return False
        missed = {heat.case for heat in self._track.misses(leader)}
        tried = {heat.case for heat in self._track.results(other)}
        passed = {heat.case for heat in self._track.results(other).keys() - set(self._track.misses(other))}
        return other is not leader and bool(missed & passed or len(missed - tried) > len(missed) / 2)

    def _ask_proposer(self, base: Candidate, unsolved: Sequence[Attempt], number: int) -> list[Candidate]:
        if self._proposer is None or number >= PROPOSER_ROUNDS:
            return []
        edits = self._log.proposed_in(number)
        if not edits:
            self._on_stage("Asking the proposer.")
            tried = [Tried(one.edit, self._track.score(one, on_failures=True), one is base) for one in self._entered]
            failed = [attempt for attempt in unsolved if not attempt.passed]
            proposed = self._proposer.propose(failed, self._recorded, tried, self._privacy)
            edits = [base.edit | edit for edit in proposed]
        return self._enter(edits, "proposer", number)

    def _enter(self, edits: Iterable[Edits], source: Source, number: int) -> list[Candidate]:
        """An edit that is entered twice is one candidate. One that was made up and does not fit the runs is left out."""
        candidates = []
        for place, edit in enumerate(edits, 1):
            try:
                self._require_fit(edit)
            except RunbackError as error:
                if source == "given":
                    raise RunbackError(f"Candidate {place}: {error}") from None
                continue
            candidates.append(self._log.candidate(edit, source, number))
        self._entered = list(dict.fromkeys([*self._entered, *candidates]))
        return candidates

    def _require_fit(self, edit: Edits) -> None:
        parts = Edits()
        for case in {(case.run.tools_version, case.run.prompt_version): case for case in self._cases}.values():
            case.with_edit(edit)
            parts |= case.part_that_applies(edit)
        if targets_of(parts) != targets_of(edit) or parts.system_replace.keys() != edit.system_replace.keys():
            self._cases[0].prepare(edit)  # which names the part that no run has

    def _finalist(self, leader: Candidate) -> Candidate:
        """An edit that does nothing can win by doing no harm. Proving that would answer no question."""
        if self.helps(leader):
            return leader
        helpful = [one for one in self._entered if self.helps(one)]
        given = [one for one in self._entered if one.source == "given"]
        others = helpful or given or [leader]
        return max(others, key=lambda one: self._track.score(one, on_failures=True).least_rate)


def _shortest_first(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: length_of(candidate.edit))
