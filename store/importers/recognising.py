"""Tells from their content what the records of a file are, and gives each to its reader."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from ...runs.records import Record
from ...wire.errors import BadRecord, RunbackError
from ...wire.jsontext import Json, as_list, as_object
from . import atif, bundle, mini_swe, raw_requests, tau, unsupported
from .drafts import Draft, Supplied, microseconds
from .logs import LOG_FORMATS, Claim, LogFormat
from .platforms import PLATFORM_FORMATS, langchain
from .reading import Document, read_documents
from .spread import SpreadFormat
from .traces import TRACE_FORMATS

_SPREAD_FORMATS = (*TRACE_FORMATS, *PLATFORM_FORMATS)
_RECORDS_PEEKED = 20
_FIELDS_NAMED = 6


class Job(NamedTuple):
    place: str
    read: Callable[[], Draft | list[Draft] | list[Record]]
    is_log: bool = False  # it reads a whole file, to which lines are only ever added


class Problem(NamedTuple):
    place: str
    fault: str


Found = Iterator[Job | Problem]


class Recogniser:
    def __init__(self, supplied: Supplied, claim: Claim) -> None:
        self._supplied, self._claim, self._name = supplied, claim, ""
        self._traces: dict[tuple[SpreadFormat[Any], str], list[Any]] = defaultdict(list)
        self._trace_places: dict[str, str] = {}
        self._has_model_call = False

    def file(self, path: Path) -> Found:
        """Do each job before asking for the next, since the file is read as they go."""
        self._name = path.name.partition(".")[0] if str(path) != "-" else "stdin"
        try:
            log, documents = _opened(path)
            yield from self._log(log, str(path), documents) if log else self._documents(path, documents)
        except RunbackError as error:
            yield Problem("", str(error))

    def joined(self, paths: list[Path]) -> Found:
        """Logs that each hold a part of one session, read as one."""
        try:
            log, _ = _opened(paths[0])
            if log and log.can_join:
                parts = (_opened(path)[1] for path in sorted(paths, key=_first_time))
                yield from self._log(log, " and ".join(map(str, paths)), chain.from_iterable(parts))
        except RunbackError as error:
            yield Problem("", str(error))

    def traces(self) -> Found:
        """A trace can be spread over lines and files, so these come after the last file."""
        while self._traces:
            spread, trace_id = key = next(iter(self._traces))
            place = f"{self._trace_places[trace_id]}, trace {trace_id}"
            yield Job(place, partial(self._read_trace, spread, self._traces.pop(key)))
        if self._trace_places and not self._has_model_call:
            yield Problem(next(iter(self._trace_places.values())), "none of its spans describes a model call")

    def _read_trace(self, spread: SpreadFormat[Any], parts: list[Any]) -> list[Draft]:
        drafts = None
        try:
            return (drafts := spread.read(parts, self._supplied))
        finally:  # a trace that cannot be read gets a message of its own
            self._has_model_call |= drafts != []

    def _log(self, log: LogFormat, name: str, documents: Iterable[Document]) -> Found:
        damaged: list[Problem] = []
        notes: list[str] = []

        def lines() -> Iterator[Json]:
            for place, value, fault, is_cut in documents:
                if is_cut:
                    notes.append(f"The last line of {name} is unfinished and was left out. Import it again later.")
                elif fault:
                    damaged.append(Problem(place, fault))
                elif not log.recognises(value) and _log_format([value]):
                    damaged.append(Problem(place, "it is a line of another agent's log. Give each a file of its own"))
                elif isinstance(value, dict):
                    yield value

        def read() -> list[Draft]:
            drafts = list(log.read(lines(), self._supplied, self._claim))
            for draft in drafts:
                draft.notes += notes
            return drafts

        yield Job(name, read, is_log=True)
        yield from damaged

    def _documents(self, path: Path, documents: Iterable[Document]) -> Found:
        lines: list[Document] = []  # a transcript saved one message to a line
        unread: list[Problem] = []
        kind, count = None, 0
        for document in documents:
            if raw_requests.is_message(document.value) or langchain.is_message(document.value):
                lines.append(document)
                continue
            kind = kind or unsupported.record_kind(_first_record(document.value))
            faulty = [Problem(document.place, document.fault)] if document.fault else None
            for found in faulty or self._value(document.place, document.value):
                count += 1
                if isinstance(found, Problem):
                    unread.append(found)
                else:
                    yield from unread
                    unread = []
                    yield found
        if lines and not kind:
            yield from self._value(lines[0].place, [line.value for line in lines])
        if len(unread) < count or (lines and not kind):
            yield from unread
        elif kind:
            yield Problem(str(path), f"it is {kind}")
        elif unread:  # nothing of it can be read, so it is one problem and not one for each line
            yield _whole_file_problem(unread)

    def _value(self, place: str, value: Any) -> Found:
        if isinstance(value, list):
            yield from self._list(place, value)
            return
        supplied, fields = self._supplied, as_object(value)
        if bundle.KEY in fields:
            yield Job(place, partial(bundle.read_bundle, fields, supplied.redactor))
        elif spread := next((known for known in _SPREAD_FORMATS if known.recognises(value)), None):
            yield from self._gather(spread, place, value)
        elif isinstance(fields.get("simulations"), list):
            tasks = {str(task.get("id")): task for task in map(as_object, as_list(fields.get("tasks")))}
            for number, simulation in enumerate(fields["simulations"], 1):
                yield Job(f"{place}, simulation {number}", partial(tau.read_tau2, simulation, fields, tasks, supplied))
        elif "traj" in fields:
            yield Job(place, partial(tau.read_tau, fields, supplied))
        elif str(fields.get("schema_version")).startswith("ATIF"):
            yield Job(place, partial(atif.read_atif, fields, supplied))
        elif mini_swe.recognises(fields):
            yield Job(place, partial(mini_swe.read, fields, supplied))
        elif raw_requests.is_exchange(fields) or isinstance(fields.get("exchanges"), list):
            exchanges = fields.get("exchanges", [fields])
            yield Job(place, partial(raw_requests.read_exchanges, exchanges, supplied, self._name))
        elif langchain.recognises(fields):
            yield Job(place, partial(langchain.read, fields, supplied, self._name))
        elif kind := unsupported.record_kind(fields):
            yield Problem(place, f"it is {kind}")
        elif raw_requests.is_request(fields) and not raw_requests.is_bare_text(fields):
            yield Job(place, partial(raw_requests.read_request, fields, supplied, self._name))
        else:
            yield Problem(place, _unknown(value))

    def _list(self, place: str, items: list[Any]) -> Found:
        supplied = self._supplied
        if not items:
            yield Problem(place, "it is an empty list")
        elif raw_requests.is_exchange(items[0]):
            for _, of_one_run in groupby(items, lambda exchange: as_object(exchange).get("run_id")):
                yield Job(place, partial(raw_requests.read_exchanges, list(of_one_run), supplied, self._name))
        elif langchain.recognises(items):
            yield Job(place, partial(langchain.read, items, supplied, self._name))
        elif any(map(raw_requests.is_message, items[:3])):
            yield Job(place, partial(raw_requests.read_messages, items, supplied, self._name))
        elif all(isinstance(item, dict) and item.keys() & {"function", "input_schema"} for item in items):
            yield Problem(place, "it holds tool definitions and no run. Pass it with --tools")
        else:
            for number, item in enumerate(items, 1):
                yield from self._value(f"{place}, item {number}", item)

    def _gather(self, spread: SpreadFormat[Any], place: str, value: Any) -> Found:
        faults: list[Problem] = []

        def gather() -> list[Draft]:
            for found in spread.parts(value):
                if isinstance(found, BadRecord):
                    faults.append(Problem(place, str(found)))
                else:
                    trace_id, part = found
                    self._traces[spread, trace_id].append(part)
                    self._trace_places.setdefault(trace_id, place)
            return []

        yield Job(place, gather)
        yield from faults


def _opened(path: Path) -> tuple[LogFormat | None, Iterator[Document]]:
    """A file's documents, and their format if it is a coding agent's log."""
    documents = read_documents(path)
    opening = list(islice(documents, _RECORDS_PEEKED))
    if len(opening) == 1 and isinstance(lines := opening[0].value, list) and _log_format(lines):
        opening = [Document(f"{path}, item {number}", line) for number, line in enumerate(lines, 1)]
    return _log_format(document.value for document in opening), chain(opening, documents)


def _first_time(log: Path) -> int:
    times = (microseconds(as_object(document.value).get("timestamp")) for document in _opened(log)[1])
    return next(filter(None, times), 0)


def _log_format(records: Iterable[Any]) -> LogFormat | None:
    opening = list(islice(records, _RECORDS_PEEKED))
    return next((log for log in LOG_FORMATS if any(map(log.recognises, opening))), None)


def _first_record(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


def _unknown(value: Any) -> str:
    names = list(as_object(value))
    listed = ", ".join(name[:30] for name in names[:_FIELDS_NAMED]) + (", …" if len(names) > _FIELDS_NAMED else "")
    has = f" (its fields are {listed})" if names else ""
    return f"it is in no format that Runback reads{has}; see docs/formats.md"


def _whole_file_problem(problems: list[Problem]) -> Problem:
    first = problems[0]
    if len(problems) == 1:
        return first
    return Problem(first.place, f"{first.fault}. None of the file's other {len(problems) - 1:,} records is read either")
