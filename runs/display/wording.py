"""Figures in words, the same in every display."""

import re
from datetime import UTC, datetime

from ...wire.messages import ToolCall
from ..records import CallPattern, Expectations, Label

UNKNOWN = "–"
# Escape sequences, other control characters, the marks that reorder text, and lone surrogates.
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """With the characters that would act on a display spelled out."""
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def count(number: float | None) -> str:
    return UNKNOWN if number is None else f"{number:,.0f}"


def percent(share: float | None) -> str:
    """Never 0% or 100% unless it is exactly that."""
    if share is None:
        return UNKNOWN
    if 0 < share <= 0.005:
        return "<1%"
    if 0.995 <= share < 1 - 1e-9:  # a sum of floats can fall just short of the whole
        return ">99%"
    return f"{share:.0%}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def dollars(amount: float | None, *, signed: bool = False) -> str:
    if amount is None:
        return UNKNOWN
    sign, size = "-" if amount < 0 else "+" * (signed and amount > 0), abs(amount)
    return f"{sign}${size:,.{2 if size >= 1 or size == 0 else 4 if size >= 0.001 else 6}f}"


def shortened(text: str, length: int = 160, *, keep_lines: bool = False) -> str:
    text = text if keep_lines else " ".join(text[: 4 * length].split())
    return text if len(text) <= length else f"{text[: length - 1]}…"


def duration(ms: float | None) -> str:
    if ms is None:
        return UNKNOWN
    return f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:.1f} s" if ms < 120_000 else f"{ms / 60_000:,.0f} min"


def local_time(moment: datetime | None) -> str:
    return moment.replace(tzinfo=UTC).astimezone().strftime("%Y-%m-%d %H:%M") if moment else UNKNOWN


def tokens(billed_input: float | None, output: float | None) -> str | None:
    return None if billed_input is None and output is None else f"{count(billed_input)} in / {count(output)} out"


def facts(*known: str | None) -> str:
    return " · ".join(fact for fact in known if fact and fact != UNKNOWN)


def pattern_in_words(pattern: CallPattern) -> str:
    return str(ToolCall("", pattern.tool, pattern.arguments)) if pattern.arguments else pattern.tool


def giver_in_words(label: Label) -> str:
    if label.given_by == "person":
        giver = label.author or "a person"
    elif label.author:
        giver = f"the {label.given_by} {label.author}"
    else:
        giver = "an import" if label.given_by == "import" else f"a {label.given_by}"
    return f"by {giver}, in a random sample" if label.sample else f"by {giver}"


def score_in_words(label: Label) -> str:
    """Empty for a label that has neither a score nor a category."""
    if label.given_by == "import" and label.passed is not None:
        return label.category or str(label.passed).lower()
    number = "" if label.score is None else f"{label.score:g}"
    return f"{label.category} ({number})" if label.category and number else label.category or number


def verdict_in_words(label: Label) -> str:
    """Such as `refunds: failed at step 2, by the check amounts`."""
    said = {True: "passed", False: "failed", None: "no verdict"}[label.passed]
    if score := score_in_words(label):
        # An imported score is no verdict: `hallucination: true` is not a pass.
        said = score if label.passed is None or label.given_by == "import" else f"{said} ({score})"
    elif label.passed is None and label.given_by == "import":
        return f"{label.name}, {giver_in_words(label)}"
    if label.sample and label.given_by == "check":
        return f"drawn for a person to mark, in the random sample of {label.name.removeprefix('sample:')}"
    place = f" at step {label.step}" if label.step else ""
    return f"{label.name}: {said}{place}, {giver_in_words(label)}"


def label_in_words(label: Label) -> str:
    return f"{verdict_in_words(label)}\n{label.reason}" if label.reason else verdict_in_words(label)


def expectations_in_words(checks: Expectations) -> list[tuple[str, str]]:
    lines = [("expects", pattern_in_words(pattern)) for pattern in checks.expect_calls]
    lines += [("expects", f"the text {text!r}") for text in checks.expect_texts]
    if checks.forbid_calls:
        lines.append(("forbids", ", ".join(map(pattern_in_words, checks.forbid_calls))))
    return lines
