"""The latest text searches and the runs that they found, since a search can read every transcript."""

from dataclasses import dataclass, field, replace
from functools import lru_cache

from ...store import Selection, Store

_SEARCHES_KEPT = 8


@dataclass(frozen=True)
class _Search:
    revision: str
    described: str  # a selection cannot be hashed
    selection: Selection = field(compare=False)


class Searches:
    def __init__(self, store: Store) -> None:
        self._found = lru_cache(_SEARCHES_KEPT)(lambda search: store.select(search.selection))

    def answered(self, selection: Selection, revision: str) -> Selection:
        """The same runs, with those that were found in place of the text. It searches once for each revision."""
        if selection.containing is None:
            return selection
        # The two statuses are a click apart, and runs become old enough for `before` with no change to the store.
        wider = replace(selection, failed=False, ok=False, before=None, limit=None)
        found = self._found(_Search(revision, repr(wider), wider))
        return replace(selection, runs=found, containing=None, as_search=False)
