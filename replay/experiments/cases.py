"""`test`: exported runs as regression cases, replayed against today's prompt and tools."""

import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ...runs.run import Run
from ...store import Store
from ...store.importers.bundle import read_runs
from ...store.importing import find_files
from ...store.store import StoreLike
from ...wire.errors import RunbackError
from ..engine.prepared import Options, Setup
from ..engine.trial import Replay, Trial
from ..sending.connections import Connections
from ..sending.pacing import DEFAULT_CONCURRENCY, Job, Pool, Throttle
from ..sources.results import Lenders
from . import batch
from .batch import Estimate, Watcher

_WHAT_A_CASE_IS = "A case is a recorded or imported run, or a replay that was marked with a check."
_WORST_FIRST = ("failed", "error", "diverged", "passed")
_CAVEATS = ("guessed_result", "guessed_user", "model_opinion", "check_not_applied", "before_start", "stopped_watching")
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
    concurrency: int = DEFAULT_CONCURRENCY,
    store: StoreLike = None,
    client: Any = None,
    base_url: str | None = None,
    key_env: str | None = None,
    watcher: Watcher = Watcher(),  # noqa: B008 (immutable)
    **options: Any,
) -> Suite:
    """Replays each run in the bundle files or folders against its stored checks. Every trial of a case must pass."""
    opened, throttle, chosen = Store(store), Throttle(concurrency), Options.of(options)
    files = find_files([bundles] if isinstance(bundles, str | os.PathLike) else bundles)
    by_file = {file: _cases_in(file) for file in dict.fromkeys(files)}
    found = [(file, run) for file, runs in by_file.items() for run in runs]
    if not found:
        raise RunbackError(f"These bundles hold no case. {_WHAT_A_CASE_IS}")
    if trials < 1:
        raise RunbackError("--trials must be at least 1.")
    connections, lenders = (
        Connections(client, base_url, throttle, key_env=key_env),
        Lenders(opened, chosen.sources.borrow),
    )

    def set_up(run: Run) -> Setup:
        batch.require_a_standard(setup := Setup(run, chosen, opened, connections, lenders=lenders, focused=True))
        return setup

    def result(index: int, *ending: Any) -> CaseResult:
        file, run = found[index]
        return CaseResult(file.as_posix(), run.run_id, run.note, *ending)

    def play(index: int) -> tuple[tuple[int, CaseResult], float | None]:
        started, played = time.monotonic(), Trial(setups[index]).play()
        outcome = "passed" if played.outcome == "finished" else played.outcome
        seconds = time.monotonic() - started
        notes = _notes(setups[index], played)
        return (index, result(index, outcome, played.detail, played.run_id, seconds, notes)), played.cost_usd

    # By place and not by id: one run, marked in two ways and exported twice, is two cases.
    setups, skipped = batch.prepare({index: run for index, (_, run) in enumerate(found)}, set_up)
    batch.check_names(list(setups.values()))
    for setup in setups.values():
        setup.connect()
    pool = Pool(throttle, chosen.bounds.max_cost)
    jobs = [Job(partial(play, index), batch.trial_cost(setup)) for index, setup in setups.items()] * trials
    watcher.on_start(Estimate(len(jobs), batch.total(job.estimate_usd for job in jobs), pool.max_cost))
    played: list[list[CaseResult]] = [[] for _ in found]
    for index, case in pool.run(jobs):
        played[index].append(case)
        watcher.on_trial()
    for index, results in enumerate(played):
        if len(results) < trials:
            results.append(result(index, "error", skipped.get(index) or f"not run: {pool.stopped}"))
    cases = [min(results, key=lambda case: _WORST_FIRST.index(case.outcome)) for results in played]
    for file in (file for file, runs in by_file.items() if not runs):
        cases.append(CaseResult(file.as_posix(), "", None, "error", f"This file holds no case. {_WHAT_A_CASE_IS}"))
    return Suite(cases, pool.spent_usd)


def _notes(setup: Setup, played: Replay) -> tuple[str, ...]:
    if played.outcome not in ("passed", "finished"):
        return ()
    notes = [change.detail for change in played.changes if change.kind in _CAVEATS]
    if played.outcome == "finished":
        notes.append("it has no check, so it passed by ending cleanly")
    elif setup.run.status == "failed" and not setup.functions and setup.original_passes:
        notes.append("the original failed, but passes these checks too")
    return tuple(map(setup.answers.mask.text, notes))


def _cases_in(file: Path) -> list[Run]:
    """A replay, or a run that came along as another's history, is a case only if it has checks."""
    runs = read_runs(file)
    history = {step.continues.sent.run for run in runs for step in run.steps if step.continues and step.continues.sent}
    return [run for run in runs if run.checks or (run.origin != "replay" and run.run_id not in history)]


test.__test__ = False  # type: ignore[attr-defined]  # so that pytest does not collect it where it is imported
