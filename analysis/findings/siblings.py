"""A run's writes, against those of passing runs of the same task."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...runs.display.wording import shortened
from ...runs.run import Run
from ...runs.steps import Call
from ...store import Store, tables
from ...wire.jsontext import Json
from .signals import Finding

_SIBLINGS_READ = 10
_RUNS_AT_ONCE = 200  # each read of the store has a fixed cost
_SHORTEST_TELLING_QUESTION = 20
# Runs of one name and one task; or, with no task, of one first question.
_SIBLINGS = f"""
    WITH keyed AS (
        SELECT run_id, status, origin, has_transcript, coalesce(name, '') AS name,
               coalesce('task ' || tags['task'], CASE WHEN length(question) >= {_SHORTEST_TELLING_QUESTION} THEN question END) AS task
        FROM runs),
    asked AS (FROM keyed WHERE run_id {tables.AMONG}),
    passing AS (
        SELECT name, task, max(run_id, {_SIBLINGS_READ + 1}) AS run_ids FROM keyed SEMI JOIN asked USING (name, task)
        WHERE status = 'ok' AND origin <> 'replay' AND has_transcript GROUP BY ALL)
    SELECT run_id, run_ids FROM asked JOIN passing USING (name, task)"""

_DECLARING_WRITES = (
    f"""SELECT DISTINCT run_id FROM events WHERE run_id {tables.AMONG} AND contains(body, '"writes":')"""
)


class Siblings:
    """Passing runs of the same task or question, for each of some runs. Ask for each run once."""

    def __init__(self, store: Store, run_ids: list[str], writes: Collection[str]) -> None:
        self._store, self._loaded = store, dict[str, Run]()
        rows = store.portable_query(_SIBLINGS, [tables.listed(run_ids)])
        self._ids = {row["run_id"]: [other for other in row["run_ids"] if other != row["run_id"]] for row in rows}
        if self._ids and not writes:  # only writes are compared, so runs that declare none need not be read
            involved = {run_id for one, others in self._ids.items() for run_id in (one, *others)}
            declaring = {row["run_id"] for row in store.portable_query(_DECLARING_WRITES, [tables.listed(involved)])}
            self._ids = {one: others for one, others in self._ids.items() if not declaring.isdisjoint((one, *others))}

    def of(self, run: Run) -> list[Run]:
        wanted = self._ids.pop(run.run_id, [])
        if absent := [run_id for run_id in wanted if run_id not in self._loaded]:
            later = (run_id for listed in self._ids.values() for run_id in listed)
            batch = dict.fromkeys(absent)
            while len(batch) < _RUNS_AT_ONCE and (run_id := next(later, None)):
                batch[run_id] = None
            kept = {run_id: self._loaded[run_id] for run_id in (*wanted, *batch) if run_id in self._loaded}
            self._loaded = kept | {other.run_id: other for other in self._store.load_all(batch.keys() - kept.keys())}
        others = [self._loaded[run_id] for run_id in wanted if run_id in self._loaded]
        if "task" in run.tags or not others:
            return others
        question = _question(run)
        return [other for other in others if _question(other) == question]


def _question(run: Run) -> str | None:
    """The stored question is only the start of it."""
    first = run.steps[0] if run.steps else None
    messages = map(first.read, first.dialect.history(first.request)) if first else ()
    return next((message.text for message in messages if message.role == "user" and message.text), None)


class DifferingWrite(NamedTuple):
    finding: Finding
    is_wrong_call: bool  # else a call is missing


class _Compared(NamedTuple):
    extra: list[Call]
    missing: list[Call]
    other: Run

    @property
    def agreement(self) -> tuple[float, int]:
        return self.extra[0].step if self.extra else float("inf"), -len(self.missing)


def differing_write(run: Run, siblings: Sequence[Run], writes: Collection[str]) -> DifferingWrite | None:
    """Against the passing run that agrees longest. Order is ignored, and so are writes that failed."""
    if not siblings or not run.steps:
        return None
    writes = {*writes, *run.writes, *(name for sibling in siblings for name in sibling.writes)}
    ours = _written(run, writes)
    compared = []
    for other in siblings:
        theirs = _written(other, writes)
        compared.append(_Compared(_beyond(ours, theirs), _beyond(theirs, ours), other))
    if any(not one.extra and not one.missing for one in compared):
        return None
    extra, missing, other = max(compared, key=lambda one: one.agreement)
    if not extra:
        evidence = f"it never made {shortened(str(missing[0].call))}, as the passing run {other.run_id} did"
        return DifferingWrite(Finding("write_differs", run.branch()[-1].number, evidence, missing[0].name), False)
    call = extra[0]
    twins = [twin.arguments for twin in missing if twin.name == call.name and isinstance(twin.arguments, dict)]
    if twins and isinstance(call.arguments, dict):
        twin = min(twins, key=lambda twin: len(_differing_keys(call.arguments, twin)))
        keys = _differing_keys(call.arguments, twin)
        evidence = (
            f"{call.name} has {_only(call.arguments, keys)}; the passing run {other.run_id} has {_only(twin, keys)}"
        )
    else:
        evidence = f"the passing run {other.run_id} makes no {shortened(str(call.call))}"
    return DifferingWrite(Finding("write_differs", call.step, evidence, call.name, call=call.place), True)


def _written(run: Run, writes: Collection[str]) -> list[Call]:
    return [call for call in run.tool_calls if call.name in writes and not call.is_error] if writes else []


def _beyond(these: list[Call], those: list[Call]) -> list[Call]:
    left = Counter(call.call.key for call in those)
    beyond = []
    for call in these:
        left[call.call.key] -= 1
        if left[call.call.key] < 0:
            beyond.append(call)
    return beyond


def _differing_keys(one: Json, other: Json) -> list[str]:
    return [key for key in other | one if other.get(key, ...) != one.get(key, ...)]


def _only(arguments: Json, keys: list[str]) -> str:
    return shortened(", ".join(f"{key}={arguments[key]!r}" if key in arguments else f"no {key}" for key in keys))
