"""Expectations in words."""

from ...runs.records import CallPattern, Expectations
from ...wire.messages import ToolCall


def show(pattern: CallPattern) -> str:
    return str(ToolCall("", pattern.tool, pattern.arguments)) if pattern.arguments else pattern.tool


def in_words(checks: Expectations) -> list[tuple[str, str]]:
    lines = [("expects", show(pattern)) for pattern in checks.expect_calls]
    lines += [("expects", f"the text {text!r}") for text in checks.expect_texts]
    if checks.forbid_calls:
        lines.append(("forbids", ", ".join(map(show, checks.forbid_calls))))
    return lines
