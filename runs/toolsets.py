"""The tools of a request, read once in a process. Nearly every step of every run has the same ones."""

import zlib
from functools import cached_property, lru_cache

from ..wire.dialects import Dialect
from ..wire.jsontext import Json, dumps, loads
from ..wire.messages import ToolSpec


class Toolset:
    """Runs share it, so nothing in it may be changed."""

    def __init__(self, dialect: Dialect, fields: bytes) -> None:
        self.dialect = dialect
        self.request: Json = loads(fields)  # with only the fields that hold tools

    @cached_property
    def by_name(self) -> dict[str, ToolSpec]:
        """Those that the application runs."""
        return {tool.name: tool for tool in self.dialect.tools(self.request)}

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self.by_name)

    @cached_property
    def count(self) -> int:
        """With those that are built into the provider."""
        return sum(1 for _ in self.dialect.tool_slots(self.request))

    @cached_property
    def text(self) -> bytes:
        """Their JSON, as the API spells it."""
        entries = self.dialect.tool_entries(self.request)
        return dumps(entries) if entries else b""

    @cached_property
    def digest(self) -> int:
        return zlib.crc32(self.text)


_shared = lru_cache(maxsize=64)(Toolset)


def toolset_of(dialect: Dialect, body: Json) -> Toolset:
    return _shared(dialect, dumps({field: body[field] for field in dialect.tool_fields if field in body}))
