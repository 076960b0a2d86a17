"""Work and its result, as the values that a page shows."""

from dataclasses import replace
from typing import NamedTuple

from ...replay import Comparison, Fix, Scan
from ...replay.engine.costs import total
from ...replay.experiments.caveats import ONLY_FAILED
from ...replay.experiments.unknowns import NOT_RUN, Unknown
from ...replay.experiments.verdicts import ARM_HEADERS
from ...replay.fixing.result import PROOF_HEADERS
from ...replay.spec.edits import EditKeywords
from ...replay.work import Work
from ...runs.display.wording import plural
from ...runs.stored_edits import edits_in_words
from ...store import Selection
from ...store.work_notes import Note
from ...wire.jsontext import Json
from .advice import for_page, stop_in_brief, why_it_stopped, with_page_remedy
from .background import Background
from .refilling import filters_for

SECONDS_BEFORE_A_NOTICE = 10
_TITLES = {"replay": "Replay", "compare": "Comparison", "scan": "Scan", "fix": "Fix"}
_UNITS = {"replay": "step", "compare": "trial", "scan": "run", "fix": "trial"}
_HOLD_HOWEVER_IT_ENDS = ("better", "worse", "fixed", "harmful")  # a verdict counts trials not run against itself

Result = Comparison | Fix | Scan | None


class Badge(NamedTuple):
    tone: str  # the end of a class `is-…`
    text: str
    why: str = ""


class Row(NamedTuple):
    work: Work
    title: str
    badge: Badge
    about: str
    size: str
    spent_usd: float | None


def row(work: Work, result: Result) -> Row:
    note, experiment, unit = work.note, work.experiment, _UNITS[work.kind]
    if note:
        done, planned, spent = note.done, note.total, note.spent_usd
    else:
        assert experiment
        done, planned, spent = experiment.stored, experiment.planned, None
    size = f"{done:,} of {plural(planned, unit)}" if work.state != "finished" and planned > done else plural(done, unit)
    return Row(work, _TITLES[work.kind], _badge(work, result), "; ".join(_asked_in_words(work)), size, spent)


def progress(note: Note, *, is_running: bool) -> Json:
    is_hanging = note.seconds_waited >= SECONDS_BEFORE_A_NOTICE
    return {"note": note, "unit": _UNITS[note.kind], "is_running": is_running, "is_hanging": is_hanging}


def details(work: Work, result: Result, background: Background) -> tuple[str, Json]:
    """The template of the work's page, and its values."""
    problem = work.texts and work.texts.problem
    shown: Json = {
        "work": work,
        "row": row(work, result),
        "asked": _asked_in_words(work),
        "why": why_it_stopped(work),
        "error": for_page(problem) if problem else None,
        "has_errors": False,
        "loss": _loss(work, result),
        **(progress(work.note, is_running=work.is_running) if work.note else {"note": None}),
    }
    if isinstance(result, Comparison):
        return "comparison.html", shown | _comparison(work, result)
    if isinstance(result, Fix):
        return "fix.html", shown | _fix(work, result, background)
    if isinstance(result, Scan):
        return "scan.html", shown | _scan(work, result)
    return "work.html", shown


def _badge(work: Work, result: Result) -> Badge:
    if work.state == "running":
        return Badge("running", "running")
    if work.state == "stopped":
        return Badge("stopped", "stopped", stop_in_brief(work))
    if isinstance(result, Comparison):
        return Badge(result.verdict, result.title, "no check" if result.unchecked_runs and not result.failure else "")
    if isinstance(result, Fix):
        return Badge(result.verdict, result.verdict)
    if isinstance(result, Scan):
        unknown = f", {result.totals.unknown:,} unknown" if result.totals.unknown else ""
        return Badge("finished", "finished", f"{result.totals.failed:,} failed{unknown}")
    if _was_taken_back(work, result):
        return Badge("finished", "taken back")
    outcome = work.texts.result.get("outcome", "finished") if work.texts else "finished"
    return Badge(outcome, outcome)


def _was_taken_back(work: Work, result: Result) -> bool:
    return work.kind == "scan" and not work.is_running and result is None and bool(work.texts and work.texts.result)


def _loss(work: Work, result: Result) -> str | None:
    """Why the page shows less than it did when the work ended."""
    if work.has_lost_trials:
        return "Some of its runs have been forgotten since it ended. Their trials now count as unknown."
    if _was_taken_back(work, result):
        return "Its labels were taken back."
    if work.note and not work.texts and not work.experiment:
        return "One of its runs was pruned or forgotten, which erased what it was asked and what it found."
    return None


def _asked_in_words(work: Work) -> list[str]:
    if work.kind == "scan":
        return [work.asked.get("label", "no longer stored")]
    if work.experiment and (work.experiment.edits or work.kind == "compare"):
        return work.experiment.edits or ["no edit"]
    if work.kind == "fix":
        return ["no edit found yet" if work.state != "finished" else "no edit found"]
    edits = {name: value for name, value in work.asked.get("spec", {}).items() if name in EditKeywords.__annotations__}
    return edits_in_words(edits) or ["no edit" if work.asked else "no longer stored"]


def _comparison(work: Work, result: Comparison) -> Json:
    unknowns = _unknowns(result.unknowns)
    remarks = replace(result, unknowns=unknowns).remarks() if work.state == "finished" else _in_words(unknowns)
    shown = {
        "result": result,
        # A trial ends as soon as it is judged, so each side's own sum would read as a saving.
        "headers": ARM_HEADERS[:-1],
        "arms": [cells[:-1] for cells in result.arm_rows()],
        "spent_usd": total([result.control.cost_usd, result.edited.cost_usd]),
        "remarks": list(map(for_page, remarks)),
        "has_verdict": work.state == "finished" or result.verdict in _HOLD_HOWEVER_IT_ENDS,
        "has_errors": bool(result.control.error or result.edited.error),
        "offers_passing_runs": ONLY_FAILED in result.notes and result.verdict == "better",
    }
    return shown | ({"error": for_page(result.failure)} if result.failure else {})


def _fix(work: Work, result: Fix, background: Background) -> Json:
    unknowns = _unknowns(result.unknowns)
    remarks = replace(result, unknowns=unknowns).remarks() if work.state == "finished" else _in_words(unknowns)
    store, server = background.words("--store"), background.words("--base-url", "--key-env")
    parts = [part for part in (result.failures, result.passing) if part]
    return {
        "result": result,
        "headers": PROOF_HEADERS,
        "remarks": list(map(for_page, remarks)),
        "candidates": [(score, edits_in_words(score.edit)) for score in result.ranked()],
        "commands": result.commands(f"edit-{result.id}.json", store, server),
        "has_verdict": work.state == "finished" or result.verdict in _HOLD_HOWEVER_IT_ENDS,
        "has_errors": any(part.control.error or part.edited.error for part in parts),
    }


def _scan(work: Work, result: Scan) -> Json:
    rate = result.rate
    lines = rate.figures() if rate.interval and not rate.withheld else result.rate_lines()
    return {
        "result": result,
        "problems": for_page("\n".join(replace(result, stopped=None).problems())),
        "rate": [] if rate.estimate is None and not rate.withheld else list(map(for_page, lines)),
        "has_errors": bool(result.errors),
        "has_verdicts": bool(result.totals.passed or result.totals.failed),
        "is_judged": "judge" in work.asked.get("spec", {}),
        "selected": filters_for(Selection(**work.asked["selection"])),
    }


def _unknowns(unknowns: list[Unknown]) -> list[Unknown]:
    """The page has a place of its own for trials that were not run."""
    return [with_page_remedy(unknown) for unknown in unknowns if unknown.cause != NOT_RUN]


def _in_words(unknowns: list[Unknown]) -> list[str]:
    return [unknown.in_words() for unknown in unknowns]
