"""Programs on three frameworks, recorded with `exec` and then run again, unchanged and after an edit to their code."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from providers import Provider, call, say

pytestmark = pytest.mark.skipif(not os.environ.get("RUNBACK_TEST_SLOW"), reason="RUNBACK_TEST_SLOW is not set")

RUNBACK = Path(sys.executable).with_name("runback")
NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
}


def code(text):
    return say(f"Thought: I go on.\n<code>\n{text}\n</code>")


# For each: what the model says, an edit to a file, and the step and field that the edit changes.
PROGRAMS = {
    "on_openai_agents": (
        [call("delay", region="UTR"), call("transfer_to_billing"), call("refund", order_id="A-1"), say("Refunded.")],
        ("on_openai_agents.py", "You refund late orders.", "You refund late orders, politely."),
        (3, "instructions"),
    ),
    "on_langgraph": (
        [call("delay", region="UTR"), call("refund", order_id="A-1"), say("Refunded.")],
        ("desk_tools.py", "3 days", "three days"),
        (2, "messages[2].content[0].content"),
    ),
    "on_smolagents": (
        [
            code('print(delay("UTR"))'),
            code('print(refund(order_id="A-1")["euros"])'),
            code('final_answer("Refunded.")'),
        ],
        ("desk_tools.py", "3 days", "three days"),
        (2, "messages[3].content[0].text"),
    ),
}


@pytest.fixture(scope="module")
def python(uv, clone, tmp_path_factory):
    """The frameworks have an environment of their own, with only the tracer, as a production image would."""
    folder = tmp_path_factory.mktemp("frameworks")
    uv("venv", "--python", sys.executable, folder)
    frameworks = ["openai-agents", "langgraph", "langchain-anthropic", "smolagents"]
    uv("pip", "install", "--python", folder, clone / "packaging/tracer", *frameworks)
    return folder / "bin/python"


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_reruns_free_and_goes_live_where_its_code_changed(name, python, run, cli, store, monkeypatch):
    turns, (file, old, new), (step, field) = PROGRAMS[name]
    shutil.copytree(Path(__file__).with_name("programs"), ".", dirs_exist_ok=True)
    command, model = ["--", python, f"{name}.py"], Provider(*turns)
    with model.listening() as url:
        addresses = {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1"}
        for variable, value in (NO_TELEMETRY | addresses | {"ANTHROPIC_API_KEY": "x", "OPENAI_API_KEY": "x"}).items():
            monkeypatch.setenv(variable, value)
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        run(RUNBACK, "exec", *command)
        (run_id,) = store.select()

        unchanged = cli("replay", run_id, "--expect-text", "Refunded", "--json", *command).json
        assert unchanged["outcome"] == "passed"
        assert unchanged["live_from"] is None
        assert unchanged["output"].endswith("Refunded.\n")
        assert len(model.requests) == len(turns)

        Path(file).write_text(Path(file).read_text().replace(old, new))
        model.script = turns[step - 1 :]
        edited = cli("replay", run_id, "--expect-text", "Refunded", "--json", *command).json
    assert edited["outcome"] == "passed"
    assert edited["live_from"] == step
    assert [difference["field"] for difference in edited["request_differences"]] == [field]
    assert model.script == []
    assert Path("refunds.txt").read_text() == "A-1\n"
