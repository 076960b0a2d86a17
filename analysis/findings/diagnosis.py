"""`why` for one run: what can be seen to have gone wrong in it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Unpack

from ...runs.display import difference, html
from ...runs.display.wording import percent
from ...runs.run import Run
from ...store import Conditions, Selection, Store
from ...store.store import Selector, StoreLike
from ...wire.jsontext import Json
from .baseline import other_runs
from .observing import NOTHING, observe, observe_all
from .siblings import Siblings
from .signals import Finding

if TYPE_CHECKING:
    from pandas import DataFrame

_OTHERS_READ = 100
_FEWEST_OTHERS = 5


@dataclass(frozen=True, repr=False)
class Why:
    """What `why` found in one run."""

    run_id: str
    findings: list[Finding]
    other_shares: dict[Finding, float] = field(default_factory=dict)  # among runs of its name that did not fail

    def base_rate(self, finding: Finding) -> str | None:
        share = self.other_shares.get(finding)
        return None if share is None else f"{percent(share)} of the runs that did not fail show this too"

    def lines(self) -> list[str]:
        return [f"step {found.step or '–'}, {found.kind}: {found.evidence}" for found in self.findings] or [NOTHING]

    def to_json(self) -> Json:
        """What `runback why RUN --json` prints."""
        findings = [vars(found) | {"other_share": self.other_shares.get(found)} for found in self.findings]
        return {"run_id": self.run_id, "findings": findings}

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def _repr_html_(self) -> str:
        rows = []
        for found in self.findings:
            lines = (found.evidence, found.suggests and f"Suggests {found.suggests}.", found.command)
            rows.append((found.step, found.kind, percent(self.other_shares.get(found)), "\n".join(filter(None, lines))))
        return (
            html.table(("step", "finding", "in other runs", "evidence"), rows) if rows else html.paragraphs([NOTHING])
        )


def why(
    run: str | Run = "last", *, store: StoreLike = None, writes: Sequence[str] = (), base_rates: bool = True
) -> Why:
    """Observations on one run, in step order. `writes` names tools that change something, beyond those declared so."""
    opened = Store(store)
    found = opened.load(run)
    found.require_transcript()
    observed = observe(found, Siblings(opened, [found.run_id], writes).of(found), writes)
    shares = _other_shares(opened, found, observed, writes) if observed and base_rates else {}
    return Why(found.run_id, [*_failed_labels(found), *observed], shares)


def _failed_labels(run: Run) -> Iterator[Finding]:
    for label in run.labels:
        if label.passed is False and label.given_by in ("check", "model") and run.status == "failed":
            kind = "failed_check" if label.given_by == "check" else "judged_wrong"
            yield Finding(kind, label.step, f"{label.name}: {label.reason}" if label.reason else label.name, label.name)


def _other_shares(store: Store, run: Run, findings: list[Finding], writes: Sequence[str]) -> dict[Finding, float]:
    drawn = other_runs(store, Selection(name=run.name), [run.run_id], _OTHERS_READ).run_ids
    counts, read = Counter[tuple[str, str | None]](), 0
    for other, found in observe_all(store, [run_id for run_id in drawn if run_id != run.run_id], writes):
        if not other.figures:
            read += 1
            counts.update({(finding.kind, finding.subject) for finding in found})
    if read < _FEWEST_OTHERS:
        return {}
    return {finding: counts[finding.kind, finding.subject] / read for finding in findings}


def diff(left: str | Run, right: str | Run, *, store: StoreLike = None) -> difference.Difference:
    """Two runs side by side, from their first difference."""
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
    rows: list[Json] = []
    for run, seen in observe_all(opened, run_ids, writes):
        rows += ({"run_id": run.run_id, "status": run.status} | vars(found) for found in seen)
        on_run(len(run_ids))
    return DataFrame(rows, columns=["run_id", "status", *Finding.__dataclass_fields__]).astype({"step": "Int64"})
