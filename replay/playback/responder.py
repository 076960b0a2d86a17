"""Finding the recorded step that a request asks for, and serving its reply. Playback and reruns both do it here."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from ...runs.display.difference import from_difference
from ...runs.steps import Step
from ...tracer import settings
from ...tracer.capture.answering import Served
from ...tracer.endpoints import Endpoint
from ...tracer.masking.redactor import Redactor
from ...wire.dialects import whole_body
from ...wire.jsontext import Json, dumps, loads, readable, without

_SHOWN_DIFFERENCES = 5
_SHOWN_CHARACTERS = 200
_NEW_EACH_RUN = ("prompt_cache_key",)  # frameworks make one up, and the model never sees it


class FieldDifference(NamedTuple):
    """Where a request differs from a recorded one. The values are JSON, shortened to the part that differs."""

    field: str
    recorded: str
    sent: str

    def __str__(self) -> str:
        return f"  {self.field}\n    recorded  {self.recorded}\n    sent      {self.sent}"


class Responder:
    """Each recorded step plays once. It takes no lock."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.unplayed = [step for step in steps if step.attempts[-1].status]
        self._mask = Redactor(settings.current().redact_store)

    def request_of(self, step: Step) -> Json:
        return self.comparable(with_model(step.request, step.sent.model if step.sent else None))

    def comparable(self, request: Json) -> Json:
        return without(request, *_NEW_EACH_RUN)

    def equal_to(self, request: Json, among: Sequence[Step]) -> Step | None:
        """The first of these steps whose request is this one, as it was sent or as the store would keep it."""
        if not among:
            return None
        sent = self.comparable(request)
        masked = self._as_stored(sent, self.request_of(among[0]))
        return next((step for step in among if self.request_of(step) in (sent, masked)), None)

    def nearest_to(self, request: Json, among: Sequence[Step]) -> tuple[Step, list[FieldDifference]]:
        masked = self._as_stored(self.comparable(request), self.request_of(among[0]))
        compared = [(step, list(_differences(self.request_of(step), masked, ""))) for step in among]
        return min(compared, key=lambda both: len(both[1]))

    def _as_stored(self, sent: Json, recorded: Json) -> Json:
        """Masked. What equals a part of the recorded request is left alone, since masking a long history is slow."""
        stored = dict(sent)
        for field, value in sent.items():
            known = recorded.get(field)
            if isinstance(value, list) and isinstance(known, list):
                pairs = zip_longest(value, known[: len(value)])
                stored[field] = [item if item == old else self._masked(field, [item])[0] for item, old in pairs]
            elif value != known:
                stored[field] = self._masked(field, value)
        return stored

    def _masked(self, field: str, value: Any) -> Any:
        return next(iter(self._mask.value({field: value}).values()))


def read_request(endpoint: Endpoint, body: bytes) -> Json:
    return with_model(loads(body), endpoint.model)


def with_model(body: Json, model: str | None) -> Json:
    """A model that the path names counts as part of the request."""
    return body | {"model": model} if model else body


def serve(endpoint: Endpoint, request: Json, status: int | None, response: Any) -> Served:
    """A response as it is stored, in the form that the request asks for."""
    is_streamed = endpoint.streams or request.get("stream")
    if is_streamed and status == 200 and isinstance(response, dict):
        # Its events were not kept, because it held a secret or was left early.
        response = endpoint.dialect.write_stream(response)
    elif not is_streamed and status == 200:
        response = whole_body(endpoint.dialect, response) or response
    return as_served(status, response)


def as_served(status: int | None, response: Any) -> Served:
    status = status or 200
    if isinstance(response, str):
        return Served(status, "text/event-stream", response.encode("utf-8", "replace"))
    return Served(status, "application/json", dumps(response))


def in_lines(differences: Sequence[FieldDifference]) -> str:
    lines = [str(difference) for difference in differences[:_SHOWN_DIFFERENCES]]
    if len(differences) > len(lines):
        lines.append(f"  and {len(differences) - len(lines)} more")
    return "\n".join(lines)


def _differences(recorded: Any, sent: Any, path: str) -> Iterator[FieldDifference]:
    if recorded == sent:
        return
    if isinstance(recorded, dict) and isinstance(sent, dict):
        for key in recorded | sent:
            yield from _differences(recorded.get(key, ...), sent.get(key, ...), f"{path}.{key}".lstrip("."))
    elif isinstance(recorded, list) and isinstance(sent, list):
        for index, (was, now) in enumerate(zip_longest(recorded, sent, fillvalue=...)):
            yield from _differences(was, now, f"{path}[{index}]")
    else:
        texts = ["(absent)" if value is ... else readable([value])[1:-1] for value in (recorded, sent)]
        was, now = (text[:_SHOWN_CHARACTERS] for text in from_difference(*texts))
        yield FieldDifference(path, was, now)
