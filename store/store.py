"""`Store`: what the commands and the analyses do with stored runs."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, TypeAlias, Unpack

import duckdb
from duckdb import DuckDBPyConnection as Connection

from ..runs.records import Expectations, Marked, Record, now
from ..runs.run import Run
from ..tracer import settings
from ..tracer.journal import folder
from ..tracer.journal.writer import Journal
from ..tracer.masking.redactor import Redactor
from ..wire.errors import RunbackError
from ..wire.jsontext import Json
from . import contents, tables
from .backends import retention
from .backends.duckdb import guard
from .backends.duckdb.database import Database, InUse
from .backends.duckdb.fold import Fold
from .backends.opening import open_database
from .contents import Contents
from .ingest.journals import Held
from .ingest.shipped import Parts
from .selection import NEWEST_FIRST, Conditions, Selection, resolve

Selector = Selection | str | Iterable[str] | None
StoreLike: TypeAlias = "settings.StorePath | Store | None"
_RUNS_AT_ONCE = 200


class Store:
    """A folder or a ClickHouse address: `path`, else the store that the tracer writes to."""

    def __init__(self, path: StoreLike = None) -> None:
        configured = settings.current()
        path = path.folder if isinstance(path, Store) else path
        self.folder: Path = configured.store if path is None else settings.locate(path)
        self.address = (address := settings.address_of(self.folder)) and re.sub(r"(?<=//).*@|\?.*", "", address)
        self.database = open_database(self.folder, configured.max_bytes)

    def __repr__(self) -> str:
        return f"Store({str(self)!r})"

    def __str__(self) -> str:
        return self.address or str(self.folder)

    def sql(self, query: str, parameters: Sequence[Any] = ()) -> list[Json]:
        """The rows of a read-only query, in the SQL of the store's database."""
        with self.user_query(query, parameters) as result:
            return _as_objects(result)

    @contextmanager
    def user_query(self, query: str, parameters: Sequence[Any] = ()) -> Iterator[Any]:
        """The result of a query that someone else wrote. It can read the store, and nothing else."""
        with self.database.reading() as connection, _query_errors():
            if isinstance(connection, Connection):
                guard.check(query, parameters)
                yield _run(connection, query, parameters)
            else:
                yield connection.user_query(query, parameters)

    def migrate(self) -> list[str]:
        """Makes Runback's tables in ClickHouse, and says what it did. A folder needs nothing."""
        return [] if isinstance(self.database, Database) else self.database.migrate()

    def portable_query(self, query: str, parameters: Sequence[Any] = ()) -> list[Json]:
        """For Runback's own queries, which are written in DuckDB's SQL and translated for ClickHouse."""
        with self.database.reading() as connection:
            return fetch(connection, query, parameters)

    def list_runs(self, selection: Selector = None, **conditions: Unpack[Conditions]) -> list[Json]:
        """Rows of the `runs` view, newest first."""
        with self.database.reading() as connection:
            query, parameters = Selection.of(selection, **conditions).query(connection, "*")
            return fetch(connection, f"FROM ({query}) {NEWEST_FIRST}", parameters)

    def page(self, selection: Selection, start: int, size: int, *, failures_first: bool) -> tuple[list[Json], Json]:
        """Part of `list_runs`, and how many `runs` and `failed` runs the whole selection has."""
        order = NEWEST_FIRST.replace("BY", "BY status = 'failed' DESC,") if failures_first else NEWEST_FIRST
        with self.database.reading() as connection:
            query, parameters = selection.query(connection, "run_id, status, updated_at")
            counts = "count(*) OVER () AS runs, sum(CASE WHEN status = 'failed' THEN 1 ELSE 0 END) OVER () AS failed"
            query = f"SELECT run_id, {counts} FROM ({query}) {order} LIMIT {int(size)} OFFSET {int(start)}"
            found = fetch(connection, query, parameters)
            listed = tables.listed(row.pop("run_id") for row in found)
            rows = fetch(connection, f"FROM runs WHERE run_id {tables.AMONG} {order}", [listed])
        return rows, found[0] if found else {"runs": 0, "failed": 0}

    def related(self, run: Run, limit: int = 10, *, trials: bool = True) -> list[Json]:
        """The rows of a run's newest sub-runs and replays, oldest first."""
        replays = "replay_of = ?" + " AND trial IS NULL" * (not trials)
        query = f"FROM runs WHERE parent_id = ? OR ({replays}) ORDER BY run_id DESC LIMIT {int(limit)}"
        return self.portable_query(query, [run.run_id, run.run_id])[::-1]

    def revision(self) -> str:
        """Changes when a run is added, goes on, ends or is marked."""
        query = "SELECT count(*) AS runs, sum(steps) AS steps, max(updated_at) AS at FROM runs GROUP BY status ORDER BY status"
        return hashlib.sha256(repr(self.portable_query(query)).encode()).hexdigest()[:16]

    def select(self, selection: Selector = None, **conditions: Unpack[Conditions]) -> list[str]:
        """Run ids, oldest first."""
        with self.database.reading() as connection:
            return Selection.of(selection, **conditions).ids(connection)

    def load(self, run: "str | Run") -> Run:
        """A run by its id, a unique prefix of it, or `last`."""
        if isinstance(run, Run):
            return run
        with self.database.reading() as connection:
            return self._load(connection, [resolve(connection, run)])[0]

    def load_all(self, selection: Selector = None, **conditions: Unpack[Conditions]) -> Iterator[Run]:
        for run_ids in _batched(self.select(selection, **conditions)):
            with self.database.reading() as connection:
                runs = self._load(connection, run_ids)
            yield from runs

    def records(self, run_ids: list[str]) -> Iterator[tuple[str, Contents]]:
        for batch in _batched(run_ids):
            with self.database.reading() as connection:
                found = self._contents(connection, batch)
            yield from found.items()

    def mark(
        self,
        run: str,
        status: Literal["ok", "failed"] | None = None,
        *,
        step: int | None = None,
        note: str | None = None,
        checks: Expectations | None = None,
    ) -> Run:
        """Labels a run after the fact: how it went, where it went wrong, and what should have happened."""
        if status is None and step is None and note is None and checks is None:
            raise RunbackError("Nothing to mark. Give --failed, --ok, --step, --note or a check.")
        found = self.load(run)
        if step is not None and not found.figures:
            found.step(step)
        mask = Redactor(settings.current().redact_store)
        note, checks = note and mask.text(note), checks and checks.masked(mask.data)
        self.add([[Record(Marked(run=found.run_id, at=now(), status=status, step=step, note=note, checks=checks))]])
        return self.load(found.run_id)

    def add(self, runs: Sequence[list[Record]]) -> None:
        """Adds records, each list of one run. While someone else has the file open, they wait in a journal."""
        folder.prepare(self.folder)
        try:
            self.database.add({records[0].event.run: records for records in runs if records})
        except InUse:
            with closing(Journal(self.folder)) as journal:
                journal.write(record for records in runs for record in records)

    def prune(
        self,
        selection: Selector = None,
        *,
        max_bytes: int | str | None = None,
        dry_run: bool = False,
        **conditions: Unpack[Conditions],
    ) -> list[str]:
        """Drops transcripts and keeps their figures: the selected runs', or the least wanted until the file fits."""
        chosen = Selection.of(selection, **conditions)
        if chosen.is_everything == (max_bytes is None):
            raise RunbackError("Say what to prune: either a selection, such as --ok --before 30d, or --max-bytes.")
        try:
            limit = None if max_bytes is None else settings.parse_size(max_bytes)
        except ValueError as error:
            raise RunbackError(f"--max-bytes: {error}.") from None

        def find(connection: Connection) -> list[str]:
            if limit is not None:
                return retention.least_wanted(connection, self.database.size, limit)
            query, parameters = chosen.query(connection, "run_id, has_transcript")
            whole = (
                f"SELECT run_id FROM ({query}) WHERE has_transcript AND run_id NOT IN (SELECT run_id FROM open_runs)"
            )
            return sorted(run_id for (run_id,) in connection.execute(whole, parameters).fetchall())

        pruned = self._erase(find, self.database.drop_transcripts, dry_run)
        while limit is not None and not dry_run and (more := self._erase(find, self.database.drop_transcripts, False)):
            pruned += more
        return pruned

    def forget(
        self, selection: Selector = None, *, dry_run: bool = False, **conditions: Unpack[Conditions]
    ) -> list[str]:
        """Erases runs from every file of the store, with their sub-runs and replays. Returns all their ids."""
        chosen = Selection.of(Selection.of(selection, **conditions), replays=True)
        if chosen.is_everything:
            raise RunbackError("Say which runs to forget. To forget them all, delete the store's folder.")

        def find(connection: Connection) -> list[str]:
            return retention.with_dependants(
                connection, chosen.ids(connection) + self._held_matches(connection, chosen)
            )

        return self._erase(find, self.database.forget, dry_run)

    def _held_matches(self, connection: Connection, chosen: Selection) -> list[str]:
        """Open runs under keep="failed" have no text in the database for a search to find."""
        held = Held(self.folder)
        if chosen.containing is None or not (run_ids := held.run_ids()):
            return []
        others = Selection.of(chosen, containing=None, limit=None).ids(connection)
        with closing(duckdb.connect()) as scratch:
            tables.create(scratch)
            Fold(scratch, self.folder, "memory.main.").apply({run_id: [] for run_id in run_ids & set(others)})
            return Selection(containing=chosen.containing, replays=True).ids(scratch)

    def _erase(
        self,
        find: Callable[[Connection], list[str]],
        erase: Callable[[Connection, list[str]], None],
        dry_run: bool,
    ) -> list[str]:
        with self.database.reading() as connection:
            run_ids = find(connection)
        if dry_run or not run_ids:
            return run_ids
        with self.database.writing() as connection:
            erase(connection, run_ids := find(connection))
        Parts(self.folder).discard(*run_ids)
        return run_ids

    def _contents(self, connection: Connection, run_ids: list[str]) -> dict[str, Contents]:
        found, held = contents.read(connection, run_ids), Held(self.folder)
        return {run_id: whole for run_id in run_ids if (whole := found[run_id].add(held.read(run_id))).events}

    def _load(self, connection: Connection, run_ids: list[str]) -> list[Run]:
        runs = [stored.run(run_id) for run_id, stored in self._contents(connection, run_ids).items()]
        loaded = {run.run_id: run for run in runs}
        unlinked = [step for run in runs for step in run.steps if step.follows is None]
        seen = set(unlinked)
        while unlinked:  # a history that the provider holds may have begun in an earlier run
            step = unlinked.pop()
            if not (reply_id := step.dialect.continues(step.request)):
                continue
            query = "SELECT run_id, step FROM steps WHERE response_id = ? AND started_at <= make_timestamp(?) "
            query += "ORDER BY started_at DESC LIMIT 1"
            for run_id, number in connection.execute(query, [reply_id, step.started_at]).fetchall():
                if run_id not in loaded and (stored := self._contents(connection, [run_id])):
                    loaded[run_id] = stored[run_id].run(run_id)
                if run_id in loaded and loaded[run_id].steps:
                    first = loaded[run_id].branch(number)[0]
                    step.continues = loaded[run_id].step(number) if first is not step else None
                    unlinked += [first] if first not in seen else []
                    seen.add(first)
        return runs


def fetch(connection: Connection, query: str, parameters: Sequence[Any] = ()) -> list[Json]:
    with _query_errors():
        return _as_objects(_run(connection, query, parameters))


def _run(connection: Connection, query: str, parameters: Sequence[Any]) -> Any:
    return connection.execute(query, parameters) if parameters else connection.sql(query)


@contextmanager
def _query_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise RunbackError(
            f"{error}\nThe views are runs, steps, tool_calls and messages; queries are read-only."
        ) from None


def _as_objects(result: Any) -> list[Json]:
    columns = [column[0] for column in result.description]
    if isinstance(result, duckdb.DuckDBPyRelation):
        result = _without_zones(result)
    names = [f"{name}_{seen}" if (seen := columns[:at].count(name)) else name for at, name in enumerate(columns)]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def _without_zones(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """DuckDB needs pytz to hand a zoned time to Python. The connection's zone is UTC, as the views' times are."""
    zoned = [str(kind) == "TIMESTAMP WITH TIME ZONE" for kind in result.types]
    if not any(zoned):
        return result
    picks = (f"#{number}::TIMESTAMP" if is_zoned else f"#{number}" for number, is_zoned in enumerate(zoned, 1))
    return result.project(", ".join(picks))


def _batched(run_ids: list[str]) -> Iterator[list[str]]:
    return (run_ids[start : start + _RUNS_AT_ONCE] for start in range(0, len(run_ids), _RUNS_AT_ONCE))
