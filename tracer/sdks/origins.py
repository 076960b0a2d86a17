"""Which server the keys in the environment were set for."""

import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from ...wire.errors import RunbackError

_ADDRESS = re.compile(r"https?://([^/\s@]*@)?([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/\S*)?")
_USUAL_PORTS = {"http": 80, "https": 443}
_OTHER_NAMES = {"api.cohere.ai": "api.cohere.com"}


class Service(NamedTuple):
    """The environment variables through which an SDK finds a service."""

    key_variables: tuple[str, ...]
    url_variable: str
    vendor_url: str = ""

    @property
    def base_url(self) -> str:
        return (os.environ.get(self.url_variable) or self.vendor_url).rstrip("/")

    @property
    def key_variable(self) -> str | None:
        """The first that is set."""
        return next((name for name in self.key_variables if os.environ.get(name)), None)

    def is_at(self, url: str) -> bool:
        return same_origin(url, self.base_url)


def check_address(url: str) -> None:
    if not _ADDRESS.fullmatch(url) or _origin(url) is None:
        raise RunbackError(f"--base-url {url!r} is not an http or https address.")


def same_origin(one: str, other: str) -> bool:
    """Whether the scheme, the host and the port are equal."""
    origin = _origin(one)
    return origin is not None and origin == _origin(other)


def same_place(one: str, other: str) -> bool:
    """Whether the path is equal too, since a gateway can route by it."""
    return same_origin(one, other) and urlsplit(one).path.rstrip("/") == urlsplit(other).path.rstrip("/")


def host_of(url: str) -> str:
    origin = _origin(url)
    return origin[1] if origin else ""


def _origin(url: str) -> tuple[str, str, int] | None:
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    if parts.scheme not in _USUAL_PORTS or not parts.hostname:
        return None
    return parts.scheme, _OTHER_NAMES.get(parts.hostname, parts.hostname), port or _USUAL_PORTS[parts.scheme]


def read_key(variable: str) -> str:
    """The key that `--key-env` names."""
    if key := os.environ.get(variable, "").strip():
        return key
    if re.fullmatch(r"[A-Z_][A-Z\d_]*", variable):
        raise RunbackError(f"--key-env {variable}: that environment variable is not set.")
    # It may be the key itself, so it is not repeated.
    raise RunbackError("--key-env takes the name of an environment variable that is set, not a key.")
