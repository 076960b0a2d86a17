"""Checking the runs that a survey found, and storing their labels. Free checks go first, then the judge."""

import random
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from msgspec.structs import replace as changed

from ...runs.records import Label
from ...store import Store, labelling
from ...tracer import settings
from ...tracer.masking.redactor import Redactor
from ..checks.base import PASSED, Judgement
from ..checks.judge import JudgeEstimate, estimate_judging
from ..checks.stored_runs import check_run, has_whole_transcript
from ..engine.costs import total
from ..experiments.runner import Stop
from ..sending.connections import Connections
from ..sending.pacing import CANCELLED, Cancelled, Throttle
from ..spec import Checks
from .naming import author
from .paid import JudgePool
from .reading import Subject, subjects
from .result import Example, JudgingEstimate, ScanProgress
from .survey import Fingerprint, Survey

_LABELS_AT_ONCE = 2000
_SECONDS_UNSTORED = 5.0
_FAILURES_KEPT = 5
_LONGEST_REASON = 2000
_PASSES = {"passed": True, "failed": False, "unknown": None}
_BROKE = ".broke"  # ends a fingerprint that no scan will match, so that the run is tried again


class Scanner:
    def __init__(
        self,
        store: Store,
        name: str,
        checks: Checks,
        found: Survey,
        connections: Connections,
        throttle: Throttle,
        on_progress: Callable[[ScanProgress], object] | None,
        *,
        dry_run: bool,
        again: bool,
    ) -> None:
        self._store, self._name, self._found = store, name, found
        self._connections, self._throttle, self._on_progress = connections, throttle, on_progress
        self._dry_run, self._again = dry_run, again
        self._judge = checks.judge
        self._free_checks = replace(checks, judge=None)
        self._author = author(checks)
        self._settings = replace(settings.current(), store=store.folder, keep="all")
        self._mask = Redactor(self._settings.redact_store)
        self._unstored: list[Label] = []
        self._superseded: list[str] = []  # runs whose label from a check gives way to the judge's
        self._stored_at = time.monotonic()
        self._progress = ScanProgress(0, len(found.pending))
        self.to_judge: dict[str, JudgeEstimate] = {}
        self.verdicts: dict[str, bool | None] = {}
        self.kept: dict[str, bool] = {}  # earlier verdicts of these checks, on runs where they now gave an error
        self.kept_from_others: set[str] = set()  # such runs whose verdict is another version's
        self.incomplete = 0
        self.failures: list[Example] = []
        self.errors = 0
        self.first_error: Example | None = None
        self.first_unknown: Example | None = None
        self.cost_usd: float | None = 0.0

    def apply_free_checks(self) -> Stop | None:
        """Fills `to_judge` with the runs that pass them."""
        with_originals = self._free_checks.expect_same_writes
        try:
            for subject in subjects(self._store, list(self._found.pending), self._name, with_originals=with_originals):
                if self._throttle.cancel.is_set():
                    return Stop("cancelled", "it was interrupted")
                self._check(subject)
                if len(self._unstored) >= _LABELS_AT_ONCE or time.monotonic() > self._stored_at + _SECONDS_UNSTORED:
                    self._store_labels()
        finally:
            self._store_labels()
        return None

    def estimate(self, max_cost: float) -> JudgingEstimate:
        each = self.to_judge.values()
        return JudgingEstimate(len(each), sum(one.calls for one in each), total(one.cost_usd for one in each), max_cost)

    def ask_judge(self, max_cost: float, *, waits_after_cancel: bool) -> Stop | None:
        ask = self._ask if waits_after_cancel else self._ask_unless_cancelled
        return JudgePool(ask, self._keep_answers, self._throttle, max_cost).run(self._judge_jobs())

    def _check(self, subject: Subject) -> None:
        run = subject.run
        if not has_whole_transcript(run):
            self.incomplete += 1
            self._advance()
            return
        has_only_a_judge = self._judge and not self._free_checks
        judgement = PASSED if has_only_a_judge else check_run(run, self._free_checks, original=subject.original)
        if not self._judge or judgement.outcome != "passed":
            self._label(subject, judgement)
        elif answer := self._earlier_answer(subject):
            self._add(subject, changed(answer, at=0, fingerprint=str(self._found.fingerprint(run.run_id))))
        else:
            self.to_judge[run.run_id] = estimate_judging(run, self._judge, self._connections)

    def _earlier_answer(self, subject: Subject) -> Label | None:
        """What this judge said of this run, when the scan's other checks were not today's."""
        answer = subject.earlier.get("model")
        if answer is None or self._again or (answer.fingerprint or "").endswith(_BROKE):
            return None
        then, now = Fingerprint.parse(answer.fingerprint), self._found.fingerprint(subject.run.run_id)
        return answer if (then.judge, then.run) == (now.judge, now.run) else None

    def _judge_jobs(self) -> Iterator[tuple[Subject, float]]:
        """In a random order, so that a scan that stops early has judged a fair sample."""
        run_ids = random.sample(list(self.to_judge), len(self.to_judge))
        for subject in subjects(self._store, run_ids, self._name):
            yield subject, self.to_judge[subject.run.run_id].cost_usd or 0

    def _ask(self, subject: Subject) -> Judgement:
        checks = Checks(judge=self._judge)
        return check_run(subject.run, checks, connections=self._connections, recording=self._settings)

    def _ask_unless_cancelled(self, subject: Subject) -> Judgement:
        try:
            return self._throttle.unless_cancelled(lambda: self._ask(subject))
        except Cancelled:
            return Judgement("unknown", cause=CANCELLED)

    def _keep_answers(self, answers: list[tuple[Subject, Judgement]]) -> None:
        try:
            while answers:
                subject, judgement = answers.pop(0)
                self.cost_usd = total([self.cost_usd, *judgement.costs])
                if judgement.opinion_of:
                    self._label(subject, judgement)
                elif judgement.cause != CANCELLED:  # the judge was not reached, so there is no new label
                    self._note_error(subject.run.run_id, judgement)
                    self._keep_earlier_label(subject)
                    self._advance()
        finally:
            self._store_labels()

    def _label(self, subject: Subject, judgement: Judgement) -> None:
        run = subject.run
        broke = judgement.is_error and not judgement.opinion_of
        if broke:
            self._note_error(run.run_id, judgement)
            if subject.standing and subject.standing.passed is not None:
                self._keep_earlier_label(subject)
                self.verdicts[run.run_id] = None
                self._advance()
                return
        step, expectations = judgement.step, judgement.expectations
        if not self._free_checks and not self._judge:
            expectations = None  # the run has them already
            if not run.checks_are_imported and not run.marked_step:
                step = None  # it would narrow a person's expectations from the whole run to one turn
        label = Label(
            run=run.run_id,
            name=self._name,
            given_by="model" if judgement.opinion_of else "check",
            author=judgement.opinion_of or self._author,
            passed=_PASSES[judgement.outcome],
            step=step,
            fingerprint=str(self._found.fingerprint(run.run_id)) + (_BROKE if broke else ""),
            reason=self._reason(judgement) or None,
            expectations=expectations or None,
        )
        self._add(subject, label, broke=broke)

    def _keep_earlier_label(self, subject: Subject) -> None:
        """An error says nothing about the run, so its label stays, and the next scan tries it again."""
        label = subject.standing
        if label is None:
            return
        then, now = Fingerprint.parse(label.fingerprint), self._found.fingerprint(label.run)
        if label.fingerprint == str(now):
            self._unstored.append(changed(label, at=0, fingerprint=str(now) + _BROKE))
        if then.version != now.version:
            self.kept_from_others.add(label.run)
        elif label.passed is not None:
            self.kept[label.run] = label.passed

    def _add(self, subject: Subject, label: Label, *, broke: bool = False) -> None:
        example = Example(label.run, label.step, label.reason or "")
        if label.passed is False and len(self.failures) < _FAILURES_KEPT:
            self.failures.append(example)
        if label.passed is None and not broke:
            self.first_unknown = self.first_unknown or example
        earlier = subject.earlier.get(label.given_by)
        if earlier is None or changed(earlier, at=0) != label:
            self._unstored.append(label)
        if label.given_by == "model" and "check" in subject.earlier:
            self._superseded.append(label.run)
        self.verdicts[label.run] = label.passed
        self._advance()

    def _note_error(self, run_id: str, judgement: Judgement) -> None:
        self.errors += 1
        self.first_error = self.first_error or Example(run_id, None, self._reason(judgement), judgement.place)

    def _reason(self, judgement: Judgement) -> str:
        """Masked before it is cut, since half a secret would not be recognised."""
        if not judgement.reason:
            return ""
        reason = self._mask.text(judgement.reason.encode("utf-8", "replace").decode())
        return reason if len(reason) <= _LONGEST_REASON else reason[: _LONGEST_REASON - 1] + "…"

    def _advance(self) -> None:
        self._progress = ScanProgress(self._progress.done + 1, self._progress.total, self.cost_usd or 0)
        if self._on_progress:
            self._on_progress(self._progress)

    def _store_labels(self) -> None:
        if self._unstored and not self._dry_run:
            labelling.add_labels(self._store, self._unstored, skip_missing=True)  # a run may be forgotten meanwhile
        if self._superseded and not self._dry_run:
            labelling.remove_labels(self._store, self._name, self._superseded, "check")
        self._unstored, self._superseded = [], []
        self._stored_at = time.monotonic()
