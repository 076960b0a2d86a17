"""Stored runs as DataFrames: what they cost, and what went wrong. Charts are in `runback.analysis.charts`."""

from .costs.by_model import models
from .costs.change import bill_change
from .costs.report import Costs
from .costs.spending import costs, run_costs
from .dataframes import labels, messages, runs, sql, steps, tool_calls
from .findings.diagnosis import Why, diff, failures, findings, why
from .findings.signals import Finding

__all__ = [
    "Costs",
    "Finding",
    "Why",
    "bill_change",
    "costs",
    "diff",
    "failures",
    "findings",
    "labels",
    "messages",
    "models",
    "run_costs",
    "runs",
    "sql",
    "steps",
    "tool_calls",
    "why",
]
