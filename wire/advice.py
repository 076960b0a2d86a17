"""What to try after a provider has refused a request."""

import re

from .dialects import DIALECTS, Dialect
from .jsontext import Json
from .paths import paths_in

# Field names that a message also uses as ordinary words. They count only where it marks them as names.
_COMMON_WORDS = {"user", "text", "stop", "store", "stream", "include", "format", "prompt", "name", "mode", "id"}


def removal_hint(dialect: Dialect, message: str, request: Json) -> str | None:
    """A sentence with the `--set` that removes the field which the provider's message names first, if it names one."""
    # A gateway can word its refusal in the terms of another API.
    essential = {field for each in DIALECTS.values() for field in (each.history_key, *each.history_fields)}
    essential |= {"model", "system", "systemInstruction", "tool_results", dialect.tool_fields[0]}
    if re.search(rf"\b({'|'.join(essential)})(\.\d|\[\d)", message):
        return None  # the fault is inside a message or a tool
    mentions: list[tuple[int, int, str]] = []
    for path in paths_in(request, depth=2):
        field, _, inner = path.partition(".")
        if field in essential or inner == "type":  # an object without its type is refused too
            continue
        for name in filter(None, (path, inner)):
            if found := re.search(_mention(name), message):
                mentions.append((found.start(), -len(name), path))
    if not mentions:
        return None
    path = min(mentions)[2]
    if path in dialect.required_defaults:
        return f"To send another `{path}`, add --set {path}=VALUE"
    return f"To send the request without `{path}`, add --set {path}=null"


def _mention(name: str) -> str:
    escaped = re.escape(name)
    if name in _COMMON_WORDS or len(name) == 1:
        return rf"(?<=['\"`]){escaped}(?=['\"`])|(?<![\w.]){escaped}(?=:)|(?<=: ){escaped}$"
    return rf"(?i)(?<![\w.-]){escaped}(?![\w-])"
