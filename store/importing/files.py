"""Reading all the files of one import."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...runs.records import Record
from ...wire.errors import BadRecord, RunbackError
from ..importers.drafts import Draft, Supplied
from ..importers.recognising import Found, Job, Problem, Recogniser
from ..store import Store
from .memory import Claims, ReadLogs

_SAME_PROBLEMS_LISTED = 3


class FileReader:
    """Gives the runs of all the files, and collects what the user should hear of them."""

    def __init__(
        self,
        files: list[Path],
        supplied: Supplied,
        store: Store,
        logs: ReadLogs,
        on_progress: Callable[[int, int, int], object],
    ) -> None:
        self.logs, self._on_progress = logs, on_progress
        self._recogniser = Recogniser(supplied, Claims(store).claim)
        known = logs.unchanged(files)
        self._sizes = {path: path.stat().st_size if path.is_file() else 0 for path in files if path not in known}
        self._bytes_read, self._total_bytes, self._runs = 0, sum(self._sizes.values()), 0
        self._awaiting_store: list[tuple[Path, str, list[str]]] = []
        self.not_read_again = [run_id for run_ids in known.values() for run_id in run_ids]
        self.empty_logs = [path for path, run_ids in known.items() if not run_ids]
        self.problems: list[str] = []
        self.notes: dict[str, None] = {}
        self.sub_runs: set[str] = set()

    def runs(self) -> Iterator[list[Record]]:
        for path, size in self._sizes.items():
            yield from self._read(self._recogniser.file(path), path)
            self._bytes_read += size
            self._on_progress(self._bytes_read, self._total_bytes, self._runs)
        yield from self._read(self._recogniser.traces(), None)

    def note_stored(self) -> None:
        """Call it when the store has every run that was given so far."""
        for entry in self._awaiting_store:
            self.logs.add(*entry)
        self._awaiting_store.clear()

    def _read(self, found: Found, path: Path | None) -> Iterator[list[Record]]:
        stamp = path and self.logs.stamp(path)
        problems: list[Problem] = []
        run_ids: list[str] = []
        is_log = False
        for job in found:
            if isinstance(job, Problem):
                problems.append(job)
                continue
            is_log = job.is_log
            for records in self._attempt(job, problems):
                run_ids.append(records[0].event.run)
                self._runs += 1
                self._on_progress(self._bytes_read, self._total_bytes, self._runs)
                yield records
        self.problems += _told_briefly(problems)
        if path and is_log and not problems:
            if not run_ids:
                self.empty_logs.append(path)
            if stamp:
                self._awaiting_store.append((path, stamp, run_ids))

    def _attempt(self, job: Job, problems: list[Problem]) -> list[list[Record]]:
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
                return [made]
            drafts: list[Draft] = [made] if isinstance(made, Draft) else made
            for draft in drafts:
                self.notes |= dict.fromkeys(draft.notes)
                self.sub_runs.update(draft.sub_runs)
            return [draft.records for draft in drafts]
        return []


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
