"""The Node example on the Vercel AI SDK, from npm, against the local model at RUNBACK_LOCAL_MODEL."""

import os
import shutil
from pathlib import Path

import logistics
import pytest

SERVER = os.environ.get("RUNBACK_LOCAL_MODEL")
pytestmark = pytest.mark.skipif(not SERVER, reason="RUNBACK_LOCAL_MODEL does not name a running local model")


@pytest.mark.skipif(not shutil.which("npm"), reason="Node.js is not installed")
def test_a_changed_description_in_the_source_is_proved_better(cli, run, monkeypatch):
    shutil.copytree(Path(__file__).parents[2] / "examples/node-agent", ".", dirs_exist_ok=True)
    run("npm", "install", "--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{SERVER}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("MODEL", "granite-4.0-350m")
    cli("exec", "--proxy", "--", "node", "agent.js", logistics.QUESTION)
    assert cli("replay", "last", "--proxy", "--json", "--", "node", "agent.js").json["live_from"] is None

    Path("mended.js").write_text(Path("agent.js").read_text().replace("Gets status.", logistics.BETTER_DESCRIPTION))
    flags = ["--expect-call", logistics.RIGHT_CALL, "--trials", 7, "--concurrency", 2, "--require", "better"]
    cli("compare", "last", *flags, "--proxy", "--control-command", "node agent.js", "--", "node", "mended.js")
