"""Both distributions as a user gets them: built from the last commit, and installed into a new environment."""

import os
import sys
import zipfile
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from providers import Provider, call, on_loopback, say

from runback import replay

pytestmark = pytest.mark.skipif(
    not os.environ.get("RUNBACK_TEST_SLOW"), reason="set RUNBACK_TEST_SLOW=1; it installs packages"
)

FOLDERS = {
    "runback": ["analysis", "app", "notebooks", "replay", "runs", "store", "tracer", "wire"],
    "runback-tracer": ["runs", "tracer", "wire"],
}
WAYS = ["wheel", "sdist", "git", "editable"]

IMPORT_EVERYTHING = """
import importlib.util, pkgutil, runback
for module in pkgutil.walk_packages(runback.__path__, "runback."):
    if ".proxy." not in module.name or importlib.util.find_spec("runback.app"):  # only the command starts a proxy
        importlib.import_module(module.name)
"""
RUN_WITH_A_TOOL = """
from runback import tracer

@tracer.tool(read_only=True)
def stock(item):
    return 3

with tracer.run("bare"):
    assert stock("bolt") == 3
"""
OWN_LOOP = """
import anthropic

def converse(client):
    messages = [{"role": "user", "content": "How many bolts?"}]
    asked = client.messages.create(model="claude-sonnet-4-6", max_tokens=100, messages=messages)
    result = {"type": "tool_result", "tool_use_id": asked.content[0].id, "content": "3"}
    messages += [{"role": "assistant", "content": asked.content}, {"role": "user", "content": [result]}]
    client.messages.create(model="claude-sonnet-4-6", max_tokens=100, messages=messages)
"""
UNCHANGED_PROGRAM = OWN_LOOP + "converse(anthropic.Anthropic())"
RECORDING_PROGRAM = f"""{OWN_LOOP}
from runback import tracer
with tracer.run("stock"):
    converse(tracer.record(anthropic.Anthropic()))
"""
AGENT = """
import anthropic
from runback import tracer

def stock(item: str) -> int:
    "Counts an item."
    return 3

agent = tracer.Agent(anthropic.Anthropic(), model="claude-sonnet-4-6", tools=[stock], max_cost=1)
agent.run("How many bolts?")
"""


@pytest.fixture(scope="session")
def sources(clone, uv, tmp_path_factory):
    """What to give an installer, for each distribution and way of installing it."""
    found = {}
    for name, subdirectory in (("runback", ""), ("runback-tracer", "packaging/tracer")):
        built = tmp_path_factory.mktemp("dist")
        uv("build", "--out-dir", built, clone / subdirectory)
        found[name] = {
            "wheel": str(next(built.glob("*.whl"))),
            "sdist": str(next(built.glob("*.tar.gz"))),
            "git": f"git+{clone.as_uri()}" + (f"#subdirectory={subdirectory}" if subdirectory else ""),
            "editable": f"--editable={clone / subdirectory}",
        }
    return found


class Environment:
    def __init__(self, folder, run, uv):
        self.folder, self.interpreter = folder, folder / "bin/python"
        self._run, self._uv = run, uv
        run(sys.executable, "-m", "venv", "--without-pip", folder)

    def pip(self, *arguments):
        self._run(sys.executable, "-m", "pip", "--python", self.interpreter, *arguments)

    def install(self, *requirements):
        """With uv, which is much quicker than pip when there are many packages."""
        self._uv("pip", "install", "--python", self.interpreter, *requirements)

    def python(self, code, status=0):
        return self._run(self.interpreter, "-c", code, status=status)

    def runback(self, *arguments, status=0):
        return self._run(self.folder / "bin/runback", *arguments, status=status)

    def megabytes_on_disk(self):
        return sum(path.lstat().st_blocks * 512 for path in self.folder.rglob("*")) / 1e6


@pytest.fixture
def environment(tmp_path, run, uv, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.delenv("RUNBACK_AUTO_FOLD")
    (tmp_path / "tracer.py").write_text("raise SystemExit('the wrong tracer')")
    return Environment(tmp_path / "env", run, uv)


@pytest.fixture
def provider(monkeypatch):
    provider = Provider(call("stock", item="bolt"), say("Three."))
    with provider.listening() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "test-key")
        yield provider


def assert_stored_whole(store, provider):
    stored = store.load("last")
    assert stored.text == "Three."
    assert stored.steps[0].cost_usd > 0
    assert replay.dry_run("last", from_step=2).request == provider.requests[1]


@pytest.mark.parametrize("name", FOLDERS)
def test_a_wheel_holds_every_file_of_its_folders_and_no_other(name, sources, clone, run):
    tracked = run("git", "-C", clone, "ls-files", *FOLDERS[name]).stdout.split()

    with zipfile.ZipFile(sources[name]["wheel"]) as wheel:
        held = [path for path in wheel.namelist() if ".dist-info/" not in path]

    assert sorted(held) == sorted(f"runback/{path}" for path in tracked)


@pytest.mark.parametrize("way", WAYS)
def test_the_demo_works_however_runback_was_installed(way, sources, environment):
    environment.install(sources["runback"][way])

    assert "fixed: +" in environment.runback("demo").stdout
    assert "failed" in environment.runback("runs").stdout
    environment.python("from runback import analysis, tracer; assert len(analysis.runs()) > 0")


@pytest.mark.parametrize("way", WAYS)
def test_the_tracer_is_small_and_records_with_nothing_else_installed(way, sources, environment, store):
    environment.pip("install", sources["runback-tracer"][way])

    assert environment.megabytes_on_disk() < 25
    environment.python(IMPORT_EVERYTHING)
    assert environment.python(RUN_WITH_A_TOOL).stderr == ""
    assert not (store.folder / "fold-next.lock").exists()  # it started no fold, which could only fail
    assert store.sql("SELECT name FROM runs") == [{"name": "bare"}]


def test_runback_reads_what_the_tracer_wrote(sources, environment, provider, store):
    environment.install(sources["runback-tracer"]["wheel"], "anthropic")

    assert environment.python(RECORDING_PROGRAM).stderr == ""
    assert_stored_whole(store, provider)


def test_the_tracer_ships_to_a_server(sources, environment, provider, served, store, monkeypatch):
    environment.install(sources["runback-tracer"]["wheel"], "anthropic")
    server = served()

    with monkeypatch.context() as pod:
        pod.setenv("RUNBACK_STORE", "pod")
        pod.setenv("RUNBACK_SHIP_TO", server.url)
        pod.setenv("RUNBACK_DRAIN_SECONDS", "60")
        assert environment.python(RECORDING_PROGRAM).stderr == ""

    assert_stored_whole(store, provider)


def test_exec_records_a_program_whose_python_has_only_the_tracer(sources, environment, provider, store, run):
    environment.install(sources["runback-tracer"]["wheel"], "anthropic")
    runback = Path(sys.executable).with_name("runback")

    assert run(runback, "exec", "--", environment.interpreter, "-c", UNCHANGED_PROGRAM).stderr == ""
    assert_stored_whole(store, provider)


def test_the_agent_names_its_extra_before_any_call_and_runs_with_it(sources, environment, provider, store):
    wheel = sources["runback-tracer"]["wheel"]
    environment.install(wheel, "anthropic")

    for program in (AGENT, "from runback import tracer; tracer.Tool(len)"):
        assert "runback-tracer[agent]" in environment.python(program, status=1).stderr
    assert provider.requests == []

    environment.install(f"{wheel}[agent]")
    assert environment.python(AGENT).stderr == ""
    assert_stored_whole(store, provider)


def test_an_otlp_endpoint_names_its_extra_once_and_gets_spans_with_it(sources, environment, store, monkeypatch):
    wheel = sources["runback-tracer"]["wheel"]
    environment.install(wheel)
    paths = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            paths.append(self.path)
            self.send_response(200)
            self.end_headers()

    with on_loopback(Collector) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        (complaint,) = environment.python(RUN_WITH_A_TOOL * 2).stderr.splitlines()
        assert "runback-tracer[otlp]" in complaint
        assert len(store.select()) == 2

        environment.install(f"{wheel}[otlp]")
        assert environment.python(RUN_WITH_A_TOOL).stderr == ""

    assert paths == ["/v1/traces"]


def test_both_work_together_and_runback_says_how_to_restore_the_files_that_they_shared(sources, environment):
    environment.install(sources["runback"]["wheel"])
    environment.pip("install", sources["runback-tracer"]["wheel"])
    environment.python(RUN_WITH_A_TOOL)
    assert "bare" in environment.runback("runs").stdout

    environment.pip("uninstall", "--yes", "runback-tracer")
    (complaint,) = environment.runback("runs", status=2).stderr.splitlines()
    assert "--force-reinstall" in complaint

    environment.pip("install", "--force-reinstall", "--no-deps", sources["runback"]["wheel"])
    assert "bare" in environment.runback("runs").stdout
