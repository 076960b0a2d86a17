"""Reading the journals that recording processes write."""

import bisect
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import lock_descriptor

from ...runs.loans import LOAN_SECONDS
from ...runs.records import RECORD_FORMAT, Record
from ...tracer.journal import codec
from ...tracer.journal.folder import JOURNALS, WANTED, private, require_format
from ..garbage import collector_paused
from ..validation import read_stored
from .shipped import Senders

BATCH_BYTES = 16 * 2**20
_NAME = re.compile(r"(?P<writer>.+)\.\d+\.v(?P<format>\d+)\.journal")
_STRAY_LOCK_SECONDS = 3600


class Segment(NamedTuple):
    path: Path
    writer: str
    size: int
    sealed: bool  # nothing more will be written to it


class Damage(NamedTuple):
    journal: str
    at_byte: int
    bytes: int


class Chunk(NamedTuple):
    segment: Segment
    start: int
    end: int
    records: list[Record]
    damage: list[Damage]


def scan(store: Path) -> tuple[list[Segment], set[str]]:
    """Every segment, oldest writer first, and the writers that are alive."""
    folder = store / JOURNALS
    writers = {named["writer"] for name in _names(folder) if (named := _NAME.fullmatch(name))}
    # Asked before the files are listed and measured: what a dead writer left is then known to be all of it.
    alive = {writer for writer in writers if _is_locked(folder / f"{writer}.lock")}
    senders = Senders(store).alive()
    found = [named for name in _names(folder) if (named := _NAME.fullmatch(name)) and named["writer"] in writers]
    newest = {named["writer"]: named[0] for named in found}
    segments: list[Segment] = []
    for named in found:
        path, writer = folder / named[0], named["writer"]
        require_format(int(named["format"]), f"The journal {path}")
        with suppress(FileNotFoundError):
            segments.append(
                Segment(path, writer, path.stat().st_size, writer not in alive or newest[writer] != named[0])
            )
    return segments, alive | senders | Senders(store).alive()  # one may have come, or gone, in between


def _names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except FileNotFoundError:
        return []


def _is_locked(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            return not lock_descriptor(file.fileno(), blocking=False)
    except FileNotFoundError:
        return False


def read(segment: Segment, start: int) -> Iterator[Chunk]:
    """Whole lines from `start`, a batch at a time. A live writer's unfinished last line is left for later."""
    with open(segment.path, "rb") as file:
        file.seek(start)
        while start < segment.size:
            data = file.read(min(BATCH_BYTES, segment.size - start))
            if not data.endswith(b"\n"):
                data += file.readline()
            if not segment.sealed:
                data = data[: data.rfind(b"\n") + 1]
            if not data:
                return
            yield Chunk(segment, start, start + len(data), *_parse(data, segment.path.name, start))
            start += len(data)
            file.seek(start)


@collector_paused()
def _parse(data: bytes, name: str, offset: int) -> tuple[list[Record], list[Damage]]:
    records: list[Record] = []
    damage: list[Damage] = []
    for line in data.replace(b"\x1e", b"\n").split(b"\n"):
        if line.strip(b"\0"):
            try:
                records.append(codec.unpack(line, read=read_stored))
            except ValueError:
                follows_damage = damage and damage[-1].at_byte + damage[-1].bytes + 1 == offset
                begins = damage.pop().at_byte if follows_damage else offset
                damage.append(Damage(name, begins, offset + len(line) - begins))
        offset += len(line) + 1
    return records, damage


def retire(store: Path, segments: Iterable[Segment], folded: dict[str, int], alive: set[str]) -> None:
    """Removes what has been folded, so that the database is the only place where its text is."""
    for segment in segments:
        if segment.sealed:
            segment.path.unlink(missing_ok=True)
        else:
            _blank(segment.path, folded.get(segment.path.name, 0))
    dead = {segment.writer for segment in segments} - alive
    for lock in (store / JOURNALS).glob("*.lock"):
        # A young lock with no journal belongs to a process that is about to take it.
        with suppress(FileNotFoundError):
            stray = time.time() - lock.stat().st_mtime > _STRAY_LOCK_SECONDS and not _is_locked(lock)
            if lock.stem in dead or stray:
                lock.unlink()
    for marker in (store / JOURNALS).glob(f"*{WANTED}"):
        with suppress(FileNotFoundError):
            if time.time() - marker.stat().st_mtime > LOAN_SECONDS:  # its writer has left those loans
                marker.unlink()


def _blank(path: Path, end: int) -> None:
    """Zeroes the folded start of a journal. Its writer only appends, and does not notice."""
    with open(path, "r+b", buffering=0) as file:

        def is_text(offset: int) -> bool:
            file.seek(offset)
            return file.read(1) != b"\0"

        for offset in range(bisect.bisect_left(range(end), True, key=is_text), end, BATCH_BYTES):
            file.seek(offset)
            file.write(bytes(min(BATCH_BYTES, end - offset)))


class Held:
    """Records of open runs under keep="failed". They wait here, since DuckDB does not erase what it deletes."""

    def __init__(self, store: Path) -> None:
        self._folder = store / JOURNALS / "held"

    def run_ids(self) -> set[str]:
        return {name.partition(".")[0] for name in _names(self._folder)}

    def read(self, run_id: str) -> list[Record]:
        records: list[Record] = []
        for path in self._paths(run_id):
            with suppress(FileNotFoundError):
                records += _parse(path.read_bytes(), "", 0)[0]
        return records

    def add(self, run_id: str, records: Iterable[Record]) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with open(self._paths(run_id)[-1], "ab", opener=private) as file:
            file.writelines(map(codec.pack, records))
            file.flush()
            os.fsync(file.fileno())

    def keep_only(self, run_ids: set[str]) -> None:
        for run_id in self.run_ids() - run_ids:
            for path in self._paths(run_id):
                path.unlink(missing_ok=True)

    def _paths(self, run_id: str) -> list[Path]:
        """A run can be open across an upgrade, and so have a file in each format."""
        return [self._folder / f"{run_id}.v{version}.journal" for version in range(1, RECORD_FORMAT + 1)]
