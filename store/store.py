"""`Store`: what the commands and the analyses do with stored runs."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, TypeAlias, Unpack

from ..runs.records import Expectations, Giver, Label, Record, is_trace_key
from ..runs.run import Run
from ..tracer import settings
from ..tracer.journal import folder
from ..tracer.journal.journal import Journal
from ..wire.errors import RunbackError
from ..wire.jsontext import Json
from . import labelling, loading, tables, text_search
from .backends.duckdb.overlay import held_runs
from .backends.locking import InUse
from .backends.opening import open_database
from .backends.protocol import Progress, Result, Session, as_objects
from .contents import Contents
from .ingest.erasure import WHOLE_JUDGE_CALLS, with_dependants, with_judge_calls
from .ingest.journals import Held
from .ingest.shipped import Parts
from .selection import NEWEST_FIRST, Conditions, Selection, resolve
from .work_notes import WorkNotes

Selector = Selection | str | Iterable[str] | None
StoreLike: TypeAlias = "settings.StorePath | Store | None"


class Store:
    """The stored runs. `path` is a folder or a ClickHouse address. By default it is the store that is recorded to."""

    def __init__(self, path: StoreLike = None) -> None:
        configured = settings.current()
        path = path.folder if isinstance(path, Store) else path
        self.folder: Path = configured.store if path is None else settings.locate(path)
        address = settings.address_of(self.folder)
        self.address = address and re.sub(r"(?<=//).*@|\?.*", "", address)  # without the password and options
        self.database = open_database(self.folder, configured.max_bytes)

    def __repr__(self) -> str:
        return f"Store({str(self)!r})"

    def __str__(self) -> str:
        return self.address or str(self.folder)

    def sql(self, query: str, parameters: Sequence[Any] = ()) -> list[Json]:
        """The rows of a read-only query, in the SQL of the store's database."""
        with self.user_query(query, parameters) as result:
            return as_objects(result)

    @contextmanager
    def user_query(self, query: str, parameters: Sequence[Any] = ()) -> Iterator[Result]:
        """The result of a query that someone else wrote. It can read the store, and nothing else."""
        with self.database.reading() as session:
            yield session.user_query(query, parameters)

    def portable_query(self, query: str, parameters: Sequence[Any] = ()) -> list[Json]:
        """For Runback's own queries, which are written in DuckDB's SQL and translated for ClickHouse."""
        with self.database.reading() as session:
            return as_objects(session.query(query, parameters))

    def migrate(self) -> list[str]:
        """Brings the database's schema up to date, and says what it did. A folder does this itself at first use."""
        return self.database.migrate()

    def rebuild(self, on_progress: Progress = lambda done, total: None) -> int:
        """Derives every row again from the records, with today's prices and rules. Gives the number of runs."""
        return self.database.rebuild(on_progress)

    def list_runs(self, selection: Selector = None, **conditions: Unpack[Conditions]) -> list[Json]:
        """Rows of the `runs` view, newest first."""
        with self.database.reading() as session:
            query, parameters = Selection.of(selection, **conditions).query(session, "*")
            return as_objects(session.query(f"FROM ({query}) {NEWEST_FIRST}", parameters))

    def page(self, selection: Selection, start: int, size: int, *, failures_first: bool) -> tuple[list[Json], Json]:
        """Part of `list_runs`, and how many `runs` and `failed` runs the whole selection has."""
        order = NEWEST_FIRST.replace("BY", "BY status = 'failed' DESC,") if failures_first else NEWEST_FIRST
        with self.database.reading() as session:
            query, parameters = selection.query(session, "run_id, status, updated_at")
            counts = "count(*) OVER () AS runs, sum(CASE WHEN status = 'failed' THEN 1 ELSE 0 END) OVER () AS failed"
            query = f"SELECT run_id, {counts} FROM ({query}) {order} LIMIT {int(size)} OFFSET {int(start)}"
            found = session.rows(query, parameters)
            listed = tables.listed(run_id for run_id, _, _ in found)
            rows = as_objects(session.query(f"FROM runs WHERE run_id {tables.AMONG} {order}", [listed]))
        runs, failed = found[0][1:] if found else (0, 0)
        return rows, {"runs": runs, "failed": failed}

    def related(self, run: Run, limit: int = 10, *, trials: bool = True) -> list[Json]:
        """The rows of a run's newest sub-runs and replays, oldest first."""
        replays = "replay_of = ?" if trials else "replay_of = ? AND trial IS NULL"
        query = f"FROM runs WHERE parent_id = ? OR ({replays}) ORDER BY run_id DESC LIMIT {int(limit)}"
        return self.portable_query(query, [run.run_id, run.run_id])[::-1]

    def revision(self) -> str:
        """Changes when a run is added, goes on, ends, is labelled or is pruned."""
        with self.database.reading() as session:
            runs = session.rows(
                "SELECT has_transcript, count(*), sum(steps), max(updated_at) FROM runs "
                "GROUP BY status, has_transcript ORDER BY status, has_transcript"
            )
            labels = session.rows("SELECT count(*), max(labelled_at) FROM labels")
        return hashlib.sha256(repr((runs, labels)).encode()).hexdigest()[:16]

    def select(self, selection: Selector = None, **conditions: Unpack[Conditions]) -> list[str]:
        """The ids of the selected runs, oldest first."""
        with self.database.reading() as session:
            return Selection.of(selection, **conditions).ids(session)

    def load(self, run: "str | Run") -> Run:
        """A run by its id, a unique prefix of it, or `last`."""
        if isinstance(run, Run):
            return run
        with self.database.reading() as session:
            return loading.load_runs(session, [resolve(session, run)])[0]

    def load_all(self, selection: Selector = None, **conditions: Unpack[Conditions]) -> Iterator[Run]:
        """The selected runs, oldest first. They are read a batch at a time."""
        for found in loading.read_in_batches(self.database, self.select(selection, **conditions)):
            yield from loading.one_at_a_time(self.database, found)

    def records(self, run_ids: list[str]) -> Iterator[tuple[str, Contents]]:
        for found in loading.read_in_batches(self.database, run_ids):
            yield from found.items()

    def mark(
        self,
        run: str,
        status: Literal["ok", "failed"] | None = None,
        *,
        step: int | None = None,
        note: str | None = None,
        checks: Expectations | None = None,
        clear: bool = False,
    ) -> Run:
        """Labels a run after the fact: how it went, where it went wrong, and what should have happened.

        `clear` first removes the mark that it has.
        """
        found = self.load(run)
        labelling.mark(self, found, status, step, note, checks, clear)
        return self.load(found.run_id)

    def add_labels(self, labels: Iterable[Label]) -> int:
        """Stores any number of labels, a thousand at a time, and says how many."""
        return labelling.add_labels(self, labels)

    def remove_labels(self, name: str, selection: Selector = None, *, given_by: Giver | None = None) -> list[str]:
        """Takes back checks' and models' labels of this name, or those of `given_by`. Returns their runs' ids."""
        return labelling.remove_labels(self, name, None if selection is None else self.select(selection), given_by)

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
        """Drops runs' transcripts, keeps their figures, and returns their ids.

        Give either a selection, or `max_bytes` to prune until the store is that small. The transcripts of a judge's
        calls about those runs go too, and are not among the ids.
        """
        chosen = Selection.of(selection, **conditions)
        if chosen.is_everything == (max_bytes is None):
            raise RunbackError("Say what to prune: either a selection, such as --ok --before 30d, or --max-bytes.")
        try:
            limit = None if max_bytes is None else settings.parse_size(max_bytes)
        except ValueError as error:
            raise RunbackError(f"--max-bytes: {error}.") from None

        def find(session: Session) -> list[str]:
            if limit is not None:
                return self.database.least_wanted(session, limit)
            query, parameters = chosen.query(session, "run_id, has_transcript")
            has_text = f"has_transcript OR run_id IN (SELECT replay_of {WHOLE_JUDGE_CALLS})"
            can_go = f"({has_text}) AND run_id NOT IN (SELECT run_id FROM open_runs)"
            found = session.rows(f"SELECT run_id FROM ({query}) WHERE {can_go}", parameters)
            return sorted(run_id for (run_id,) in found)

        pruned = self._erase(find, keep_figures=True, dry_run=dry_run)
        if limit is not None and not dry_run:  # what a transcript takes in the file is only an estimate
            while more := self._erase(find, keep_figures=True, dry_run=False):
                pruned += more
        return pruned

    def forget(
        self, selection: Selector = None, *, dry_run: bool = False, **conditions: Unpack[Conditions]
    ) -> list[str]:
        """Erases runs from every file of the store, with their sub-runs and replays. Returns all their ids.

        With `containing` alone, it also erases received spans that hold the text and are in no run. Their ids start
        with `trace-`.
        """
        chosen = Selection.of(Selection.of(selection, **conditions), replays=True)
        if chosen.is_everything:
            raise RunbackError("Say which runs to forget. To forget them all, delete the store's folder.")

        traces = [key for key in chosen.runs or () if is_trace_key(key)]
        if traces:
            chosen = Selection.of(chosen, runs=[run for run in chosen.runs or () if not is_trace_key(run)])

        def find(session: Session) -> list[str]:
            if chosen.containing is not None and Selection.of(chosen, containing=None).is_everything:
                holders = session.rows(*text_search.containing(session, chosen.containing, everywhere=True))
                found = [key for (key,) in holders]
            else:
                found = chosen.ids(session)
            return with_dependants(session, [*found, *traces, *self._held_matches(session, chosen)])

        return self._erase(find, keep_figures=False, dry_run=dry_run)

    def _held_matches(self, session: Session, chosen: Selection) -> list[str]:
        """Open runs under keep="failed" have no text in the database for a search to find."""
        run_ids = Held(self.folder).run_ids()
        if chosen.containing is None or not run_ids:
            return []
        others = Selection.of(chosen, containing=None, limit=None).ids(session)
        with held_runs(self.folder, run_ids.intersection(others)) as scratch:
            return Selection(containing=chosen.containing, replays=True).ids(scratch)

    def _erase(self, find: Callable[[Session], list[str]], *, keep_figures: bool, dry_run: bool) -> list[str]:
        with self.database.reading() as session:
            run_ids = find(session)
        if dry_run or not run_ids:
            return run_ids

        def find_with_copies(session: Session) -> list[str]:
            nonlocal run_ids
            run_ids = find(session)
            # A note names the runs that were tried, and holds the edit of their replays.
            tried = session.rows(f"SELECT replay_of FROM runs WHERE run_id {tables.AMONG}", [tables.listed(run_ids)])
            WorkNotes(self.folder).erase_texts([*run_ids, *(run_id for (run_id,) in tried)])
            return with_judge_calls(session, run_ids) if keep_figures else run_ids

        erased = self.database.erase(find_with_copies, keep_figures=keep_figures)
        Parts(self.folder).discard(*erased)
        return run_ids
