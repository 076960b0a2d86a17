"""The rows of an export, however they were saved: in either case, with JSON inside strings, or more than once."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from ....runs.records import LATEST
from ....wire.errors import BadRecord
from ....wire.jsontext import Json, as_number, as_object, dumps, loads
from ..drafts import microseconds

_LONGEST_TAG = 200
_EARLIEST = 10**15  # in 2001. A time in seconds, read as milliseconds, comes before it.
# Metadata that SDKs and frameworks add by themselves.
_AUTOMATIC = re.compile(
    r"_|(ls|lc|(is_)?lang(graph|smith|chain|fuse)|checkpoint)_|(attributes|resourceAttributes|scope)\.|thread_id$", re.I
)


def snake_case(row: Any) -> Json:
    """Only the row's own field names change, since what they hold is the user's."""
    return {_snake_case(key): value for key, value in as_object(row).items()}


@lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])([A-Z])", r"_\1", name).lower()


def decoded(value: Any) -> Any:
    """What a string holds as JSON, which can be another such string. Any other value is left as it is."""
    while isinstance(value, str) and value.startswith(("{", "[", '"')):
        try:
            value = loads(value)
        except (ValueError, RecursionError):
            break
    return value


def decoded_object(value: Any) -> Json:
    return as_object(decoded(value))


def number(value: Any) -> float | None:
    """Decimals and 64-bit integers are exported as strings."""
    try:
        return as_number(float(value) if isinstance(value, str) else value)
    except ValueError:
        return None


def first(row: Json, *keys: str) -> Any:
    """A field that has had several names."""
    return next((row[key] for key in keys if not _is_empty(row.get(key))), None)


def _is_empty(value: Any) -> bool:
    return value is None or value in ("", "{}", {}, [])


def merged(rows: Iterable[Json]) -> list[Json]:
    """One row for each id. A later or fuller copy overrides what it states, whichever was read first."""
    copies: dict[str, list[Json]] = defaultdict(list)
    for row in rows:
        copies[str(row["id"])].append(row)
    return [_merged(copies[key]) for key in sorted(copies)]


def _merged(copies: list[Json]) -> Json:
    if len(copies) == 1:
        return copies[0]

    def rank(row: Json) -> tuple[int, bool, int, bytes]:
        text = dumps(row)
        return changed_at(row) or 0, bool(row.get("end_time")), len(text), text

    whole: Json = {}
    for row in sorted(copies, key=rank):
        whole = _overlaid(whole, row)
    return whole


def _overlaid(older: Json, newer: Json) -> Json:
    whole = dict(older)
    for key, value in newer.items():
        if key in ("extra", "metadata") and isinstance(value, dict):  # an update adds to these
            whole[key] = _overlaid(as_object(older.get(key)), value)
        elif key not in whole or not _is_empty(value):
            whole[key] = value
    return whole


def changed_at(row: Json) -> int | None:
    return microseconds(first(row, "updated_at", "modified_at", "created_at", "timestamp"))


def nanoseconds(row: Json) -> tuple[int, int]:
    """When it began and ended. One that has not ended takes no time."""
    start = _time(row, "start_time") or 0
    return start * 1000, (_time(row, "end_time") or start) * 1000


def _time(row: Json, key: str) -> int | None:
    """Times put the steps in order, so one that cannot be read is not passed over."""
    given = row.get(key)
    if given in (None, ""):
        return None
    milliseconds = as_number(given)  # as pandas and LangSmith's JavaScript SDK write a time
    at = microseconds(given) if milliseconds is None else int(milliseconds * 1000)
    if at is None or not _EARLIEST <= at < LATEST:
        raise BadRecord(f"{given!r:.40} is no {key.replace('_', ' ')}. Export times as in 2026-03-01T12:00:00Z")
    return at


def user_tags(names: Any, metadata: Json) -> Json:
    """Runback's tags have values, so a bare tag gets `true`."""
    names = decoded(names)
    tags: Json = {name: "true" for name in names if isinstance(name, str)} if isinstance(names, list) else {}
    for key, given in metadata.items():
        value = decoded(given)
        if isinstance(value, str | int | float) and 0 < len(str(value)) <= _LONGEST_TAG and not _AUTOMATIC.match(key):
            tags[key] = str(value).lower() if isinstance(value, bool) else value
    return tags


def count(counts: Json, *names: str) -> int | None:
    found = number(first(counts, *names))
    return None if found is None or found < 0 else int(found)


def without_nulls(fields: Any) -> Any:
    return {key: value for key, value in fields.items() if value is not None} if isinstance(fields, dict) else fields
