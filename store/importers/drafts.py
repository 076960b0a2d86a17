"""Building an imported run's records, masked as a recorded run's are."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import is_
from typing import Any

from msgspec.structs import replace

from ...runs.pieces import PieceWriter, Split, extended, split_value
from ...runs.records import (
    EXPECTED,
    LATEST,
    Ended,
    Event,
    Expectations,
    Label,
    Layout,
    Received,
    Record,
    Sent,
    Started,
    ToolRan,
    Trailed,
    new_run_id,
    now,
)
from ...tracer.masking.redactor import Redactor
from ...wire.changes import Changes
from ...wire.definitions import Definition
from ...wire.dialects import Dialect, dialect_hinted_by, whole_body
from ...wire.jsontext import Json, as_list, dumps
from ...wire.messages import Message
from ...wire.reply import Reply, Stop, Usage
from ..validation import check


@dataclass(frozen=True)
class Supplied:
    """What the user gives for runs whose file leaves it out."""

    redactor: Redactor
    tools: Sequence[Definition] = ()
    dialect: Dialect | None = None
    model: str | None = None
    name: str | None = None


def nearest_dialect(model: str | None, supplied: Supplied, provider: str = "") -> Dialect:
    """The API that a transcript in no API's own form was most likely sent to."""
    if supplied.dialect and not model:
        return supplied.dialect
    return dialect_hinted_by(f"{provider} {model or supplied.model or ''}")


def bare_model(model: Any) -> str | None:
    """Without the `provider/` that routers put before a first-party model's name."""
    if not isinstance(model, str) or not model:
        return None
    provider, _, name = model.partition("/")
    return name if name and provider in ("openai", "anthropic", "cohere", "cohere_chat") else model


def microseconds(timestamp: Any) -> int | None:
    """An ISO time. One without a zone is read as UTC, so that a file means the same on every machine."""
    try:
        moment = datetime.fromisoformat(timestamp)
    except (TypeError, ValueError):
        return None
    at = int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1e6)
    return at if 0 <= at < LATEST else None  # some programs write the year 1 or 9999 for "no time"


def reply_body(
    dialect: Dialect, echo: list[Json], usage: Usage | None = None, stop: Stop | None = None, **about: Any
) -> Json:
    message = Message.joined(map(dialect.read_message, echo))
    stop = stop or ("calls" if message.calls else "answer")
    return dialect.write_reply(
        echo, Reply(message, echo, stop, about.pop("finish_reason", None), usage or Usage(), **about)
    )


class Draft:
    """One run. Its id comes from its source, so that importing it again finds it."""

    def __init__(
        self, source: Any, supplied: Supplied, *, at: int | None = None, run_id: str | None = None, **about: Any
    ) -> None:
        digest = hashlib.sha256(dumps(source, sort=True)).digest()
        self.run_id = run_id or new_run_id(at, digest)
        self.steps = 0
        self._supplied, self._mask = supplied, supplied.redactor
        self._pieces = PieceWriter(self._mask.piece)
        self._records: list[Record] = []
        self._last: tuple[list[Any], Split | None] = [], None
        about |= {"name": supplied.name or about.get("name")}
        tags = {
            str(key): self._mask.value(str(value), str(key), own=True)
            for key, value in about.pop("tags", {}).items()
            if value is not None
        }
        for key in ("name", "conversation"):
            given = about.get(key)
            about[key] = None if given in (None, "") else self._mask.text(str(given))
        self._add(
            Started(run=self.run_id, at=at, origin="imported", scoped=False, imported_at=now(), tags=tags, **about)
        )

    @property
    def records(self) -> list[Record]:
        return self._records

    def completed(self, dialect: Dialect, request: Json) -> Json:
        supplied = self._supplied
        if supplied.model and not request.get("model"):
            if supplied.dialect not in (None, dialect) and isinstance(started := self._records[0].event, Started):
                self._records[0] = Record(replace(started, replay_api=supplied.dialect and supplied.dialect.api))
            request = request | {"model": supplied.model}
        if supplied.tools and not dialect.tool_entries(request):
            request = dialect.with_tools(request, [tool.written(dialect, Changes()) for tool in supplied.tools])
        return request

    def exchange(
        self, dialect: Dialect, request: Json, response: Any = None, *, exact: bool = False, **facts: Any
    ) -> None:
        """A step given by its whole request. `facts` are `at`, and `status`, `ms`, `cost` and `error`."""
        whole = self.completed(dialect, request)
        (earlier, start), history = self._last, list(as_list(whole.get(dialect.history_key)))
        goes_on = len(earlier) <= len(history) and all(map(is_, earlier, history))
        self._last = history, (split := split_value(whole, dialect.history_key, start if goes_on else None))
        layout, masked = self._pieces.layout(split)
        self._step(dialect, layout, masked if exact and whole == request else None, response, **facts)

    def transcript(self, dialect: Dialect, frame: Json) -> "Transcript":
        return Transcript(self, dialect, self.completed(dialect, frame))

    def tool_ran(self, position: int, *, step: int | None = None, **facts: Any) -> None:
        self._add(ToolRan(run=self.run_id, step=step or self.steps, position=position, **facts))

    def end(self, **ending: Any) -> None:
        ended = Ended(run=self.run_id, at=ending.pop("at", None), **ending)
        self._add(replace(ended, detail=ended.detail and self._mask.text(ended.detail)))

    def expect(self, checks: Expectations, author: str) -> None:
        expected = checks.masked(self._mask.data)
        self._add(Label(run=self.run_id, name=EXPECTED, given_by="import", author=author, expectations=expected))

    def _step(
        self,
        dialect: Dialect,
        layout: Layout,
        masked: bool | None,
        response: Any,
        at: int | None = None,
        attempt: int = 1,
        **facts: Any,
    ) -> None:
        """`masked` is `None` for a request that is not known exactly."""
        self.steps += attempt == 1
        which = {"run": self.run_id, "step": self.steps, "attempt": attempt, "api": dialect.api}
        fidelity = "reconstructed" if masked is None else "masked" if masked else "exact"
        self._add(Sent(**which, at=at, body=layout, fidelity=fidelity))
        if response is None and not facts.get("error") and not facts.get("status"):
            return
        if isinstance(response, str):
            stored, masked = self._mask.stream(dialect, response, whole_body(dialect, response))
        else:
            masked = (stored := self._mask.piece(text := dumps(response))) is not text
        facts = {"status": None if response is None else 200} | facts
        facts["error"] = facts.get("error") and self._mask.text(facts["error"])
        body = None if response is None else self._pieces.reply(stored)
        self._add(Received(**which, body=body, masked=masked, **facts))

    def _add(self, event: Event) -> None:
        record = Record(event, self._pieces.take_new())
        check(record)
        self._records.append(record)


class Transcript:
    """A run given as one growing list of messages. Each is handled once, however many steps send it."""

    def __init__(self, draft: Draft, dialect: Dialect, frame: Json) -> None:
        self._draft, self._dialect, self._frame = draft, dialect, frame
        self._layout, self._masked = draft._pieces.layout(
            split_value(frame | {dialect.history_key: []}, dialect.history_key)
        )
        self._messages: list[Json] = []
        self._ranges: list[int] = []
        self._unsent: list[int] = []
        self._is_plain_list = dialect.with_history({}, dialect.write_text("?")).keys() == {dialect.history_key}

    def add(self, messages: list[Json]) -> None:
        for message in messages:
            self._messages.append(message)
            number, masked = self._draft._pieces.message(dumps(message))
            self._masked |= masked
            self._ranges, self._unsent = extended(self._ranges, [number]), extended(self._unsent, [number])

    def reply(
        self,
        echo: list[Json],
        usage: Usage | None = None,
        *,
        model: str | None = None,
        stop: Stop | None = None,
        **facts: Any,
    ) -> None:
        """A step: the messages so far are its request."""
        self._send(reply_body(self._dialect, echo, usage, stop, model=model), exact=False, **facts)
        self.add(echo)
        self._unsent = []

    def finish(self, *, was_sent: bool = False) -> None:
        """With `was_sent`, the whole list is a request whose reply is unknown."""
        if self._unsent and (was_sent or not self._draft.steps):
            self._send(None, exact=was_sent)
        elif self._unsent:
            self._draft._add(Trailed(run=self._draft.run_id, history=self._unsent))

    def _send(self, response: Json | None, *, exact: bool, **facts: Any) -> None:
        draft, dialect = self._draft, self._dialect
        if self._is_plain_list:
            layout = self._layout | {dialect.history_key: self._ranges}
            draft._step(dialect, layout, self._masked if exact else None, response, **facts)
        else:
            draft.exchange(dialect, dialect.with_history(self._frame, self._messages), response, **facts)
