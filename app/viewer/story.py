"""A run as its page tells it."""

from collections.abc import Sequence

from ... import analysis
from ...analysis.findings.expectations import expectations_of
from ...replay.experiments.stored import experiments_of
from ...runs.display import agents
from ...runs.display.wording import expectations_in_words, verdict_in_words
from ...runs.offered_tools import offered_tools
from ...runs.records import EXPECTED, Label
from ...runs.run import Run
from ...store import Store
from ...wire.jsontext import Json
from .advice import with_controls
from .rendering import standalone
from .sub_runs import place_sub_runs
from .threads import neighbours_of
from .transcript import Transcript, figures_of, transcript_of

_RELATED = 100
_AGENTS_LISTED = 20


def story(store: Store, run: Run) -> Json:
    summary, step_rows = figures_of(run)
    transcript = transcript_of(run)
    findings = [] if run.figures else analysis.why(run, store=store, base_rates=False).findings
    related = store.related(run, _RELATED + 1, trials=False)
    sub_runs = [row for row in related[-_RELATED:] if row["parent_id"] == run.run_id and not row["replay_of"]]
    titles = list(agents.titles(run.agents).items()) if len(run.agents) > 1 else []
    return {
        "run": run,
        "summary": summary,
        "step_rows": step_rows,
        "transcript": transcript,
        "tools": offered_tools(run),
        "agents": [(agent, agents.summary(agent), title) for agent, title in titles[:_AGENTS_LISTED]],
        "findings": findings,
        "last_findings": _place_findings(transcript, findings),
        "jumps": {finding.step for finding in findings if finding.kind == "token_jump"},
        "labels": [
            (with_controls(verdict_in_words(label)), label.reason) for label in run.labels if not _only_expects(label)
        ],
        "reasons": {f"{label.name}: {label.reason}" for label in run.labels},  # a run's detail may only repeat one
        "expectations": expectations_of(run),
        "checks": []
        if run.steps
        else expectations_in_words(run.checks),  # with no transcript, nothing shows whether they are met
        "sub_runs": sub_runs,
        "last_sub_runs": place_sub_runs(transcript, run, sub_runs),
        "replays": [row for row in related[-_RELATED:] if row["replay_of"]],
        "related_cut_at": _RELATED if len(related) > _RELATED else None,
        "turn": neighbours_of(store, run),
        "comparisons": experiments_of(store, run.run_id),
    }


def _only_expects(label: Label) -> bool:
    """The page lists an import's expectations apart."""
    return (label.name, label.given_by) == (EXPECTED, "import") and bool(label.expectations)


def _place_findings(transcript: Transcript, findings: Sequence[analysis.Finding]) -> list[tuple[int, analysis.Finding]]:
    """Puts each under the result that caused it, or at the end of its step. Returns those that have no step."""
    calls, closings = transcript.calls(), transcript.closings()
    unplaced = []
    for number, finding in enumerate(findings, 1):
        if block := calls.get(finding.call or "") or closings.get(finding.step or 0):
            block.findings.append((number, finding))
        else:
            unplaced.append((number, finding))
    return unplaced


def standalone_page(store: Store, run: Run) -> bytes:
    return standalone("run.html", whole=True, **story(store, run))
