"""Scores and feedback as labels."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ....wire.jsontext import readable
from ..drafts import SAME_MOMENT, Draft

_TRUE_OR_FALSE = {"true": True, "false": False, "👍": True, "👎": False, "thumbsup": True, "thumbsdown": False}


class Score(NamedTuple):
    name: str
    number: float | None = None
    value: Any = None  # a category, or true or false
    comment: str | None = None
    given_at: int | None = None
    changed_at: int | None = None


def undated(score: Score, run_at: int | None, count: int) -> Score:
    """For a summary that states no time. One made of more scores is the later one."""
    return score._replace(given_at=run_at, changed_at=(run_at or 0) + count * SAME_MOMENT)


def add_scores(draft: Draft, scores: Iterable[Score], platform: str) -> None:
    # Oldest first, so that a later export gives the same names to the same scores.
    for score in sorted(scores, key=lambda score: score.given_at or 0):
        passed = _true_or_false(score)
        is_category = score.value not in (None, "") and str(score.value).lower() not in ("true", "false")
        draft.label(
            score.name,
            platform,
            passed=passed,
            score=float(passed) if score.number is None and passed is not None else score.number,
            category=readable(score.value) if is_category else None,
            reason=score.comment or None,
            at=score.changed_at or score.given_at,
        )


def _true_or_false(score: Score) -> bool | None:
    word = str(score.value).lower().replace("_", "").replace("-", "").replace(" ", "")
    if word in _TRUE_OR_FALSE:
        return _TRUE_OR_FALSE[word]
    if "thumb" not in score.name.lower():
        return None
    if word in ("up", "down"):
        return word == "up"
    return score.number == 1 if score.number in (-1, 0, 1) else None
