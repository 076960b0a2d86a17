"""Writing values as the command line reads them."""

import json
import shlex
from collections.abc import Iterable
from typing import Any

from ...store import Selection

Flag = tuple[str, str | None]  # its name, and its value unless it is a switch

# Every other edit takes text, or `@file`.
_NAMES = ("agent", "model", "tools")
_JSON_VALUES = ("set", "schema")


def as_json(value: Any) -> str:
    """With escapes wherever a terminal would hide or act on a character."""
    written = json.dumps(value, ensure_ascii=False)
    return written if written.isprintable() else json.dumps(value)


def optional(flag: str, value: object) -> list[Flag]:
    return [] if value is None else [(flag, str(value))]


def repeated(flag: str, values: Iterable[str]) -> list[Flag]:
    return [(flag, value) for value in values]


def edit_flags(keyword: str, value: Any) -> list[Flag]:
    """The flags of one edit. What they cannot spell goes to `--edit` as JSON."""
    values = _flag_values(keyword, value)
    if values is None or not all(written.replace("\n", "").isprintable() for written in values):
        return [("--edit", as_json({keyword: value}))]
    return repeated("--" + keyword.replace("_", "-"), values)


def _flag_values(keyword: str, value: Any) -> list[str] | None:
    if isinstance(value, int):
        return [str(value)]
    if isinstance(value, str):
        return [value if keyword in _NAMES else _literal(value)]
    if isinstance(value, list):
        return None if keyword == "tools" else value
    if keyword == "system_replace":
        if any("\\" in old + new for old, new in value.items()):
            return None
        return ["=".join(_literal(side).replace("=", "\\=") for side in pair) for pair in value.items()]
    if any("=" in key for key in value):
        return None
    write = as_json if keyword in _JSON_VALUES else _literal
    return [f"{key}={write(item)}" for key, item in value.items()]


def _literal(text: str) -> str:
    """For a flag that reads `@file`."""
    return "@" + text if text.startswith("@") else text


def selection_words(selection: Selection) -> list[str]:
    """The arguments and flags that select the same runs."""
    words = list(selection.runs or ())
    for name, value in vars(selection).items():
        flag = "--" + name.replace("_", "-")
        if name == "tags":
            for key, wanted in value.items():
                words += ["--tag", key if wanted is None else f"{key}={wanted}"]
        elif value is True:
            words.append(flag)
        elif name != "runs" and value is not None and value is not False:
            words += [flag, str(value)]
    return words


def command_line(words: Iterable[str], flags: Iterable[Flag]) -> str:
    """Quoted for a POSIX shell."""
    written = [flag if value is None else f"{flag} {shlex.quote(value)}" for flag, value in flags]
    return " \\\n  ".join([shlex.join(["runback", *words]), *written])
