"""Keeping people's data and secrets out of what is proposed. An edit is sent with every later request, anyone's."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from ...analysis.findings.features import leaves
from ...runs.display.outline import outline
from ...runs.display.wording import UNSAFE
from ...tracer.masking.people import People
from ...tracer.masking.personal_fields import kind_of
from ...wire.jsontext import as_object, readable
from ...wire.masked import holds_mask
from ..spec import Edits
from .attempts import Attempt
from .cases import Case
from .changes import description_at

_LONGEST_VALUE = 60  # longer text is prose, which can hold anything
_MOSTLY = 0.6
_STREET = re.compile(r"\b\d{1,5} [A-ZÀ-Þ]\w+ \w+|\b[A-ZÀ-Þ]\w{5,} \d{1,3}[a-z]?\b")
_PLACEHOLDER = re.compile(r"\[(?:name|birth date|address|phone|email|id|card)\]")
_FULL_NAME = re.compile(r"[A-ZÀ-Þ][\w'’.-]+(?: [A-ZÀ-Þ][\w'’.-]*){1,2}")
# Spans keep these fields, but an edit goes further than a span.
_ROLES = re.compile(
    r"assignee|author|attendee|caller|doctor|driver|manager|reporter|signer|staff|(?:^|_)(?:by|who)$", re.I
)


class Privacy:
    def __init__(self, recorded: Sequence[Attempt]) -> None:
        self._cases = [attempt.case for attempt in recorded]
        self._people, self._mask_secrets = People(), self._cases[0].unchanged.mask.text
        self._with_names: set[tuple[str, str]] = set()  # tools and their parameters
        self._about_people: set[str] = set()  # tools
        for case in self._cases:
            self._see_run(case)
        self._see_right_values(recorded)

    def _see_run(self, case: Case) -> None:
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

    def _see_right_values(self, recorded: Sequence[Attempt]) -> None:
        """Finds people whatever their field is called. A name is new each time or the user's own words; a category is not."""
        values = defaultdict[tuple[str, str], list[tuple[Any, str]]](list)
        for attempt in recorded:
            for pattern in attempt.right_calls:
                for path, value in leaves(pattern.arguments, ""):
                    values[pattern.tool, path].append((value, attempt.question))
        for (tool, path), seen in values.items():
            names = [(value, question) for value, question in seen if is_like_a_name(value)]
            count = max(len({name for name, _ in names}), sum(name in question for name, question in names))
            if count > _MOSTLY * len(seen) or (names and _ROLES.search(path)):
                self._with_names.add((tool, path))
                self._people.see_data([{"full_name": name} for name, _ in names])
            if (tool, path) in self._with_names or _is_personal(tool, path):
                self._about_people.add(tool)
            streets = (_STREET.search(value) for value, _ in seen if isinstance(value, str))
            self._people.see_data(
                [{"address": street[0]} for street in streets if street and tool in self._about_people]
            )

    def holds_names(self, tool: str, path: str) -> bool:
        return (tool, path) in self._with_names

    def is_about_people(self, tool: str) -> bool:
        return tool in self._about_people

    def masked(self, text: str) -> str:
        return self._people.mask_text(self._mask_secrets(text))

    def outlined(self, arguments: Any, tool: str) -> Any:
        """With each private text as its form, such as `AA-0000`, since the form is often what was wrong."""
        masked = self._people.mask_data(arguments, tool)
        changed = [name for name, value in as_object(arguments).items() if as_object(masked).get(name, value) != value]
        forms = {name: outline_of(arguments[name]) for name in changed if isinstance(arguments[name], str)}
        return masked | {name: form for name, form in forms.items() if len(form) <= _LONGEST_VALUE} if forms else masked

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
        if _is_personal(tool, path) or self.holds_names(tool, path):
            return isinstance(value, bool)
        text = readable(value)
        return len(text) <= _LONGEST_VALUE and "\n" not in text and self.allows(text)


def _is_personal(tool: str, path: str) -> bool:
    *outer, field = path.split(".")
    return bool(kind_of(field, outer[-1] if outer else tool) or _ROLES.search(field))


def outline_of(text: str) -> str:
    return "".join("0" if one.isdigit() else "A" if one.isupper() else "a" if one.isalpha() else one for one in text)


def is_like_a_name(value: Any) -> bool:
    return isinstance(value, str) and _FULL_NAME.fullmatch(value) is not None
