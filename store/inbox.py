"""What other processes send to a store. It goes into a journal, like everything that is recorded."""

import threading
from collections.abc import Iterable
from contextlib import suppress

from ..runs.records import Record, Relayed, now
from ..tracer import settings
from ..tracer.journal import folder
from ..tracer.journal.otlp_logs import GONE, Parcel
from ..tracer.journal.writer import journal_for
from ..tracer.masking.redactor import Redactor
from ..wire.errors import BadRecord
from .backends.locking import InUse
from .importers.traces import LogEvent, Span
from .ingest import erasure
from .ingest.received_spans import SpanPacker
from .ingest.shipped import Parts, Senders, record_of
from .store import Store
from .validation import check

_STRAY_SPANS_KEPT = 24 * 3600 * 10**6


class Inbox:
    def __init__(self, store: Store) -> None:
        self._store, self._journal, self._mutex = store, journal_for(store.folder), threading.Lock()
        self._packer = SpanPacker(Redactor(settings.current().redact_store))
        self._unfolded, self._losses = False, self._journal.losses
        self._parts, self._senders = Parts(store.folder), Senders(store.folder)
        self._senders.excuse()

    def add_spans(self, spans: Iterable[Span | LogEvent | BadRecord]) -> list[str]:
        """Returns once they are on disk, with what is wrong with each span or log event that was refused."""
        listed = list(spans)
        records: list[Record] = []
        faults = [str(span) for span in listed if isinstance(span, BadRecord)]
        with self._mutex:
            self._follow_store()
            for span in listed:
                if isinstance(span, BadRecord):
                    continue
                try:
                    record = self._packer.pack(span)
                    check(record)
                except Exception as error:  # the request's other spans are still stored
                    self._packer.forget()
                    faults.append(f"the span {span.span_id} was refused: {error}")
                else:
                    records.append(record)
            self._packer.release()
            try:
                self._write(records)
            except BaseException:
                self._packer.forget()
                raise
        return faults

    def add_parcels(self, parcels: Iterable[Parcel]) -> list[str]:
        """As `add_spans`, for shipped records."""
        records: list[Record] = []
        faults: list[str] = []
        joined: list[str] = []  # the long records that came whole
        senders: dict[str, str] = {}  # of each run
        heard: dict[str, str] = {}  # each sender's presence
        with self._mutex:
            self._follow_store()
            folder.prepare(self._store.folder)
            for parcel in parcels:
                try:
                    parcel.check()
                    # This fails the whole request, so its sender keeps the records and tries again.
                    folder.require_format(int(parcel.format), "A shipped record")
                    heard[parcel.sender] = parcel.presence
                    if not parcel.run:
                        continue
                    body = parcel.body
                    if parcel.part:
                        body = self._parts.join(parcel)
                        if body is None:
                            continue
                        joined.append(parcel.whole[0])
                    records.append(record_of(parcel.run, body))
                    senders[parcel.run] = parcel.sender
                except ValueError as error:
                    faults.append(f"a record was refused: {error}")
            for sender in heard:
                self._senders.hear(sender)
            self._write(records + [Record(Relayed(run=run, sender=sender)) for run, sender in senders.items()])
            for sender in (sender for sender, presence in heard.items() if presence == GONE):
                self._senders.hear(sender, GONE)
            if joined:
                self._parts.discard(*joined)
        return faults

    def lacks_text_of(self, sender: str) -> bool:
        """Whether a fold has missed text of this sender's loans since it was last told."""
        return folder.was_asked_to_lend_again(self._store.folder, sender)

    def fold(self) -> None:
        if self._unfolded or self._store.address:
            self._unfolded = False
            with suppress(InUse):  # the next read folds
                self._store.database.fold()
        if waiting := self._parts.run_ids():  # a late part must not bring back what was erased
            with suppress(InUse), self._store.database.reading() as session:
                erased = [run_id for (run_id,) in session.rows_of("forgotten", "run_id", waiting)]
                runs = session.rows_of("run_rows", "run_id, has_transcript", waiting)
                self._parts.discard(*erased, *(run_id for run_id, is_whole in runs if not is_whole))

    def tidy(self) -> None:
        self._parts.discard_stale()
        self._senders.discard_stale()
        if self._journal.is_open:
            with suppress(InUse), self._store.database.writing() as session:
                erasure.drop_stray_spans(session, now() - _STRAY_SPANS_KEPT)

    def _follow_store(self) -> None:
        """If the store was renamed or deleted, the next records go to its path again, with all their pieces."""
        journal = journal_for(self._store.folder)
        journal.notice_removal()
        if journal is not self._journal or journal.losses != self._losses:
            self._journal, self._losses = journal, journal.losses
            self._packer.forget()

    def _write(self, records: list[Record]) -> None:
        if records:
            self._journal.write(records, durably=True)
            self._unfolded = True
