"""A system prompt with a blank for each per-run value."""

import re
from collections.abc import Mapping


def template_of(prompt: str, tags: Mapping[str, str], question: str) -> str:
    return re.sub(r"\d{4}-\d\d-\d\d\S*", "…", prompt)
