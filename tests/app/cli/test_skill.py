"""The skill's own files and commands, followed in order on a scripted model."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from desk import provider_of, takes_the_hint

from runback.store.halves import is_held_out

APP = """
import openai
from desk import CODES, SYSTEM, stock
from runback import tracer

agent = tracer.Agent(openai.OpenAI(), model="gpt-4o", system=SYSTEM, tools=[stock], name="support")
for number, site in enumerate([*CODES] * 8 + [*CODES.values()] * 4):
    agent.run(f"Stock in {site}? #{number}", conversation=str(number))
"""


@pytest.fixture
def skill(cli):
    return cli("skill").stdout


def blocks(skill, language):
    return re.findall(rf"```{language}\n(.*?)```", skill, re.DOTALL)


def test_its_front_matter_follows_the_agent_skills_format(skill):
    before, front_matter, body = skill.split("---\n", 2)
    fields = yaml.safe_load(front_matter)

    assert before == ""
    assert fields.keys() == {"name", "description", "license"}
    assert fields["name"] == "runback"
    assert 0 < len(fields["description"]) <= 1024
    assert len(body.splitlines()) < 500


def test_its_commands_lead_to_a_proved_fix_and_show_no_held_out_run(skill, cli, store, monkeypatch):
    Path("app.py").write_text(APP)
    Path("checks.py").write_text(*blocks(skill, "python"))
    Path("ideas.json").write_text(*blocks(skill, "json"))
    subprocess.run(["git", "init", "-q"], check=True)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "checks", raising=False)
    commands = [shlex.split(line)[1:] for block in blocks(skill, "sh") for line in block.splitlines()]
    values, results, read = {"python": sys.executable}, {}, ""

    with provider_of(takes_the_hint).listening() as url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "test-key")
        for name, *words in commands:
            server = ["--base-url", f"{url}/v1"] if "--max-cost" in words else []
            done = cli(name, *(values.get(word, word) for word in words), *server, status=1 if name == "scan" else 0)
            read += done.stdout + done.stderr
            if "--json" in words:
                results[name] = done.json
            if name == "runs":
                values["RUN_ID"] = results["runs"][0]["run_id"]
            if name == "fix":
                values["FIX_ID"] = results["fix"]["id"]
    del sys.modules["checks"]

    assert results["scan"]["failed"] == 24
    assert results["fix"]["verdict"] == "fixed"
    assert results["fix"]["is_held_out"]
    assert sum(candidate["source"] == "given" for candidate in results["fix"]["candidates"]) == 3
    assert results["test"]["passed"]
    asked = {is_held_out(run) for run in store.load_all() if f'#{run.conversation_id}"' in read}
    assert asked == {False}

    fields = {
        "runs": (results["runs"][0], "run_id name status question"),
        "show": (results["show"], "messages"),
        "scan": (results["scan"], "errors failed first_error"),
        "why": (results["why"], "differences groups"),
        "a group": (results["why"]["groups"][0], "evidence example"),
        "fix": (results["fix"], "verdict is_held_out passing failures remarks effect interval stop_reason commands"),
        "spending": (results["fix"], "cost_usd calls"),
    }
    for place, (printed, names) in fields.items():
        for name in names.split():
            assert f"`{name}`" in skill
            assert name in printed, place
