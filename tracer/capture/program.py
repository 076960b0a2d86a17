"""The program that makes the calls: its name, and the end that a clean exit gives to its runs under `runback exec`."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ...runs.records import Ended, Record
from .. import settings
from ..journal import writer
from ..never_raise import harmless
from .recorder import Recorder

NOTES_VARIABLE = "RUNBACK_EXEC_STAGES"
NAME_VARIABLE = "RUNBACK_EXEC_NAME"
_RUNS_FILE = "runs"

_LAUNCHER = re.compile(
    r"python[\d.]*|py|uvx?|poetry|pdm|node|npx|npm|pnpm|yarn|bunx?|deno|tsx|ts-node"
    r"|ruby|bundle|php|java|go|cargo|dotnet|make|env|(ba|z)?sh"
)
_SCRIPT = re.compile(r"[^-].*\.(py|[cm]?[jt]sx?|rb|php|jar|java|go|dll|sh)")
_TAKES_NO_SCRIPT = ("-c", "-e", "-r", "--require", "--import", "--loader", "--preload")
_NAMED_BY_THEIR_FOLDER = ("__main__", "index")


class Launched(NamedTuple):
    """What `runback exec` tells the processes that record for it."""

    name: str | None
    notes: str  # a folder, which lasts until the program has exited

    @property
    def environment(self) -> dict[str, str]:
        return {NAME_VARIABLE: self.name or "", NOTES_VARIABLE: self.notes}


# Set in `runback exec` itself, whose proxy records another program's calls.
behind_proxy: Launched | None = None


def name() -> str | None:
    """What to call a run that has no name of its own."""
    if behind_proxy:
        return behind_proxy.name
    own = sys.argv[0] if sys.argv else ""
    return _name_of_file(own) if own and not own.startswith("-") else os.environ.get(NAME_VARIABLE) or None


def name_of_command(command: Sequence[str]) -> str | None:
    """`node agent.js` is `agent`, `claude -p …` is `claude`, and `npm start` takes the name of its folder."""
    if not _LAUNCHER.fullmatch(Path(command[0]).name.removesuffix(".exe")):
        return _name_of_file(command[0])
    for before, word in pairwise(command):
        if before == "-m":
            return word
        if _SCRIPT.fullmatch(word) and before not in _TAKES_NO_SCRIPT:
            return _name_of_file(word)
    return Path.cwd().name or None


def _name_of_file(file: str) -> str | None:
    path = Path(file).absolute()
    stem = path.stem if _SCRIPT.fullmatch(path.name) else path.name
    if stem not in _NAMED_BY_THEIR_FOLDER:
        return stem
    return next((folder.name for folder in path.parents if folder.name not in ("src", "dist", "build")), "") or None


@harmless
def note_run(recorder: Recorder) -> None:
    """Only `runback exec` learns how the program exits, so it is told of each run that has no end of its own."""
    notes = behind_proxy.notes if behind_proxy else os.environ.get(NOTES_VARIABLE)
    if notes and os.path.isdir(notes):
        with open(os.path.join(notes, _RUNS_FILE), "ab") as file:
            file.write(os.fsencode(f"{recorder.run_id} {recorder.settings.store}\0"))


def has_runs(launched: Launched) -> bool:
    return Path(launched.notes, _RUNS_FILE).exists()


@harmless
def end_runs(launched: Launched) -> None:
    """After a clean exit. As at the end of a `tracer.run` block, each run's last reply decides how it ended."""
    if not has_runs(launched):
        return
    configured = settings.current()
    # A fold reads journals in the order of their making, and these records must come after the runs' own.
    writer.journal_for(configured.store).close()
    for note in os.fsdecode(Path(launched.notes, _RUNS_FILE).read_bytes()).split("\0")[:-1]:
        run_id, _, store = note.partition(" ")
        there = replace(configured, store=Path(store))  # the program may have chosen a store of its own
        journal = writer.shipper_for(there) if there.ship_to else writer.journal_for(there.store)
        journal.append(Record(Ended(run=run_id, at=None, by_exit=True)))
