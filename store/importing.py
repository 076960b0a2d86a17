"""`import`: reads files and folders, and adds the runs that the store does not have."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..runs.assemble import from_records
from ..runs.display.wording import plural
from ..runs.records import Ended, LabelEvent, Record, Replaced, Sent
from ..tracer import settings
from ..tracer.masking.redactor import Redactor
from ..wire.definitions import read_definitions
from ..wire.dialects import parse_model
from ..wire.errors import BadRecord, RunbackError
from .imported_logs import Claims, ReadLogs
from .importers.drafts import Draft, Supplied
from .importers.logs import claude_code
from .importers.reading import read_json
from .importers.recognising import Found, Job, Problem, Recogniser
from .ingest.folding import in_batches
from .store import Store, StoreLike

PathLike = str | os.PathLike[str]

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".bundle", ".gz", ".zst")
_SAME_PROBLEMS_LISTED = 3


@dataclass
class Imported:
    added: list[str] = field(default_factory=list)
    completed: list[str] = field(default_factory=list)  # were there, with less than this import holds
    unchanged: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each names a file and a place in it
    notes: list[str] = field(default_factory=list)  # what the runs lack, and what was left out of them

    @property
    def run_ids(self) -> list[str]:
        return [*self.added, *self.completed, *self.unchanged]


def import_files(
    paths: PathLike | Iterable[PathLike],
    *,
    store: StoreLike = None,
    tools: PathLike | None = None,
    model: str | None = None,
    name: str | None = None,
    on_progress: Callable[[int, int, int], object] = lambda bytes_read, total_bytes, runs: None,
) -> Imported:
    """Imports files, or folders of them. `tools` and `model` are for runs whose file leaves them out.

    A bad record is listed in `problems`, and the good ones are still imported. `on_progress` is given the size of the
    files that have been read, that of all the files, and the number of runs so far.
    """
    definitions = read_json(Path(tools)) if tools else None
    supplied = Supplied(
        Redactor(settings.current().redact_store),
        read_definitions(definitions, str(tools)) if tools else (),
        *(parse_model(model) if model else (None, None)),
        name,
    )
    found = find_files([paths] if isinstance(paths, str | os.PathLike) else paths, skip=tools)
    files = list(dict.fromkeys(file for path in found for file in (path, *claude_code.sub_agent_files(path))))
    target = Store(store)
    reader = _Reader(files, supplied, target, ReadLogs(target, [definitions, model, name]), on_progress)
    outcomes: dict[str, _Outcome] = {}
    try:
        for batch in in_batches(reader.runs(), _size):
            _add_batch(target, batch, outcomes, corrects=bool(model or name))
            reader.note_stored()
        reader.note_stored()
    finally:
        reader.logs.save()

    result = Imported(problems=reader.problems)
    for run_id, outcome in (dict.fromkeys(reader.not_read_again, "unchanged") | outcomes).items():
        getattr(result, outcome).append(run_id)
    if written := result.added + result.completed:
        result.notes = [*reader.notes, *_what_is_lacking(target, written, reader.sub_runs)]
    if reader.empty_logs and not result.run_ids:
        result.problems.append(f"{reader.empty_logs[0]}: it is a coding agent's log, with no model call of its own.")
    return result


def find_files(paths: Iterable[PathLike], skip: PathLike | None = None) -> Iterator[Path]:
    for path in map(Path, paths):
        if path.is_dir():
            found = [file for file in path.rglob("*") if file.suffix in _SUFFIXES and file.is_file()]
            if not found:
                raise RunbackError(f"The folder {path} holds no file that ends in {', '.join(_SUFFIXES)}.")
            for file in sorted(found, key=claude_code.originals_first):
                if not claude_code.is_side_file(file) and not (skip and file.samefile(skip)):
                    yield file
        elif path.exists() or str(path) == "-":
            yield path
        else:
            raise RunbackError(f"There is no file {path}.")


class _Reader:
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


def _what_is_lacking(store: Store, run_ids: list[str], sub_runs: set[str]) -> Iterator[str]:
    fields = "origin, has_transcript, steps, question, model, tool_calls, tools_version"
    with store.database.reading() as session:
        rows = session.rows_of("run_rows", fields, run_ids)
        absent = len(sub_runs) - len(session.rows_of("run_rows", "run_id", sub_runs))
    lacking: Counter[str] = Counter()
    for origin, has_transcript, steps, question, model, tool_calls, tools_version in rows:
        if origin == "imported" and has_transcript and steps:
            if question is None:
                lacking["no user's message, so tokens and costs show but there is nothing to replay"] += 1
                continue
            if model is None:
                lacking["no model's name. To replay, pass --model NAME to import or to replay"] += 1
            if tool_calls and tools_version is None:
                lacking[
                    "no tool definitions. To replay, pass --tools FILE to import or to replay. `runback export --as tools` drafts that file"
                ] += 1
    for what, count in lacking.items():
        yield f"{plural(count, 'run')} came with {what}."
    if absent:
        yield f"The tokens of {plural(absent, 'sub-agent')} are missing, since each has a log of its own. Import the whole folder."


_Outcome = Literal["added", "completed", "unchanged"]


class _Stored(NamedTuple):
    stored_bytes: int
    origin: str
    model: str | None
    name: str | None
    steps: int
    status: str


def _size(records: list[Record]) -> int:
    return sum(len(text) for record in records for text in record.pieces.values())


def _steps(records: list[Record]) -> int:
    return max((record.event.step for record in records if isinstance(record.event, Sent)), default=0)


def _improves(records: list[Record], stored: _Stored, corrects: bool) -> bool:
    size = _size(records)
    if stored.origin != "imported" or not stored.stored_bytes:  # a bundle can bring back a transcript that was dropped
        return not stored.stored_bytes and size > 0
    steps = _steps(records)
    if steps < stored.steps:
        return False
    has_ended = any(isinstance(event, Ended) and event.status in ("ok", "failed") for event, _ in records)
    is_fuller = steps > stored.steps or size > stored.stored_bytes
    is_fuller |= size == stored.stored_bytes and has_ended and stored.status == "unknown"
    if not is_fuller and not corrects:
        return False
    run = from_records(records)
    last_model = run.steps[-1].model if run.steps else None
    model = next((step.model for step in reversed(run.branch()) if step.reply), last_model)
    if stored.model and not model:
        raise RunbackError(
            f"Run {run.run_id} was imported with the model {stored.model}. To replace it, pass --model again."
        )
    keeps_its_tools = size + len(stored.model or "") >= stored.stored_bytes
    return is_fuller or (keeps_its_tools and (model, run.name) != (stored.model, stored.name))


def _add_batch(store: Store, batch: list[list[Record]], outcomes: dict[str, _Outcome], *, corrects: bool) -> None:
    """A run that is there already is replaced only by a fuller copy, or with `corrects` by another model or name."""
    by_id: dict[str, list[Record]] = {}
    for records in batch:
        run_id = records[0].event.run
        if run_id not in by_id or _size(records) > _size(by_id[run_id]):
            by_id[run_id] = records
    with store.database.reading() as session:
        rows = session.rows_of("run_rows", ", ".join(("run_id", *_Stored._fields)), by_id)
        forgotten = [run_id for (run_id,) in session.rows_of("forgotten", "run_id", by_id)]
    stored = {row[0]: _Stored(*row[1:]) for row in rows}
    if forgotten:
        with store.database.writing() as session:
            session.readmit(forgotten)
    written: list[list[Record]] = []
    for run_id, records in by_id.items():
        if run_id not in stored:
            outcomes[run_id] = "added"
            written.append(records)
        elif _improves(records, stored[run_id], corrects):
            if outcomes.get(run_id) != "added":
                outcomes[run_id] = "completed"
            written.append([Record(Replaced(run=run_id)), *records])
        else:
            outcomes.setdefault(run_id, "unchanged")
            written.append([Record(event) for event, _ in records if isinstance(event, LabelEvent) and event.at])
    if any(written):
        store.add(written)
