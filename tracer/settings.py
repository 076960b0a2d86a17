"""Settings: what `configure` was given, else the environment, else the default."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from .never_raise import report_once

Redact = Callable[[str], str]
SpanContent = Literal["none", "names", "steps", "full"]
StorePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Settings:
    store: Path
    keep: Literal["all", "failed"] = "all"
    span_content: SpanContent | None = None  # unset: `steps` for an Agent, and `names` for all else
    max_bytes: int | None = None
    auto_fold: bool = True
    ship_to: str = ""
    ship_headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    spool_bytes: int = 256_000_000
    drain_seconds: float = 5.0
    redact_spans: Redact | None = None
    redact_store: Redact | None = None


def parse_size(size: int | str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())):
        raise ValueError(f"{size!r} is not a size such as 500MB or 2GiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def _one_of(*choices: str) -> Callable[[Any], str]:
    def choose(value: Any) -> str:
        if str(value).lower() not in choices:
            raise ValueError(f"{value!r} is not one of {', '.join(choices)}")
        return str(value).lower()

    return choose


def _function(value: Any) -> Any:
    if not callable(value):
        raise ValueError(f"{value!r} is not a function")
    return value


def _base_url(url: str) -> str:
    if url and not re.fullmatch(r"https?://[^/\s@?#]+(/[^\s?#]*)?", url.strip()):
        raise ValueError("it must be an http or https address, with any token in RUNBACK_SHIP_HEADERS")
    return url.strip().rstrip("/").removesuffix("/v1/logs")


def _headers(given: str | Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """As OpenTelemetry's variables spell them. The message must not quote them."""
    if isinstance(given, str):
        entries = (entry.partition("=") for entry in given.split(",") if entry.strip())
        given = {name.strip(): unquote(value).strip() for name, _, value in entries}
    if not all(re.fullmatch(r"[\w-]+=[ -~]+", f"{name}={value}", re.ASCII) for name, value in given.items()):
        raise ValueError("write them as name=value,name=value")
    return tuple(given.items())


def _seconds(given: float | str) -> float:
    if not 0 <= (seconds := float(given)) <= 3600:
        raise ValueError(f"{given!r} is not from 0 to 3,600 seconds")
    return seconds


_addresses: dict[Path, str] = {}


def locate(store: StorePath) -> Path:
    """A store's folder. One in a database elsewhere has a folder too, where what is recorded here waits for it."""
    if not (isinstance(store, str) and re.match(r"[a-z][a-z+]+://", store)):
        return Path(store).expanduser().absolute()
    name = hashlib.sha256(re.sub(r"//.*@|\?.*", "", store).encode()).hexdigest()[:16]
    folder = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "runback", name).expanduser().absolute()
    _addresses[folder] = store
    return folder


def address_of(folder: Path) -> str | None:
    return _addresses.get(folder)


def for_child(folder: Path) -> dict[str, str]:
    """What names this store to another process. An address holds a password, so it is no command's argument."""
    return {"RUNBACK_STORE": address_of(folder) or str(folder)}


# Resolved once, so that a later change of directory does not start a second store.
_folder = lru_cache(maxsize=64)(locate)


_PLAIN: dict[str, Callable[[Any], Any]] = {
    "store": _folder,
    "keep": _one_of("all", "failed"),
    "span_content": _one_of("none", "names", "steps", "full"),
    "max_bytes": parse_size,
    "auto_fold": lambda value: _one_of("1", "true", "0", "false")(value) in ("1", "true"),
    "ship_to": _base_url,
    "ship_headers": _headers,
    "spool_bytes": parse_size,
    "drain_seconds": _seconds,
}
_PARSERS = _PLAIN | {
    "store": locate,
    "redact_spans": _function,
    "redact_store": _function,
}
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURED: dict[str, SpanContent] = {
    "NO_CONTENT": "none",
    "FALSE": "none",
    "EVENT_ONLY": "none",
    "SPAN_ONLY": "full",
    "SPAN_AND_EVENT": "full",
}
_VARIABLES = (*(f"RUNBACK_{name.upper()}" for name in _PLAIN), _CAPTURE)
_UNCHANGED: Any = object()

_configured: dict[str, Any] = {}


def configure(
    *,
    store: StorePath | None = _UNCHANGED,
    keep: Literal["all", "failed"] | None = _UNCHANGED,
    span_content: SpanContent | None = _UNCHANGED,
    max_bytes: int | str | None = _UNCHANGED,
    auto_fold: bool | None = _UNCHANGED,
    ship_to: str | None = _UNCHANGED,
    ship_headers: Mapping[str, str] | str | None = _UNCHANGED,
    spool_bytes: int | str | None = _UNCHANGED,
    drain_seconds: float | None = _UNCHANGED,
    redact_spans: Redact | None = _UNCHANGED,
    redact_store: Redact | None = _UNCHANGED,
) -> None:
    """Changes the settings of runs that start from now on.

    Each setting but the two functions also has an environment variable, such as RUNBACK_STORE. Pass `None` to use that
    again.

    Args:
        store: The store's folder, or a ClickHouse address.
        keep: `failed` keeps only the figures of runs that end as `ok`.
        span_content: How much of the transcript goes into OpenTelemetry spans.
        max_bytes: The store's size limit, such as `2GB`.
        auto_fold: Whether a child process moves new records into the database. Otherwise the next read does.
        ship_to: The OTLP address to send records to.
        ship_headers: The headers for that address, such as a token.
        spool_bytes: The most that may wait on disk to be shipped.
        drain_seconds: How long an exiting process waits for shipping.
        redact_spans: A function from text to text, for what goes into spans.
        redact_store: The same, for what is stored or shipped.
    """
    given = {name: value for name, value in locals().items() if value is not _UNCHANGED}
    parsed: dict[str, Any] = {}
    for name, value in given.items():
        try:
            parsed[name] = None if value is None else _PARSERS[name](value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    _configured.update(parsed)
    _resolve.cache_clear()


@contextmanager
def overridden(**given: Any) -> Iterator[None]:
    """`configure`, for as long as a block lasts."""
    earlier = {name: _configured.get(name) for name in given}
    configure(**given)
    try:
        yield
    finally:
        _configured.update(earlier)
        _resolve.cache_clear()


def current() -> Settings:
    return _resolve(tuple(map(os.environ.get, _VARIABLES)))


@lru_cache(maxsize=1)
def _resolve(environment: tuple[str | None, ...]) -> Settings:
    values: dict[str, Any] = {}
    if captured := _CAPTURED.get((environment[-1] or "").strip().upper()):
        values["span_content"] = captured
    for (name, parse), variable, text in zip(_PLAIN.items(), _VARIABLES, environment, strict=False):
        try:
            values |= {name: parse(text)} if text else {}
        except ValueError as error:
            report_once(variable, f"{variable} is ignored: {error}.")
            values |= {name: "none"} if name == "span_content" else {}  # a typo must not export more than was meant
    values |= {name: value for name, value in _configured.items() if value is not None}
    return Settings(values.pop("store", None) or _folder(".runback"), **values)
