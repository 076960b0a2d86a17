"""`runback exec`: names, endings and the proxy, with real child processes."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from providers import Provider, call, error, say

from runback.tracer.capture.program import name_of_command
from runback.tracer.launching import run_recorded

RUNBACK = str(Path(sys.executable).with_name("runback"))

# Nothing hooks urllib, so it stands for another language.
WITH_URLLIB = """
import json, os, sys, urllib.request

def ask(text):
    body = json.dumps({"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": text}]})
    try:
        return urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body.encode()).read()
    except urllib.error.HTTPError:
        pass
"""
WITH_HTTPX = """
import os, sys, httpx

def ask(text):
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": text}]}
    httpx.post(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json=body, verify=False)
"""


@pytest.fixture
def execute(cli, monkeypatch):
    def run(provider, source, *flags, status=0):
        Path("agent.py").write_text(source)
        with provider.listening() as url:
            monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
            return cli("exec", *flags, "--", sys.executable, "agent.py", status=status)

    return run


def endings(store):
    return [(run.name, run.status, run.failure) for run in store.load_all()]


@pytest.mark.parametrize(("source", "flags"), [(WITH_HTTPX, []), (WITH_URLLIB, ["--proxy"])], ids=["hook", "proxy"])
def test_a_clean_exit_makes_only_the_finished_runs_ok(source, flags, execute, store):
    provider = Provider(say("Done."), error(500), call("lookup", order="A"))

    done = execute(provider, source + "ask('one'), ask('two'), ask('three')", *flags)

    assert done.stderr == ""
    assert endings(store) == [
        ("agent", "ok", None),
        ("agent", "failed", "provider_error"),
        ("agent", "failed", "unfinished"),
    ]
    first = next(iter(store.load_all()))
    assert first.ended_at < store.load("last").started_at  # a server's run does not last until the server stops


def test_another_exit_status_is_passed_on_and_leaves_the_run_unknown(execute, store):
    execute(Provider(say("Done.")), WITH_URLLIB + "ask('one'), sys.exit(3)", "--proxy", status=3)

    assert endings(store) == [("agent", "unknown", None)]


def test_a_clean_exit_does_not_hide_that_a_child_process_failed_or_died(execute, store):
    workers = """
import subprocess
if len(sys.argv) == 1:
    subprocess.run([sys.executable, __file__, "raise"], stderr=subprocess.DEVNULL)
    subprocess.run([sys.executable, __file__, "die"])
elif sys.argv[1] == "raise":
    ask("one")
    raise ValueError
else:
    httpx.HTTPTransport.handle_request = lambda *_: os._exit(1)
    ask("two")
"""
    execute(Provider(say("Done.")), WITH_HTTPX + workers)

    assert endings(store) == [("agent", "failed", "exception"), ("agent", "failed", "crashed")]


def test_a_clean_exit_does_not_bring_back_a_run_whose_store_was_deleted(execute, store):
    removing = "import shutil; ask('one'); shutil.rmtree(os.environ['RUNBACK_STORE'])"

    execute(Provider(say("Done.")), WITH_HTTPX + removing)

    assert store.select() == []


def test_a_call_that_the_hook_records_is_not_recorded_by_the_proxy_too(execute, store, files_holding):
    scoped = """
from runback import tracer
with tracer.run("support"):
    ask("one")
open("address", "w").write(os.environ["RUNBACK_PROXY"])
"""
    provider = Provider(say("Done."))

    execute(provider, WITH_HTTPX + scoped, "--proxy")

    assert [(run.name, len(run.steps)) for run in store.load_all()] == [("support", 1)]
    assert store.load("last").steps[0].sent.url == f"http://{provider.headers[0]['host']}"
    assert not any("runback" in name for name in provider.headers[0])
    assert files_holding(Path("address").read_text().rpartition("/")[2]) == []


def test_the_proxy_says_when_it_saw_no_call(cli):
    assert "sent none to the proxy" in cli("exec", "--proxy", "--", "true").stderr


def test_a_command_that_cannot_be_run_exits_as_in_a_shell(cli, tmp_path):
    assert "Cannot run no-such-program" in cli("exec", "--proxy", "--", "no-such-program", status=127).stderr
    assert "Cannot run" in cli("exec", "--", tmp_path, status=126).stderr


def test_the_proxy_serves_a_program_that_is_cleaning_up_after_a_signal(store, monkeypatch):
    cleaning = """
import signal, time
def clean_up(number, _):
    ask("Summarise")
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
signal.signal(signal.SIGTERM, clean_up)
print("ready", flush=True)
for _ in range(600):  # a handler whose signal comes just before a sleep runs only after it
    time.sleep(0.1)
"""
    with Provider(say("Summary.")).listening() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        command = [RUNBACK, "exec", "--proxy", "--", sys.executable, "-c", WITH_URLLIB + cleaning]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
            parent.stdout.readline()
            parent.terminate()

            assert parent.communicate(timeout=60) == (b"", b"")
    assert parent.returncode == -signal.SIGTERM
    assert (store.load("last").text, store.load("last").status) == ("Summary.", "unknown")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("node --import ./tracing.js --env-file .env bin/triage.mjs notes.js", "triage"),
        ("npx tsx /srv/billing/src/index.ts", "billing"),
        ("uv run python3.12 -m support.bot", "support.bot"),
        ("/srv/support/__main__.py", "support"),
        ("claude -p fix main.py", "claude"),
        ("./target/release/agent-1.2", "agent-1.2"),
        ("npm start", "shop"),
        ("node -e require('./a.js').b.js", "shop"),
    ],
)
def test_a_run_is_named_after_its_program(command, name, tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    monkeypatch.chdir("shop")

    assert name_of_command(command.split()) == name


def test_a_signal_that_comes_as_the_program_starts_reaches_it(monkeypatch):
    start = subprocess.Popen

    def start_and_be_signalled(*arguments, **options):
        child = start(*arguments, **options)
        signal.raise_signal(signal.SIGTERM)
        return child

    monkeypatch.setattr(subprocess, "Popen", start_and_be_signalled)

    assert run_recorded(["sleep", "20"]).status == -signal.SIGTERM
