"""A run as it is read back: its steps, their attempts, and the branches that they form."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..wire.dialects import DIALECTS, Dialect, error_message, whole_body
from ..wire.errors import RunbackError
from ..wire.jsontext import Json, as_text, without
from ..wire.messages import Message, ToolCall, ToolResult
from ..wire.reply import Failure, Reply, Usage
from .pieces import Pieces
from .prices import Charge, charge
from .records import Expectations, Fidelity, Figures, Origin, Received, ReplayNote, Sent, Source, Status, ToolRan
from .sellers import seller_at

_RECENT_MESSAGES = 1024


def elapsed_ms(start: int | None, end: int | None) -> float | None:
    """Between two readings of the clock, in microseconds. Unknown if the clock was stepped back between them."""
    if not start or not end or end < start:
        return None
    return (end - start) / 1000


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
        return None if body is None else self.pieces.value(body) if isinstance(body, int) else self.pieces.body(body)


class Call(NamedTuple):
    """A tool call and what came of it."""

    step: int
    position: int
    call: ToolCall
    result: ToolResult | None
    ran: ToolRan | None

    @property
    def is_error(self) -> bool | None:
        if self.ran and self.ran.is_error is not None:
            return self.ran.is_error
        return self.result.is_error if self.result else None

    @property
    def source(self) -> Source | None:
        return self.ran.source if self.ran else None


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
    renamed: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Step {self.number}: {self.reply.finish_reason if self.reply else 'no reply'}>"

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[self.api]

    def read(self, message: Any) -> Message:
        """One of its request's messages, in the neutral form."""
        return self.attempts[-1].pieces.read(DIALECTS[self.api], message)

    @cached_property
    def sent(self) -> Sent | None:
        return next((attempt.sent for attempt in reversed(self.attempts) if attempt.sent), None)

    @property
    def is_compaction(self) -> bool:
        """A call that shortens the history. It is billed, but is no turn of the conversation."""
        return bool(self.sent and self.sent.is_compaction)

    @property
    def request(self) -> Json:
        return next((attempt.request for attempt in reversed(self.attempts) if attempt.sent), {})

    @property
    def recent_request(self) -> Json:
        """The request with only the end of its history, for work that must not grow with a run's length."""
        return self.attempts[-1].pieces.body(self.sent.body, last=_RECENT_MESSAGES) if self.sent else {}

    @cached_property
    def reply(self) -> Reply | None:
        last = self.attempts[-1]
        return (
            self.dialect.read_reply(whole_body(self.dialect, last.response))
            if 200 <= (last.status or 0) < 300
            else None
        )

    @property
    def error(self) -> str | None:
        """Why the last attempt brought no whole reply."""
        last = self.attempts[-1]
        if last.status and last.status >= 300:
            return f"HTTP {last.status}: {error_message(last.response)}"
        return last.received.error if last.received else None

    @property
    def usage(self) -> Usage:
        return self.reply.usage if self.reply else Usage()

    @cached_property
    def requested_model(self) -> str | None:
        if not (sent := self.sent):
            return None
        piece = sent.body.get("model")
        return sent.model or (
            as_text(self.attempts[-1].pieces.value(piece)) or None if isinstance(piece, int) else None
        )

    @property
    def model(self) -> str | None:
        # A cloud's own name for a model decides its price there, and only the request has it.
        named = self.sent and self.sent.model
        return named or (self.reply and self.reply.model) or self.requested_model

    @property
    def provider(self) -> str:
        return seller_at(self.sent.url if self.sent else None, self.dialect.provider)

    @cached_property
    def started_at(self) -> int | None:
        return next((attempt.sent.at for attempt in self.attempts if attempt.sent), None)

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
        return self.charge.total

    @property
    def fidelity(self) -> Fidelity:
        last, sent = self.attempts[-1], self.sent
        if sent is None or last.pieces.lacks(sent.body):
            return "reconstructed"
        return "masked" if sent.fidelity == "exact" and last.received and last.received.masked else sent.fidelity

    @property
    def calls(self) -> list[Call]:
        made = self.reply.message.calls if self.reply else []
        if self.renamed:
            made = [replace(call, name=self.renamed.get(call.name, call.name)) for call in made]
        results = self.results or [None] * len(made)
        return [
            Call(self.number, position, call, result, self.tools_ran.get(position))
            for position, (call, result) in enumerate(zip(made, results, strict=True), 1)
        ]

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


@dataclass(eq=False, repr=False)
class Run:
    run_id: str
    name: str | None = None
    origin: Origin = "recorded"
    parent_id: str | None = None
    replay_of: str | None = None
    conversation_id: str | None = None
    trace_id: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    started_at: int | None = None
    ended_at: int | None = None
    imported_at: int | None = None
    replay_api: str | None = None
    stated_cost: float | None = None
    status: Status = "unknown"
    failure: Failure | None = None
    detail: str | None = None
    steps: list[Step] = field(default_factory=list)
    trailing: list[Any] = field(default_factory=list)  # messages after the last reply, never sent
    writes: set[str] = field(default_factory=set)  # the tools that are declared to change something
    marked_step: int | None = None
    note: str | None = None
    checks: Expectations = field(default_factory=Expectations)
    checks_are_imported: bool = False  # and so about the whole run, even if a step is marked
    replay: ReplayNote | None = None
    figures: Figures | None = None  # all that is left of the steps once the transcript has been dropped
    missing_records: int = 0  # requests and replies that were dropped, or have not arrived
    is_open: bool = False  # its process may still add to it
    keep: str = "all"

    def __repr__(self) -> str:
        return f"<Run {self.run_id} {self.name!r}: {self.failure or self.status}, {len(self.steps)} steps>"

    def _repr_html_(self) -> str:
        from .display.outline import run_html

        return run_html(self)

    def step(self, number: int) -> Step:
        if found := next((step for step in self.steps if step.number == number), None):
            return found
        held = f"its steps are 1 to {self.steps[-1].number}" if self.steps else "it made no model call"
        raise RunbackError(f"Run {self.run_id} has no step {number}: {held}.")

    def branch(self, through: int | None = None) -> list[Step]:
        """The longest chain of steps that follow one another, or the longest through one step. Later wins a tie."""
        wanted = None if through is None else self.step(through)
        depth: dict[Step | None, int] = {None: 0}
        eligible: set[Step] = set()
        for step in self.steps:
            depth[step] = depth[step.follows] + 1
            if wanted in (None, step) or step.follows in eligible:
                eligible.add(step)
        turns = {step for step in eligible if not step.is_compaction}
        tip = max(turns or eligible, key=lambda step: (depth[step], step.number), default=None)
        chain: list[Step] = []
        while tip:
            chain.append(tip)
            tip = tip.follows
        return chain[::-1]

    @property
    def messages(self) -> list[Any]:
        """The final message array, as the API spells it."""
        if not (branch := self.branch()):
            return []
        last = branch[-1]
        sent = last.dialect.history(last.whole_request(strict=False))
        return sent + (last.reply.echo if last.reply else []) + self.trailing

    @property
    def transcript(self) -> list[Message]:
        """`messages` in the neutral form."""
        branch = self.branch()
        return list(map(branch[-1].read, self.messages)) if branch else []

    @property
    def tool_calls(self) -> list[Call]:
        return [call for step in self.steps for call in step.calls]

    @property
    def text(self) -> str:
        """What the model said last."""
        return next((step.reply.message.text for step in reversed(self.branch()) if step.reply), "")

    def require_transcript(self) -> None:
        if self.figures:
            raise RunbackError(
                f'Run {self.run_id} has only its figures: its transcript was dropped by keep="failed", '
                "RUNBACK_MAX_BYTES or prune."
            )
