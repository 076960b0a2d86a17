"""Edits that follow from the runs themselves, with no model. Each is a guess, which the race then tests."""

from collections.abc import Sequence

from ...spec import Edits
from ..attempts import Attempt
from ..privacy import Privacy
from . import answers, choices, values


def propose(recorded: Sequence[Attempt], privacy: Privacy, unsolved: Sequence[Attempt] | None = None) -> list[Edits]:
    """A few ways to mend each kind of failure. With `unsolved`, only for what those later trials got wrong."""
    failed = [attempt for attempt in recorded if not attempt.passed] if unsolved is None else unsolved
    edits = [
        *values.propose(recorded, failed, privacy, is_first=unsolved is None),
        *choices.propose(recorded, failed, privacy, follows_plans=unsolved is None),
        *answers.propose(recorded, failed, privacy),
    ]
    return list(filter(privacy.allows_edit, edits))
