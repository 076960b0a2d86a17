"""Expectations in words."""

from ...runs.display.wording import pattern_in_words as show
from ...runs.records import Expectations

__all__ = ["in_words", "show"]


def in_words(checks: Expectations) -> list[tuple[str, str]]:
    lines = [("expects", show(pattern)) for pattern in checks.expect_calls]
    lines += [("expects", f"the text {text!r}") for text in checks.expect_texts]
    if checks.forbid_calls:
        lines.append(("forbids", ", ".join(map(show, checks.forbid_calls))))
    return lines
