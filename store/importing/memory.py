"""What `import` remembers of the logs that it has read, so that it reads and counts nothing twice."""

import hashlib
import sys
from collections.abc import Container
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from ...wire.errors import RunbackError
from ...wire.jsontext import dumps
from .. import tables
from ..exporters.files import write_export
from ..importers.logs.threads import is_unique_id
from ..store import Store

_FILE = "imported-logs.json"
_MOST_LOOKUPS = 32
_IMPORTED_REPLIES = """
    SELECT response_id, epoch_us(started_at), duration_ms, run_id FROM steps
    WHERE response_id IS NOT NULL AND run_id IN (SELECT run_id FROM runs WHERE origin = 'imported')"""


class _Seen(msgspec.Struct, array_like=True):
    stamp: str
    run_ids: list[str]


class ReadLogs:
    """A cache in the store's folder. It holds digests and run ids alone, and may be deleted at any time."""

    def __init__(self, store: Store, options: Any) -> None:
        self._store, self._path = store, store.folder / _FILE
        self._options = _digest([options, version("runback")])
        self._seen: dict[str, _Seen] = {}
        self._read_now: dict[str, _Seen] = {}
        with suppress(OSError, ValueError):
            self._seen = msgspec.json.decode(self._path.read_bytes(), type=dict[str, _Seen])

    def stamp(self, path: Path) -> str | None:
        """Take it before reading, since a log can grow meanwhile. None for a pipe."""
        if not path.is_file():
            return None
        status = path.stat()
        return _digest([self._options, status.st_size, status.st_mtime_ns])

    def unchanged(self, paths: list[Path], named: Container[Path]) -> tuple[dict[Path, list[str]], set[str]]:
        """The files that need not be read, with their runs' ids, and which of those runs were pruned or forgotten.

        A file that is `named` is read again unless the store has its runs whole.
        """
        known = {path: seen for path in paths if (seen := self._seen.get(_key(path)))}
        same = {path: seen.run_ids for path, seen in known.items() if seen.stamp == self.stamp(path)}
        if not same:
            return {}, set()
        wanted = {run_id for run_ids in same.values() for run_id in run_ids}
        with self._store.database.reading() as session:
            has_transcript = dict(session.rows_of("run_rows", "run_id, has_transcript", wanted))
            forgotten = session.rows_of("forgotten", "run_id", wanted - has_transcript.keys())
        whole = {run_id for run_id in has_transcript if has_transcript[run_id]}
        accounted_for = {*has_transcript, *(run_id for (run_id,) in forgotten)}
        unread = {
            path: run_ids
            for path, run_ids in same.items()
            if (whole if path in named else accounted_for).issuperset(run_ids)
        }
        return unread, {run_id for run_ids in unread.values() for run_id in run_ids} - whole

    def add(self, path: Path, stamp: str, run_ids: list[str]) -> None:
        self._read_now[_key(path)] = _Seen(stamp, run_ids)

    def save(self, added: set[str]) -> None:
        """`added` are the runs that the store did not have. They lack whatever an earlier import read into them."""
        kept = {key: seen for key, seen in self._seen.items() if added.isdisjoint(seen.run_ids)}
        if self._read_now or len(kept) < len(self._seen):
            with suppress(RunbackError):  # the next import then reads the logs again
                write_export(self._path, [msgspec.json.encode(kept | self._read_now)])


class Claims:
    """A resumed or forked session repeats earlier replies. Each counts in the first run that is imported with it."""

    def __init__(self, store: Store, files: int) -> None:
        self._store = store
        self._owners: dict[int, str] = {}
        self._lookups_left = _MOST_LOOKUPS if files <= _MOST_LOOKUPS else 0
        self._knows_all = False

    def claim(self, run_id: str, replies: list[tuple[str, int | None]]) -> list[bool]:
        if replies and not self._knows_all:
            self._look_up({reply_id for reply_id, _ in replies})
        return [self._owners.setdefault(_reply_key(*reply), run_id) == run_id for reply in replies]

    def _look_up(self, reply_ids: set[str]) -> None:
        """Each query scans the store's steps, so for many logs it is quicker to take all the replies at once."""
        if self._lookups_left:
            self._lookups_left -= 1
            query, parameters = f"{_IMPORTED_REPLIES} AND response_id {tables.AMONG}", [tables.listed(reply_ids)]
        else:
            self._knows_all = True
            query, parameters = _IMPORTED_REPLIES, []
        with self._store.database.reading() as session:
            for reply_id, sent_at, ms, run_id in session.query(query, parameters):
                replied_at = sent_at and sent_at + round((ms or 0) * 1000)
                self._owners.setdefault(_reply_key(reply_id, replied_at), sys.intern(run_id))


def _reply_key(reply_id: str, replied_at: int | None) -> int:
    """The time counts only where the id is not enough. It is the reply's own, since a copy can lack the line before."""
    return hash(reply_id if is_unique_id(reply_id) else (reply_id, replied_at))


def _key(path: Path) -> str:
    return _digest(str(path.resolve()))


def _digest(value: Any) -> str:
    return hashlib.sha256(dumps(value)).hexdigest()[:24]
