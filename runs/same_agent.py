"""Whether two steps whose system prompts differ are one agent's. docs/hand-offs.md gives the rules.

The checks are ordered by cost, since a prompt that holds a clock is a new text at each of thousands of steps.
"""

import re
from dataclasses import dataclass
from functools import cached_property

_SHARED_WORDS = 0.8
_NO_DIGITS = str.maketrans("", "", "0123456789")
_FIRST_SENTENCE = re.compile(r"\s*(.{0,300}?)(?:[.!?]\s|[。\n]|$)")
# "You are the billing agent", but not "You are on page 3" or "You are helping Ann".
_ROLE = re.compile(
    r"You(?:(?: are|'re)(?: now)?+ (?!(?:on|at|in|currently|[a-z]+ing)\b)|r (?:name|role|job) is )[^.,;:!\n]{1,80}"
)


@dataclass(frozen=True)
class Instructions:
    """What a step was told."""

    prompt: str
    tools: frozenset[str]  # their names

    def goes_on_from(self, earlier: "Instructions") -> bool:
        """For the next step of the same conversation, where any amount of state may follow a fixed opening."""
        if not self._has_role_of(earlier):
            return False
        return (bool(self._opening) and self._opening == earlier._opening) or self._shares_words_with(earlier)

    def resembles(self, other: "Instructions") -> bool:
        """For any two steps. Agents with a long preamble in common can resemble each other too."""
        return self._has_role_of(other) and self._shares_words_with(other)

    def differs_only_in_values(self, other: "Instructions") -> bool:
        """Such as the time or a customer's name. Where the tools differ, a name may be the agent's own."""
        may_be_equal = self.tools == other.tools or self._without_digits == other._without_digits
        return may_be_equal and self._template == other._template

    def _has_role_of(self, other: "Instructions") -> bool:
        return self.tools == other.tools and self._roles == other._roles

    def _shares_words_with(self, other: "Instructions") -> bool:
        return len(self._words & other._words) > _SHARED_WORDS * min(len(self._words), len(other._words))

    @cached_property
    def _roles(self) -> set[str]:
        return set(_ROLE.findall(self.prompt))

    @cached_property
    def _opening(self) -> str:
        first = _FIRST_SENTENCE.match(self.prompt)
        return (first[1] if first else self.prompt[:300]).translate(_NO_DIGITS)

    @cached_property
    def _without_digits(self) -> str:
        return self.prompt.translate(_NO_DIGITS).strip()

    @cached_property
    def _words(self) -> set[str]:
        return set(self._without_digits.split())

    @cached_property
    def _template(self) -> list[str]:
        from .versions.template import template_of  # slow to load

        return template_of(self.prompt, {}, "").split()
