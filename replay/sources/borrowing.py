"""Results of the same call in other stored runs."""

import threading
from collections.abc import Collection, Sequence
from functools import cached_property

from ...store import Store
from ...wire.jsontext import canonical, loads
from ...wire.masked import holds_mask
from ...wire.messages import ToolCall
from ..sending.recording import CallKey
from .base import Found, ResultSource

_LENDING_CALLS = """
    SELECT DISTINCT run_id, c.name, arguments FROM tool_calls c JOIN runs USING (run_id)
    WHERE list_contains(?, c.name) AND origin <> 'replay' AND has_transcript AND result_bytes IS NOT NULL
    ORDER BY run_id DESC"""


class BorrowedResults(ResultSource):
    """`--borrow`. A result is used only where all the runs that have one agree."""

    def __init__(self, store: Store, tools: Sequence[str]) -> None:
        self._store, self._tools, self._mutex = store, tools, threading.Lock()
        self._answers: dict[CallKey, Found | None] = {}
        self._withheld: Collection[str] = ()

    def withhold(self, run_ids: Collection[str]) -> None:
        """From now on these runs lend nothing, and all others do."""
        with self._mutex:
            self._withheld, self._answers = run_ids, {}

    @cached_property
    def lenders(self) -> dict[CallKey, list[str]]:
        """The runs that made each call."""
        lenders: dict[CallKey, list[str]] = {}
        rows = self._store.portable_query(_LENDING_CALLS, [list(self._tools)]) if self._tools else []
        for row in rows:
            lenders.setdefault((row["name"], canonical(loads(row["arguments"]))), []).append(row["run_id"])
        return lenders

    def find(self, call: ToolCall, occurrence: int) -> Found | None:
        if call.name not in self._tools:
            return None
        with self._mutex:
            if call.key not in self._answers:
                self._answers[call.key] = self._agreed(call)
            return self._answers[call.key]

    def _agreed(self, call: ToolCall) -> Found | None:
        runs = self._store.load_all(run_id for run_id in self.lenders.get(call.key, []) if run_id not in self._withheld)
        lent = [
            (made.result, run.run_id)
            for run in runs
            for made in run.tool_calls
            if made.result and made.call.name == call.name and made.call.key == call.key
        ]
        if not lent:
            return None
        (first, lender), *others = lent
        if others and holds_mask(first.text):  # they may differ in what was masked
            return None
        if any(other.content != first.content or other.is_error != first.is_error for other, _ in others):
            return None
        return Found(self, "borrowed", first, lender)
