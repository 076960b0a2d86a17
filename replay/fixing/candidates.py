"""The edits that enter a fix's race."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from ...wire.errors import RunbackError
from ...wire.jsontext import readable
from ..spec import Edits, edit_files

Source = Literal["given", "evidence", "proposer", "combined"]
CandidatesGiven = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Mapping[str, Any] | Edits]

MOST_GIVEN = 50


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str  # of its arm
    edit: Edits
    source: Source | str | None = None
    round: int = 0


def read_candidates(given: CandidatesGiven | None) -> list[Edits]:
    """From a file or a list of edit files' objects, or from one such object."""
    if given is None:
        return []
    place, value = "candidates", given
    if isinstance(given, str | os.PathLike):
        place, value = edit_files.read_json(given, "--candidates")
    if isinstance(value, Mapping | Edits):
        value = [value]
    objects = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else []
    if not objects:
        example = '[{"describe": {"TOOL": "TEXT"}}, {"system_append": "TEXT"}]'
        raise RunbackError(f"{place} must hold a JSON array of edits, such as {example}.")
    if len(objects) > MOST_GIVEN:
        raise RunbackError(f"{place} has {len(objects):,} candidates, and fix takes at most {MOST_GIVEN}.")
    return [_read_one(f"{place}, candidate {number}", item) for number, item in enumerate(objects, 1)]


def _read_one(place: str, item: object) -> Edits:
    if not isinstance(item, Mapping | Edits):
        raise RunbackError(f'{place} is not an object, such as {{"describe": {{"TOOL": "TEXT"}}}}.')
    edit = item if isinstance(item, Edits) else Edits.from_object(item, place)
    if not edit:
        raise RunbackError(f"{place} changes nothing.")
    if edit.result:
        raise RunbackError(f"{place} edits a result, which is one run's own and cannot be proved on others.")
    return edit


def targets_of(edit: Edits) -> set[str]:
    """What it touches: each tool, parameter and request field, the prompt, the model."""
    whole = {"the prompt": edit.changes_prompt, "the model": edit.model, "the tools": edit.tools is not None}
    named = {*edit.describe, *edit.schema, *edit.drop_tool, *(f"the field {path}" for path in edit.set)}
    return named | {name for name, is_touched in whole.items() if is_touched}


def combined(leader: Edits, other: Edits) -> Edits | None:
    """Both, unless they are two answers to one question. Paragraphs for the prompt can stand side by side."""
    ours, theirs = (targets_of(replace(edit, system_append=None)) for edit in (leader, other))
    if ours & theirs or "the tools" in ours | theirs or leader.agent != other.agent:
        return None
    if other.system_append and other.system_append in (leader.system_append or ""):
        other = replace(other, system_append=None)
    return leader | other if other else None


def length_of(edit: Edits) -> int:
    return len(readable(edit.to_json()))
