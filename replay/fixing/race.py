"""Finding the best of several edits in few trials. Nothing here knows what a trial is."""

import math
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

_Entrant = TypeVar("_Entrant")
_Heat = TypeVar("_Heat")

_HEATS_AT_ONCE = 6
_FEWEST_HEATS = 4
_FEWEST_FOR_A_TIE = 24
# In standard errors. A loser is dropped on strong evidence, and a longer edit must show some to be worth its length.
_CLEARLY_BEHIND, _BEHIND = 2.0, 1.0


class Track(Protocol[_Entrant, _Heat]):  # pyright: ignore[reportInvalidTypeVarUse]
    def play(self, entrants: Sequence[_Entrant], heats: Sequence[_Heat]) -> bool:
        """Runs each entrant in each heat that it has not run. False if it could not finish."""
        ...

    def points(self, entrant: _Entrant, heat: _Heat) -> float: ...

    def trials_left(self) -> int: ...

    @property
    def is_noisy(self) -> bool: ...


class Race(Generic[_Entrant, _Heat]):
    """Every entrant runs the same heats, so that a hard run counts against all alike."""

    def __init__(self, track: Track[_Entrant, _Heat], entrants: Sequence[_Entrant], share_of_budget: float) -> None:
        """`entrants` are in the order of preference, which settles a tie."""
        self._track, self._left = track, list(entrants)
        self._kept_back = round(track.trials_left() * (1 - share_of_budget))
        self._heats: Sequence[_Heat] = []
        self._done = 0

    def run(self, heats: Sequence[_Heat], *, needs_clear_lead: bool = False) -> _Entrant:
        """Drops those that fall clearly behind, and the worse half whenever the budget cannot carry all to the end.

        To go on, call it again with more heats after the same ones. With `needs_clear_lead`, no smaller one overturns
        the order of preference.
        """
        self._heats = heats
        while len(self._left) > 1 and self._done < len(self._heats):
            affordable = (self._track.trials_left() - self._kept_back) // len(self._left)
            if affordable < 1:
                break
            fits = affordable >= len(self._heats) - self._done
            finished = self._play(_HEATS_AT_ONCE) if fits else self._play_and_halve(affordable)
            if not finished:
                break
        leader = self.leader
        close_enough = _CLEARLY_BEHIND if needs_clear_lead else _BEHIND
        if not self._track.is_noisy:
            close_enough = 0
        return next(entrant for entrant in self._left if not self._is_behind(entrant, leader, close_enough))

    def _play_and_halve(self, affordable: int) -> bool:
        half = math.ceil(len(self._left) / 2)
        heats = affordable if half == 1 else max(affordable // 2, _FEWEST_HEATS)
        end = self._done + min(heats, affordable)
        while self._done < end and len(self._left) > half:
            if not self._play(min(end - self._done, _HEATS_AT_ONCE)):
                return False
        best = sorted(self._left, key=self._total, reverse=True)[:half]
        self._left = [entrant for entrant in self._left if entrant in best]
        return True

    def _play(self, count: int) -> bool:
        heats = self._heats[self._done : self._done + count]
        if not self._track.play(self._left, heats):
            return False
        self._done += len(heats)
        leader = self.leader
        self._left = [entrant for entrant in self._left if not self._is_behind(entrant, leader, _CLEARLY_BEHIND)]
        if self._done >= _FEWEST_FOR_A_TIE:
            self._left = [entrant for place, entrant in enumerate(self._left) if not self._adds_nothing(place)]
        return True

    def _adds_nothing(self, place: int) -> bool:
        """Whether a preferred entrant has done at least as well in every heat."""
        entrant, heats, points = self._left[place], self._heats[: self._done], self._track.points
        return any(all(points(other, heat) >= points(entrant, heat) for heat in heats) for other in self._left[:place])

    @property
    def leader(self) -> _Entrant:
        """The one with the most points so far, however small its lead."""
        return max(self._left, key=self._total)

    def _total(self, entrant: _Entrant) -> float:
        return round(sum(self._track.points(entrant, heat) for heat in self._heats[: self._done]), 9)

    def _is_behind(self, entrant: _Entrant, leader: _Entrant, errors: float) -> bool:
        points = self._track.points
        gaps = [points(leader, heat) - points(entrant, heat) for heat in self._heats[: self._done]]
        return sum(gaps) > errors * math.sqrt(sum(gap**2 for gap in gaps)) + 1e-9
