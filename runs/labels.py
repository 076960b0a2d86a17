"""Which of a run's labels are in force, and what they make of the run."""

from collections.abc import Iterable

from msgspec.structs import replace

from ..wire.jsontext import dumps
from .corrections import combine
from .records import EXPECTED, MARK, Expectations, Label, LabelEvent, Marked, Unlabelled, without_fields
from .run import Run

_RANKS = {"person": 0, "check": 1, "model": 2, "import": 3}
_FAILURE_OF_GIVER = {"person": "marked", "check": "check", "model": "judge"}
# A check or a model judges afresh each time. A person, or a fuller import, adds to what was said before.
_AMENDING_GIVERS = ("person", "import")


def apply_labels(run: Run, events: Iterable[LabelEvent]) -> None:
    """Call it once the run has the status that it earned by itself."""
    histories = _histories(events)
    run.labels = sorted(map(_in_force, histories), key=_rank)
    if any(label.given_by == "person" and label.passed for history in histories for label in history):
        _pass(run)  # its own failure stays overruled, even if the person then finds another
    if deciding := _deciding(run):
        _decide(run, deciding)

    speaking = [label for label in run.labels if label.given_by in _AMENDING_GIVERS or _finds_fault(label, run)]
    # A model's step holds its evidence, which may come long after the fault.
    run.marked_step = next((label.step for label in speaking if label.step and label.given_by != "model"), None)
    reasons = (label.reason for label in speaking if label.given_by == "person" and label.reason is not None)
    run.note = next(reasons, None)
    if stating := next((label for label in speaking if label.expectations), None):
        _set_checks(run, stating)


def _set_checks(run: Run, label: Label) -> None:
    run.checks = label.expectations or Expectations()
    run.checks_are_imported = label.given_by == "import"
    if label.given_by == "person" and (imported := run.imported_checks):
        made = [call.call for call in run.tool_calls]
        run.checks, run.added_checks = combine(run.checks, imported, made, at_a_step=bool(label.step))
        run.checks_are_imported = True
        run.added_at_step = label.step


def ended_cleanly(run: Run) -> bool:
    """Whether it has no failure but one that a label or a check found."""
    return run.failure is None or run.failure in _FAILURE_OF_GIVER.values()


def labels_in_force(events: Iterable[LabelEvent]) -> list[Label]:
    return [_in_force(history) for history in _histories(events)]


def without_transcript(event: LabelEvent) -> LabelEvent:
    """What checks and models write quotes the run, so it goes with the transcript. A person's words stay."""
    if isinstance(event, Label) and event.given_by not in _AMENDING_GIVERS:
        return without_fields(event, "reason", "expectations")
    return event


def _histories(events: Iterable[LabelEvent]) -> list[list[Label]]:
    """For each name and giver, its labels since it was last removed, oldest first."""
    given = [_from_mark(event) if isinstance(event, Marked) else event for event in events]
    # Ties are broken by content, so that the order of arrival decides nothing.
    given.sort(key=lambda event: (event.at, isinstance(event, Unlabelled), dumps(event)))
    histories: dict[tuple[str, str], list[Label]] = {}
    for event in given:
        if isinstance(event, Label):
            histories.setdefault((event.name, event.given_by), []).append(event)
        else:
            histories.pop((event.name, event.given_by), None)
    return list(histories.values())


def _from_mark(mark: Marked) -> Label:
    return Label(
        run=mark.run,
        name=MARK if mark.at else EXPECTED,
        given_by="person" if mark.at else "import",
        at=mark.at,
        passed={"ok": True, "failed": False}.get(mark.status or ""),
        step=mark.step,
        reason=mark.note,
        expectations=mark.checks,
    )


def _in_force(history: list[Label]) -> Label:
    if history[0].given_by not in _AMENDING_GIVERS:
        return history[-1]
    label = history[0]
    for later in history[1:]:
        label = _amended(label, later)
    return label


def _amended(label: Label, later: Label) -> Label:
    """A later label replaces only what it states, and each kind of expectation apart."""
    names = ("author", "passed", "score", "category", "step", "fingerprint", "sample", "reason")
    stated = {name: getattr(later, name) for name in names if getattr(later, name) is not None}
    if later.expectations:
        old, new = label.expectations or Expectations(), later.expectations
        stated["expectations"] = Expectations(
            new.expect_calls or old.expect_calls,
            new.forbid_calls or old.forbid_calls,
            new.expect_texts or old.expect_texts,
        )
    return replace(label, at=later.at, **stated)


def _rank(label: Label) -> tuple[int, str, bool, str]:
    return _RANKS.get(label.given_by, len(_RANKS)), label.given_by, label.name != MARK, label.name


def _deciding(run: Run) -> Label | None:
    """A person's verdict, else the others'. A check's pass overrules a model only on the same question."""
    verdicts = [label for label in run.labels if label.given_by in _FAILURE_OF_GIVER and label.passed is not None]
    of_people = [label for label in verdicts if label.given_by == "person"]
    checked = {label.name for label in verdicts if label.given_by == "check"}
    standing = of_people or [label for label in verdicts if label.given_by == "check" or label.name not in checked]
    return next((label for label in standing if not label.passed), next(iter(standing), None))


def _decide(run: Run, label: Label) -> None:
    if not label.passed and run.status != "failed":
        run.status = "failed"
        run.failure = _FAILURE_OF_GIVER[label.given_by]
        if label.given_by != "person":
            run.detail = f"{label.name}: {label.reason}" if label.reason else label.name
    elif label.passed and run.status == "unknown" and not run.needs_upgrade:
        _pass(run)


def _pass(run: Run) -> None:
    run.status = "ok"
    run.failure = None
    run.detail = None


def _finds_fault(label: Label, run: Run) -> bool:
    """What a check or a model found counts only while the run is failed."""
    return label.given_by in _FAILURE_OF_GIVER and label.passed is False and run.status == "failed"
