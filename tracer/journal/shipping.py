"""Shipping: a thread sends the spool's segments, and deletes each once it is acknowledged. So: at least once.

A segment that is refused is set aside for a later process, which may have the right address or token. Newer ones are
held back until the receiver takes a sign of life, so that a long spell of refusals sets only one segment aside.
"""

import gzip
import os
import random
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import lock_descriptor

from ...runs.records import new_run_id
from ..never_raise import harmless, log, report_once
from ..settings import Settings
from . import otlp_logs
from .delivery import Endpoint, Refused, Unavailable
from .otlp_logs import Parcel
from .spool import Spool, parcels_in

_TICK_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 10.0
_ROUND_SECONDS = 20.0  # between signs of life, and between looks for what other processes left
# Under a Collector's 20 MiB, gRPC's 4 MiB and nginx's 1 MiB. A 413 halves it.
_REQUEST_BYTES, _SMALLEST_REQUEST_BYTES = 1_000_000, 20_000
_JUST_MADE_SECONDS = 2  # a lock exists a moment before its process takes it


class Shipper(Spool):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.store, settings.spool_bytes)
        self.settings, self._request_bytes = settings, _REQUEST_BYTES
        self._endpoint = Endpoint(f"{settings.ship_to}/v1/logs", settings.ship_headers)
        self._wake, self._idle = threading.Event(), threading.Condition()
        self._asked = self._answered = self._drained = 0  # flushes
        self._flushing_until = 0.0
        self._not_before = 0.0  # no request goes until then, not even for a flush
        self._set_aside: set[Path] = set()
        self._lent_again: set[Path] = set()  # of those
        self._is_refusing = False
        self._leaving, self._last_round, self._fault = False, -_ROUND_SECONDS, ""
        with suppress(RuntimeError):  # no new threads while Python exits
            threading.Thread(target=self._ship_forever, name="runback-ship", daemon=True).start()
        if (workers := sys.modules.get("multiprocessing")) and workers.parent_process():
            from multiprocessing.util import Finalize

            Finalize(None, self.finish, exitpriority=0)  # a forked worker runs no atexit handler

    def flush(self, timeout: float) -> bool:
        """Whether everything went. It does not wait for what cannot go in time."""
        deadline = time.monotonic() + timeout
        with self._idle:
            asked = self._asked = self._asked + 1
            self._flushing_until = max(self._flushing_until, deadline)
            self._wake.set()
            self._idle.wait_for(lambda: self._answered >= asked or self._not_before > deadline, timeout)
            return self._drained >= asked

    def finish(self) -> None:
        if self._leaving:
            return
        self._leaving = True
        self.flush(self.settings.drain_seconds)
        if self.left_by(self.writer):
            log.warning("Runback: records wait in %s for a later process to ship. %s", self.store, self._fault)
        self._report_drops()
        self.close()

    def _ship_forever(self) -> None:
        pause = _TICK_SECONDS
        while True:
            time.sleep(max(self._not_before - time.monotonic(), 0))
            self._wake.clear()
            asked = self._asked
            is_done = harmless(self._ship)(asked > self._answered)
            with self._idle:
                if is_done:
                    self._answered = asked
                if is_done and not self._set_aside:
                    self._drained = asked
                self._idle.notify_all()
            is_awaited = time.monotonic() < self._flushing_until
            pause = _TICK_SECONDS if is_done or is_awaited else min(2 * pause, _LONGEST_PAUSE_SECONDS)
            self._wake.wait(pause * random.uniform(0.8, 1))

    def _ship(self, flushing: bool) -> bool:
        """Whether everything went that has not been set aside."""
        leaving = self._leaving
        try:
            self.notice_removal()
            self._ship_segments(self.sealed())
            self._require_welcome()
            self._lend_what_was_refused()
            self.seal()  # not before: in an outage, each try would start a file
            self._ship_segments(self.sealed())
            if self.has_moved:  # meanwhile, so its segments were not found
                return False
            is_due = time.monotonic() - self._last_round > _ROUND_SECONDS
            if flushing or is_due:
                self._ship_what_others_left()
            if leaving or is_due:
                self._last_round = time.monotonic()
                self._say(otlp_logs.GONE if leaving and not self.left_by(self.writer) else otlp_logs.ALIVE)
        except Unavailable as error:
            if not self._fault:
                log.warning(
                    "Runback: cannot ship to %s (%s). Records wait, and it keeps trying.", self.settings.ship_to, error
                )
            self._fault = f"The last try gave: {error}."
            return False
        except Refused as error:
            self._report_refusal(error)
            self._not_before = time.monotonic() + _ROUND_SECONDS
            return False
        except FileNotFoundError:  # the store was renamed or deleted meanwhile
            return False
        finally:
            self.measure()
        self._make_room()
        if not self._set_aside:
            self._fault = ""
        self._report_drops()
        return True

    def _require_welcome(self) -> None:
        """After a refusal, a request without records tells whether the receiver refuses everything."""
        if self._is_refusing:
            sender = self.writer or f"{new_run_id()}-{os.getpid()}"
            self._send([Parcel(sender, presence=otlp_logs.ALIVE)])
            self._is_refusing = False

    def _say(self, presence: str) -> None:
        """Not worth waiting for: silence comes to mean the same as `GONE`."""
        if self._lock:
            with suppress(Unavailable, Refused):
                self._send([Parcel(self.writer, presence=presence)])
                if presence == otlp_logs.GONE:
                    self.retire()

    def _ship_segments(self, segments: Iterable[Path]) -> None:
        for segment in segments:
            if segment in self._set_aside:
                continue
            self._require_welcome()
            try:
                is_whole = self._send(list(parcels_in(segment)))
            except Refused as error:
                self._set_aside.add(segment)
                self._is_refusing = True
                self.losses += 1  # so that later steps do not depend on messages that it holds
                self._report_refusal(error)
            else:
                if not is_whole:
                    self.lend_again(segment)
                segment.unlink()

    def _ship_what_others_left(self) -> None:
        for path in self.other_locks():
            with suppress(FileNotFoundError, PermissionError), open(path, "rb") as lock:
                is_old = self.left_by(path.stem) or time.time() - path.stat().st_mtime > _JUST_MADE_SECONDS
                if not (is_old and lock_descriptor(lock.fileno(), blocking=False)):
                    continue
                self._ship_segments(self.left_by(path.stem))
                if not self.left_by(path.stem):
                    self._send([Parcel(path.stem, presence=otlp_logs.GONE)])
                    path.unlink()

    def _lend_what_was_refused(self) -> None:
        """Only once the receiver takes requests, or each process with a wrong token would leave a copy."""
        for segment in sorted(self._set_aside - self._lent_again):
            with suppress(FileNotFoundError):  # another process has shipped it
                self.lend_again(segment)
            self._lent_again.add(segment)

    def _make_room(self) -> None:
        """Near the spool's limit, the oldest refused records give way to new ones, which the receiver takes."""
        for segment in sorted(self._set_aside):
            if self.is_nearly_full and segment in self._lent_again and not self._is_refusing:
                self.drop(segment)
            if not segment.exists():
                self._set_aside.discard(segment)
                self._lent_again.discard(segment)

    def _send(self, listed: list[Parcel]) -> bool:
        """Whether no record was rejected. A request that is refused does not keep the others from being tried."""
        refusal, rejected = None, 0
        for batch in otlp_logs.batched(listed, self._request_bytes):
            try:
                rejected += self._post(batch)
            except Refused as error:
                if error.status == 413 and self._request_bytes > _SMALLEST_REQUEST_BYTES:
                    self._request_bytes //= 2
                    return self._send(listed)
                refusal = error
        if refusal:
            raise refusal
        return rejected == 0

    def _post(self, batch: list[Parcel]) -> int:
        """How many of its records were rejected."""
        try:
            partly = self._endpoint.post(gzip.compress(otlp_logs.encode(batch), 1))
        except Unavailable as error:
            self._not_before = time.monotonic() + error.retry_after
            raise
        if otlp_logs.LEND_AGAIN in partly.error_message:
            self.doubt_loans()
        if partly.rejected_log_records:  # which OTLP says not to send again
            self.dropped += partly.rejected_log_records
            self.losses += 1
            url = self._endpoint.url
            report_once((url, "rejected"), f"{url} rejected records: {partly.error_message!r}")
        return partly.rejected_log_records

    def _report_refusal(self, error: Refused) -> None:
        self._fault = f"The last try gave: {error}."
        report_once(
            (self._endpoint.url, error.status),
            f"{self.settings.ship_to} refused a request ({error}). This process does not send those records again: "
            f"they wait in {self.store} for a later one. Newer records go once the receiver takes requests.",
        )

    def _report_drops(self) -> None:
        with self._mutex:
            dropped, self.dropped = self.dropped, 0
        if dropped:
            log.warning("Runback: %d records were dropped, and will not be shipped.", dropped)
