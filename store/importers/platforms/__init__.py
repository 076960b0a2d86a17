"""The exports of hosted tracing platforms."""

from typing import Any

from ..spread import SpreadFormat
from . import langfuse, langsmith

PLATFORM_FORMATS: list[SpreadFormat[Any]] = [
    SpreadFormat(langfuse.recognises, langfuse.parts, langfuse.read),
    SpreadFormat(langsmith.recognises, langsmith.parts, langsmith.read),
]
