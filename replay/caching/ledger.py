"""What the providers' caches hold as far as one command knows, and which prefixes are worth adding to them."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from .prefixes import Fork, Prefix, Prefixes

# By then a response has begun, which makes its entry usable, or else its call hangs.
LONGEST_WAIT_SECONDS = 60.0
_MISSES_BEFORE_STOPPING = 4
_FAULTS_BEFORE_STOPPING = 4


class CacheUse(NamedTuple):
    """What one request is expected to do in the cache."""

    read: Prefix | None = None
    written: tuple[Prefix, ...] = ()  # shortest first
    marked: tuple[Prefix, ...] = ()  # by Runback
    is_shared: bool = False  # with a request before or after it


def _kind_of_request(fork: Fork, number: int) -> Hashable:
    return number, fork.recording_resends(number), fork.may_end_early


class Ledger:
    """The trials' threads share it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic, *, adds_marks: bool = True) -> None:
        self._clock, self._mutex, self._adds_marks = clock, threading.Lock(), adds_marks
        self._expires: dict[bytes, float] = {}
        self._wanted: Counter[bytes] = Counter()  # by the trials that have not started
        self._being_written: dict[object, tuple[CacheUse, float]] = {}  # by its writer, with when it began
        self._accepting: set[str] = set()  # the servers that have taken marks
        self._refusals: Counter[str] = Counter()  # by server
        self._misses: Counter[str] = Counter()  # in a row, by server
        # For each kind of request: how often a trial sent one, and how often it went on from it.
        self._sent: Counter[Hashable] = Counter()
        self._resent: Counter[Hashable] = Counter()

    # The trials that have not started

    def expect(self, forks: Iterable[Fork]) -> None:
        """One for each trial of a round."""
        wanted: Counter[bytes] = Counter()
        for fork, trials in Counter(forks).items():
            if fork.prefixes:
                wanted.update(dict.fromkeys(fork.prefixes.by_digest, trials))
        with self._mutex:
            self._wanted = wanted

    def has_siblings(self, fork: Fork) -> bool:
        """Whether several trials are still to send a first request that can be cached."""
        return bool(fork.prefixes and fork.prefixes.listed and self._wanted[fork.prefixes.listed[-1].digest] > 1)

    def should_wait(self, fork: Fork) -> bool:
        """Whether another trial is writing what this one would read.

        The first of several siblings does not wait for the tools and the prompt. Its own write serves the others, and
        workers would stand idle for little gain.
        """
        prefixes = fork.prefixes
        if prefixes is None or not prefixes.listed:
            return False
        with self._mutex:
            now = self._clock()
            uses = [use for use, since in self._being_written.values() if now - since < LONGEST_WAIT_SECONDS]
            coming = [prefix for use in uses for prefix in use.written if prefix.digest in prefixes.by_digest]
            if not coming:
                return False
            longest, held = max(coming, key=lambda prefix: prefix.blocks), self._longest_held(prefixes)
            if held and held.blocks >= longest.blocks:
                return False
            return longest.digest == prefixes.listed[-1].digest or not self.has_siblings(fork)

    def start(self, fork: Fork, writer: object) -> CacheUse:
        """For a trial's first request. Its siblings wait until `release`."""
        if fork.prefixes is None:
            return CacheUse()
        with self._mutex:
            self._wanted.subtract(fork.prefixes.by_digest.keys())
        use = self.choose(fork, fork.prefixes, 0)
        with self._mutex:
            self._being_written[writer] = use, self._clock()
        return use

    def release(self, writer: object) -> None:
        with self._mutex:
            self._being_written.pop(writer, None)

    # One request

    def choose(self, fork: Fork, prefixes: Prefixes, number: int) -> CacheUse:
        """For the request of a trial's live step, counted from 0."""
        with self._mutex:
            room = max(prefixes.room, 0) if self.takes_marks(fork.server) else 0
            read = self._longest_held(prefixes, can_mark=room > 0)
            gains = self._gains(prefixes, read, self._chance_of_resending(fork, number), can_mark=room > 0)
        unmarked = [prefix for prefix in gains if prefix.place is None]
        marked = sorted((prefix for prefix in gains if prefix.place), key=gains.__getitem__, reverse=True)[:room]
        if read and read.place:
            finders = (*unmarked, *marked)
            if not any(prefix.blocks - read.blocks < prefixes.look_back for prefix in finders):
                marked = [*marked[: room - 1], read]
        written = sorted({*unmarked, *marked} - {read}, key=lambda prefix: prefix.blocks)
        return CacheUse(read, tuple(written), tuple(marked), is_shared=read is not None or any(gains.values()))

    def _longest_held(self, prefixes: Prefixes, *, can_mark: bool = True) -> Prefix | None:
        now = self._clock()
        usable = (prefix for prefix in reversed(prefixes.listed) if can_mark or prefix.place is None)
        return next((prefix for prefix in usable if self._expires.get(prefix.digest, now) > now), None)

    def _gains(self, prefixes: Prefixes, read: Prefix | None, resent: float, *, can_mark: bool) -> dict[Prefix, float]:
        """The prefixes beyond `read` that are written anyway or that pay, each with the tokens that it lets others read."""
        rules, gains = prefixes.rules, {}
        served = 0.0  # the readers that a longer prefix serves
        for prefix in reversed(prefixes.listed):
            if prefix is read:
                break
            all_readers = self._wanted[prefix.digest] + resent
            readers = all_readers - served
            surcharge = 0 if gains else rules.write_price - 1  # a mark within what is written anyway is free
            pays = readers * (1 - rules.read_price) > surcharge
            is_written_anyway = prefix.place is None and not rules.is_best_effort
            if is_written_anyway or (pays and (can_mark or prefix.place is None)):
                gains[prefix] = readers * (prefix.tokens - (read.tokens if read else 0))
                served = all_readers
        return gains

    def _chance_of_resending(self, fork: Fork, number: int) -> float:
        """By the trials so far, with what was expected as one more."""
        if fork.is_one_step:
            return 0
        kind = _kind_of_request(fork, number)
        return (self._resent[kind] + int(fork.is_likely_resent(number))) / (self._sent[kind] + 1)

    # What the trials showed

    def see_answer(self, prefixes: Prefixes, use: CacheUse) -> None:
        with self._mutex:
            for prefix in filter(None, (use.read, *use.written)):
                self._expires[prefix.digest] = self._clock() + prefixes.rules.seconds

    def see_sequel(self, fork: Fork, number: int, *, was_resent: bool) -> None:
        """Whether the request of this live step became the start of the trial's next one."""
        kind = _kind_of_request(fork, number)
        with self._mutex:
            self._sent[kind] += 1
            self._resent[kind] += int(was_resent)

    def see_read(self, server: str, *, was_written_again: bool) -> None:
        """A gateway that spreads calls over several accounts can bill every write and never give a hit."""
        with self._mutex:
            self._misses[server] = self._misses[server] + 1 if was_written_again else 0

    def see_marks_accepted(self, server: str) -> None:
        with self._mutex:
            self._accepting.add(server)

    def see_marks_refused(self, server: str, *, may_be_chance: bool) -> None:
        """The same request passed without them. A server's own fault does that too, so it takes several."""
        with self._mutex:
            self._refusals[server] += 1 if may_be_chance else _FAULTS_BEFORE_STOPPING

    def takes_marks(self, server: str) -> bool:
        """Once a server has accepted marks, a refusal is taken to be about that one request."""
        refuses = server not in self._accepting and self._refusals[server] >= _FAULTS_BEFORE_STOPPING
        return self._adds_marks and not refuses and self._misses[server] < _MISSES_BEFORE_STOPPING
