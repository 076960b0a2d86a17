"""A run's steps as they are read back: their attempts, replies and tool calls."""

import ast
import itertools
import json
import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..wire.dialects import DIALECTS, Dialect, error_message, whole_body
from ..wire.errors import RunbackError
from ..wire.jsontext import Json, as_object, as_text, loads, without
from ..wire.messages import Message, ToolCall, ToolResult
from ..wire.reply import Reply, Usage
from ..wire.turns import turn_key
from .pieces import Pieces, extended, spans
from .prices import Charge, charge
from .records import Fidelity, Received, Sent, Source, ToolRan
from .sellers import seller_at
from .toolsets import Toolset

_RECENT_MESSAGES = 1024
_OPENING_MESSAGES = 8
_LONGEST_LITERAL = 2**20  # characters; Python's parser takes far more memory than its input
_STARTS_LIKE_JSON = re.compile(r'\s*(?:[\[{"\d-]|true|false|null|NaN|Infinity)')
_NO_USAGE = Usage()


def elapsed_ms(start: int | None, end: int | None) -> float | None:
    """Between two readings of the clock, in microseconds. Unknown if the clock was stepped back between them."""
    if not start or not end or end < start:
        return None
    return (end - start) / 1000


def whole_prompt(dialect: Dialect, body: Json, read: Callable[[Any], Message]) -> str:
    """The system prompt, with every system message that opens the history."""
    opening = itertools.takewhile(lambda message: message.role == "system", map(read, dialect.history(body)))
    return "\n\n".join(filter(None, [dialect.system(body), *(message.text for message in opening)]))


def with_held_start(dialect: Dialect, body: Json, first: Json) -> Json:
    """A request whose history the provider held, with the messages and the carried fields of the one that began it."""
    return dialect.with_history(dialect.inherit(body, first), dialect.history(first))


@dataclass(eq=False, repr=False)
class Attempt:
    """One HTTP exchange. Bodies share their parts with the run's other steps: copy before changing one."""

    pieces: Pieces
    sent: Sent | None = None
    received: Received | None = None

    @property
    def request(self) -> Json:
        return self.pieces.body(self.sent.body) if self.sent else {}

    @property
    def status(self) -> int | None:
        return self.received.status if self.received else None

    @property
    def response(self) -> Any:
        """The JSON that came back, or the text of a stream."""
        body = self.received.body if self.received else None
        if body is None:
            return None
        return self.pieces.value(body) if isinstance(body, int) else self.pieces.body(body)

    @property
    def is_whole_object(self) -> bool:
        """Whether a JSON object came back, and none of it has been lost since."""
        body = self.received.body if self.received else None
        if isinstance(body, dict):
            return not self.pieces.lacks(body)
        return isinstance(self.response, dict)


class Call(NamedTuple):
    """A tool call and what came of it."""

    step: int  # 0 in the history that a run began with, whose calls are numbered through
    position: int
    call: ToolCall
    result: ToolResult | None
    ran: ToolRan | None

    @property
    def name(self) -> str:
        """The tool's name."""
        return self.call.name

    @property
    def place(self) -> str:
        """Such as `3.1`, for the first call of step 3."""
        return f"{self.step}.{self.position}"

    @property
    def arguments(self) -> Any:
        """An object, or the model's own text where that is not one."""
        return self.call.arguments

    @property
    def result_json(self) -> Any:
        """The result as a JSON value, or its text if it is none. `None` for a call that was not answered."""
        return as_value(self.result.text) if self.result else None

    @property
    def is_error(self) -> bool | None:
        """Whether the tool failed. `None` if that is not known."""
        if self.ran and self.ran.is_error is not None:
            return self.ran.is_error
        return self.result.is_error if self.result else None

    @property
    def source(self) -> Source | None:
        return self.ran.source if self.ran else None


class CodeCall(NamedTuple):
    """A call that a model made by writing code, and what the function returned or raised."""

    step: int
    call: ToolCall
    result: Any
    raised: Json


def as_value(text: str) -> Any:
    """A result as a JSON value, or its text if it is none."""
    if _STARTS_LIKE_JSON.match(text):
        with suppress(ValueError, RecursionError):
            return loads(text)
    # Several frameworks send `str(result)`.
    literal = text.strip()
    looks_literal = literal.startswith(("{", "[", "(")) or literal in ("True", "False", "None")
    if looks_literal and len(literal) <= _LONGEST_LITERAL:
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return loads(json.dumps(ast.literal_eval(literal)))
    return text


@dataclass(eq=False, repr=False)
class Step:
    """One model turn: a request, with every attempt at it."""

    number: int
    api: str
    attempts: list[Attempt]
    follows: "Step | None" = None  # the step of this run whose reply the request carries
    continues: "Step | None" = None  # the step, of any run, whose history the provider held for this one
    results: list[ToolResult | None] = field(default_factory=list)
    tools_ran: dict[int, ToolRan] = field(default_factory=dict)
    returned: dict[int, Json] = field(default_factory=dict)  # by position, where the model was given something else
    renamed: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.dialect: Dialect = DIALECTS[self.api]
        requests = [attempt.sent for attempt in self.attempts if attempt.sent]
        self.sent: Sent | None = requests[-1] if requests else None
        self.started_at: int | None = requests[0].at if requests else None
        # A call that shortens the history. It is billed, but is no turn of the conversation.
        self.is_compaction: bool = bool(self.sent and self.sent.is_compaction)

    def __repr__(self) -> str:
        return f"<Step {self.number}: {self.reply.finish_reason if self.reply else 'no reply'}>"

    def read(self, message: Any) -> Message:
        """One of its request's messages, in the neutral form."""
        return self.attempts[-1].pieces.read(self.dialect, message)

    @property
    def request(self) -> Json:
        """The request's body, as it was sent."""
        return next((attempt.request for attempt in reversed(self.attempts) if attempt.sent), {})

    @property
    def recent_request(self) -> Json:
        """The request with only the end of its history, for work that must not grow with a run's length."""
        return self.attempts[-1].pieces.body(self.sent.body, last=_RECENT_MESSAGES) if self.sent else {}

    @property
    def opening_request(self) -> Json:
        """The request with only the start of its history, where a system prompt can be."""
        layout = dict(self.sent.body) if self.sent else {}
        for field_name, at in layout.items():
            if isinstance(at, list):
                numbers = itertools.chain.from_iterable(spans(at[: 2 * _OPENING_MESSAGES]))
                layout[field_name] = extended([], list(itertools.islice(numbers, _OPENING_MESSAGES)))
        return self.attempts[-1].pieces.body(layout)

    @property
    def frame(self) -> Hashable:
        """Equal for steps of a run whose requests have the same first message and the same fields beside the history."""
        layout = self.sent.body if self.sent else {}
        return self.api, *layout, *[at if isinstance(at, int) else tuple(at[:1]) for at in layout.values()]

    @property
    def own_toolset(self) -> Toolset:
        """The tools that its request lists."""
        return self.attempts[-1].pieces.toolset(self.dialect, self.sent.body if self.sent else {})

    @property
    def toolset(self) -> Toolset:
        """With any that the provider carries over from the request that began its history."""
        if self.continues and self.dialect.inherits_tools and (first := self.root.own_toolset).request:
            return first
        return self.own_toolset

    @property
    def continued_reply(self) -> str | None:
        """The id of the reply whose history its request goes on from without resending it."""
        return self.dialect.continues(self.attempts[-1].pieces.body(self.sent.body, last=1)) if self.sent else None

    @property
    def root(self) -> "Step":
        """The step that began the history which the provider holds for this one."""
        step = self
        while step.continues:
            step = step.continues
        return step

    @cached_property
    def reply(self) -> Reply | None:
        last = self.attempts[-1]
        if not 200 <= (last.status or 0) < 300:
            return None
        return self.dialect.read_reply(whole_body(self.dialect, last.response))

    @cached_property
    def reply_key(self) -> Hashable:
        """By which its reply is found again in a later request."""
        return self.reply and turn_key(self.reply.message)

    @property
    def error(self) -> str | None:
        """Why the last attempt brought no whole reply."""
        last = self.attempts[-1]
        if last.status and last.status >= 300:
            return f"HTTP {last.status}: {error_message(last.response)}"
        if last.received is None:
            return None
        if last.status and not last.received.error and self.reply is None and last.is_whole_object:
            return f"HTTP {last.status}: {error_message(last.response)}"  # some gateways report errors under 200
        return last.received.error

    @property
    def hands_back(self) -> bool:
        """Whether its reply ends the model's turn."""
        return self.reply is not None and not self.reply.message.calls and self.reply.stop != "pause"

    @property
    def usage(self) -> Usage:
        """Its token counts."""
        return self.reply.usage if self.reply else _NO_USAGE

    @property
    def requested_model(self) -> str | None:
        if not self.sent:
            return None
        if self.sent.model:
            return self.sent.model
        piece = self.sent.body.get("model")
        if not isinstance(piece, int):
            return None
        return as_text(self.attempts[-1].pieces.value(piece)) or None

    @property
    def model(self) -> str | None:
        """The model's name."""
        # A cloud's own name for a model decides its price there, and only the request has it.
        named = self.sent and self.sent.model
        return named or (self.reply and self.reply.model) or self.requested_model

    @property
    def provider(self) -> str:
        return seller_at(self.sent.url if self.sent else None, self.dialect.provider)

    @property
    def duration_ms(self) -> float | None:
        """From the first attempt's start to the last one's end."""
        last = self.attempts[-1]
        if last.received is None or last.received.ms is None or last.received.ms < 0:
            return None
        if not (last.sent and last.sent.at and self.started_at):
            return last.received.ms
        waited = elapsed_ms(self.started_at, last.sent.at)
        return None if waited is None else waited + last.received.ms

    @property
    def charge(self) -> Charge:
        usage, received = self.usage, self.attempts[-1].received
        if received and received.cost is not None:  # stated by the file that it was imported from
            usage = replace(usage, cost=received.cost)
        base_url = self.sent.url if self.sent else None
        return charge(usage, self.model, self.dialect.provider, self.started_at, base_url=base_url)

    @property
    def cost_usd(self) -> float | None:
        """`None` if the model has no known price."""
        return self.charge.total

    @property
    def fidelity(self) -> Fidelity:
        last, sent = self.attempts[-1], self.sent
        if sent is None or last.pieces.lacks(sent.body):
            return "reconstructed"
        return "masked" if sent.fidelity == "exact" and last.received and last.received.masked else sent.fidelity

    @property
    def calls(self) -> list[Call]:
        """The tool calls that the model made in it."""
        made = self.reply.message.calls if self.reply else []
        if self.renamed:
            made = [replace(call, name=self.renamed.get(call.name, call.name)) for call in made]
        results = self.results or [None] * len(made)
        return [
            Call(self.number, position, call, result, self.tools_ran.get(position))
            for position, (call, result) in enumerate(zip(made, results, strict=True), 1)
        ]

    def raised_by(self, position: int) -> Json:
        """The exception of the function that answered a call, as data. Empty if it raised none."""
        ran = self.tools_ran.get(position)
        return as_object(self.attempts[-1].pieces.value(ran.raised)) if ran and ran.raised else {}

    def whole_request(self, *, strict: bool = True) -> Json:
        """The request with the history that the provider held for it spelled out."""
        chain: list[Step] = [self]
        while chain[-1].continues:
            chain.append(chain[-1].continues)
        dialect, first = self.dialect, chain[-1].request
        if strict and (missing := dialect.continues(first)):
            raise RunbackError(
                f"Step {self.number} goes on from the reply {missing}, whose history the provider holds and this "
                "store does not. It can be replayed once the calls before it are recorded or imported too."
            )
        body = self.request
        if len(chain) > 1:
            history: list[Any] = []
            for step in reversed(chain[1:]):
                history += dialect.history(step.request) + (step.reply.echo if step.reply else [])
            body = dialect.with_history(dialect.inherit(body, first), history + dialect.history(body))
        if self.sent and self.sent.model:
            body = {"model": self.sent.model} | without(body, "model")
        return body
