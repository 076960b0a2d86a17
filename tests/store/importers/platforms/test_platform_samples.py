"""Real exports of Langfuse and LangSmith, from public repositories."""

import json

import pytest

SAMPLES = ["langfuse-wrappers.json", "langfuse-langgraph.json", "langfuse-api.jsonl", "langsmith-sql-agent.jsonl"]
TOTALS = """SELECT sum(steps) AS model_calls, sum(tool_calls) AS tool_calls, sum(input_tokens) AS input_tokens,
    sum(output_tokens) AS output_tokens FROM runs"""


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_has_its_totals_and_its_tools_and_can_be_replayed(name, corpus, cli, store):
    expected = json.loads((corpus / "exports/expected.json").read_text())[name]

    cli("import", corpus / "exports" / name)

    [totals] = store.sql(TOTALS)
    assert totals == {key: expected[key] for key in totals}
    for run in store.load_all():
        last = run.steps[-1]
        assert run.branch() == run.steps
        assert last.dialect.tools(last.request)
        cli("replay", run.run_id, "--from-step", last.number, "--dry-run")
