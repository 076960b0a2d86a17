"""Stored runs as DataFrames: what they cost, and what went wrong. Charts are in `runback.analysis.charts`."""

from .costs.by_model import models
from .costs.change import bill_change
from .costs.report import Costs
from .costs.spending import costs, run_costs
from .dataframes import labels, messages, runs, sql, steps, tool_calls
from .findings.contrast import Contrast, contrast, failures
from .findings.diagnosis import Why, diff, findings, why
from .findings.signals import Finding
from .version_history import versions

__all__ = [
    "Contrast",
    "Costs",
    "Finding",
    "Why",
    "bill_change",
    "contrast",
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
    "versions",
    "why",
]
