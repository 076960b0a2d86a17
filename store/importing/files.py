"""Reading all the files of one import."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...runs.records import Record
from ...wire.errors import BadRecord, RunbackError
from ..importers.drafts import Draft, Supplied
from ..importers.recognising import Found, Job, Problem, Recogniser
from ..store import Store
from .memory import Claims, ReadLogs
from .versions import Version

_SAME_PROBLEMS_LISTED = 3


@dataclass
class Copy:
    """What the files hold of one run, or of one trace, whose runs are compared with the store's together."""

    place: str
    runs: list[Version]
    trace: str | None = None
    source_times: Sequence[int] = ()  # these two are as in `Draft`
    former_id: str | None = None
    is_bundle: bool = False
    spares_erased: bool = False  # it is of a log that was only found in a folder

    @property
    def size(self) -> int:
        return sum(version.size for version in self.runs)


class FileReader:
    """Gives the runs of all the files, and collects what the user should hear of them."""

    def __init__(
        self,
        files: list[Path],
        named: Collection[Path],
        supplied: Supplied,
        store: Store,
        logs: ReadLogs,
        on_progress: Callable[[int, int, int], object],
    ) -> None:
        """`named` are those of the files that were not only found in a folder."""
        self.logs, self._named, self._on_progress = logs, named, on_progress
        known, self.left_erased = logs.unchanged(files, named)
        self._sizes = {path: path.stat().st_size if path.is_file() else 0 for path in files if path not in known}
        self._recogniser = Recogniser(supplied, Claims(store, len(self._sizes)).claim)
        self._bytes_read, self._total_bytes, self._runs = 0, sum(self._sizes.values()), 0
        self._awaiting_store: list[tuple[Path, str, list[str]]] = []
        self._logs_of: dict[str, list[Path]] = defaultdict(list)  # by the id of each run that they hold
        for path, run_ids in known.items():
            for run_id in run_ids:
                self._logs_of[run_id].append(path)
        self.not_read_again = [run_id for run_id in self._logs_of if run_id not in self.left_erased]
        self.empty_logs = [path for path, run_ids in known.items() if not run_ids]
        self.problems: list[str] = []
        self.notes: dict[str, None] = {}
        self.sub_runs: set[str] = set()

    def copies(self) -> Iterator[Copy]:
        for path, size in self._sizes.items():
            yield from self._read(self._recogniser.file(path), path)
            self._bytes_read += size
            self._on_progress(self._bytes_read, self._total_bytes, self._runs)
        yield from self._read(self._recogniser.traces(), None)

    def joined(self, run_id: str) -> Copy | None:
        """A run of which several logs each hold a part, read from all of them."""
        paths = [path for path in self._logs_of.get(run_id, ()) if path.is_file()]
        if len(paths) < 2:
            return None
        for job in self._recogniser.joined(paths):
            if isinstance(job, Job):  # each file's problems have been told
                for copy in self._attempt(job, []):
                    if copy.runs[0].run_id == run_id:
                        return copy
        return None

    def note_stored(self, refused: Collection[str]) -> None:
        """Call it when the store has every run that was given so far, but for the refused. Their logs wait."""
        waiting = []
        for path, stamp, run_ids in self._awaiting_store:
            if any(run_id in refused for run_id in run_ids):
                waiting.append((path, stamp, run_ids))
            else:
                self.logs.add(path, stamp, run_ids)
        self._awaiting_store = waiting

    def _read(self, found: Found, path: Path | None) -> Iterator[Copy]:
        stamp = path and self.logs.stamp(path)
        problems: list[Problem] = []
        run_ids: list[str] = []
        is_log = False
        for job in found:
            if isinstance(job, Problem):
                problems.append(job)
                continue
            is_log = job.is_log
            for copy in self._attempt(job, problems):
                if path and is_log:
                    copy.spares_erased = path not in self._named
                    run_ids.append(copy.runs[0].run_id)
                    self._logs_of[run_ids[-1]].append(path)
                self._runs += len(copy.runs)
                self._on_progress(self._bytes_read, self._total_bytes, self._runs)
                yield copy
        self.problems += _told_briefly(problems)
        if path and is_log and not problems:
            if not run_ids:
                self.empty_logs.append(path)
            if stamp:
                self._awaiting_store.append((path, stamp, run_ids))

    def _attempt(self, job: Job, problems: list[Problem]) -> list[Copy]:
        try:
            made: Any = job.read()
        except (BadRecord, RunbackError) as error:
            problems.append(Problem(job.place, str(error)))
        except KeyError as error:
            problems.append(Problem(job.place, f"it lacks the field {error}"))
        except Exception as error:  # whatever a reader makes of a wrong shape, the other records go on
            problems.append(Problem(job.place, f"a field has the wrong type ({error})"))
        else:
            if made and not isinstance(made, Draft) and isinstance(made[0], Record):
                return [Copy(job.place, [Version(made)], is_bundle=True)]
            drafts: list[Draft] = [made] if isinstance(made, Draft) else made
            for draft in drafts:
                self.notes |= dict.fromkeys(draft.notes)
                self.sub_runs.update(draft.sub_runs)
            if job.is_log:
                return [_copy_of(job.place, [draft]) for draft in drafts]
            return [_copy_of(job.place, drafts)] if drafts else []
        return []


def _copy_of(place: str, drafts: list[Draft]) -> Copy:
    runs = [Version(draft.records) for draft in drafts]
    trace = runs[0].started.trace if runs[0].started else None
    times = [at for draft in drafts for at in draft.source_times]
    return Copy(place, runs, trace, times, drafts[0].former_id)


def _told_briefly(problems: list[Problem]) -> Iterator[str]:
    """A fault that many records have is told once, at the first of them."""
    counts, told = Counter(fault for _, fault in problems), set[str]()
    for place, fault in problems:
        said = f"{place}: {fault.rstrip('.')}.".removeprefix(": ")
        if counts[fault] <= _SAME_PROBLEMS_LISTED:
            yield said
        elif fault not in told:
            told.add(fault)
            yield f"{said} The same goes for {counts[fault] - 1:,} more records."
