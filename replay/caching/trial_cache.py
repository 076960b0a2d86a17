"""One trial's use of the prompt cache."""

from collections.abc import Callable
from functools import partial

from ...wire.changes import Changes
from ...wire.jsontext import Json
from ...wire.reply import Reply
from ..sending.connections import Connections
from .ledger import CacheUse, Ledger
from .prefixes import Fork, Prefixes
from .storing import TrialScope

_MAY_BE_ABOUT_A_MARK = (400, 403, 422, 500)  # Bedrock answers 403
_GIVEN_UP = "prompt caching was given up, since the server refused it or gave no hits"

_Send = Callable[[Json], Reply | None]


class TrialCache:
    """Make it as the trial starts, and close it however the trial ends, since its siblings may be waiting."""

    def __init__(self, ledger: Ledger, fork: Fork) -> None:
        self._ledger, self._fork = ledger, fork
        self.first_use = ledger.start(fork, self)
        self._answered = 0  # requests
        self._latest: Prefixes | None = None  # of the last of those

    def send(
        self, body: Json, send: _Send, connections: Connections, scope: TrialScope, changes: Changes
    ) -> Reply | None:
        """Sends the request with the marks that pay, and without them if that fails. Raises `CallFailed`."""
        ledger, fork = self._ledger, self._fork
        if self._answered == 0:
            prefixes, use = fork.prefixes, self.first_use
        else:
            prefixes = fork.prefixes_of(body)
            self._see_sequel(prefixes)
            use = ledger.choose(fork, prefixes, self._answered) if prefixes else CacheUse()
        marked = self.marked(body, use)
        try:
            # Both tries are one paced call, or a few refused marks would pass for a refused key.
            with scope.storing_unmarked(body, marked):
                reply, was_marked = connections.paced(partial(self._send_either, marked, body, send))
            if was_marked:
                changes.add("prompt_cache", fork.requests.target.cache.change)
            if reply and prefixes:
                self._see_reply(reply, prefixes, use, was_marked=was_marked)
        finally:
            ledger.release(self)
        if marked is not body and not ledger.takes_marks(fork.server):
            fork.requests.changes.add("no_prompt_cache", _GIVEN_UP)
        self._answered += 1
        return reply

    def marked(self, body: Json, use: CacheUse) -> Json:
        """The same object if nothing is added."""
        fork = self._fork
        if not (use.is_shared and fork.prefixes and self._ledger.takes_marks(fork.server)):
            return body
        places = [prefix.place for prefix in use.marked if prefix.place]
        return fork.requests.target.cache.marked(body, places, f"runback-{fork.prefixes.digest.hex()}")

    def close(self) -> None:
        self._see_sequel(None)
        self._ledger.release(self)

    def _send_either(self, marked: Json, body: Json, send: _Send) -> tuple[Reply | None, bool]:
        """The reply, and whether it is to the marked request."""
        if marked is body:
            return send(body), False
        try:
            reply = send(marked)
        except Exception as error:
            if (status := getattr(error, "status_code", None)) not in _MAY_BE_ABOUT_A_MARK:
                raise
            reply = send(body)
            self._ledger.see_marks_refused(self._fork.server, may_be_chance=status == 500)
            return reply, False
        self._ledger.see_marks_accepted(self._fork.server)
        return reply, True

    def _see_reply(self, reply: Reply, prefixes: Prefixes, use: CacheUse, *, was_marked: bool) -> None:
        self._latest = prefixes
        self._ledger.see_answer(prefixes, use)
        if was_marked and use.marked and use.read:
            was_written_again = bool(reply.usage.cache_write) and not reply.usage.cache_read
            self._ledger.see_read(self._fork.server, was_written_again=was_written_again)

    def _see_sequel(self, following: Prefixes | None) -> None:
        latest, self._latest = self._latest, None
        if latest and latest.listed:
            was_resent = following is not None and latest.listed[-1].digest in following.by_digest
            self._ledger.see_sequel(self._fork, self._answered - 1, was_resent=was_resent)
