"""`playback`: recorded replies served to the user's own loop, with no network and no key."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from ...runs.run import Run
from ...runs.steps import Attempt
from ...store import Store
from ...store.importers.bundle import read_runs
from ...store.store import StoreLike
from ...tracer.capture import current
from ...tracer.capture.answering import Served
from ...tracer.endpoints import Endpoint, find_endpoint, reply_fetched_at
from ...tracer.sdks import SDKS, every_client
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from . import refreshing
from .responder import Responder, as_served, in_lines, read_request, serve

REFRESH_VARIABLE = "RUNBACK_REFRESH_PLAYBACK"
_HOW_TO_REFRESH = (
    f"If the change is intended, run the test once with pytest --refresh-playback or {REFRESH_VARIABLE}=1."
)


class PlaybackMiss(AssertionError):
    """The program sent a request that the recording does not hold, or left some of the recording unplayed."""


class Playback(Responder):
    """Answers a request with the first unplayed step that has an equal one."""

    def __init__(self, runs: Iterable[Run], *, refreshes: bool = False, advice: str = "") -> None:
        """When it `refreshes`, a request that the recording lacks goes to the model. Else `advice` ends the error."""
        self.runs = list(runs)
        for run in self.runs:
            run.require_transcript()
        super().__init__(step for run in self.runs for step in run.steps)
        self.played: dict[str, Attempt] = {}  # by the reply's id, for a program that fetches a background response
        self.misses: list[PlaybackMiss] = []
        self.live_calls = 0
        self.is_discarded = False  # set it to keep a refresh from replacing the bundle
        self._refreshes, self._advice = refreshes, advice
        self._total = len(self.unplayed)
        self._mutex = threading.Lock()

    def respond(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> Served | None:
        """`None` for a request that goes out, such as a tool's."""
        if fetched := self.played.get(reply_fetched_at(url) or ""):
            return as_served(fetched.status, fetched.response)
        endpoint = find_endpoint(url) if method == "POST" else None
        if endpoint is None:
            prefixes = tuple(sdk.header_prefix for sdk in SDKS.values())
            if self._refreshes or not any(name.lower().startswith(prefixes) for name in headers):
                return None
            self.misses.append(
                PlaybackMiss(f"{urlsplit(url).path} is not a model call, so the recording has no answer for it.")
            )
            raise self.misses[-1]
        request = read_request(endpoint, body)
        with self._mutex:
            attempt = self._answer(endpoint, request)
        return serve(endpoint, request, attempt.status, attempt.response) if attempt else None

    def miss(self, reason: str, kind: type[PlaybackMiss] = PlaybackMiss) -> PlaybackMiss:
        return kind(f"{reason}\n{self._advice}".strip())

    def _answer(self, endpoint: Endpoint, request: Json) -> Attempt | None:
        step = self.equal_to(request, self.unplayed)
        if step is None and self._refreshes:
            self.live_calls += 1
            return None
        if step is None:
            self.misses.append(self.miss(self._explain(request), _miss_for(endpoint)))
            raise self.misses[-1]
        self.unplayed.remove(step)
        if step.reply and step.reply.id:
            self.played[step.reply.id] = step.attempts[-1]
        return step.attempts[-1]

    def _explain(self, request: Json) -> str:
        if not self.unplayed:
            return f"The recording is used up: all its {self._total} steps have been played, and another request came."
        step, differences = self.nearest_to(request, self.unplayed)
        return f"The request differs from the recorded step {step.number}:\n{in_lines(differences)}"


@contextmanager
def playback(
    recording: "str | os.PathLike[str] | Run | Iterable[Run]",
    *,
    store: StoreLike = None,
    whole: bool = True,
    refresh: bool | None = None,
) -> Iterator[Playback]:
    """Answers every model call in the block from a stored run or a bundle file, whichever client makes it.

    A request that differs from the recorded one raises `PlaybackMiss` with the difference. With `whole`, so does a
    block that ends before the recording does. Your tools run as they always do.

    With `refresh`, such a request goes to the model, and a block that ends well writes the bundle anew. Its default
    is the variable RUNBACK_REFRESH_PLAYBACK.
    """
    if isinstance(recording, os.PathLike) or (isinstance(recording, str) and _is_path(recording)):
        if refresh is None:
            refresh = os.environ.get(REFRESH_VARIABLE, "").lower() in ("1", "true")
        if refresh:
            block = _refreshing(Path(recording).absolute(), whole)
        else:
            block = _playing(Playback(read_runs(recording), advice=_HOW_TO_REFRESH), whole)
    elif refresh:
        raise RunbackError("Only a bundle file can be refreshed. Make one with: runback export RUN --as bundle -o FILE")
    else:
        runs = [Store(store).load(recording)] if isinstance(recording, str | Run) else recording
        block = _playing(Playback(runs), whole)
    with block as served:
        yield served


@contextmanager
def _playing(served: Playback, whole: bool) -> Iterator[Playback]:
    # No model is called, so there is no run and no cost.
    with current.paused(), every_client.placeholder_keys(), _answering(served):
        try:
            yield served
        except Exception as error:
            if served.misses and error not in served.misses:  # older SDKs hide it in a connection error
                raise served.misses[0] from error
            raise
    if served.misses:  # the program caught it, but the test must still fail
        raise served.misses[0]
    if whole and served.unplayed:
        raise served.miss(f"The program stopped early: step {served.unplayed[0].number} was never asked for.")


@contextmanager
def _refreshing(path: Path, whole: bool) -> Iterator[Playback]:
    served = Playback(read_runs(path) if path.exists() else [], refreshes=True)
    with refreshing.scratch_store() as scratch:
        with _answering(served), refreshing.recording_into(scratch, served.runs):
            yield served
        is_outdated = served.live_calls or (whole and served.unplayed) or not served.runs
        if is_outdated and not served.is_discarded:
            refreshing.write_bundle(path, scratch, served.runs)


@contextmanager
def _answering(served: Playback) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(every_client.intercept(served.respond))
        yield


def _is_path(given: str) -> bool:
    return not given.isalnum() or os.path.isfile(given)


def _miss_for(endpoint: Endpoint) -> type[PlaybackMiss]:
    sdk = SDKS.get(endpoint.dialect.provider)
    unretried = sdk.unretried_error() if sdk else None
    return type("PlaybackMiss", (PlaybackMiss, unretried), {}) if unretried else PlaybackMiss
