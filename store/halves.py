"""The two halves of the runs: `fix` searches for an edit on one, and holds the other out for the proof."""

import hashlib
from collections.abc import Hashable
from dataclasses import replace

from ..runs.run import Run
from ..wire.errors import RunbackError
from ..wire.jsontext import Json
from .selection import Selection
from .store import Store

_FIELDS_OF_THE_UNIT = ("run_id", "name", "tags", "conversation_id", "replay_of", "parent_id")


def is_held_out(run: Run) -> bool:
    """By its conversation alone, so that no other run, and no later command, moves it."""
    return stable_hash(run.unit)[0] % 2 == 1


def list_search_half(store: Store, selection: Selection) -> list[Json]:
    """The rows of the selected runs that are not held out, newest first. The selection's limit counts only those."""
    if selection.replays:
        raise RunbackError("--search-half does not go with --replays, since a replay may be of a held-out run.")
    if selection.limit is not None and selection.limit < 1:
        raise RunbackError("--limit must be at least 1.")
    rows = store.list_runs(replace(selection, limit=None))
    searched = [row for row in rows if not is_held_out(Run(**{name: row[name] for name in _FIELDS_OF_THE_UNIT}))]
    return searched[: selection.limit]


def stable_hash(value: Hashable) -> bytes:
    return hashlib.sha256(repr(value).encode()).digest()
