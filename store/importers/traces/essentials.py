"""As much of a span as its trace's runs are made from. `serve` keeps no more."""

from ....wire.jsontext import Json
from .agents import AGENT_ATTRIBUTES, DEFINITION_ATTRIBUTES
from .events import EVALUATION, unpacked
from .kinds import KIND_ATTRIBUTES, kind_of
from .runs import RUN_ATTRIBUTES
from .span import Span
from .tools import ToolUse

_KEPT = frozenset({*KIND_ATTRIBUTES, *RUN_ATTRIBUTES, *AGENT_ATTRIBUTES, *DEFINITION_ATTRIBUTES})


def essentials(span: Span) -> Span:
    kind, span = kind_of(span.attributes), unpacked(span)
    if kind == "model":
        return span
    kept: Json = {key: value for key, value in span.attributes.items() if key in _KEPT}
    if kind == "tool":
        kept |= ToolUse.of(span).as_attributes()
    events = [event for event in span.events if event[0] == EVALUATION]
    return Span(**vars(span) | {"attributes": kept, "events": events})
