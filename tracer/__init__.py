"""The part of Runback that lives in the agent's process. Importing it loads no database, DataFrame library or SDK."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .agent.agent import Agent, Result, RunFailed
    from .agent.tools import Tool, tool
    from .capture.scope import Scope, run
    from .journal.writer import flush
    from .sdks.clients import record
    from .settings import configure

__all__ = ["Agent", "Result", "RunFailed", "Scope", "Tool", "configure", "flush", "record", "run", "tool"]

# Each is loaded at first use, since whatever only reads a store imports this package too.
_MODULES = {
    ".agent.agent": ("Agent", "Result", "RunFailed"),
    ".agent.tools": ("Tool", "tool"),
    ".capture.scope": ("Scope", "run"),
    ".journal.writer": ("flush",),
    ".sdks.clients": ("record",),
    ".settings": ("configure",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = value = getattr(import_module(module, __name__), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
