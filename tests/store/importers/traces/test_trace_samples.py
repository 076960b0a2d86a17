import pytest

from runback import replay
from runback.store import import_files
from runback.wire import rules
from runback.wire.dialects import DIALECTS

WITH_MESSAGES = ["jaeger-helm.json", "tempo-helm.json", "vercel-ai-sdk-6.otlp.json"]
ADK = "made-adk-2.17-agent-tool.json"


@pytest.mark.parametrize("model", [None, "anthropic:claude-sonnet-4-6", "gemini:gemini-2.5-flash"])
@pytest.mark.parametrize("name", WITH_MESSAGES)
def test_a_sample_gives_a_request_that_its_target_takes(name, model, corpus, store):
    import_files(corpus / "exports" / name)

    for run in store.load_all():
        dialect = DIALECTS[model.partition(":")[0]] if model else run.steps[0].dialect
        request = replay.dry_run(run, from_step="last", model=model).request
        assert dialect.history(request)
        assert rules.problems(dialect, request) == []
        assert request.keys() <= dialect.request_fields


@pytest.mark.parametrize("name", WITH_MESSAGES[:2])
def test_nested_layers_give_one_conversation_on_the_api_that_the_innermost_names(name, corpus, store):
    import_files(corpus / "exports" / name)

    [run] = store.load_all()
    [made] = run.tool_calls
    assert run.name == "helm_agent"
    assert [step.api for step in run.branch()] == ["openai", "openai"]
    assert made.result.text.startswith("NAME")
    assert run.text.startswith("There are two Helm releases")


def test_a_sub_agent_says_which_call_started_it(corpus, store, cli):
    import_files(corpus / "exports" / ADK)

    runs = {run.name: run for run in store.load_all()}
    assert runs["booker"].parent_id == runs["lead"].run_id
    assert "started_by=call 1.1 (booker)" in cli("show", runs["booker"].run_id).stdout
    assert "call 1.1  booker()" in cli("show", runs["lead"].run_id).stdout
