"""What a model call gave back."""

from typing import Literal

from msgspec import Struct

from .jsontext import Json
from .messages import Message

Failure = Literal[
    "step_cap",
    "budget",
    "truncated",
    "refused",
    "provider_error",
    "exception",
    "cancelled",
    "crashed",
    "unfinished",
    "check",
    "judge",
    "marked",
]

# What a loop does next. `left` is a stream that ended before its last event.
Stop = Literal["answer", "calls", "pause", "left", "truncated", "refused", "provider_error", "unfinished"]

FAILURE_OF_STOP: dict[Stop, Failure] = {
    "pause": "unfinished",
    "truncated": "truncated",
    "refused": "refused",
    "provider_error": "provider_error",
    "unfinished": "unfinished",
}


class Usage(Struct, frozen=True, omit_defaults=True):
    """Token counts; `None` where the provider gave none."""

    input: int | None = None  # all billed input, cache included
    output: int | None = None  # reasoning included
    context: int | None = None  # what the model read
    cache_read: int | None = None
    cache_write: int | None = None
    cache_write_1h: int | None = None  # the part of `cache_write` that is kept for an hour
    reasoning: int | None = None
    input_audio: int | None = None  # these three are parts of `input` and `output` that have prices of their own
    output_audio: int | None = None
    output_image: int | None = None
    web_searches: int | None = None
    tier: dict[str, str] | None = None  # what selects a price variant, such as fast mode
    advisors: tuple[tuple[str, "Usage"], ...] = ()  # other models that the provider consulted, billed apart
    cost: float | None = None  # US dollars, where the server states them

    @property
    def uncached_input(self) -> int | None:
        cached = (self.cache_read or 0) + (self.cache_write or 0)
        return None if self.input is None else max(self.input - cached, 0)


class Reply(Struct, frozen=True):
    message: Message
    echo: list[Json]  # the wire messages that carry this turn in the next request
    stop: Stop
    finish_reason: str | None  # the provider's own word
    usage: Usage
    id: str | None = None
    model: str | None = None
    citations: list[Json] = []
    detail: str | None = None  # the provider's explanation of an unclean stop
    carried: Json = {}  # fields that the next request must have
