"""The markers that stand in a transcript where text was withheld."""

from typing import Any

MASK = "[masked]"
FAILED = "[redaction failed]"


def holds_mask(value: Any) -> bool:
    """Whether part of a JSON value was withheld. Two such values can look equal and yet have been different."""
    if isinstance(value, str):
        return MASK in value or FAILED in value
    if isinstance(value, dict):
        return any(holds_mask(key) or holds_mask(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return any(holds_mask(item) for item in value)
    return False
