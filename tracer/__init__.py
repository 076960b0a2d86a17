"""The part of Runback that lives in the agent's process. Importing it loads no database, DataFrame library or SDK."""

from .agent.agent import Agent, Result, RunFailed
from .agent.tools import Tool, tool
from .capture.scope import Scope, run
from .journal.writer import flush
from .sdks.clients import record
from .settings import configure

__all__ = ["Agent", "Result", "RunFailed", "Scope", "Tool", "configure", "flush", "record", "run", "tool"]
