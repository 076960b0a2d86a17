"""Writing values as the command line reads them."""

import json
import shlex
from collections.abc import Iterable
from typing import Any

Flag = tuple[str, str | None]  # its name, and its value unless it is a switch


def literal(text: str) -> str:
    """For a flag that reads `@file`."""
    return "@" + text if text.startswith("@") else text


def as_json(value: Any) -> str:
    """With escapes wherever a terminal would hide or act on a character."""
    written = json.dumps(value, ensure_ascii=False)
    return written if written.isprintable() else json.dumps(value)


def optional(flag: str, value: object) -> list[Flag]:
    return [] if value is None else [(flag, str(value))]


def repeated(flag: str, values: Iterable[str]) -> list[Flag]:
    return [(flag, value) for value in values]


def command_line(words: Iterable[str], flags: Iterable[Flag]) -> str:
    """Quoted for a POSIX shell."""
    written = [flag if value is None else f"{flag} {shlex.quote(value)}" for flag, value in flags]
    return " \\\n  ".join([shlex.join(["runback", *words]), *written])
