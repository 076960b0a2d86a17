"""Keeping people's data and secrets out of what is proposed. An edit is sent with every later request, anyone's."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from ...runs.display.outline import outline
from ...runs.display.wording import UNSAFE
from ...tracer.masking.people import People
from ...tracer.masking.personal_fields import kind_of
from ...wire.jsontext import readable
from ...wire.masked import holds_mask
from ..spec import Edits
from .cases import Case
from .changes import description_at

_LONGEST_VALUE = 60  # longer text is prose, which can hold anything
_PLACEHOLDER = re.compile(r"\[(?:name|birth date|address|phone|email|id|card)\]")
_FULL_NAME = re.compile(r"[A-ZÀ-Þ][\w'’.-]+(?: [A-ZÀ-Þ][\w'’.-]*){1,2}")
# Spans keep these fields, but an edit goes further than a span.
_ROLES = re.compile(
    r"assignee|author|attendee|caller|doctor|driver|manager|reporter|signer|staff|(?:^|_)(?:by|who)$", re.I
)


class Privacy:
    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases
        self._people, self._mask_secrets = People(), cases[0].unchanged.mask.text
        for case in cases:
            for entry in outline(case.run, case.unchanged.requests.first.number):
                if entry.call and entry.kind == "call":
                    self._people.see_data(entry.call.arguments, entry.call.name)
                elif entry.call:
                    self._people.see_result(entry.text, entry.call.name)
                else:
                    self._people.see_prose(entry.text)
                    if entry.kind == "system":  # where an application names its user, as `Customer: …`
                        self._people.see_result(entry.text)
            for pattern in (*case.wanted.expect_calls, *case.wanted.forbid_calls):
                self._people.see_data(pattern.arguments, pattern.tool)

    def masked(self, text: str) -> str:
        return self._people.mask_text(self._mask_secrets(text))

    def masked_data(self, value: Any, tool: str) -> Any:
        return self._people.mask_data(value, tool)

    def masked_result(self, text: str, tool: str) -> str:
        return self._people.mask_result(self._mask_secrets(text), tool)

    def allows(self, text: str) -> bool:
        if holds_mask(text) or _PLACEHOLDER.search(text) or UNSAFE.search(text):
            return False
        return self.masked(text) == text

    def allows_edit(self, edit: Edits) -> bool:
        """A description is replaced whole, and an application may have written one for each user."""
        return all(self._may_replace(target, text) for target, text in edit.describe.items())

    def _may_replace(self, target: str, text: str) -> bool:
        conversations = defaultdict[str, set[Hashable]](set)
        for case in self._cases:
            if (old := description_at(target, case.tools)) is not None:
                conversations[old].add(case.run.unit)
        shared = [old for old in conversations if len(conversations[old]) > 1]
        if not shared:
            return len(conversations) <= 1 and all(map(self.allows, conversations))
        seen_once = (old for old in conversations if not any(old in other for other in shared))
        return not any(old in text for old in seen_once)

    def may_quote(self, tool: str, path: str, value: Any) -> bool:
        """`path` is of a parameter or of a result's field, with dots."""
        *outer, field = path.split(".")
        if kind_of(field, outer[-1] if outer else tool) or _ROLES.search(field):
            return isinstance(value, bool)
        text = readable(value)
        return len(text) <= _LONGEST_VALUE and "\n" not in text and self.allows(text)


def is_like_a_name(value: Any) -> bool:
    return isinstance(value, str) and _FULL_NAME.fullmatch(value) is not None
