"""`import`: recognises each record of each file, and adds the runs that the store does not have."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from ..runs.assemble import from_records
from ..runs.records import LabelEvent, Record, Replaced
from ..tracer import settings
from ..tracer.masking.redactor import Redactor
from ..wire.definitions import read_definitions
from ..wire.dialects import parse_model
from ..wire.errors import BadRecord, RunbackError
from ..wire.jsontext import as_list, as_object
from .importers import atif, bundle, raw_requests, tau
from .importers.drafts import Draft, Supplied
from .importers.platforms import PLATFORM_FORMATS
from .importers.reading import Document, read_documents, read_json
from .importers.spread import SpreadFormat
from .importers.traces import TRACE_FORMATS
from .ingest.folding import in_batches
from .store import Store, StoreLike

PathLike = str | os.PathLike[str]
Reader = Callable[[], Draft | list[Draft] | list[Record]]

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".bundle", ".gz")
_UNKNOWN = "it is in no format that Runback reads; see docs/formats.md"


@dataclass
class Imported:
    added: list[str] = field(default_factory=list)
    completed: list[str] = field(default_factory=list)  # were there, with less than this import holds
    unchanged: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each names a file and a place in it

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
    on_run: Callable[[], object] = lambda: None,
) -> Imported:
    """Imports files, or folders of them. `tools` and `model` are for runs whose file leaves them out.

    A bad record is listed in `problems`, and the good ones are still imported.
    """
    supplied = Supplied(
        Redactor(settings.current().redact_store),
        read_definitions(read_json(Path(tools)), str(tools)) if tools else (),
        *(parse_model(model) if model else (None, None)),
        name,
    )
    files = list(find_files([paths] if isinstance(paths, str | os.PathLike) else paths, skip=tools))
    result = Imported()

    def runs() -> Iterator[list[Record]]:
        for place, read in _Recogniser(supplied).readers(files):
            for records in _attempt(place, read, result):
                on_run()
                yield records

    add_runs(Store(store), runs(), result, corrects=bool(model or name))
    return result


def find_files(paths: Iterable[PathLike], skip: PathLike | None = None) -> Iterator[Path]:
    for path in map(Path, paths):
        if path.is_dir():
            found = [file for file in sorted(path.rglob("*")) if file.suffix in _SUFFIXES and file.is_file()]
            if not found:
                raise RunbackError(f"The folder {path} holds no file that ends in {', '.join(_SUFFIXES)}.")
            yield from (file for file in found if not (skip and file.samefile(skip)))
        elif path.exists() or str(path) == "-":
            yield path
        else:
            raise RunbackError(f"There is no file {path}.")


def _attempt(place: str, read: Reader, result: Imported) -> list[list[Record]]:
    try:
        made: Any = read()
    except (BadRecord, RunbackError) as error:
        result.problems.append(f"{place}: {str(error).rstrip('.')}.".removeprefix(": "))
    except KeyError as error:
        result.problems.append(f"{place}: it lacks the field {error}.")
    except Exception as error:  # whatever a reader makes of a wrong shape, the other records go on
        result.problems.append(f"{place}: a field has the wrong type ({error}).")
    else:
        if isinstance(made, Draft):
            return [made.records]
        return [made] if made and isinstance(made[0], Record) else [draft.records for draft in made]
    return []


def _refuse(reason: str) -> Any:
    raise BadRecord(reason)


class _Recogniser:
    def __init__(self, supplied: Supplied) -> None:
        self._supplied, self._name = supplied, ""
        self._traces: dict[tuple[SpreadFormat[Any], str], list[Any]] = defaultdict(list)
        self._trace_places: dict[str, str] = {}
        self._has_model_call = False

    def readers(self, files: list[Path]) -> Iterator[tuple[str, Reader]]:
        for path in files:
            self._name = path.name.partition(".")[0] if str(path) != "-" else "stdin"
            try:
                yield from self._documents(read_documents(path))
            except RunbackError as error:
                yield "", partial(_refuse, str(error))
        # A trace can be spread over lines and files, so traces come last.
        for (spread, trace_id), parts in self._traces.items():
            yield f"{self._trace_places[trace_id]}, trace {trace_id}", partial(self._trace, spread, parts)
        if self._traces and not self._has_model_call:
            yield next(iter(self._trace_places.values())), partial(_refuse, "none of its spans describes a model call")

    def _trace(self, spread: SpreadFormat[Any], parts: list[Any]) -> list[Draft]:
        had_one, self._has_model_call = self._has_model_call, True
        drafts = spread.read(parts, self._supplied)
        self._has_model_call = had_one or bool(drafts)
        return drafts

    def _documents(self, documents: Iterable[Document]) -> Iterator[tuple[str, Reader]]:
        lines: list[Document] = []  # a transcript saved one message to a line
        for document in documents:
            if document.fault:
                yield document.place, partial(_refuse, document.fault)
            elif raw_requests.is_message(document.value):
                lines.append(document)
            else:
                yield from self._value(document.place, document.value)
        if lines:
            yield from self._value(lines[0].place, [line.value for line in lines])

    def _value(self, place: str, value: Any) -> Iterator[tuple[str, Reader]]:
        supplied, fields = self._supplied, as_object(value)
        if (
            isinstance(value, list)
            and value
            and not any(map(raw_requests.is_message, value[:3]))
            and not raw_requests.is_exchange(value[0])
        ):
            if all(isinstance(item, dict) and item.keys() & {"function", "input_schema"} for item in value):
                yield place, partial(_refuse, "it holds tool definitions and no run. Pass it with --tools")
                return
            for number, item in enumerate(value, 1):
                yield from self._value(f"{place}, item {number}", item)
        elif isinstance(value, list) and value and raw_requests.is_exchange(value[0]):
            for _, of_one_run in groupby(value, lambda exchange: as_object(exchange).get("run_id")):
                yield place, partial(raw_requests.read_exchanges, list(of_one_run), supplied, self._name)
        elif isinstance(value, list) and value:
            yield place, partial(raw_requests.read_messages, value, supplied, self._name)
        elif bundle.KEY in fields:
            yield place, partial(bundle.read_bundle, fields, supplied.redactor)
        elif spread := next((known for known in (*TRACE_FORMATS, *PLATFORM_FORMATS) if known.recognises(value)), None):
            yield place, partial(self._gather, spread, place, value)
        elif isinstance(fields.get("simulations"), list):
            tasks = {str(task.get("id")): task for task in map(as_object, as_list(fields.get("tasks")))}
            for number, simulation in enumerate(fields["simulations"], 1):
                yield f"{place}, simulation {number}", partial(tau.read_tau2, simulation, fields, tasks, supplied)
        elif "traj" in fields:
            yield place, partial(tau.read_tau, fields, supplied)
        elif str(fields.get("schema_version")).startswith("ATIF"):
            yield place, partial(atif.read_atif, fields, supplied)
        elif raw_requests.is_exchange(fields) or isinstance(fields.get("exchanges"), list):
            yield place, partial(raw_requests.read_exchanges, fields.get("exchanges", [fields]), supplied, self._name)
        elif raw_requests.is_request(fields):
            yield place, partial(raw_requests.read_request, fields, supplied, self._name)
        else:
            yield place, partial(_refuse, "it is an empty list" if value == [] else _UNKNOWN)

    def _gather(self, spread: SpreadFormat[Any], place: str, export: Any) -> list[Draft]:
        faults: list[BadRecord] = []
        for found in spread.parts(export):
            if isinstance(found, BadRecord):
                faults.append(found)
            else:
                trace_id, part = found
                self._traces[spread, trace_id].append(part)
                self._trace_places.setdefault(trace_id, place)
        return _refuse("; ".join(map(str, faults[:3]))) if faults else []


def _size(records: list[Record]) -> int:
    return sum(len(text) for record in records for text in record.pieces.values())


def _improves(records: list[Record], stored: tuple[Any, ...], corrects: bool) -> bool:
    size, origin, model, name = stored
    if origin != "imported" or not size:  # a bundle can bring back a transcript that was dropped
        return not size and _size(records) > 0
    if _size(records) <= size and not corrects:
        return False
    run = from_records(records)
    new_model = next(
        (step.model for step in reversed(run.branch()) if step.reply), run.steps[-1].model if run.steps else None
    )
    if model and not new_model:
        raise RunbackError(f"Run {run.run_id} was imported with the model {model}. To replace it, pass --model again.")
    keeps_its_tools = _size(records) + len(model or "") >= size
    return _size(records) > size or (keeps_its_tools and (new_model, run.name) != (model, name))


def add_runs(store: Store, runs: Iterable[list[Record]], result: Imported, *, corrects: bool = False) -> None:
    """A run that is there already is replaced only by a fuller copy, or with `corrects` by another model or name."""
    seen: set[str] = set()
    for batch in in_batches(runs, _size):
        by_id = {records[0].event.run: records for records in batch if records[0].event.run not in seen}
        seen.update(by_id)
        with store.database.reading() as session:
            stored = {
                row[0]: row[1:]
                for row in session.rows_of("run_rows", "run_id, stored_bytes, origin, model, name", by_id)
            }
            forgotten = [run_id for (run_id,) in session.rows_of("forgotten", "run_id", by_id)]
        if forgotten:
            with store.database.writing() as session:
                session.readmit(forgotten)
        written: list[list[Record]] = []
        for run_id, records in by_id.items():
            if run_id not in stored:
                result.added.append(run_id)
                written.append(records)
            elif _improves(records, stored[run_id], corrects):
                result.completed.append(run_id)
                written.append([Record(Replaced(run=run_id)), *records])
            else:
                result.unchanged.append(run_id)
                written.append(
                    [
                        Record(record.event)
                        for record in records
                        if isinstance(record.event, LabelEvent) and record.event.at
                    ]
                )
        if any(written):
            store.add(written)
