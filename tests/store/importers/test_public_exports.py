"""Real files of other tools, from public repositories. `expected.json` has the totals of each."""

import json

import pytest

from runback import replay
from runback.store import import_files
from runback.wire.rules import problems

LOGS = """claude-code-inline-subagents.jsonl claude-code-subagent-files codex-editing.jsonl codex-subagents
          mini-swe-v1.traj.json mini-swe-v2.traj.json""".split()
PLATFORMS = ["langfuse-wrappers.json", "langfuse-langgraph.json", "langfuse-api.jsonl", "langsmith-sql-agent.jsonl"]
TRACES = ["jaeger-helm.json", "tempo-helm.json", "vercel-ai-sdk-6.otlp.json", "made-adk-2.17-agent-tool.json"]
SAMPLES = [*LOGS, *PLATFORMS, *TRACES]


@pytest.fixture
def expected(corpus):
    return json.loads((corpus / "exports/expected.json").read_text())


def test_every_sample_is_tested(expected):
    assert sorted(expected) == sorted(SAMPLES)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_has_its_totals(name, corpus, expected, stored_totals):
    assert import_files(corpus / "exports" / name).problems == []

    assert stored_totals().items() <= expected[name].items()


def test_the_samples_together_have_the_sum_of_their_totals_however_often_they_are_imported(
    corpus, expected, stored_totals
):
    files = [corpus / "exports" / name for name in SAMPLES]
    added = import_files(files).added

    assert sorted(import_files(files).unchanged) == sorted(added)

    totals = stored_totals()
    assert totals == {key: sum(due[key] for due in expected.values()) for key in totals}


@pytest.mark.parametrize("name", LOGS)
def test_a_log_gives_requests_that_could_be_sent(name, corpus, expected, store, cli):
    import_files(corpus / "exports" / name)
    has_calls = expected[name]["tool_calls"] > 0

    cli("export", "--as", "tools", "-o", "tools.json", status=0 if has_calls else 2)
    for run in store.load_all():
        assert f"Step {len(run.steps)} " in cli("show", run.run_id).stdout
        for tools in [{}, {"tools": "tools.json"}] if has_calls else [{}]:
            planned = replay.dry_run(run, from_step=len(run.steps), **tools)
            assert problems(run.steps[-1].dialect, planned.request) == []


@pytest.mark.parametrize("name", PLATFORMS)
def test_a_platforms_export_has_its_tools_and_can_be_replayed(name, corpus, cli, store):
    cli("import", corpus / "exports" / name)

    for run in store.load_all():
        last = run.steps[-1]
        assert run.branch() == run.steps
        assert last.dialect.tools(last.request)
        cli("replay", run.run_id, "--from-step", last.number, "--dry-run")
