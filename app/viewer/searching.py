"""The latest text searches and the runs that they found, since a search reads every transcript."""

from dataclasses import replace
from functools import lru_cache

from ...store import Selection, Store

_SEARCHES_KEPT = 8


class Searches:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._found = lru_cache(_SEARCHES_KEPT)(self._search)

    def answered(self, selection: Selection, revision: str) -> Selection:
        """The same runs, with those that were found in place of the text. It searches once for each revision."""
        if selection.containing is None:
            return selection
        named = None if selection.runs is None else tuple(selection.runs)
        found = self._found(revision, selection.containing, selection.as_search, selection.replays, named)
        return replace(selection, runs=found, containing=None, as_search=False)

    def _search(
        self, revision: str, text: str, as_search: bool, replays: bool, named: tuple[str, ...] | None
    ) -> list[str]:
        return self._store.select(Selection(named, containing=text, as_search=as_search, replays=replays))
