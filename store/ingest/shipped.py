"""Records that other machines shipped: checking them, joining long ones, and knowing whether their senders live."""

import os
import time
from contextlib import suppress
from pathlib import Path

from ...runs.records import Figures, Record, StoreEvent
from ...tracer.journal import codec
from ...tracer.journal.folder import JOURNALS, private
from ...tracer.journal.otlp_logs import GONE, SILENCE_SECONDS, Parcel
from ...wire.errors import BadRecord
from ..validation import check

MOST_RECORD_BYTES = 512 * 2**20
_PART_KEPT_SECONDS = 24 * 3600


def record_of(run_id: str, body: str) -> Record:
    """Raises ValueError for one that no recorder would write."""
    try:
        record = codec.unpack(body.encode(), MOST_RECORD_BYTES)
    except RecursionError:
        raise BadRecord("it nests too deeply") from None
    event = record.event
    if event.run != run_id or isinstance(event, Figures | StoreEvent):
        raise BadRecord("it is not a record of the run that it names")
    check(record)
    return record


class Parts:
    """Parts of long records, which wait on disk for the rest."""

    def __init__(self, store: Path) -> None:
        self._folder = store / JOURNALS / "parts"

    def join(self, parcel: Parcel) -> str | None:
        """The whole body, once this part completes it."""
        name, number, count = parcel.whole
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with open(draft := self._folder / f"{name}.new", "wb", opener=private) as file:
            file.write(parcel.body.encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._folder / f"{name}.{number}")
        if not all((self._folder / f"{name}.{n}").exists() for n in reversed(range(count))):
            return None
        return b"".join((self._folder / f"{name}.{n}").read_bytes() for n in range(count)).decode()

    def run_ids(self) -> set[str]:
        return {path.name.partition("-")[0] for path in self._folder.glob("*")}

    def discard(self, *prefixes: str) -> None:
        """By a record's name, or a run's id."""
        for path in self._folder.glob("*"):
            if path.name.startswith(prefixes):
                path.unlink(missing_ok=True)

    def discard_stale(self) -> None:
        self.discard(*(path.name for path in self._folder.glob("*") if _age(path) > _PART_KEPT_SECONDS))


class Senders:
    """A file for each, touched whenever it is heard from. It stands in for a local writer's lock."""

    def __init__(self, store: Path) -> None:
        self._folder = store / JOURNALS / "senders"

    def alive(self) -> set[str]:
        return {path.name for path in self._folder.glob("*") if _age(path) < SILENCE_SECONDS}

    def hear(self, sender: str, presence: str = "") -> None:
        if presence == GONE:
            (self._folder / sender).unlink(missing_ok=True)
        else:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            (self._folder / sender).touch(0o600)

    def excuse(self) -> None:
        """They could not be heard while nothing listened."""
        for path in self._folder.glob("*"):
            with suppress(OSError):
                os.utime(path)

    def discard_stale(self) -> None:
        for path in self._folder.glob("*"):
            if _age(path) > SILENCE_SECONDS:
                path.unlink(missing_ok=True)


def _age(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except FileNotFoundError:
        return float("inf")
