"""Building an imported run's records, masked as a recorded run's are."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypedDict, Unpack

from msgspec.structs import replace

from ...runs.pieces import PieceWriter, extended, spans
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
    Status,
    ToolRan,
    Trailed,
    Unlabelled,
    new_run_id,
    now,
)
from ...runs.splitting import Split, split_value
from ...tracer.masking.redactor import Redactor
from ...wire.changes import Changes
from ...wire.definitions import Definition
from ...wire.dialects import Dialect, dialect_hinted_by, whole_body
from ...wire.jsontext import Json, as_list, dumps
from ...wire.messages import Message
from ...wire.reply import Failure, Reply, Stop, Usage
from ..validation import check

SAME_MOMENT = 1000  # microseconds. Of two labels that are closer in time, neither is known to be the older.


@dataclass(frozen=True)
class Supplied:
    """What the user gives for runs whose file leaves it out."""

    redactor: Redactor
    tools: Sequence[Definition] = ()
    dialect: Dialect | None = None
    model: str | None = None
    name: str | None = None

    def complete(self, dialect: Dialect, request: Json, path_model: str | None = None) -> Json:
        """The request with the model and the tools, where it has none."""
        if self.model and not (path_model or request.get("model")):
            request = request | {"model": self.model}
        if self.tools and not dialect.tool_entries(request):
            request = dialect.with_tools(request, [tool.written(dialect, Changes()) for tool in self.tools])
        return request


class Facts(TypedDict, total=False):
    """What a file says of one exchange, beside its bodies."""

    at: int | None
    attempt: int
    status: int | None
    ms: float | None
    cost: float | None
    error: str | None
    path_model: str | None  # where the URL names the model, and the request does not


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
    return name if name and provider in ("openai", "anthropic", "cohere", "cohere_chat", "gemini") else model


def microseconds(timestamp: Any) -> int | None:
    """An ISO time. One without a zone is read as UTC, so that a file means the same on every machine."""
    try:
        moment = datetime.fromisoformat(timestamp)
    except (TypeError, ValueError):
        return None
    at = int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1e6)
    return at if 0 <= at < LATEST else None  # some programs write the year 1 or 9999 for "no time"


def reply_body(
    dialect: Dialect,
    echo: list[Json],
    usage: Usage | None = None,
    stop: Stop | None = None,
    *,
    finish_reason: str | None = None,
    id: str | None = None,
    model: str | None = None,
) -> Json:
    message = Message.joined(map(dialect.read_message, echo))
    stop = stop or ("calls" if message.calls else "answer")
    return dialect.write_reply(echo, Reply(message, echo, stop, finish_reason, usage or Usage(), id=id, model=model))


def run_id_of(source: Any, at: int | None = None) -> str:
    return new_run_id(at, hashlib.sha256(dumps(source, sort=True)).digest())


class Draft:
    """One run. Its id comes from its source, so that importing it again finds it."""

    def __init__(
        self,
        source: Any,
        supplied: Supplied,
        *,
        at: int | None = None,
        run_id: str | None = None,
        name: object = None,
        conversation: object = None,
        trace: str | None = None,
        parent: str | None = None,
        tags: Json | None = None,
        writes: Sequence[str] = (),
    ) -> None:
        self.run_id = run_id or run_id_of(source, at)
        self.steps = 0
        self.notes: list[str] = []  # for the user, who is told each once however many runs have it
        self.sub_runs: list[str] = []  # the ids of those that other files hold
        self.former_id: str | None = None  # that it has in a store which read the same file as plain messages
        # When each part of its source began that may have been a step in another reading, such as a wrapper's span.
        self.source_times: list[int] = []
        self._label_names: set[str] = set()
        self._label_numbers: Counter[str] = Counter()
        self._supplied, self._mask = supplied, supplied.redactor
        self._pieces = PieceWriter(self._mask.piece)
        self._records: list[Record] = []
        self._last: tuple[list[Any], Split | None] = [], None
        masked_tags = {
            str(key): self._mask.value(str(value), str(key), own=True)
            for key, value in (tags or {}).items()
            if value is not None
        }
        self._started = Started(
            run=self.run_id,
            at=at,
            name=self._masked_name(supplied.name or name),
            origin="imported",
            parent=parent,
            conversation=self._masked_name(conversation),
            trace=trace,
            tags=masked_tags,
            scoped=False,
            imported_at=now(),
            is_named=bool(supplied.name),
            writes=list(writes),
        )
        self._add(self._started)

    def _masked_name(self, given: object) -> str | None:
        return None if given in (None, "") else self._mask.text(str(given))

    @property
    def records(self) -> list[Record]:
        return self._records

    def completed(self, dialect: Dialect, request: Json, path_model: str | None = None) -> Json:
        supplied = self._supplied
        whole = supplied.complete(dialect, request, path_model)
        if whole.get("model") != request.get("model") and supplied.dialect and supplied.dialect is not dialect:
            self._records[0] = Record(replace(self._started, replay_api=supplied.dialect.api))
        return whole

    def exchange(
        self, dialect: Dialect, request: Json, response: Any = None, *, exact: bool = False, **facts: Unpack[Facts]
    ) -> None:
        """A step given by its whole request."""
        whole = self.completed(dialect, request, facts.get("path_model"))
        earlier, start = self._last
        history = list(as_list(whole.get(dialect.history_key)))
        goes_on = not exact and history[: len(earlier)] == earlier  # equal messages can be spelled differently
        split = split_value(whole, dialect.history_key, start if goes_on else None)
        self._last = history, split
        layout, masked = self._pieces.layout(split)
        self._step(dialect, layout, masked if exact and whole == request else None, response, facts)

    def transcript(self, dialect: Dialect, frame: Json) -> "Transcript":
        return Transcript(self, dialect, frame)

    def tool_ran(self, position: int, *, ms: float | None = None, is_error: bool | None = None) -> None:
        """One of the last step's calls."""
        self._add(ToolRan(run=self.run_id, step=self.steps, position=position, ms=ms, is_error=is_error))

    def end(
        self,
        *,
        at: int | None = None,
        status: Status | None = None,
        failure: Failure | None = None,
        detail: str | None = None,
        cost: float | None = None,
    ) -> None:
        detail = detail and self._mask.text(detail)
        self._add(Ended(run=self.run_id, at=at, status=status, failure=failure, detail=detail, cost=cost))

    def expect(self, checks: Expectations, author: str) -> None:
        expected = checks.masked(self._mask.data)
        self._label_names.add(EXPECTED)
        self._add(Label(run=self.run_id, name=EXPECTED, given_by="import", author=author, expectations=expected))

    def label(
        self,
        name: str,
        author: str,
        *,
        passed: bool | None = None,
        score: float | None = None,
        category: str | None = None,
        reason: str | None = None,
        step: int | None = None,
        at: int | None = None,
    ) -> None:
        """A score or feedback that the file carries. It never decides the run's status.

        `at` is when it was last changed, so that a newer export's value wins. Give those of one name oldest first:
        they become `name`, `name #2` and so on.
        """
        mask = self._mask.text
        unique = self._unique_label_name(mask(name))
        label = Label(
            run=self.run_id,
            name=unique,
            given_by="import",
            author=mask(author),
            at=at or 0,
            passed=passed,
            score=score,
            category=category and mask(category),
            step=step,
            reason=reason and mask(reason),
        )
        self._add(label)
        if at:  # it replaces the label of an older export, to which it would otherwise only add
            self._add(Unlabelled(run=self.run_id, name=unique, given_by="import", at=at - 1))

    def _unique_label_name(self, name: str) -> str:
        unique = name
        while unique in self._label_names:
            self._label_numbers[name] += 1
            unique = f"{name} #{self._label_numbers[name] + 1}"
        self._label_names.add(unique)
        return unique

    def _step(self, dialect: Dialect, layout: Layout, masked: bool | None, response: Any, facts: Facts) -> None:
        """`masked` is `None` for a request that is not known exactly."""
        attempt, error = facts.get("attempt", 1), facts.get("error")
        if attempt == 1:
            self.steps += 1
        fidelity = {None: "reconstructed", True: "masked", False: "exact"}[masked]
        at, api = facts.get("at"), dialect.api
        self._add(
            Sent(
                run=self.run_id,
                step=self.steps,
                attempt=attempt,
                api=api,
                at=at,
                model=facts.get("path_model"),
                body=layout,
                fidelity=fidelity,
            )
        )
        if response is None and not error and not facts.get("status"):
            return
        status = facts.get("status")
        if status is None and response is not None:
            status = 200
        stored, is_masked = self._masked_reply(dialect, response)
        received = Received(
            run=self.run_id,
            step=self.steps,
            attempt=attempt,
            api=api,
            ms=facts.get("ms"),
            status=status,
            body=None if response is None else self._pieces.reply(stored),
            error=error and self._mask.text(error),
            masked=is_masked,
            cost=facts.get("cost"),
        )
        self._add(received)

    def _masked_reply(self, dialect: Dialect, response: Any) -> tuple[bytes, bool]:
        if isinstance(response, str):
            return self._mask.stream(dialect, response, whole_body(dialect, response))
        text = dumps(response)
        stored = self._mask.piece(text)
        return stored, stored is not text

    def _add(self, event: Event) -> None:
        record = Record(event, self._pieces.take_new())
        check(record)
        self._records.append(record)


class Transcript:
    """A run given as one growing list of messages. Each is handled once, however many steps send it."""

    def __init__(self, draft: Draft, dialect: Dialect, frame: Json) -> None:
        self._draft, self._dialect = draft, dialect
        self._is_plain_list = dialect.with_history({}, dialect.write_text("?")).keys() == {dialect.history_key}
        self._messages: dict[int, Json] = {}
        self._ranges: list[int] = []
        self._unsent: list[int] = []
        self._masked = self._has_branches = False
        self._frame: Json | None = None
        self.use(frame)

    def use(self, frame: Json) -> None:
        """Sets all of the next requests but their history."""
        if frame != self._frame:
            key = self._dialect.history_key
            self._frame, self._whole_frame = frame, self._draft.completed(self._dialect, frame)
            self._layout, masked = self._draft._pieces.layout(split_value(self._whole_frame | {key: []}, key))
            self._masked |= masked

    @property
    def position(self) -> list[int]:
        """The history so far, for `go_to`. The empty list is its start."""
        return self._ranges

    def go_to(self, position: list[int]) -> None:
        """Starts a branch from an earlier history."""
        if position != self._ranges:
            self._has_branches = True
            self._leave_unsent()
            self._ranges = position

    def add(self, messages: list[Json]) -> None:
        for message in messages:
            number, masked = self._draft._pieces.message(dumps(message))
            self._messages[number] = message
            self._masked |= masked
            self._ranges, self._unsent = extended(self._ranges, [number]), extended(self._unsent, [number])

    def reply(
        self,
        echo: list[Json],
        usage: Usage | None = None,
        *,
        model: str | None = None,
        stop: Stop | None = None,
        **facts: Unpack[Facts],
    ) -> None:
        """A step: the messages so far are its request."""
        self.respond(reply_body(self._dialect, echo, usage, stop, model=model), echo, **facts)

    def respond(self, response: Json, echo: list[Json], **facts: Unpack[Facts]) -> None:
        """A step whose response is known whole. `echo` is what later requests hold of it."""
        self._send(response, exact=False, **facts)
        self.add(echo)
        self._unsent = []

    def finish(self, *, was_sent: bool = False) -> None:
        """With `was_sent`, the whole list is a request whose reply is unknown."""
        if self._unsent and (was_sent or not self._draft.steps):
            self._send(None, exact=was_sent)
        else:
            self._leave_unsent()

    def _leave_unsent(self) -> None:
        draft = self._draft
        if self._unsent and draft.steps:
            step = draft.steps if self._has_branches else None
            draft._add(Trailed(run=draft.run_id, history=self._unsent, step=step))
        self._unsent = []

    def _send(self, response: Json | None, *, exact: bool, **facts: Unpack[Facts]) -> None:
        draft, dialect = self._draft, self._dialect
        if self._is_plain_list:
            layout = self._layout | {dialect.history_key: self._ranges}
            draft._step(dialect, layout, self._masked if exact else None, response, facts)
        else:
            history = [self._messages[number] for span in spans(self._ranges) for number in span]
            draft.exchange(dialect, dialect.with_history(self._whole_frame, history), response, **facts)
