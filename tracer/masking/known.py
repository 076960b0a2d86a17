"""The exact values of the credentials that this process holds, which are secrets whatever they look like."""

import json
import os
import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from urllib.parse import quote

from .names import Kind, kind_of
from .values import Span, has_digit, is_example, looks_random

_REMEMBERED_HEADERS = 256
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@")


class _Known:
    """Threads share this without a lock, which a fork could leave held. Readers work on copies."""

    def __init__(self) -> None:
        self.headers: dict[bytes, tuple[bytes, ...]] = {}  # oldest first
        self.environment: object = None
        self.from_environment: tuple[bytes, ...] = ()
        self.spellings: tuple[bytes, ...] = ()  # of all the above

    def gather(self) -> None:
        """Starts again if another thread added a secret meanwhile, which this would otherwise overwrite."""
        while True:
            headers, from_environment = self.headers.copy(), self.from_environment
            self.spellings = tuple(chain(from_environment, *headers.values()))
            if headers == self.headers and from_environment is self.from_environment:
                return


_known = _Known()


def note_credentials(raw_headers: Iterable[tuple[bytes, bytes]]) -> None:
    """Have a request's credential headers, and the environment's secrets, masked wherever they appear."""
    for name, value in raw_headers:
        kind = _kind_of_header(name)
        if kind and value not in _known.headers:
            _note_header(kind, value)
    note_environment()


def note_environment() -> None:
    # Reading `os.environ` decodes every variable. Comparing the dictionary behind it is a hundred times quicker.
    current = getattr(os.environ, "_data", os.environ)
    if current == _known.environment:
        return
    snapshot = dict(current)
    secrets = [secret for name, value in os.environ.copy().items() for secret in _in_variable(name, value)]
    _known.from_environment = _spellings(secrets)
    _known.gather()
    _known.environment = snapshot


def spellings() -> tuple[bytes, ...]:
    return _known.spellings


def is_in(json_text: bytes) -> bool:
    # Not `any(map(…))`, which would hold the GIL through all the searches.
    return any(spelling in json_text for spelling in _known.spellings)


def find(text: str) -> Iterator[Span]:
    for spelling in _known.spellings:
        secret = spelling.decode()
        start = text.find(secret)
        while start >= 0:
            yield start, start + len(secret)
            start = text.find(secret, start + len(secret))


@lru_cache(maxsize=256)
def _kind_of_header(name: bytes) -> Kind | None:
    return kind_of(name.decode("latin-1"))


def _note_header(kind: Kind, value: bytes) -> None:
    text = value.decode("latin-1").strip()
    if text.startswith("AWS4-"):  # a signature that is good for this one request
        return
    if kind is Kind.COOKIE:
        kind = Kind.POSSIBLE
        values = [cookie.partition("=")[2] for cookie in text.split(";")]
    else:
        scheme, _, credential = text.rpartition(" ")
        values = [credential]
        if scheme.lower() == "basic":
            with suppress(ValueError):
                values.append(b64decode(credential).decode().partition(":")[2])
    _known.headers[value] = _spellings(value for value in values if _is_distinctive(kind, value))
    for oldest in list(_known.headers)[:-_REMEMBERED_HEADERS]:
        _known.headers.pop(oldest, None)
    _known.gather()


def _in_variable(name: str, value: str) -> Iterator[str]:
    kind = kind_of(name)
    if kind and _is_distinctive(kind, value.strip()):
        yield value.strip()
    url = _URL_PASSWORD.search(value)
    if url and _is_distinctive(Kind.PASSWORD, url[1]):
        yield url[1]


def _is_distinctive(kind: Kind, value: str) -> bool:
    """Whether a value can be masked everywhere. A word such as `ollama` or `postgres` also occurs innocently."""
    if len(value) < 8 or not value.isprintable() or is_example(value):
        return False
    if kind is Kind.POSSIBLE:
        return len(value) >= 16 and looks_random(value)
    if len(value) >= 16:
        return True
    return not value.isdigit() and (has_digit(value) or looks_random(value))


def _spellings(secrets: Iterable[str]) -> tuple[bytes, ...]:
    """Each secret as it is, in a URL, and in JSON, where it may be escaped once or twice."""
    found: set[str] = set()
    for secret in secrets:
        found |= {secret, quote(secret, safe=""), secret.replace("/", "\\/")}
        for ascii_only in (True, False):
            escaped = json.dumps(secret, ensure_ascii=ascii_only)[1:-1]
            found |= {escaped, json.dumps(escaped, ensure_ascii=ascii_only)[1:-1]}
    return tuple(spelling.encode() for spelling in found)
