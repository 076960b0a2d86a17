"""What `--tools`, `--model` and `--name` gave a stored run, carried over to the version that replaces it."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ...runs.pieces import Pieces
from ...runs.records import Record, Sent, Started
from ...tracer.masking.redactor import Redactor
from ...wire.definitions import Definition, read_definitions
from ...wire.dialects import DIALECTS, Dialect
from ...wire.errors import RunbackError
from ...wire.jsontext import Json, dumps
from ..importers.drafts import Supplied
from .versions import Version


def carried_over(new: Version, old: Version, *, keeps_name: bool = False) -> Version:
    if not new.started or not old.started:
        return new
    started = new.started
    if not started.is_named and (old.started.is_named or keeps_name):
        started = replace(started, name=old.started.name, is_named=old.started.is_named)

    model = _supplied_value(new, old, lambda dialect, frame: frame.get("model"))
    tools = _supplied_value(new, old, lambda dialect, frame: dialect.tool_entries(frame))
    if model:
        api = old.run.replay_api or old.run.steps[0].api
        if any(step.api != api for step in new.run.steps):
            started = replace(started, replay_api=api)
    if started is new.started and not model and not tools:
        return new

    completer = _Completer(new, Supplied(Redactor(), _definitions(tools), model=model))
    records = []
    for event, pieces in new.records:
        if isinstance(event, Started):
            records.append(Record(started, pieces))
        elif isinstance(event, Sent) and event.api in DIALECTS:
            records.append(completer.completed(event, pieces))
        else:
            records.append(Record(event, pieces))
    return Version(records)


def _supplied_value(new: Version, old: Version, read: Callable[[Dialect, Json], Any]) -> Any:
    """A flag fills every request that lacks its value. So it is the one value that only the old requests have."""
    before = [read(dialect, frame) for dialect, frame in _frames(old)]
    now = [read(dialect, frame) for dialect, frame in _frames(new)]
    if not all(before) or all(now):
        return None
    lost = {dumps(value): value for value in before if value not in now}
    return next(iter(lost.values())) if len(lost) == 1 else None


def _frames(version: Version) -> list[tuple[Dialect, Json]]:
    """Each different request, without its history."""
    requests = {_frame_key(step.sent): step.sent for step in version.run.steps if step.sent}
    pieces = Pieces(version.pieces)
    return [(DIALECTS[sent.api], _frame(sent, pieces)) for sent in requests.values()]


def _fields(sent: Sent) -> dict[str, int]:
    return {name: at for name, at in sent.body.items() if isinstance(at, int)}


def _frame_key(sent: Sent) -> tuple[Any, ...]:
    return sent.api, sent.model, *_fields(sent).items()


def _frame(sent: Sent, pieces: Pieces) -> Json:
    frame = {name: pieces.value(at) for name, at in _fields(sent).items()}
    return frame | {"model": sent.model} if sent.model else frame


def _definitions(tools: list[Any] | None) -> list[Definition]:
    try:
        return read_definitions(tools or [], "its tools")
    except RunbackError:  # `--tools` would not have taken them, so they were the file's own
        return []


class _Completer:
    """Adds the supplied fields to requests that are already laid out in pieces."""

    def __init__(self, version: Version, supplied: Supplied) -> None:
        self._pieces, self._supplied = Pieces(version.pieces), supplied
        self._numbers = {text: number for number, text in version.pieces.items()}
        self._last_number = min([0, *version.pieces])  # what is no message counts down from -1
        self._added: dict[tuple[Any, ...], dict[str, int]] = {}

    def completed(self, sent: Sent, pieces: dict[int, bytes]) -> Record:
        key, pieces = _frame_key(sent), dict(pieces)
        if key not in self._added:
            frame = _frame(sent, self._pieces)
            whole = self._supplied.complete(DIALECTS[sent.api], frame)
            changed = {name: dumps(value) for name, value in whole.items() if value != frame.get(name)}
            for text in changed.values():
                if text not in self._numbers:
                    self._last_number -= 1
                    self._numbers[text] = self._last_number
                    pieces[self._last_number] = text
            self._added[key] = {name: self._numbers[text] for name, text in changed.items()}
        if added := self._added[key]:
            sent = replace(sent, body=sent.body | added, fidelity="reconstructed")
        return Record(sent, pieces)
