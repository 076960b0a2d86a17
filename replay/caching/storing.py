"""Storing a trial's requests without Runback's cache marks.

The marks suit one command's order of trials. In the store they would pass for the agent's own, and would then be
replayed, exported and expected in playback.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ...tracer.capture import current, propagation
from ...tracer.capture.exchange import Exchange
from ...tracer.capture.identity import Identity
from ...tracer.capture.recorder import Recorder
from ...tracer.capture.scope import Scope
from ...tracer.outgoing import Outgoing
from ...tracer.settings import Settings
from ...wire.jsontext import Json, dumps, without


class _UnmarkingRecorder(Recorder):
    marking: tuple[Json, Json] | None = None  # the request under way, without marks and with them

    def begin(self, request: Outgoing, *, after: Exchange | None = None) -> Exchange:
        if self.marking:
            plain, marked = self.marking
            changed = {field: value for field, value in plain.items() if marked[field] is not value}
            # From what was sent, since an SDK for a cloud moves and adds fields.
            body = without(request.whole(), *(marked.keys() - plain.keys())) | changed
            request = Outgoing(request.endpoint, request.headers, dumps(body), None)
        return super().begin(request, after=after)


class TrialScope(Scope):
    def __init__(self, settings: Settings, identity: Identity) -> None:
        super().__init__(settings, identity)
        self._recorder_arguments = settings, identity

    @contextmanager
    def storing_unmarked(self, plain: Json, marked: Json) -> Iterator[None]:
        """Around one request. A second try without the marks is then stored as an attempt at the same step."""
        recorder = self.recorder
        assert isinstance(recorder, _UnmarkingRecorder)
        recorder.marking = None if marked is plain else (plain, marked)
        try:
            yield
        finally:
            recorder.marking = None  # a live tool may call a model too

    def _start(self) -> Recorder:
        propagation.install()
        recorder = _UnmarkingRecorder(*self._recorder_arguments, current.enclosing())
        recorder.start()
        return recorder
