"""The exact values of the credentials that this process holds."""

from collections.abc import Iterable

_HEADERS = frozenset({b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key"})
_MOST = 64
known: dict[bytes, str] = {}


def note_credentials(raw_headers: Iterable[tuple[bytes, bytes]]) -> None:
    """Have the values of a request's credential headers masked wherever they appear."""
    for name, value in raw_headers:
        if name.lower() in _HEADERS and value not in known and len(value) >= 24:
            if len(known) >= _MOST:
                known.pop(next(iter(known)), None)
            known[value] = value.decode("latin-1").split()[-1]
