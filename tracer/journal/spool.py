"""The spool: a journal whose records wait to be shipped. It is bounded, and apart from the journals that are folded."""

import errno
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...runs.loans import lent_in
from ...runs.records import Record
from ...wire.errors import RunbackError
from . import codec, folder
from .journal import Journal
from .otlp_logs import Parcel

_SEGMENT_BYTES = 2**20
_ID_LENGTH = 18


class Spool(Journal):
    repeats_histories = True  # no word of a lost record comes back through a Collector

    def __init__(self, store: Path, most_bytes: int) -> None:
        self._places = [store / "spool", _private_temporary_folder(store)]
        super().__init__(self._places[0] if _is_writable(store) else self._places[1])
        self._most_bytes, self._held = most_bytes, 0
        self._folder: int | None = None  # a descriptor, which still leads there after the store is renamed
        self.measure()

    @property
    def writer(self) -> str:
        return self._writer

    def before_step(self) -> None:
        """Does nothing, since the shipping thread looks for a store that is gone."""

    def _append(self, record: Record, is_last_word: bool) -> None:
        line = _line_of(record)
        # A twentieth is kept for the ends of runs that got in, which say what they lost.
        if self._held + len(line) > self._most_bytes * (1 if is_last_word else 0.95):
            raise OSError(
                errno.ENOSPC,
                f"the records that wait to be shipped have reached their limit of {self._most_bytes:,} bytes",
            )
        self._write(line)
        self._held += len(line)
        if self._size >= _SEGMENT_BYTES:
            self.seal()

    def lend_again(self, segment: Path) -> None:
        """Copies what a segment that may never arrive has lent, which records that were written after it count on.

        The copy can pass the spool's limit by a segment. It has a segment to itself, in case it is refused too.
        """
        lines: list[bytes] = []
        for parcel in parcels_in(segment):
            with suppress(ValueError):  # a damaged record
                if lent := lent_in(codec.unpack(parcel.body.encode())):
                    lines.append(_line_of(lent))
        if lines:
            with self._mutex:
                self.seal()
                self._check_place()
                self._write(b"".join(lines))
                self.seal()
            self.measure()

    def notice_removal(self) -> None:
        """If the store was renamed, what waits to be shipped is fetched back to where it is looked for."""
        with self._mutex:
            super().notice_removal()
            if not self.has_moved:
                return
            try:
                folder.prepare(self.store.parent)
                folder.prepare(self.store)
                own = [name for name in os.listdir(self._folder) if name.startswith(f"{self._writer}.")]
                for name in sorted(own, reverse=True):  # the lock first, or another process could take the rest
                    os.replace(name, self.store / folder.JOURNALS / name, src_dir_fd=self._folder)
                self._hold_folder()
            except (OSError, RunbackError):
                self.abandon()
                self.losses += 1

    def abandon(self) -> None:
        super().abandon()
        self._release_folder()

    def _take_lock(self) -> None:
        super()._take_lock()
        self._hold_folder()

    def _hold_folder(self) -> None:
        self._release_folder()
        if os.listdir in os.supports_fd:  # elsewhere a folder with open files cannot be renamed
            self._folder = os.open(self.store / folder.JOURNALS, os.O_RDONLY)

    def _release_folder(self) -> None:
        if self._folder is not None:
            os.close(self._folder)
            self._folder = None

    @property
    def is_nearly_full(self) -> bool:
        return self._held > 0.8 * self._most_bytes

    def drop(self, segment: Path) -> None:
        with suppress(FileNotFoundError):  # another process has shipped it
            records = segment.read_bytes().count(b"\n")
            segment.unlink()
            with self._mutex:
                self.dropped += records
        self.measure()

    def retire(self) -> None:
        """Removes the lock, by which later processes find what is left, if nothing is."""
        with self._mutex:
            if self._lock and not self.left_by(self._writer):
                Path(str(self._lock.name)).unlink(missing_ok=True)
                self.abandon()

    def seal(self) -> None:
        """Ends the segment that is being written, so that it can be shipped."""
        with self._mutex:
            if self._file:
                self._file.close()
                self._file = None

    def measure(self) -> None:
        """The limit is on what all the store's processes have left, so it is measured and not only counted."""
        counted, size = self._held, 0
        for path in self._segments():
            with suppress(FileNotFoundError):
                size += path.stat().st_size
        with self._mutex:
            self._held += size - counted

    def sealed(self) -> list[Path]:
        with self._mutex:
            last = self._segment - bool(self._file)
        return [path for path in self.left_by(self._writer) if int(path.name.split(".")[1]) <= last]

    def left_by(self, writer: str) -> list[Path]:
        return [path for path in self._segments() if path.name.startswith(f"{writer}.")]

    def other_locks(self) -> list[Path]:
        locks = (lock for place in self._places for lock in (place / folder.JOURNALS).glob("*.lock"))
        return [lock for lock in locks if lock.stem != self._writer]

    def _segments(self) -> list[Path]:
        return sorted(path for place in self._places for path in (place / folder.JOURNALS).glob("*.journal"))


def _line_of(record: Record) -> bytes:
    return record.event.run.encode() + codec.pack(record)


def parcels_in(segment: Path) -> Iterator[Parcel]:
    sender, _, version, _ = segment.name.split(".")
    for line in segment.read_bytes().split(b"\n")[:-1]:  # a torn last line belongs to no call that returned
        before, _, body = line.rpartition(b"\x1e")
        run = before[-_ID_LENGTH:].decode("ascii", "replace")
        yield Parcel(sender, run, codec.as_text(body), format=version.removeprefix("v"))


def _is_writable(store: Path) -> bool:
    try:
        folder.prepare(store)
        folder.prepare(store / "spool")
        tempfile.TemporaryFile(dir=store / "spool" / folder.JOURNALS).close()
    except (OSError, RunbackError):
        return False
    return True


def _private_temporary_folder(store: Path) -> Path:
    """Named after the store, so that a later process finds it; unless someone else could have made it."""
    try:
        parent = Path(tempfile.gettempdir(), f"runback-{os.getuid()}")
        parent.mkdir(mode=0o700, exist_ok=True)
        found = parent.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            parent = Path(tempfile.mkdtemp(prefix="runback-"))
    except OSError:  # there is none, so writing fails as it does for any store
        return store / "spool" / "temporary"
    return parent / hashlib.sha256(os.fsencode(store)).hexdigest()[:16]
