"""What `import` remembers of the logs that it has read, so that it reads and counts nothing twice."""

import hashlib
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from ...wire.errors import RunbackError
from ...wire.jsontext import dumps
from ..exporters.files import write_export
from ..importers.logs.threads import is_unique_id
from ..store import Store

_FILE = "imported-logs.json"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class _Seen(msgspec.Struct, array_like=True):
    stamp: str
    run_ids: list[str]


class ReadLogs:
    """A cache in the store's folder. It holds digests and run ids alone, and may be deleted at any time."""

    def __init__(self, store: Store, options: Any) -> None:
        self._store, self._path = store, store.folder / _FILE
        self._options = _digest([options, version("runback")])
        self._seen: dict[str, _Seen] = {}
        self._has_news = False
        with suppress(OSError, ValueError):
            self._seen = msgspec.json.decode(self._path.read_bytes(), type=dict[str, _Seen])

    def stamp(self, path: Path) -> str | None:
        """Take it before reading, since a log can grow meanwhile. None for a pipe."""
        if not path.is_file():
            return None
        status = path.stat()
        return _digest([self._options, status.st_size, status.st_mtime_ns])

    def unchanged(self, paths: list[Path]) -> dict[Path, list[str]]:
        """The files that are as they were and whose runs the store still has whole, with those runs' ids."""
        known = {path: seen for path in paths if (seen := self._seen.get(_key(path)))}
        same = {path: seen.run_ids for path, seen in known.items() if seen.stamp == self.stamp(path)}
        if not same:
            return {}
        wanted = {run_id for run_ids in same.values() for run_id in run_ids}
        with self._store.database.reading() as session:
            rows = session.rows_of("run_rows", "run_id, has_transcript", wanted)
        whole = {run_id for run_id, has_transcript in rows if has_transcript}
        return {path: run_ids for path, run_ids in same.items() if whole.issuperset(run_ids)}

    def add(self, path: Path, stamp: str, run_ids: list[str]) -> None:
        self._seen[_key(path)] = _Seen(stamp, run_ids)
        self._has_news = True

    def save(self) -> None:
        if self._has_news:
            with suppress(RunbackError):  # the next import then reads the logs again
                write_export(self._path, [msgspec.json.encode(self._seen)])


class Claims:
    """A resumed or forked session repeats earlier replies. Each counts in the first run that is imported with it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def claim(self, reply_id: str, sent_at: int | None, run_id: str) -> bool:
        return self._owners.setdefault(_reply_key(reply_id, sent_at), run_id) == run_id

    @cached_property
    def _owners(self) -> dict[int, str]:
        query = """
            SELECT response_id, started_at, run_id FROM steps
            WHERE response_id IS NOT NULL AND run_id IN (SELECT run_id FROM runs WHERE origin = 'imported')"""
        with self._store.database.reading() as session:
            rows = session.rows(query)
        return {_reply_key(reply_id, _microseconds(at)): sys.intern(run_id) for reply_id, at, run_id in rows}


def _reply_key(reply_id: str, sent_at: int | None) -> int:
    """A copy can lack the line that dates its request. So the time counts only where the id is not enough."""
    return hash(reply_id if is_unique_id(reply_id) else (reply_id, sent_at))


def _microseconds(moment: datetime | None) -> int | None:
    return moment and (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def _key(path: Path) -> str:
    return _digest(str(path.resolve()))


def _digest(value: Any) -> str:
    return hashlib.sha256(dumps(value)).hexdigest()[:24]
