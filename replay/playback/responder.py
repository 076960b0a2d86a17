"""`playback`: recorded replies served to the user's own loop, with no network and no key."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from typing import Any

from ...runs.display.outline import from_difference
from ...runs.run import Attempt, Run, Step
from ...store import Store
from ...store.importers.bundle import read_runs
from ...store.store import StoreLike
from ...tracer import settings
from ...tracer.capture import background, current
from ...tracer.endpoints import Endpoint, endpoint_at
from ...tracer.masking.redactor import Redactor
from ...tracer.sdks import clients
from ...wire.jsontext import Json, dumps, loads, readable

_SHOWN_DIFFERENCES = 5


class PlaybackMiss(AssertionError):
    """The program sent a request that the recording does not hold, or left some of the recording unplayed."""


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

    def answer(self, endpoint: Endpoint, content: bytes) -> Attempt:
        sent: Json = loads(content)
        forms = (sent, self._mask.value(sent))
        with self._mutex:
            if step := next((step for step in self.unplayed if step.request in forms), None):
                self.unplayed.remove(step)
                if step.reply and step.reply.id:
                    self.played[step.reply.id] = step.attempts[-1]
                return step.attempts[-1]
            self.misses.append(miss := _miss_for(endpoint)(self._explain(forms[1])))
        raise miss

    def _explain(self, sent: Json) -> str:
        if not self.unplayed:
            return f"The recording is used up: all its {self._total} steps have been played, and another request came."
        differences, step = min(
            ((list(_differences(s.request, sent, "")), s) for s in self.unplayed), key=lambda d: len(d[0])
        )
        more = len(differences) - _SHOWN_DIFFERENCES
        lines = [*differences[:_SHOWN_DIFFERENCES], *([f"  and {more} more"] if more > 0 else [])]
        return f"The request differs from the recorded step {step.number}:\n" + "\n".join(lines)


class _Transport:
    def __init__(self, playback: Playback, library: Any, inner: Any) -> None:
        self._playback, self._library, self._inner = playback, library, inner

    def handle_request(self, request: Any) -> Any:
        return self._respond(request) or self._inner.handle_request(request)

    async def handle_async_request(self, request: Any) -> Any:
        return self._respond(request) or await self._inner.handle_async_request(request)

    def _respond(self, request: Any) -> Any:
        url = request.url
        if fetched := self._playback.played.get(background.response_id_in(url.raw_path) or ""):
            return self._response(fetched)
        if request.method != "POST" or not (endpoint := endpoint_at(url.scheme, url.netloc, url.raw_path)):
            if any(name.startswith(("x-stainless-", "x-fern-")) for name in request.headers):  # an SDK's, not a tool's
                self._playback.misses.append(
                    miss := PlaybackMiss(f"{url.path} is no model call, and is never recorded.")
                )
                raise miss
            return None
        attempt = self._playback.answer(endpoint, request.content)
        if attempt.request.get("stream") and attempt.status == 200 and not isinstance(attempt.response, str):
            raise _miss_for(endpoint)("This stream was left early or held a secret, so its events were not kept.")
        return self._response(attempt)

    def _response(self, attempt: Attempt) -> Any:
        streamed = isinstance(response := attempt.response, str)
        # Only a step's last attempt is served, so there is nothing for the SDK to wait for and retry.
        headers = {"content-type": "text/event-stream" if streamed else "application/json", "x-should-retry": "false"}
        content = response.encode("utf-8", "replace") if streamed else dumps(response)
        return self._library.Response(attempt.status, headers=headers, content=content)


@contextmanager
def playback(
    recording: "str | os.PathLike[str] | Run | Iterable[Run]", *, store: StoreLike = None, whole: bool = True
) -> Iterator[Playback]:
    """Answers every model call in the block from a stored run or a bundle file, whichever client makes it.

    A request that differs from the recorded one raises `PlaybackMiss` with the difference. With `whole`, so does a
    block that ends before the recording does. Your tools run as they always do.
    """
    import httpx
    import httpx2

    if isinstance(recording, os.PathLike) or (isinstance(recording, str) and _is_path(recording)):
        recording = read_runs(recording)
    served = Playback([Store(store).load(recording)] if isinstance(recording, str | Run) else recording)
    with ExitStack() as stack:
        stack.enter_context(current.paused())  # no model is called, so there is no run and no cost
        stack.enter_context(clients.placeholder_keys())
        for library in (httpx, httpx2):
            stack.callback(clients.wrap_transports(library, lambda inner, lib=library: _Transport(served, lib, inner)))
        yield served
    if served.misses:  # the program caught it, but the test must still fail
        raise served.misses[0]
    if whole and served.unplayed:
        raise PlaybackMiss(f"The program stopped early: step {served.unplayed[0].number} was never asked for.")


def _is_path(given: str) -> bool:
    return not given.isalnum() or os.path.isfile(given)


def _miss_for(endpoint: Endpoint) -> type[PlaybackMiss]:
    """Anthropic's SDK retries any exception but its own, and then calls it a connection error."""
    sdk = sys.modules.get("anthropic") if endpoint.dialect.api == "anthropic" else None
    return type("PlaybackMiss", (PlaybackMiss, sdk.AnthropicError), {}) if sdk else PlaybackMiss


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
