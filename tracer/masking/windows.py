"""Searching a long text a window at a time.

One call of a regular expression holds the GIL to its end. On megabytes that stops an event loop, even from another thread.
"""

import re
from collections.abc import Iterable, Iterator
from typing import AnyStr

WINDOW = 2**16
_OVERLAP = 2**12  # a pattern must be able to tell a match within this much of its start
_FIELD_END = re.compile(r"[\n,;}]")


def matches(pattern: re.Pattern[AnyStr], text: AnyStr) -> Iterator[re.Match[AnyStr]]:
    """As `pattern.finditer`, for a pattern that never matches an empty text."""
    return pattern.finditer(text) if len(text) <= WINDOW else _by_window(pattern, text)


def _by_window(pattern: re.Pattern[AnyStr], text: AnyStr) -> Iterator[re.Match[AnyStr]]:
    start = 0
    while start < len(text):
        end = start + WINDOW
        found = pattern.search(text, start, end + _OVERLAP)
        if found is None or found.start() >= end:
            start = end
        elif whole := pattern.match(text, found.start()):  # it may go on past the window
            yield whole
            start = whole.end()
        else:
            start = found.start() + 1


def overlapping(data: bytes) -> Iterable[bytes]:
    """For a search that only asks whether there is a match: each match is well inside one of these."""
    if len(data) <= WINDOW:
        return (data,)
    return (data[start : start + WINDOW + _OVERLAP] for start in range(0, len(data), WINDOW))


def parts(text: str) -> Iterator[str]:
    """The text in windows, each cut after the end of a line or a field where there is one."""
    start = 0
    while start < len(text):
        end = start + WINDOW
        if field_end := _FIELD_END.search(text, end, end + _OVERLAP):
            end = field_end.end()
        yield text[start:end]
        start = end
