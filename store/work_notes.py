"""Notes on work that takes time, so that any process can see whether it runs, how far it is and why it stopped.

Each piece of work has up to four files in the store's `work` folder:

    ID.json    its figures, with no text
    ID.texts   what it was asked and what it found, which goes when one of its runs is pruned or forgotten
    ID.lock    held for as long as it runs, which is how a reader tells a crash from a slow call
    ID.cancel  asks it to stop
"""

import hashlib
import os
import re
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct

from ..tracer.journal import folder
from ..wire.errors import NotFound, RunbackError

Kind = Literal["replay", "compare", "scan", "fix"]

_NOTES_KEPT = 500
_SUFFIXES = (".texts", ".cancel", ".lock", ".json")
_T = TypeVar("_T")
# To look at a lock is to take it for a moment, which another look must not mistake for work.
_looking = threading.Lock()


class Note(Struct, kw_only=True):
    id: str
    kind: Kind
    server: str  # a digest of where its calls go
    at: int  # when it last began, in microseconds
    done: int = 0  # trials, or a scan's runs, or a replay's steps
    total: int = 0
    spent_usd: float | None = 0.0  # none where the model has no known price
    limit_usd: float | None = None
    limit_calls: int | None = None
    stage: str = ""
    seconds_waited: int = 0  # for the oldest call that has no answer yet
    is_rate_limited: bool = False
    has_ended: bool = False
    stop: str | None = None  # why it ended early


class Texts(Struct, kw_only=True):
    run_ids: list[str]
    asked: dict[str, Any]  # its keywords, masked
    is_repeatable: bool  # whether those keywords ask for all of it
    problem: str | None = None
    result: dict[str, Any] = {}  # of a replay or a scan; an experiment's follows from its trials


class WorkNotes:
    def __init__(self, store: Path) -> None:
        self._store, self._folder = store, store / "work"

    def note(self, id: str) -> Note | None:
        return _read(self._path(id, ".json"), Note)

    def texts(self, id: str) -> Texts | None:
        return _read(self._path(id, ".texts"), Texts)

    def notes(self) -> list[Note]:
        return [note for path in self._folder.glob("*.json") if (note := _read(path, Note))]

    def activity(self) -> str:
        """Changes when any work begins, advances or ends."""
        states = sorted(
            (note.id, note.at, note.done, note.has_ended or not self.is_running(note.id)) for note in self.notes()
        )
        return hashlib.sha256(repr(states).encode()).hexdigest()[:16]

    def is_running(self, id: str) -> bool:
        path = self._path(id, ".lock")
        if not path.exists():
            return False
        try:
            with _looking, FileLock(path, mode=0o600, blocking=False):
                return False
        except Timeout:
            return True
        except OSError:  # the store is someone else's
            return False

    @contextmanager
    def running(self, id: str) -> Iterator[None]:
        folder.prepare(self._store)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        try:
            held = FileLock(self._path(id, ".lock"), mode=0o600).acquire(timeout=1)
        except Timeout:
            raise RunbackError(f"The same work is running already, as {id}. Let it end first.") from None
        with held:
            self._path(id, ".cancel").unlink(missing_ok=True)
            self._drop_the_oldest()
            yield

    def write(self, note: Note) -> None:
        _write(self._path(note.id, ".json"), note)

    def write_texts(self, id: str, texts: Texts) -> None:
        _write(self._path(id, ".texts"), texts)

    def add_ending(self, id: str, problem: str | None, result: dict[str, Any]) -> None:
        with self._changing_texts():
            if texts := self.texts(id):  # unless they were erased meanwhile
                texts.problem, texts.result = problem, result
                self.write_texts(id, texts)

    def _changing_texts(self) -> FileLock:
        return FileLock(self._folder / "erasure.lock", mode=0o600)

    def ask_to_cancel(self, id: str) -> None:
        if self.is_running(id):
            self._path(id, ".cancel").touch(0o600)

    def was_asked_to_cancel(self, id: str) -> bool:
        return self._path(id, ".cancel").exists()

    def erase_texts(self, run_ids: Collection[str]) -> None:
        """Of all work on any of these runs. A file that was left half written goes too."""
        erased = set(run_ids)
        if not self._folder.is_dir():
            return
        with self._changing_texts():
            for path in self._folder.glob("*.texts*"):
                texts = _read(path, Texts)
                if texts is None or not erased.isdisjoint(texts.run_ids):
                    path.unlink(missing_ok=True)

    def _drop_the_oldest(self) -> None:
        for id in sorted(path.stem for path in self._folder.glob("*.json"))[:-_NOTES_KEPT]:
            if not self.is_running(id):
                for suffix in _SUFFIXES:
                    self._path(id, suffix).unlink(missing_ok=True)

    def _path(self, id: str, suffix: str) -> Path:
        if not re.fullmatch("[0-9a-z]{1,64}", id):
            raise NotFound(f"There is no comparison {id!r} in this store.")
        return self._folder / f"{id}{suffix}"


def _read(path: Path, kind: type[_T]) -> _T | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=kind)
    return None


def _write(path: Path, value: Struct) -> None:
    """Whole or not at all, since others read it meanwhile."""
    draft = path.with_name(f"{path.name}.new")
    with open(draft, "wb", opener=folder.private) as file:
        file.write(msgspec.json.encode(value))
    os.replace(draft, path)
