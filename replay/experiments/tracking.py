"""Keeping the note of a replay, a comparison, a scan or a fix up to date while it runs."""

import json
import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from typing import Any, NamedTuple

from ...runs.records import new_run_id, now
from ...runs.run import Run
from ...store import Selection, Store
from ...store.selection import moment
from ...store.work_notes import Kind, Note, Texts, WorkNotes
from ...tracer import settings
from ...tracer.masking.redactor import Redactor
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ..sending.connections import Connections
from ..sending.pacing import Throttle
from .resuming import digest
from .runner import Stop

_SECONDS_BETWEEN_NOTES = 0.1


class Asked(NamedTuple):
    """What a piece of work was asked to do."""

    kind: Kind
    run_ids: list[str]
    keywords: Json  # of its function, as JSON
    is_repeatable: bool = True  # not if it runs a program, say, which no keyword stores


class Tracker:
    """Lets other threads and processes follow one piece of work, and cancel it.

    With the `id` of work that has stopped, it goes on as that work.
    """

    def __init__(self, id: str | None = None, *, is_watched: bool = True) -> None:
        """Unless it `is_watched`, the work also runs where its note cannot be written."""
        self.id, self._is_watched = id, is_watched
        self.has_begun = threading.Event()  # all was found in order, and the note can be read
        self.note = Note(id="", kind="compare", server="", at=0)
        self._done_before, self._spent_before = 0, 0.0
        self._throttle: Throttle | None = None
        self._cancelled_as: str | None = None
        self._problem: str | None = None
        self._result: Json = {}

    def cancel(self, reason: str = "cancelled") -> None:
        self._cancelled_as = self._cancelled_as or reason
        if self._throttle:
            self._throttle.cancel.set()

    def start_from(self, done: int, spent_usd: float) -> None:
        """What the same work did before it stopped, which the figures then include."""
        self._done_before, self._spent_before = done, spent_usd

    def set_limit(self, more_usd: float, *, is_priced: bool) -> None:
        if not is_priced:
            self.note.spent_usd = None
        elif more_usd < math.inf:
            self.note.limit_usd = self._spent_before + more_usd

    def advance(self, done: int, total: int, spent_usd: float) -> None:
        self.note.done, self.note.total = self._done_before + done, self._done_before + total
        if self.note.spent_usd is not None:
            self.note.spent_usd = self._spent_before + spent_usd

    def conclude(self, stop: Stop | None, result: Json | None = None) -> None:
        self._result = result or {}
        if stop:
            self.note.stop = (stop.reason == "cancelled" and self._cancelled_as) or stop.reason
            self._problem = stop.detail if stop.reason == "provider_refused" else None

    @contextmanager
    def running(self, store: Store, asked: Asked, connections: Connections, throttle: Throttle) -> Iterator[None]:
        """Set the note's first figures before this."""
        notes, note = WorkNotes(store.folder), self.note
        self.id = note.id = self.id or new_run_id(now())
        note.kind, note.server, note.at = asked.kind, server_of(connections), now()
        self._throttle = throttle
        if self._cancelled_as:
            throttle.cancel.set()
        with ExitStack() as stack:
            try:
                stack.enter_context(notes.running(note.id))
                stack.enter_context(self._noting(notes, asked, throttle))
            except OSError:
                if self._is_watched:
                    raise
            self.has_begun.set()
            yield

    @contextmanager
    def _noting(self, notes: WorkNotes, asked: Asked, throttle: Throttle) -> Iterator[None]:
        note, mask = self.note, Redactor(settings.current().redact_store)
        keywords = _writable(mask.data(asked.keywords))
        is_repeatable = asked.is_repeatable and keywords == asked.keywords
        notes.write_texts(note.id, Texts(run_ids=asked.run_ids, asked=keywords, is_repeatable=is_repeatable))
        notes.write(note)
        has_ended = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(notes, throttle, has_ended), daemon=True)
        watcher.start()
        try:
            yield
        except BaseException as error:
            note.stop = note.stop or ("interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
            if note.stop == "failed":
                self._problem = str(error) if isinstance(error, RunbackError) else repr(error)
            raise
        finally:
            has_ended.set()
            watcher.join()
            note.has_ended, note.seconds_waited, note.is_rate_limited = True, 0, False
            with suppress(OSError):
                problem = self._problem and _writable(mask.text(self._problem))
                notes.add_ending(note.id, problem, _writable(self._result))
                notes.write(note)

    def _watch(self, notes: WorkNotes, throttle: Throttle, has_ended: threading.Event) -> None:
        note, written = self.note, ""
        while not has_ended.wait(_SECONDS_BETWEEN_NOTES):
            note.seconds_waited, note.is_rate_limited = int(throttle.seconds_waited), throttle.is_paused
            with suppress(OSError):
                if notes.was_asked_to_cancel(note.id):
                    self.cancel()
                if repr(note) != written:
                    written = repr(note)
                    notes.write(note)


def server_of(connections: Connections) -> str:
    """Equal where calls go to the same places. It shows no address, since one can hold a password."""
    return digest(connections.places())


def selection_as_json(selected: Selection | Iterable[Run]) -> Json:
    """The keywords of `Selection` that narrow it."""
    if not isinstance(selected, Selection):
        return {"runs": [run.run_id for run in selected]}
    given = {name: value for name, value in asdict(selected).items() if value not in (None, False, {})}
    for name in ("since", "before"):
        if not isinstance(given.get(name, ""), str):
            given[name] = f"{moment(given[name]).isoformat()}Z"
    return given


def _writable(value: Any) -> Any:
    """Without lone surrogates, which UTF-8 cannot hold."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode("utf-8", "replace"))
