"""Follows docs/tutorial.md as a reader would, in an empty folder, against a scripted model.

The page's blocks are the script. A `console` block is run, a `diff` block is applied to agent.py, and a `python` block
is saved under the name in its first line. The `sh` blocks install Runback and name a model, which the test does itself.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from providers import Provider, call, say

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/tutorial.md"
CODES = {"Amsterdam": "AMS", "Rotterdam": "RTM", "Utrecht": "UTR"}
ID = re.compile(r"\b\d[0-9a-z]{17}\b")  # of a run or a fix

# For each command that the page shows with output: what must be the same on the page and in this test's run.
# The rest is ids, times, token counts and the model's own wording.
PROMISES = {
    "runback runs --limit": [r"warehouse +ok"],
    "head -1 answers.txt": [r"no delayed shipments"],
    "runback scan": [r"\d+ failed, \d+ passed", r"never looked up \w+", r"\d+\.\d%"],
    "runback show": [r'warehouse_status\(region="\w+"\)', r'"warehouse": null'],
    "runback why": [r"100% +0% +warehouse_status result .*\S"],
    "runback fix": [r"fixed: \+\d+ points", r"(?m)^\+ .*\S", r"(?m)^(?:failed|passing) +\d.*\d"],
    "runback export": [r"\d+ cases", r"\d+ of \d+ trials passed"],
    "python agent.py one.txt": [r"4 delayed shipments"],
    "runback test": [r"\d+ of \d+ cases passed"],
    "runback serve": [r"http://127\.0\.0\.1:"],
}


def model(request):
    """Errs as granite-4.0-350m did for the page, unless the tool's definition gives it the code that it needs."""
    last = request["messages"][-1]
    if last["role"] == "tool":
        delayed = json.loads(last["content"])["delayed_shipments"]
        return say(f"It has {delayed or 'no'} delayed shipments.")
    question = last["content"]
    city, code = next((city, code) for city, code in CODES.items() if city in question or code in question)
    if code in json.dumps(request["tools"]):
        return call("warehouse_status", region=code)
    if question == "Status of UTR, please.":
        return call("warehouse_status", region="U")
    return call("warehouse_status", region=city if city in question else code)


def commands_in(block):
    """Each command of a console block, with the output that the page shows for it."""
    for part in re.split(r"(?m)^\$ ", block)[1:]:
        command, _, shown = part.partition("\n")
        yield command, shown


def apply_diff(block, file):
    source = file.read_text()
    for hunk in block.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old = "".join(line[1:] for line in lines if not line.startswith("+"))
        new = "".join(line[1:] for line in lines if not line.startswith("-"))
        assert source.count(old) == 1, f"{file} does not have these lines once:\n{old}"
        source = source.replace(old, new)
    file.write_text(source)


def run(command, status=0):
    done = subprocess.run(
        ["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300
    )
    assert done.returncode == status, f"$ {command}\n{done.stdout}"
    return done.stdout


def look_at_viewer(command):
    with subprocess.Popen([*command.split(), "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            printed = server.stdout.readline()
            address = re.search(r"http://[\d.:]+", printed)[0]
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as browser:
                first_run = re.search(rf"/runs/{ID.pattern}", browser.get("/").text)[0]
                assert "never looked up" in browser.get(first_run).text
        finally:
            server.kill()
    return printed


def follow(command):
    if command == "runback serve":
        return look_at_viewer(command)
    return run(command, status=1 if command.startswith("runback scan") else 0)


def check_promises(command, shown, printed):
    if not shown:
        assert printed == ""
        return
    [patterns] = [patterns for start, patterns in PROMISES.items() if command.startswith(start)]
    for pattern in patterns:
        promised = set(re.findall(pattern, shown))
        assert promised, f"The page shows nothing like {pattern} for: {command}"
        assert set(re.findall(pattern, printed)) == promised, f"$ {command}\n{printed}"


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """The shell that the page's set-up leaves."""
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    monkeypatch.delenv("RUNBACK_STORE")
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("CLONE", str(ROOT))
    monkeypatch.setenv("MODEL", "granite-4.0-350m")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    with Provider(model).listening() as url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        yield


def test_the_tutorial_gives_what_it_promises(reader):
    commands, our_ids = [], {}
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", PAGE.read_text()):
        if language == "python":
            Path(block.partition("\n")[0].removeprefix("# ")).write_text(block)
        elif language == "diff":
            before_last_edit = Path("agent.py").read_text()
            apply_diff(block, Path("agent.py"))
        elif language == "console":
            for command, shown in commands_in(block):
                # A reader uses the id from their own output, at the place where the page's output has its id.
                printed = follow(ID.sub(lambda found: our_ids[found[0]], command))
                our_ids.update(zip(ID.findall(shown), ID.findall(printed), strict=False))
                check_promises(command, shown, printed)
                commands.append(command)

    for start in PROMISES:
        assert any(command.startswith(start) for command in commands), f"The page no longer runs: {start}"

    # The page says that the command for CI fails if someone removes the description.
    Path("agent.py").write_text(before_last_edit)
    run(next(command for command in commands if command.startswith("runback test")), status=1)
    assert "<failure" in Path("junit.xml").read_text()
