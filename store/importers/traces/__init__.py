"""Traces made of spans."""

from typing import Any

from ....wire.errors import BadRecord
from ....wire.jsontext import as_object
from ..spread import SpreadFormat
from .otlp import read_spans
from .runs import read_trace
from .span import Span

__all__ = ["TRACE_FORMATS", "Span", "read_trace"]

TRACE_FORMATS: list[SpreadFormat[Any]] = [
    SpreadFormat(
        lambda value: "resourceSpans" in as_object(value),
        lambda export: (span if isinstance(span, BadRecord) else (span.trace_id, span) for span in read_spans(export)),
        read_trace,
    )
]
