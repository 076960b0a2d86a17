"""`playback`: recorded replies served to the user's own loop, with no network and no key."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import zip_longest
from types import ModuleType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ...runs.display.difference import from_difference
from ...runs.run import Run
from ...runs.steps import Attempt, Step
from ...store import Store
from ...store.importers.bundle import read_runs
from ...store.store import StoreLike
from ...tracer import settings
from ...tracer.capture import current
from ...tracer.capture.transport import body_of
from ...tracer.endpoints import Endpoint, find_endpoint, reply_fetched_at
from ...tracer.masking.redactor import Redactor
from ...tracer.sdks import SDKS, clients, http_libraries
from ...wire.errors import RunbackError
from ...wire.jsontext import Json, dumps, loads, readable

_SHOWN_DIFFERENCES = 5


class PlaybackMiss(AssertionError):
    """The program sent a request that the recording does not hold, or left some of the recording unplayed."""


class Served(NamedTuple):
    status: int
    content_type: str
    content: bytes


class Playback:
    """Each recorded step plays once: the first that is unplayed and has an equal request."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self.unplayed: list[Step] = []
        for run in runs:
            run.require_transcript()
            self.unplayed += [step for step in run.steps if step.attempts[-1].status]
        self.played: dict[str, Attempt] = {}  # by the reply's id, for a program that fetches a background response
        self.misses: list[PlaybackMiss] = []
        self._total = len(self.unplayed)
        self._mask = Redactor(settings.current().redact_store)
        self._mutex = threading.Lock()

    def respond(self, method: str, url: str, header_names: Iterable[str], body: bytes) -> Served | None:
        """`None` for a request that is none of a model's business, such as a tool's."""
        if fetched := self.played.get(reply_fetched_at(url) or ""):
            return _served(fetched.status, fetched.response)
        endpoint = find_endpoint(url) if method == "POST" else None
        if endpoint is None:
            prefixes = tuple(sdk.header_prefix for sdk in SDKS.values())
            if not any(name.lower().startswith(prefixes) for name in header_names):
                return None
            miss = PlaybackMiss(f"{urlsplit(url).path} is no model call, and is never recorded.")
            self.misses.append(miss)
            raise miss
        attempt = self.answer(endpoint, body)
        is_streamed = endpoint.streams or attempt.request.get("stream")
        if is_streamed and attempt.status == 200 and isinstance(attempt.response, dict):
            # Its events were not kept, because it held a secret or was left early.
            return _served(attempt.status, endpoint.dialect.write_stream(attempt.response))
        return _served(attempt.status, attempt.response)

    def answer(self, endpoint: Endpoint, body: bytes) -> Attempt:
        sent = _with_model(loads(body), endpoint.model)
        masked = self._mask.value(sent)
        with self._mutex:
            step = next((step for step in self.unplayed if _recorded(step) in (sent, masked)), None)
            if step is None:
                miss = _miss_for(endpoint)(self._explain(masked))
                self.misses.append(miss)
                raise miss
            self.unplayed.remove(step)
            if step.reply and step.reply.id:
                self.played[step.reply.id] = step.attempts[-1]
            return step.attempts[-1]

    def _explain(self, sent: Json) -> str:
        if not self.unplayed:
            return f"The recording is used up: all its {self._total} steps have been played, and another request came."
        compared = [(list(_differences(_recorded(step), sent, "")), step) for step in self.unplayed]
        differences, step = min(compared, key=lambda both: len(both[0]))
        lines = differences[:_SHOWN_DIFFERENCES]
        if len(differences) > len(lines):
            lines.append(f"  and {len(differences) - len(lines)} more")
        return f"The request differs from the recorded step {step.number}:\n" + "\n".join(lines)


class _Transport:
    """Puts a playback in front of a transport of either HTTP library."""

    def __init__(self, playback: Playback, library: ModuleType, inner: Any) -> None:
        self._playback, self._library, self._inner = playback, library, inner

    def handle_request(self, request: Any) -> Any:
        return self._respond(request) or self._inner.handle_request(request)

    async def handle_async_request(self, request: Any) -> Any:
        return self._respond(request) or await self._inner.handle_async_request(request)

    def _respond(self, request: Any) -> Any:
        served = self._playback.respond(request.method, str(request.url), request.headers, body_of(request))
        if served is None:
            return None
        # Only a step's last attempt is served, so there is nothing for the SDK to wait for and retry.
        headers = {"content-type": served.content_type, "x-should-retry": "false"}
        return self._library.Response(served.status, headers=headers, content=served.content)


@contextmanager
def playback(
    recording: "str | os.PathLike[str] | Run | Iterable[Run]", *, store: StoreLike = None, whole: bool = True
) -> Iterator[Playback]:
    """Answers every model call in the block from a stored run or a bundle file, whichever client makes it.

    A request that differs from the recorded one raises `PlaybackMiss` with the difference. With `whole`, so does a
    block that ends before the recording does. Your tools run as they always do.
    """
    if isinstance(recording, os.PathLike) or (isinstance(recording, str) and _is_path(recording)):
        recording = read_runs(recording)
    served = Playback([Store(store).load(recording)] if isinstance(recording, str | Run) else recording)
    with ExitStack() as stack:
        stack.enter_context(current.paused())  # no model is called, so there is no run and no cost
        stack.enter_context(clients.placeholder_keys())
        for library in http_libraries.installed():
            try:
                stack.callback(http_libraries.wrap_transports(library, partial(_Transport, served, library)))
            except http_libraries.Moved:  # its requests would go to the real server
                raise RunbackError(f"Nothing can be played: {http_libraries.not_known(library.__name__)}") from None
        try:
            yield served
        except Exception as error:
            if served.misses and error not in served.misses:  # older SDKs hide it in a connection error
                raise served.misses[0] from error
            raise
    if served.misses:  # the program caught it, but the test must still fail
        raise served.misses[0]
    if whole and served.unplayed:
        raise PlaybackMiss(f"The program stopped early: step {served.unplayed[0].number} was never asked for.")


def _is_path(given: str) -> bool:
    return not given.isalnum() or os.path.isfile(given)


def _with_model(body: Json, model: str | None) -> Json:
    """A model that the path names counts as part of the request."""
    return body | {"model": model} if model else body


def _recorded(step: Step) -> Json:
    return _with_model(step.request, step.sent.model if step.sent else None)


def _served(status: int | None, response: Any) -> Served:
    status = status or 200
    if isinstance(response, str):
        return Served(status, "text/event-stream", response.encode("utf-8", "replace"))
    return Served(status, "application/json", dumps(response))


def _miss_for(endpoint: Endpoint) -> type[PlaybackMiss]:
    sdk = SDKS.get(endpoint.dialect.provider)
    unretried = sdk.unretried_error() if sdk else None
    return type("PlaybackMiss", (PlaybackMiss, unretried), {}) if unretried else PlaybackMiss


def _differences(recorded: Any, sent: Any, path: str) -> Iterator[str]:
    if isinstance(recorded, dict) and isinstance(sent, dict):
        for key in recorded | sent:
            yield from _differences(recorded.get(key, ...), sent.get(key, ...), f"{path}.{key}".lstrip("."))
    elif isinstance(recorded, list) and isinstance(sent, list):
        for index, (was, now) in enumerate(zip_longest(recorded, sent, fillvalue=...)):
            yield from _differences(was, now, f"{path}[{index}]")
    elif recorded != sent:
        texts = ["(absent)" if value is ... else readable([value])[1:-1] for value in (recorded, sent)]
        was, now = (text[:200] for text in from_difference(*texts))
        yield f"  {path}\n    recorded  {was}\n    sent      {now}"
