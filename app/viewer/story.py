"""A run as its page tells it."""

import base64
import hashlib
from collections import defaultdict
from typing import NamedTuple

from ... import analysis
from ...replay.checks.given import in_words
from ...replay.experiments.stored import experiments_of
from ...runs.display.citations import Citation, citations
from ...runs.display.outline import Entry, prompt_of, trailing_of, turn_of
from ...runs.display.wording import verdict_in_words
from ...runs.run import Run
from ...store import Store
from ...store.ingest.rows import derive
from ...wire.jsontext import Json
from .rendering import STATIC, render

_RELATED = 100


class Chapter(NamedTuple):
    row: Json
    prompt: list[Entry]
    turn: list[Entry]
    citations: list[Citation]
    findings: list[analysis.Finding]


def story(store: Store, run: Run) -> Json:
    rows = derive(run)
    findings = [] if run.figures else analysis.why(run, store=store).findings
    by_step: dict[int | None, list[analysis.Finding]] = defaultdict(list)
    for finding in findings:
        by_step[finding.step].append(finding)
    chapters = [
        Chapter(row, prompt_of(step), turn_of(step), citations(step), by_step[step.number])
        if step
        else Chapter(defaultdict(lambda: None, row), [], [], [], [])
        for step, row in zip(run.steps or [None] * len(rows.steps), rows.steps, strict=True)
    ]
    related = store.related(run, _RELATED + 1, trials=False)
    return {
        "run": run,
        "summary": rows.run,
        "chapters": chapters,
        "trailing": trailing_of(run),
        "findings": findings,
        "jumps": {finding.step for finding in findings if finding.kind == "token_jump"},
        "labels": [(verdict_in_words(label), label.reason) for label in run.labels],
        "checks": in_words(run.checks),
        "related": related[-_RELATED:],
        "has_more_related": len(related) > _RELATED,
        "comparisons": experiments_of(store, run.run_id),
    }


def standalone_page(store: Store, run: Run) -> bytes:
    """One file with no script, which loads nothing."""
    style = (STATIC / "viewer.css").read_text()
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return render("run.html", standalone=True, whole=True, style=style, style_hash=digest, **story(store, run))
