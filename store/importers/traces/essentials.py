"""As much of a span as its trace's runs are made from. `serve` keeps no more."""

from dataclasses import replace

from ....wire.jsontext import Json
from .agents import AGENT_ATTRIBUTES, DEFINITION_ATTRIBUTES
from .events import EVALUATION, unpacked
from .kinds import KIND_ATTRIBUTES, kind_of
from .runs import RUN_ATTRIBUTES
from .span import Span
from .tools import ToolUse


def essentials(span: Span) -> Span:
    kind, span = kind_of(span.attributes), unpacked(span)
    if kind == "model":
        return span
    keys = (*KIND_ATTRIBUTES, *RUN_ATTRIBUTES, *AGENT_ATTRIBUTES, *DEFINITION_ATTRIBUTES)
    kept: Json = {key: span.attributes[key] for key in keys if key in span.attributes}
    if kind == "tool":
        kept |= ToolUse.of(span).as_attributes()
    return replace(span, attributes=kept, events=[event for event in span.events if event[0] == EVALUATION])
