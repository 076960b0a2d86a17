"""`import`: reads files and folders, and adds the runs that the store does not have."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from ...runs.display.wording import plural
from ...tracer import settings
from ...tracer.masking.redactor import Redactor
from ...wire.definitions import read_definitions
from ...wire.dialects import parse_model
from ...wire.errors import RunbackError
from ..importers import mini_swe
from ..importers.drafts import Supplied
from ..importers.logs import claude_folders
from ..importers.reading import read_json
from ..ingest.folding import in_batches
from ..store import Store, StoreLike
from .adding import Adder
from .files import FileReader
from .memory import ReadLogs

PathLike = str | os.PathLike[str]

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".bundle", ".gz", ".zst")


@dataclass
class Imported:
    """What `import_files` did. `added`, `completed`, `unchanged` and `left_erased` hold run ids."""

    added: list[str] = field(default_factory=list)
    completed: list[str] = field(default_factory=list)  # were there, with less than this import holds
    unchanged: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each names a file and a place in it
    notes: list[str] = field(default_factory=list)  # what the runs lack, and what was left out of them
    left_erased: list[str] = field(default_factory=list)  # pruned or forgotten, and in a folder's logs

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
    given = list(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths))
    files = _with_sub_agents(find_files(given, skip=tools))
    named = set(_with_sub_agents(path for path in given if not path.is_dir()))
    target = Store(store)
    reader = FileReader(files, named, supplied, target, ReadLogs(target, [definitions, model, name]), on_progress)
    adder = Adder(target, corrects=bool(tools or model or name))
    try:
        _add_all(reader, adder)
    finally:
        reader.logs.save({run_id for run_id, outcome in adder.outcomes.items() if outcome == "added"})

    result = Imported(problems=[*reader.problems, *chain.from_iterable(adder.refused.values())])
    for run_id, outcome in (dict.fromkeys(reader.not_read_again, "unchanged") | adder.outcomes).items():
        getattr(result, outcome).append(run_id)
    result.left_erased = sorted((reader.left_erased | adder.left_erased) - adder.outcomes.keys())
    if written := result.added + result.completed:
        sub_runs = reader.sub_runs.difference(result.left_erased)
        result.notes = [*reader.notes, *_what_is_lacking(target, written, sub_runs)]
    if result.left_erased:
        erased = plural(len(result.left_erased), "run")
        result.notes.append(f"Left out {erased} that you pruned or erased. To bring one back, import its file by name.")
    if reader.empty_logs and not (result.run_ids or result.left_erased):
        result.problems.append(f"{reader.empty_logs[0]}: it is a coding agent's log, with no model call of its own.")
    return result


def _add_all(reader: FileReader, adder: Adder) -> None:
    for batch in in_batches(reader.copies(), lambda copy: copy.size):
        adder.add(batch)
        reader.note_stored(adder.refused)
    for run_id in list(adder.refused):
        if whole := reader.joined(run_id):
            del adder.refused[run_id]
            adder.add([whole])
    reader.note_stored(adder.refused)


def _with_sub_agents(paths: Iterable[Path]) -> list[Path]:
    return list(dict.fromkeys(file for path in paths for file in (path, *claude_folders.sub_agent_files(path))))


def find_files(paths: Iterable[PathLike], skip: PathLike | None = None) -> Iterator[Path]:
    for path in map(Path, paths):
        if path.is_dir():
            found = [file for file in path.rglob("*") if file.suffix in _SUFFIXES and file.is_file()]
            if not found:
                raise RunbackError(f"The folder {path} holds no file that ends in {', '.join(_SUFFIXES)}.")
            for file in sorted(found, key=claude_folders.originals_first):
                is_side_file = claude_folders.is_side_file(file) or mini_swe.is_side_file(file)
                if not is_side_file and not (skip and file.samefile(skip)):
                    yield file
        elif path.exists() or str(path) == "-":
            yield path
        else:
            raise RunbackError(f"There is no file {path}.")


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
