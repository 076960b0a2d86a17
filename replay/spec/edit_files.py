"""Edit files. One may come from a model or a stranger, so it holds data alone, and names nothing to load or run."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...store.importers.reading import read_text
from ...wire.changes import Changes
from ...wire.dialects import DIALECTS, Dialect
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ...wire.paths import with_value
from .keywords import json_object, wrong_type

EditFile = str | os.PathLike[str] | Mapping[str, Any]


def read_object(given: object) -> tuple[str, Json]:
    """What to call it in an error, and the object, from a path, JSON text or a mapping."""
    if isinstance(given, Mapping):
        return "edit", json_object("edit", given)
    if not isinstance(given, str | os.PathLike):
        raise wrong_type("edit", "a file's path or a mapping", given)
    place, value = read_json(given, "--edit")
    if not isinstance(value, dict):
        raise RunbackError(f'{place} must hold one JSON object, such as {{"describe": {{"TOOL": "TEXT"}}}}.')
    return place, value


def read_json(given: str | os.PathLike[str], flag: str) -> tuple[str, Any]:
    """What to call it in an error, and the value, from a path or JSON text."""
    if given == "":
        raise RunbackError(f"{flag} is empty. Name a file, or leave it out.")
    if isinstance(given, str) and given.startswith(("{", "[{")):
        place, text = flag, given
    else:
        place, text = os.fspath(given), read_text(Path(given))
    return place, parse_json(text, place)


def parse_json(text: str, place: str) -> Any:
    """An error calls the text `place`."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        found = text[error.pos : error.pos + 20]
        raise RunbackError(f"{place} is not valid JSON: {error}, at {repr(found) if found else 'its end'}.") from None
    except (ValueError, RecursionError) as error:
        raise RunbackError(f"{place} is not valid JSON: {error}.") from None


def as_file(edit: Json) -> str:
    """An edit's object, as its file holds it."""
    return json.dumps(edit, indent=2, ensure_ascii=False) + "\n"


def require_only_data(tools: object, fields: Mapping[str, Any]) -> None:
    """Refuses `tools` and `set` that would have code run, here or by the provider."""
    are_definitions = isinstance(tools, list) and all(isinstance(tool, dict) and "tools" not in tool for tool in tools)
    if tools is not None and not are_definitions:
        raise RunbackError("tools must be a list of functions' definitions. To name a file or code, pass --tools.")
    for path, value in fields.items():
        request = with_value({}, path, value)
        if any(_reaches_further(dialect, request) for dialect in DIALECTS.values()):
            raise RunbackError(
                f"An edit file cannot set {path}, which can run tools or use what the provider holds. "
                "If you mean it, pass it with --set."
            )


def _reaches_further(dialect: Dialect, request: Json) -> bool:
    if request.keys() & set(dialect.tool_fields):
        return True
    try:
        return dialect.detach(request, (), Changes()) != request
    except (RunbackError, AttributeError, TypeError):  # one of those fields, in a shape that no recording has
        return True


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is there twice, and one of its values would be lost")
        found[key] = value
    return found
