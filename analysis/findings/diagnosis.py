"""`why`: what can be seen to have gone wrong in a run, and in many."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

from ...runs.display import difference, html
from ...runs.display.wording import shortened
from ...runs.run import Run
from ...runs.steps import Call
from ...store import Conditions, Selection, Store, tables
from ...store.store import Selector, StoreLike
from ...wire.errors import RunbackError
from . import signals
from .plans import plan_findings
from .signals import Finding

if TYPE_CHECKING:
    from pandas import DataFrame

NOTHING = "nothing found"
NO_TRANSCRIPT = "no transcript"
_SIBLINGS_READ = 10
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


@dataclass(frozen=True, repr=False)
class Why:
    run_id: str
    findings: list[Finding]

    def lines(self) -> list[str]:
        return [f"step {found.step or '–'}, {found.kind}: {found.evidence}" for found in self.findings] or [NOTHING]

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def _repr_html_(self) -> str:
        rows = [
            (f.step, f.kind, "\n".join(filter(None, (f.evidence, f.suggests and f"Suggests {f.suggests}.", f.command))))
            for f in self.findings
        ]
        return html.table(("step", "finding", "evidence"), rows) if rows else html.paragraphs([NOTHING])


def why(run: str | Run = "last", *, store: StoreLike = None, writes: Sequence[str] = ()) -> Why:
    """Observations on one run, in step order. `writes` names tools that change something, beyond those declared so."""
    opened = Store(store)
    found = opened.load(run)
    found.require_transcript()
    return Why(found.run_id, observe(found, _Siblings(opened, [found.run_id]).of(found), writes))


def diff(left: str | Run, right: str | Run, *, store: StoreLike = None) -> difference.Difference:
    """Two runs from their first difference."""
    return difference.diff(Store(store).load(left), Store(store).load(right))


def findings(
    selection: Selector = None,
    *,
    store: StoreLike = None,
    writes: Sequence[str] = (),
    on_run: Callable[[int], object] = lambda total: None,
    **conditions: Unpack[Conditions],
) -> "DataFrame":
    """One row a finding, for every selected run. A run with none has one row, of kind `nothing found`
    or, if it was pruned, `no transcript`.
    """
    from pandas import DataFrame

    opened = Store(store)
    run_ids = opened.select(Selection.of(selection, **conditions))
    siblings, rows = _Siblings(opened, run_ids), []
    for run in opened.load_all(run_ids) if run_ids else ():
        seen = observe(run, siblings.of(run), writes) or [Finding(NO_TRANSCRIPT if run.figures else NOTHING, None, "")]
        rows += ({"run_id": run.run_id, "status": run.status} | vars(found) for found in seen)
        on_run(len(run_ids))
    return DataFrame(rows, columns=["run_id", "status", *Finding.__dataclass_fields__]).astype({"step": "Int64"})


def failures(
    selection: Selector = None,
    *,
    store: StoreLike = None,
    writes: Sequence[str] = (),
    on_run: Callable[[int], object] = lambda total: None,
    **conditions: Unpack[Conditions],
) -> "DataFrame":
    """The selection's failed runs, grouped by finding, commonest first. A run can be in several groups."""
    import duckdb

    chosen = Selection.of(selection, **conditions)
    if chosen.ok and not chosen.failed:
        raise RunbackError("Only failed runs are grouped, so leave out --ok. To read a passing run: runback why RUN")
    found = findings(chosen, store=store, writes=writes, on_run=on_run, failed=True, ok=False)
    query = """
        SELECT kind, subject, count(DISTINCT run_id) AS runs, runs / (SELECT count(DISTINCT run_id) FROM found) AS share,
               first(run_id ORDER BY run_id DESC) AS example, first(evidence ORDER BY run_id DESC, step) AS evidence,
               list(DISTINCT run_id ORDER BY run_id DESC) AS run_ids
        FROM found GROUP BY kind, subject ORDER BY runs DESC, kind, subject"""
    with duckdb.connect() as connection:
        groups = connection.register("found", found).execute(query).df()
    return groups.assign(run_ids=groups.run_ids.map(list))


def observe(run: Run, siblings: Sequence[Run] = (), writes: Collection[str] = ()) -> list[Finding]:
    single = (signals.tool_errors, signals.bad_arguments, signals.loops, signals.token_jumps)
    found = [finding for signal in single for finding in signal(run)]
    wrong: dict[int, str | None] = {}
    if run.marked_step and run.failure:
        wrong[run.marked_step] = next((pattern.tool for pattern in run.checks.expect_calls), None)
    for finding, is_wrong_call in _differing_write(run, siblings, {*writes, *run.writes}):
        found.append(finding)
        wrong = {finding.step: None} | wrong if is_wrong_call and finding.step else wrong
    found += plan_findings(run, wrong)
    return [*sorted(found, key=lambda finding: finding.step or 0), *signals.ending(run)]


def _differing_write(run: Run, siblings: Sequence[Run], writes: set[str]) -> Iterator[tuple[Finding, bool]]:
    """Against the passing run that agrees longest. Order is ignored, and so are writes that failed."""
    writes = writes.union(*(sibling.writes for sibling in siblings))

    def written(by: Run) -> list[Call]:
        return [made for made in by.tool_calls if made.call.name in writes and not made.is_error]

    def beyond(these: list[Call], those: list[Call]) -> list[Call]:
        left = Counter(made.call.key for made in those)
        return [made for made in these if (left.subtract([made.call.key]) or left[made.call.key] < 0)]

    ours = written(run)
    compared = [(beyond(ours, theirs := written(other)), beyond(theirs, ours), other) for other in siblings]
    if not compared or not run.steps or any(not extra and not missing for extra, missing, _ in compared):
        return
    extra, missing, other = max(
        compared, key=lambda sides: (sides[0][0].step if sides[0] else float("inf"), -len(sides[1]))
    )
    if not extra:
        evidence = f"it never made {shortened(str(missing[0].call))}, as the passing run {other.run_id} did"
        yield Finding("write_differs", run.branch()[-1].number, evidence, missing[0].call.name), False
        return
    call = extra[0].call
    twins = [
        made.call.arguments for made in missing if made.call.name == call.name and isinstance(made.call.arguments, dict)
    ]
    if twins and isinstance(call.arguments, dict):
        differences = (
            ([key for key in twin | call.arguments if twin.get(key, ...) != call.arguments.get(key, ...)], twin)
            for twin in twins
        )
        keys, twin = min(differences, key=lambda difference: len(difference[0]))
        here, there = (
            shortened(", ".join(f"{key}={given[key]!r}" if key in given else f"no {key}" for key in keys))
            for given in (call.arguments, twin)
        )
        evidence = f"{call.name} has {here}; the passing run {other.run_id} has {there}"
    else:
        evidence = f"the passing run {other.run_id} makes no {shortened(str(call))}"
    yield Finding("write_differs", extra[0].step, evidence, call.name), True


class _Siblings:
    """Passing runs of the same task or question."""

    def __init__(self, store: Store, run_ids: list[str]) -> None:
        self._store, self._loaded = store, dict[str, Run]()
        self._ids: dict[str, list[str]] = defaultdict(list)
        self._ids.update(
            (row["run_id"], row["run_ids"]) for row in store.portable_query(_SIBLINGS, [tables.listed(run_ids)])
        )

    def of(self, run: Run) -> list[Run]:
        wanted = [run_id for run_id in self._ids[run.run_id] if run_id != run.run_id]
        if absent := [run_id for run_id in wanted if run_id not in self._loaded]:
            later = (run_id for listed in self._ids.values() for run_id in listed if run_id not in self._loaded)
            kept = {run_id: self._loaded[run_id] for run_id in wanted if run_id in self._loaded}
            batch = list(dict.fromkeys([*absent, *later]))[:200]  # each read of the store has a fixed cost
            self._loaded = kept | {other.run_id: other for other in self._store.load_all(batch)}
        del self._ids[run.run_id]
        others = [self._loaded[run_id] for run_id in wanted if run_id in self._loaded]
        return others if "task" in run.tags else [other for other in others if _said(other) == _said(run)]


def _said(run: Run) -> list[str]:
    """The stored question is only the start of the first."""
    return [message.text for message in run.transcript if message.role == "user" and message.text][:1]
