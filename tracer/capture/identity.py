"""What the code that opens a run says of it, at its start and at its end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...runs.records import Origin, ReplayNote
from ...wire.reply import Failure
from ..settings import SpanContent


@dataclass(frozen=True, kw_only=True)
class Identity:
    name: str | None = None
    conversation: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict[str, str])
    parent: str | None = None
    origin: Origin = "recorded"
    replay_of: str | None = None
    writes: Sequence[str] = ()  # the tools that are declared to change something
    scoped: bool = True  # false for calls that are joined into a run, which has no end of its own
    span_default: SpanContent = "names"  # what its spans hold, unless the settings say


@dataclass(frozen=True, kw_only=True)
class Conclusion:
    status: str
    failure: Failure | None = None
    detail: str | None = None
    replay: ReplayNote | None = None
