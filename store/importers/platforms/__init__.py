"""The exports of hosted tracing platforms."""

from typing import Any

from ..spread import SpreadFormat

PLATFORM_FORMATS: list[SpreadFormat[Any]] = []
