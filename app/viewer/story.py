"""A run as its page tells it."""

from collections import defaultdict
from typing import NamedTuple

from ... import analysis
from ...replay.checks.given import in_words
from ...replay.experiments.stored import experiments_of
from ...runs.display import agents
from ...runs.display.citations import Citation, citations
from ...runs.display.outline import Entry, trailing_of, turn_of
from ...runs.display.wording import verdict_in_words
from ...runs.run import Run
from ...runs.steps import Step
from ...store import Store
from ...store.ingest.rows import derive
from ...wire.jsontext import Json
from .rendering import standalone

_RELATED = 100
_AGENTS_LISTED = 20


class Chapter(NamedTuple):
    row: Json
    prompt: list[Entry]
    turn: list[Entry]
    citations: list[Citation]
    findings: list[analysis.Finding]
    agent: int | None = None  # in a run that has several
    hand_off: agents.Takeover | None = None
    new_prompt: str = ""


def _chapter(run: Run, step: Step, row: Json, findings: list[analysis.Finding]) -> Chapter:
    chapter = Chapter(row, agents.prompt_at(run.agents, step), turn_of(step), citations(step), findings)
    if len(run.agents) > 1:
        chapter = chapter._replace(agent=run.agents.at(step).number)
    if hand_off := run.agents.hand_offs.get(step):
        change = agents.takeover(run.agents, hand_off)
        chapter = chapter._replace(hand_off=change, new_prompt=agents.new_prompt(run.agents, step))
    return chapter


def story(store: Store, run: Run) -> Json:
    rows = derive(run)
    findings = [] if run.figures else analysis.why(run, store=store, base_rates=False).findings
    by_step: dict[int | None, list[analysis.Finding]] = defaultdict(list)
    for finding in findings:
        by_step[finding.step].append(finding)
    chapters = [
        _chapter(run, step, row, by_step[step.number])
        if step
        else Chapter(defaultdict(lambda: None, row), [], [], [], [])
        for step, row in zip(run.steps or [None] * len(rows.steps), rows.steps, strict=True)
    ]
    related = store.related(run, _RELATED + 1, trials=False)
    titles = list(agents.titles(run.agents).items()) if len(run.agents) > 1 else []
    return {
        "run": run,
        "summary": rows.run,
        "chapters": chapters,
        "agents": [(agent, agents.summary(agent), title) for agent, title in titles[:_AGENTS_LISTED]],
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
    return standalone("run.html", whole=True, **story(store, run))
