import base64
import compileall
import gc
import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import shop
from hypothesis import HealthCheck, settings
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from providers import URL, named_in

from runback import tracer
from runback.store import Store
from runback.tracer import never_raise
from runback.tracer.journal import writer

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

TESTS = Path(__file__).parent
WIRE_FILES = {
    "anthropic": "anthropic",
    "cohere": "cohere-v2",
    "cohere-v1": "cohere-v1",
    "openai": "openai-chat",
    "openai-responses": "openai-responses",
    "gemini": "gemini",
    "bedrock": "bedrock-converse",
}
SDK_VARIABLES = ("ANTHROPIC_", "AWS_", "AZURE_OPENAI_", "CO_", "COHERE_", "GEMINI_", "GOOGLE_", "OPENAI_")
_exporter = InMemorySpanExporter()
_provider = TracerProvider()
_provider.add_span_processor(SimpleSpanProcessor(_exporter))
trace.set_tracer_provider(_provider)


def pytest_configure(config):
    """Where Python may not write bytecode, as in many images, each subprocess would compile Runback again."""
    if not hasattr(config, "workerinput"):
        for folder in ("wire", "runs", "tracer", "store", "analysis", "replay", "app"):
            compileall.compile_dir(TESTS.parent / folder, quiet=2)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_in_a_heavy_file = item.path.name in ("test_clickhouse.py", "test_durability.py", "test_older_agent.py")
        if is_in_a_heavy_file or {"watched", "chdb_address"} & set(item.fixturenames):
            item.add_marker("heavy")


@pytest.fixture(autouse=True, scope="module")
def _frozen_heap():
    """The SDKs and earlier tests leave millions of objects, which every full collection would walk through."""
    gc.freeze()


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch, caplog, request):
    """A store of the test's own, and an environment in which no SDK can reach a hosted API."""
    for name in list(os.environ):
        if name.startswith((*SDK_VARIABLES, "OTEL_", "RUNBACK_SHIP_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", URL)
    monkeypatch.setenv("CO_API_URL", URL)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{URL}/v1")
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", URL)
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", URL)
    monkeypatch.setenv("AWS_ENDPOINT_URL", URL)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))  # so that none of this machine's is looked for
    monkeypatch.setenv("RUNBACK_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("RUNBACK_AUTO_FOLD", "0")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.chdir(tmp_path)
    never_raise._reported.clear()
    _exporter.clear()
    shop.ran.clear()
    yield Store()
    tracer.configure(**dict.fromkeys(tracer.configure.__kwdefaults__))
    for opened in writer._journals.values():
        opened.close()
        opened.dropped = 0
    # Runback swallows its own failures, so a test that causes none must not have logged one.
    if "caplog" not in request.node._fixtureinfo.argnames:
        assert [r.getMessage() + (r.exc_text or "") for r in caplog.get_records("call") if r.name == "runback"] == []


@pytest.fixture
def spans():
    return lambda prefix="": [span for span in _exporter.get_finished_spans() if span.name.startswith(prefix)]


@pytest.fixture(scope="session")
def corpus():
    if not os.environ.get("RUNBACK_CORPUS"):
        pytest.skip("RUNBACK_CORPUS does not name the folder of public test data")
    return Path(os.environ["RUNBACK_CORPUS"])


@pytest.fixture(scope="session")
def cassettes(corpus):
    """`cassettes(api, tag)` gives {line number: exchanges}."""

    @cache
    def read(api, tag=None):
        name = WIRE_FILES[api]
        index = [row.split("\t") for row in (corpus / "wire/index.tsv").read_text().splitlines()]
        wanted = {int(row[1]) for row in index if row[0] == name and (tag is None or tag in row[3].split(","))}
        with open(corpus / f"wire/{name}.jsonl") as file:
            return {
                number: list(map(with_path_fields, json.loads(line)["exchanges"]))
                for number, line in enumerate(file, 1)
                if number in wanted
            }

    return read


def with_path_fields(exchange):
    """A request as dialects take it, with the model and the stream flag that its path has, and a stream as bytes."""
    exchange["request"] |= named_in(exchange["path"])
    if exchange.get("response_encoding") == "base64":
        exchange["response"] = base64.b64decode(exchange["response"])
    return exchange


class Finished(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def cli(capsys, monkeypatch):
    """The command's entry point, in this process."""
    from runback.app.cli import main

    def run(*arguments, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["runback", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            main()
        finished = Finished(arguments, exited.value.code or 0, *capsys.readouterr())
        assert finished.returncode == status, finished.stdout + finished.stderr
        return finished

    return run


@pytest.fixture
def python():
    """Runs code in a new process."""

    def run(code, *, status=0, prefix=(), **environment):
        command = [*prefix, sys.executable, *([str(code)] if isinstance(code, Path) else ["-c", code])]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def served(store):
    """Starts `runback serve` on the test's store, and gives the process with its `url`."""
    started = []

    def start(*flags):
        command = [Path(sys.executable).with_name("runback"), "serve", "--port", "0", *map(str, flags)]
        started.append(process := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        process.url = process.stdout.readline().split()[3]
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def web(store, monkeypatch):
    """A client of the server's application, in this process. A form that starts work leads to its result."""
    from starlette.testclient import TestClient

    from runback.app.server import Access, create_app

    monkeypatch.setattr("runback.app.viewer.background.SECONDS_FOR_QUICK_WORK", 60)

    def connect(*tokens, base_url=None):
        return TestClient(create_app(store, Access(*tokens), base_url=base_url), "http://localhost:4318")

    return connect


@pytest.fixture
def files_holding(store):
    """The store's files that hold some text, looking inside the database and compressed journal records too."""
    import duckdb

    from runback.tracer.journal import codec

    def readable(path):
        data = path.read_bytes()
        if path.suffix == ".journal":
            lines = (line for line in data.replace(b"\x1e", b"\n").split(b"\n") if line.strip(b"\0"))
            return data + repr([codec.unpack(line) for line in lines]).encode()
        if path.suffix == ".duckdb":
            with duckdb.connect(path, read_only=True) as connection:
                names = [name for (name,) in connection.execute("SHOW TABLES").fetchall()]
                return data + repr([connection.execute(f"FROM {name}").fetchall() for name in names]).encode()
        return data

    return lambda text: [
        path.name for path in store.folder.rglob("*") if path.is_file() and text.encode() in readable(path)
    ]
