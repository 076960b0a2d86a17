"""Giving stored runs labels, and taking them back. `Store` has a method for each function here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Literal, TypeVar

from msgspec.structs import replace

from ..runs.corrections import covers
from ..runs.matching import matches, unmet
from ..runs.records import MARK, CallPattern, Expectations, Giver, Label, Record, Unlabelled, now
from ..runs.run import Run
from ..runs.typos import check_against_run
from ..tracer import settings
from ..wire.errors import BadRecord, NotFound, RunbackError
from ..wire.messages import ToolCall
from . import tables
from .validation import check

if TYPE_CHECKING:
    from ..tracer.masking.redactor import Redactor
    from .store import Store

_T = TypeVar("_T")
_AT_ONCE = 1000
_GIVERS = ("person", "check", "model")


def mark(
    store: "Store",
    run: Run,
    status: Literal["ok", "failed"] | None,
    step: int | None,
    note: str | None,
    checks: Expectations | None,
    clear: bool,
) -> None:
    is_empty = status is None and step is None and note is None and checks is None
    if is_empty and not clear:
        raise RunbackError("Nothing to mark. Give --failed, --ok, --step, --note, a check or --clear.")
    if status not in (None, "ok", "failed"):
        raise RunbackError(f"A run is marked failed or ok, not {status!r}.")
    if step is not None and not run.figures:
        run.step(step)
    if checks:
        check_against_run(checks, run)
        _refuse_contradiction(checks)
    # It must come after the mark that it changes, even one from a machine whose clock is ahead.
    at = max([now(), *(label.at for label in run.labels)])
    records: list[Record] = []
    if clear:
        records.append(Record(Unlabelled(run=run.run_id, name=MARK, given_by="person", at=at)))
    if not is_empty:
        passed = None if status is None else status == "ok"
        draw = next((label.sample for label in run.labels if label.sample), None)
        label = Label(
            run=run.run_id,
            name=MARK,
            given_by="person",
            passed=passed,
            step=step,
            reason=note,
            expectations=checks,
            sample=draw,
        )
        records.append(_record_of(label, at + 1, _redactor()))
    store.add([records])


def _refuse_contradiction(checks: Expectations) -> None:
    for wanted in checks.expect_calls:
        if any(covers(forbidden, wanted) for forbidden in checks.forbid_calls):
            raise RunbackError(f"The same call to {wanted.tool} is both expected and forbidden. Take one of them out.")


def require_correction(run: Run, step: int | None, checks: Expectations) -> None:
    """A correction that asks for the wrong call again would pass the very replay that repeats the fault.

    `mark` does not ask this, since a run can fail on a right call, whose tool was at fault.
    """
    if step is None or run.figures:
        return
    before = (run.mark and run.mark.expectations) or Expectations()
    adds_others = any(one not in before.forbid_calls for one in checks.forbid_calls) or any(
        text not in before.expect_texts for text in checks.expect_texts
    )
    added = [pattern for pattern in checks.expect_calls if pattern not in before.expect_calls]
    if adds_others or not added:
        return
    made = [call.call for call in run.step(step).calls]

    def repeats(pattern: CallPattern, call: ToolCall) -> bool:
        names_only_the_tool = bool(call.arguments) and not pattern.arguments
        return matches(pattern, call) and not names_only_the_tool

    if not unmet(added, made, repeats):
        raise RunbackError(
            f"Step {step} already made that call to {added[0].tool}, so it cannot be the correction. "
            "Change the arguments to what they should have been, or forbid the call."
        )


def add_labels(store: "Store", labels: Iterable[Label], *, skip_missing: bool = False) -> int:
    mask = _redactor()
    added = 0
    missing: list[str] = []
    at = 0
    for batch in _batches(labels):
        by_run: dict[str, list[Record]] = defaultdict(list)
        for label in batch:
            at = max(now(), at + 1)  # of two labels in one call, the later counts
            by_run[label.run].append(_record_of(label, at, mask))
        query = f"SELECT run_id FROM runs WHERE run_id {tables.AMONG}"
        known = {row["run_id"] for row in store.portable_query(query, [tables.listed(by_run)])}
        missing += sorted(by_run.keys() - known)
        store.add([by_run[run_id] for run_id in known])
        added += sum(len(by_run[run_id]) for run_id in known)
    if missing and not skip_missing:
        others = f", nor {len(missing) - 1} more" if len(missing) > 1 else ""
        raise NotFound(f"There is no run {missing[0]!r} in this store{others}. The other runs' labels were stored.")
    return added


def remove_labels(store: "Store", name: str, run_ids: list[str] | None, given_by: Giver | None) -> list[str]:
    """`run_ids` is `None` for every run."""
    wanted = None if run_ids is None else set(run_ids)
    givers = ("check", "model") if given_by is None else (given_by,)
    query = "SELECT run_id, given_by, epoch_us(labelled_at) AS at FROM labels WHERE name = ? ORDER BY run_id"
    by_run: dict[str, list[Record]] = defaultdict(list)
    for row in store.portable_query(query, [name]):
        run_id = row["run_id"]
        if row["given_by"] in givers and (wanted is None or run_id in wanted):
            at = max(now(), row["at"] or 0)
            by_run[run_id].append(Record(Unlabelled(run=run_id, name=name, given_by=row["given_by"], at=at)))
    for batch in _batches(by_run.values()):
        store.add(batch)
    return list(by_run)


def _redactor() -> "Redactor":
    from ..tracer.masking.redactor import Redactor  # its patterns take long to compile, and reading needs none

    return Redactor(settings.current().redact_store)


def _record_of(label: Label, at: int, mask: "Redactor") -> Record:
    if label.given_by not in _GIVERS:
        raise RunbackError(f"A label is given by a person, a check or a model, not by {label.given_by!r}.")
    if label.given_by == "model" and not label.author:
        raise RunbackError(f"The label {label.name!r} is given by a model, so its author must name that model.")
    if not label.name:
        raise RunbackError("A label needs a name.")
    record = Record(replace(label, at=label.at or at))
    try:
        check(record)
    except BadRecord as error:
        raise RunbackError(f"Run {label.run} cannot be labelled: {error}.") from None
    reason = label.reason and mask.text(label.reason)
    expectations = label.expectations and label.expectations.masked(mask.data)
    return Record(replace(record.event, reason=reason, expectations=expectations))


def _batches(items: Iterable[_T]) -> Iterator[list[_T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, _AT_ONCE)):
        yield batch
