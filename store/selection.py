"""Which runs a command is about."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypedDict, Unpack

from ..wire.errors import NotFound, RunbackError
from . import tables, text_search
from .backends.protocol import Session

Moment = str | datetime | timedelta
_Condition = tuple[str, list[Any]]  # SQL, and its parameters

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_ID_LENGTH = 18
_SHORTEST_ID_START = 6
_SEARCHED_FIRST = 2000  # runs
NEWEST_FIRST = "ORDER BY updated_at DESC, run_id DESC"
# As `Run.unit`: equal for runs that are not independent.
UNIT = "coalesce(conversation_id, coalesce(name, '') || ' task ' || tags['task'], replay_of, parent_id, run_id)"


class Conditions(TypedDict, total=False):
    """A selection as keywords: `**conditions: Unpack[Conditions]`. `Selection` says what each means."""

    runs: Sequence[str] | None
    failed: bool
    ok: bool
    name: str | None
    tags: Mapping[str, str | None]
    conversation: str | None
    trace: str | None
    containing: str | None
    since: Moment | None
    before: Moment | None
    limit: int | None
    replays: bool
    tools_version: str | None
    prompt_version: str | None


@dataclass(frozen=True)
class Selection:
    """Runs that meet every condition. Replays are left out unless they are named or asked for."""

    runs: Sequence[str] | None = None  # ids, unique prefixes or "last"; an empty list selects no run
    failed: bool = False
    ok: bool = False
    name: str | None = None
    tags: Mapping[str, str | None] = field(default_factory=dict)  # `None` matches any value
    conversation: str | None = None
    trace: str | None = None
    containing: str | None = None
    since: Moment | None = None
    before: Moment | None = None
    limit: int | None = None  # the newest
    replays: bool = False
    tools_version: str | None = None
    prompt_version: str | None = None
    as_search: bool = False  # `containing` also finds a run by the start of its id, and skips tool definitions

    def __post_init__(self) -> None:
        if self.runs is not None:  # a generator could be read only once
            object.__setattr__(self, "runs", _as_list(self.runs))

    @classmethod
    def of(
        cls, given: "Selection | str | Iterable[str] | None" = None, **conditions: Unpack[Conditions]
    ) -> "Selection":
        if isinstance(given, Selection):
            return replace(given, **conditions)
        if given is None:
            return cls(**conditions)
        return replace(cls(runs=_as_list(given)), **conditions)

    @property
    def is_everything(self) -> bool:
        """Whether nothing narrows it. An empty list of runs does, and so does an empty text."""
        given = (self.runs, self.name, self.conversation, self.trace, self.containing, self.since, self.before)
        if any(value is not None for value in (*given, self.limit, self.tools_version, self.prompt_version)):
            return False
        return not (self.failed or self.ok or self.tags)

    def query(self, session: Session, columns: str = "run_id") -> tuple[str, list[Any]]:
        """SQL for the selected rows of `runs`, in no order, and its parameters."""
        conditions: list[_Condition] = []
        id_start = as_start_of_id(self.containing or "") if self.as_search else ""
        if self.runs is not None:
            run_ids = tables.listed(resolve_all(session, self.runs))
            conditions.append((f"run_id {tables.AMONG}", [run_ids]))
        elif not self.replays and len(id_start) == _ID_LENGTH:  # a replay is named by its whole id
            conditions.append(("(origin <> 'replay' OR run_id = ?)", [id_start]))
        elif not self.replays:
            conditions.append(("origin <> 'replay'", []))
        if statuses := [f"'{status}'" for status in ("failed", "ok") if getattr(self, status)]:
            conditions.append((f"status IN ({', '.join(statuses)})", []))
        equal = {"name": self.name, "conversation_id": self.conversation, "trace_id": self.trace and self.trace.lower()}
        equal |= {"tools_version": self.tools_version, "prompt_version": self.prompt_version}
        conditions += [(f"{column} = ?", [value]) for column, value in equal.items() if value is not None]
        for key, value in self.tags.items():
            conditions.append(("tags[?] IS NOT NULL", [key]) if value is None else ("tags[?] = ?", [key, str(value)]))
        for comparison, given in ((">=", self.since), ("<", self.before)):
            if given is not None:
                conditions.append((f"coalesce(started_at, updated_at) {comparison} ?", [moment(given)]))
        if self.limit is not None and self.limit < 1:
            raise RunbackError("--limit must be at least 1.")
        if self.containing is not None:
            found, needles = self._holding(session, self.containing, conditions)
            if id_start:
                found, needles = f"({found} OR starts_with(run_id, ?))", [*needles, id_start]
            conditions.append((found, needles))
        return _query(columns, conditions, self.limit)

    def _holding(self, session: Session, text: str, conditions: list[_Condition]) -> _Condition:
        """A search of the whole store reads all its text. Often a few runs are all that is wanted, or enough."""
        search = partial(text_search.containing, session, text, everywhere=not self.as_search)
        newest = {run_id for (run_id,) in session.rows(*_query("run_id", conditions, _SEARCHED_FIRST))}
        are_all = len(newest) < _SEARCHED_FIRST
        if are_all or self.limit:
            found = newest.intersection(run_id for (run_id,) in session.rows(*search(among=newest)))
            if are_all or len(found) >= (self.limit or 0):
                return f"run_id {tables.AMONG}", [tables.listed(found)]
        holders, needles = search()
        return f"run_id IN ({holders})", needles

    def ids(self, session: Session) -> list[str]:
        """Oldest first."""
        query, parameters = self.query(session, "run_id, updated_at")
        ordered = f"SELECT run_id FROM ({query}) ORDER BY updated_at, run_id"
        return [run_id for (run_id,) in session.rows(ordered, parameters)]


def _query(columns: str, conditions: list[_Condition], limit: int | None) -> tuple[str, list[Any]]:
    where = " AND ".join(condition for condition, _ in conditions) or "true"
    newest = f" {NEWEST_FIRST} LIMIT {int(limit)}" if limit else ""
    return f"SELECT {columns} FROM runs WHERE {where}{newest}", [value for _, values in conditions for value in values]


def _as_list(runs: str | Iterable[str]) -> list[str]:
    return [runs] if isinstance(runs, str) else list(runs)


def parse_tags(given: Iterable[str]) -> dict[str, str | None]:
    """Each is KEY=VALUE, or KEY for any value."""
    tags: dict[str, str | None] = {}
    for item in given:
        key, equals, value = item.partition("=")
        if not equals:
            tags.setdefault(key, None)
        elif tags.get(key) in (None, value):
            tags[key] = value
        else:
            raise RunbackError(
                f"No run has both {key}={tags[key]} and {item}, since a tag has one value. Give one of them."
            )
    return tags


def resolve_all(session: Session, runs: Sequence[str]) -> list[str]:
    """Whole ids take one query, however many they are."""
    whole = [run for run in runs if len(run) == _ID_LENGTH]
    query = f"SELECT run_id FROM runs WHERE run_id {tables.AMONG}"
    known = {run_id for (run_id,) in session.rows(query, [tables.listed(whole)])} if whole else set()
    return [run if run in known else resolve(session, run) for run in runs]


def resolve(session: Session, run: str) -> str:
    if run == "last":
        found = session.rows(f"SELECT run_id FROM runs WHERE origin <> 'replay' {NEWEST_FIRST} LIMIT 1")
        if not found:
            raise NotFound("The store has no runs yet. Record one, or try: runback demo")
        return found[0][0]
    test = "run_id = ?" if len(run) >= _ID_LENGTH else "starts_with(run_id, ?)"
    found = session.rows(f"SELECT run_id FROM runs WHERE {test} {NEWEST_FIRST} LIMIT 4", [run.lower()])
    if not found or not run:
        raise NotFound(f"There is no run {run!r} in this store. List them with: runback runs")
    if len(found) > 1:
        raise RunbackError(f"{run!r} starts several ids, such as {', '.join(run_id for (run_id,) in found[:3])}.")
    return found[0][0]


def moment(given: Moment) -> datetime:
    """A time ago (`7d`) or a date, local unless it says otherwise, as the store's UTC."""
    try:
        if isinstance(given, str):
            ago = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smhdw])", given.strip())
            given = timedelta(**{_UNITS[ago[2]]: float(ago[1])}) if ago else datetime.fromisoformat(given.strip())
        when = datetime.now(UTC) - given if isinstance(given, timedelta) else given
        return when.astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        raise RunbackError(
            f"{given!r} is not a time. Use a span such as 7d or 12h, or a date such as 2026-12-31."
        ) from None


def as_start_of_id(text: str) -> str:
    """Empty unless the text could be the start of a run's id, and is too long to be that by chance."""
    return text.lower() if re.fullmatch(rf"[0-9a-zA-Z]{{{_SHORTEST_ID_START},{_ID_LENGTH}}}", text) else ""
