"""The one agent loop. It does no I/O: it yields what should happen, and a driver makes it happen."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...runs.display.wording import plural
from ...runs.prices import cost_usd
from ...runs.sellers import seller_at
from ...wire.dialects import Dialect
from ...wire.jsontext import Json, as_text
from ...wire.messages import ToolCall, ToolResult
from ...wire.reply import FAILURE_OF_STOP, Failure, Reply


class Send(NamedTuple):
    """Answered with a `Reply`, or `None` for a response that is not one."""

    body: Json


class RunTools(NamedTuple):
    """Answered with one `ToolResult` per call, or a `Halt`."""

    calls: list[ToolCall]


class AskUser(NamedTuple):
    """Answered with the user's next messages, or a `Halt`."""

    reply: Reply


@dataclass(frozen=True)
class Halt:
    failure: Failure | None = None
    detail: str | None = None


class Ending(NamedTuple):
    halt: Halt
    replies: list[Reply]
    messages: list[Json]


Loop = Generator[Send | RunTools | AskUser, Any, Ending]


class Limits(NamedTuple):
    steps: int = 8
    tokens: int | None = None
    cost_usd: float | None = None
    base_url: str | None = None  # where the calls go, which decides their price


class Strategy:
    """How one request leads to the next. A replay steers by its recording; an `Agent` only appends."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    @property
    def spent_besides(self) -> float:
        """Dollars that count toward the budget, though the loop did not spend them."""
        return 0

    def review(self, reply: Reply) -> Halt | None:
        """Sees each clean reply before anything is done about it."""
        return None

    def write_answers(self, answers: list[tuple[ToolCall, ToolResult]]) -> list[Json]:
        return self.dialect.write_answers(answers)

    def advance(self, body: Json, reply: Reply, added: list[Json]) -> Json:
        return self.dialect.unforced(self.dialect.append(body, reply, added))


def converse(body: Json, strategy: Strategy, limits: Limits) -> Loop:
    dialect, budget = strategy.dialect, Budget(limits, strategy.dialect.provider)
    replies: list[Reply] = []
    while True:
        reply: Reply | None = yield Send(body)
        if reply is None:
            return Ending(
                Halt("provider_error", f"the response is not a reply of {dialect.api}"), replies, dialect.history(body)
            )
        replies.append(reply)
        budget.spend(reply, as_text(body.get("model")))

        added = yield from _respond(reply, strategy, budget)
        if isinstance(added, Halt):
            return Ending(added, replies, [*dialect.history(body), *reply.echo])
        body = strategy.advance(body, reply, added)


def _respond(
    reply: Reply, strategy: Strategy, budget: "Budget"
) -> Generator[RunTools | AskUser, Any, list[Json] | Halt]:
    """The messages that answer a reply, or why the run ends with it."""
    if halt := unclean(reply) or strategy.review(reply):
        return halt
    said: list[Json] | Halt = []
    if reply.stop == "answer":
        said = yield AskUser(reply)
    if isinstance(said, Halt):
        return said
    if halt := budget.exhausted(strategy.spent_besides):  # before the tools: their results could never be sent
        return halt
    if reply.stop != "calls":
        return said
    calls = reply.message.calls
    results = yield RunTools(calls)
    if isinstance(results, Halt):
        return results
    return strategy.write_answers(list(zip(calls, results, strict=True)))


def unclean(reply: Reply) -> Halt | None:
    if reply.stop in ("answer", "calls", "pause"):
        return None
    detail = f"the reply stopped with {reply.finish_reason or 'no reason'}"
    if reply.detail:
        detail += f": {reply.detail}"
    return Halt(FAILURE_OF_STOP.get(reply.stop, "unfinished"), detail)


class Budget:
    def __init__(self, limits: Limits, provider: str) -> None:
        self._limits, self._provider = limits, provider
        self._steps = self._tokens = 0
        self._cost = 0.0
        self._uncounted = self._unpriced = False

    def spend(self, reply: Reply, model: str) -> None:
        usage = reply.usage
        self._steps += 1
        self._tokens += (usage.input or 0) + (usage.output or 0)
        self._uncounted |= usage.input is None
        if self._limits.cost_usd is not None:
            cost = self._cost_of(reply, model)
            self._cost += cost or 0
            self._unpriced |= cost is None

    def _cost_of(self, reply: Reply, requested: str) -> float | None:
        """As the stored step is priced. If the reply's name has no price, the requested one keeps the budget."""
        base_url, names = self._limits.base_url, [reply.model, requested]
        if self._provider == "anthropic" and seller_at(base_url, self._provider) in ("aws", "google"):
            names.reverse()  # a cloud's own name for a model decides its price there
        costs = (cost_usd(reply.usage, name, self._provider, base_url=base_url) for name in names)
        return next((cost for cost in costs if cost is not None), None)

    def exhausted(self, spent_besides: float) -> Halt | None:
        limits = self._limits
        if self._steps >= limits.steps:
            return Halt("step_cap", f"no answer within {plural(limits.steps, 'step')}")
        if limits.tokens is not None and self._tokens >= limits.tokens:
            return Halt("budget", f"{self._tokens:,} tokens were spent, of a budget of {limits.tokens:,}")
        if limits.cost_usd is not None and (cost := self._cost + spent_besides) >= limits.cost_usd:
            return Halt("budget", f"${cost:.4f} was spent, of a budget of ${limits.cost_usd:g}")
        if self._uncounted and (limits.tokens, limits.cost_usd) != (None, None):
            return Halt("budget", "the provider reports no token counts, so the budget cannot be enforced")
        if self._unpriced:
            return Halt("budget", "a reply could not be priced, so the budget cannot be enforced")
        return None
