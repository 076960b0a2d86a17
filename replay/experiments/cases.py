"""`test`: exported runs as regression cases, replayed against today's prompt and tools."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack
from xml.etree import ElementTree

from ...runs.run import Run
from ...store.importers.bundle import read_runs
from ...store.importing import find_files
from ...wire.errors import RunbackError
from ..engine.prepared import PreparedReplay
from ..engine.trial import Replay
from .batch import Batch, BatchKeywords, check_names, prepare_each
from .runner import Job, StopReason

_WHAT_A_CASE_IS = "A case is a recorded or imported run, or a replay that was marked with a check."
_WORST_FIRST = ("failed", "error", "diverged", "passed")
_CAVEATS = (
    "guessed_result",
    "guessed_user",
    "earlier_guess",
    "model_opinion",
    "check_not_applied",
    "before_start",
    "stopped_watching",
)
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class CaseResult:
    file: str
    run_id: str
    note: str | None
    outcome: str  # the worst of its trials'
    detail: str | None = None
    replay_id: str | None = None
    seconds: float = 0
    notes: tuple[str, ...] = ()  # what a pass rests on, beyond the recording and the checks


@dataclass(frozen=True)
class Suite:
    cases: list[CaseResult]
    cost_usd: float
    stop_reason: StopReason | None = None  # if some trials were not run

    @property
    def passed(self) -> bool:
        return all(case.outcome == "passed" for case in self.cases)

    def junit(self) -> bytes:
        """A case that failed is a failure; one whose outcome is unknown is an error, never a pass."""
        failed, passed = (sum(case.outcome == outcome for case in self.cases) for outcome in ("failed", "passed"))
        counts = {"tests": len(self.cases), "failures": failed, "errors": len(self.cases) - failed - passed}
        root = ElementTree.Element("testsuites")
        suite = ElementTree.SubElement(
            root, "testsuite", {key: str(count) for key, count in counts.items()}, name="runback"
        )
        for case in self.cases:
            name, file, detail, notes = (
                _NOT_IN_XML.sub("\ufffd", text or "")
                for text in (f"{case.run_id} {case.note or ''}".strip(), case.file, case.detail, "\n".join(case.notes))
            )
            element = ElementTree.SubElement(suite, "testcase", name=name, classname=file, time=f"{case.seconds:.3f}")
            if case.outcome != "passed":
                kind = "failure" if case.outcome == "failed" else "error"
                ElementTree.SubElement(
                    element, kind, type=case.outcome, message=detail.partition("\n")[0]
                ).text = detail
            if notes:
                ElementTree.SubElement(element, "system-out").text = notes
        return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def test(
    bundles: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    trials: int = 1,
    **keywords: Unpack[BatchKeywords],
) -> Suite:
    """Replays each run in the bundle files or folders against its stored checks. Every trial of a case must pass."""
    batch = Batch(keywords)
    files = find_files([bundles] if isinstance(bundles, str | os.PathLike) else bundles)
    by_file = {file: _cases_in(file) for file in dict.fromkeys(files)}
    found = [(file, run) for file, runs in by_file.items() for run in runs]
    if not found:
        raise RunbackError(f"These bundles hold no case. {_WHAT_A_CASE_IS}")
    if trials < 1:
        raise RunbackError("--trials must be at least 1.")

    # By place and not by id: one run, marked in two ways and exported twice, is two cases.
    by_place = {index: run for index, (_, run) in enumerate(found)}
    ready, skipped = prepare_each(by_place, lambda run: batch.prepare(run, batch.spec))
    check_names(list(ready.values()))
    jobs = [Job(index, prepared) for index, prepared in ready.items()] * trials
    batch.start(jobs, batch.estimate(jobs))
    results: list[list[CaseResult]] = [[] for _ in found]
    for index, played in batch.runner.play(jobs):
        results[index].append(_result(found[index][0], ready[index], played))

    stopped = batch.runner.stopped if batch.runner.progress.done < len(jobs) else None
    cases = []
    for index, (file, run) in enumerate(found):
        if len(results[index]) < trials:
            reason = skipped.get(index) or f"not run: {stopped and stopped.detail}"
            results[index].append(CaseResult(file.as_posix(), run.run_id, run.note, "error", reason))
        cases.append(min(results[index], key=lambda case: _WORST_FIRST.index(case.outcome)))
    for file in (file for file, runs in by_file.items() if not runs):
        cases.append(CaseResult(file.as_posix(), "", None, "error", f"This file holds no case. {_WHAT_A_CASE_IS}"))
    return Suite(cases, batch.runner.progress.spent_usd, stopped.reason if stopped else None)


def _result(file: Path, prepared: PreparedReplay, played: Replay) -> CaseResult:
    return CaseResult(
        file=file.as_posix(),
        run_id=prepared.run.run_id,
        note=prepared.run.note,
        outcome="passed" if played.outcome == "finished" else played.outcome,
        detail=played.detail,
        replay_id=played.run_id,
        seconds=(played.duration_ms or 0) / 1000,
        notes=_notes(prepared, played),
    )


def _notes(prepared: PreparedReplay, played: Replay) -> tuple[str, ...]:
    if played.outcome not in ("passed", "finished"):
        return ()
    notes = [change.detail for change in played.changes if change.kind in _CAVEATS]
    if played.outcome == "finished":
        notes.append("it has no check, so it passed by ending cleanly")
    elif prepared.run.status == "failed" and not prepared.spec.checks.check and prepared.standard.original_passes:
        notes.append("the original failed, but passes these checks too")
    return tuple(map(prepared.mask.text, notes))


def _cases_in(file: Path) -> list[Run]:
    """A replay, or a run that came along as another's history, is a case only if it has checks."""
    runs = read_runs(file)
    history = {step.continues.sent.run for run in runs for step in run.steps if step.continues and step.continues.sent}
    return [run for run in runs if run.checks or (run.origin != "replay" and run.run_id not in history)]


test.__test__ = False  # type: ignore[attr-defined]  # so that pytest does not collect it where it is imported
