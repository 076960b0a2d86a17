"""The report of `test`."""

import re
from collections import Counter
from dataclasses import dataclass
from xml.etree import ElementTree

from ...runs.display.wording import dollars, plural
from ...wire.jsontext import Json
from .runner import StopReason

# A case's outcome -> its element in JUnit XML. Only a failure or an error fails the suite.
_ELEMENTS = {
    "passed": None,
    "flaky": None,  # some trials did not pass, but no more than its proved rate explains
    "unfixed": "skipped",  # it passed at most half of its proof's trials
    "failed": "failure",
    "diverged": "error",
    "error": "error",
}
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class CaseResult:
    """How one case of a suite did: `passed`, `flaky`, `unfixed`, `failed`, `diverged` or `error`."""

    file: str
    run_id: str
    note: str | None
    outcome: str  # with no proved rate, the worst of its trials'
    detail: str | None = None
    replay_id: str | None = None
    seconds: float = 0
    notes: tuple[str, ...] = ()  # what the outcome rests on, beyond the recording and the checks
    passes: int = 0
    trials: int = 0
    proved_passes: int | None = None
    proved_trials: int | None = None

    @property
    def fails_suite(self) -> bool:
        return _ELEMENTS[self.outcome] in ("failure", "error")


@dataclass(frozen=True)
class Suite:
    """What `test` found, with a result for each case."""

    cases: list[CaseResult]
    cost_usd: float
    stop_reason: StopReason | None = None  # if some trials were not run

    @property
    def passed(self) -> bool:
        """Whether no case fails the suite. A case that is `flaky` or `unfixed` does not."""
        return not any(case.fails_suite for case in self.cases)

    def summary(self) -> str:
        """The last line of the report."""
        counts = Counter(case.outcome for case in self.cases)
        said = f"{counts['passed']} of {plural(len(self.cases), 'case')} passed"
        said += f", for {dollars(self.cost_usd)}." if self.cost_usd else "."
        if others := [f"{counts[outcome]} {outcome}" for outcome in ("flaky", "unfixed") if counts[outcome]]:
            said += f" No worse than in the proof: {' and '.join(others)}."
        if any(case.proved_trials for case in self.cases):
            said += " The suite passes." if self.passed else " The suite fails."
        return said

    def to_json(self) -> Json:
        """What `runback test --json` prints."""
        return {"passed": self.passed, **vars(self), "cases": [vars(case) for case in self.cases]}

    def junit(self) -> bytes:
        """The results as JUnit XML. A case whose outcome is unknown is an error there, never a pass."""
        kinds = Counter(_ELEMENTS[case.outcome] for case in self.cases)
        counts = {
            "tests": len(self.cases),
            "failures": kinds["failure"],
            "errors": kinds["error"],
            "skipped": kinds["skipped"],
        }
        root = ElementTree.Element("testsuites")
        suite = ElementTree.SubElement(
            root, "testsuite", {key: str(count) for key, count in counts.items()}, name="runback"
        )
        for case in self.cases:
            remarks = [f"flaky: {case.detail}", *case.notes] if case.outcome == "flaky" else case.notes
            name, file, detail, notes = (
                _NOT_IN_XML.sub("\ufffd", text or "")
                for text in (f"{case.run_id} {case.note or ''}".strip(), case.file, case.detail, "\n".join(remarks))
            )
            element = ElementTree.SubElement(suite, "testcase", name=name, classname=file, time=f"{case.seconds:.3f}")
            if kind := _ELEMENTS[case.outcome]:
                ElementTree.SubElement(
                    element, kind, type=case.outcome, message=detail.partition("\n")[0]
                ).text = detail
            if notes:
                ElementTree.SubElement(element, "system-out").text = notes
        return ElementTree.tostring(root, "utf-8", xml_declaration=True)
