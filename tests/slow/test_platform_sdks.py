"""What the real SDKs of LangSmith, Langfuse and LangChain save, against what the model was sent."""

import json
import os
import subprocess
import sys
from pathlib import Path

import platform_servers
import pytest
from platform_exports import imported
from providers import Provider, api_at, call, say

from runback.store.importing import import_files
from runback.wire.dialects import DIALECTS

pytestmark = pytest.mark.skipif(not os.environ.get("RUNBACK_TEST_SLOW"), reason="RUNBACK_TEST_SLOW is not set")

PROGRAM = Path(__file__).with_name("programs") / "on_platforms.py"


@pytest.fixture(scope="module")
def python(uv, tmp_path_factory):
    folder = tmp_path_factory.mktemp("platforms")
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, "langfuse", "langchain", "langchain-openai", "langchain-anthropic")
    return folder / "bin/python"


def answer(request):
    text = json.dumps(request)
    if "Utrecht" in text:
        return say("In Utrecht.")
    return call("ask_a_colleague" if "colleague" in text else "track", "Looking.", order="7")


def in_words(dialect, request):
    """The same for a request to any API."""
    messages = [message for message in map(dialect.read_message, dialect.history(request)) if message.role != "system"]
    said = "".join(message.text for message in messages)
    calls = [(made.id, str(made)) for message in messages for made in message.calls]
    results = [(result.call_id, result.text) for message in messages for result in message.results]
    return repr((request["model"], dialect.system_prompt(request), dialect.tools(request), said, calls, results))


@pytest.mark.parametrize("platform", ["langsmith", "langfuse"])
def test_the_imported_requests_are_those_that_the_model_was_sent(platform, python, store):
    rows, model = [], Provider(answer)
    with model.listening() as model_url, platform_servers.listening(rows) as url:
        environment = {"LANGSMITH_ENDPOINT": url, "LANGFUSE_BASE_URL": url}
        environment |= dict.fromkeys(("LANGSMITH_API_KEY", "LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY"), "test-key")
        subprocess.run([python, PROGRAM, platform, model_url, url], env=environment, check=True, timeout=300)

    runs = imported(store, rows)
    saved = import_files(sorted(Path().glob("langchain_*.json")), store=store)

    sent = [in_words(DIALECTS[api_at(path)], body) for path, body in zip(model.paths, model.requests, strict=True)]
    assert sorted(in_words(step.dialect, step.request) for run in runs for step in run.steps) == sorted(sent)
    assert [run.name for run in runs if run.parent_id] == ["tracker"]
    assert not saved.problems
    assert len(saved.run_ids) == 5  # the three spellings of each conversation are one run
    for run in [*runs, *map(store.load, saved.run_ids)]:
        assert [(step.usage.input, step.usage.output) for step in run.branch()] == [(100, 10)] * 2
        assert [made.arguments for made in run.tool_calls] == [{"order": "7"}]
        assert run.text == "In Utrecht."
