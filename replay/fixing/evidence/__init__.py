"""Edits that follow from the runs themselves, with no model. Each is a guess, which the race then tests."""

from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest

from ...spec import Edits
from ..attempts import Attempt
from ..candidates import combined
from ..privacy import Privacy
from . import answers, choices, values

_MOST_EDITS = 10


def propose(recorded: Sequence[Attempt], privacy: Privacy, unsolved: Sequence[Attempt] | None = None) -> list[Edits]:
    """A few ways to mend each kind of failure. With `unsolved`, only for what those later trials got wrong."""
    failed = [attempt for attempt in recorded if not attempt.passed] if unsolved is None else unsolved
    kinds = [
        list(values.propose(recorded, failed, privacy, is_first=unsolved is None)),
        *choices.propose(recorded, failed, privacy, follows_plans=unsolved is None),
        list(answers.propose(recorded, failed, privacy)),
    ]
    kinds = [allowed for ways in kinds if (allowed := list(filter(privacy.allows_edit, ways)))]
    # Edits for different kinds are no rivals, so they also enter together.
    together = [_joined([ways[place] for ways in kinds]) for place in (0, -1)] if len(kinds) > 1 else []
    in_turns = [edit for row in zip_longest(*kinds) for edit in row if edit]
    return [*together, *in_turns][:_MOST_EDITS]


def _joined(edits: Sequence[Edits]) -> Edits:
    return reduce(lambda so_far, edit: combined(so_far, edit) or so_far, edits)
