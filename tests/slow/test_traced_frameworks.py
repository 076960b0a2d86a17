"""Real frameworks on a scripted model export to `serve`, whose runs must hold what the model was sent."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from providers import Provider, Raw, call, say, spell

from runback.runs.steps import as_value
from runback.wire.dialects import DIALECTS
from runback.wire.messages import ToolResult

pytestmark = pytest.mark.skipif(not os.environ.get("RUNBACK_TEST_SLOW"), reason="RUNBACK_TEST_SLOW is not set")

PROGRAMS = Path(__file__).with_name("programs") / "traced"
CAPTURE, OPT_IN = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "OTEL_SEMCONV_STABILITY_OPT_IN"
LATEST = "gen_ai_latest_experimental"
NODE_OTEL = ["@opentelemetry/sdk-trace-node@2.2.0", "@opentelemetry/exporter-trace-otlp-http@0.208.0", "zod@4"]


@pytest.fixture(scope="module")
def python(uv, tmp_path_factory):
    folder = tmp_path_factory.mktemp("traced")
    uv("venv", "--python", sys.executable, folder)
    packages = [
        "google-adk",
        "openinference-instrumentation-google-genai",
        "strands-agents[openai]",
        "opentelemetry-instrumentation-openai-v2==2.4b0",
        "opentelemetry-util-genai==0.4b0",  # that instrumentation cannot be imported with version 1
        "opentelemetry-exporter-otlp-proto-http",
    ]
    uv("pip", "install", "--python", folder, *packages)
    return folder / "bin/python"


def held(dialect, request):
    """Spans keep a result's JSON as a value, and not its spacing."""
    messages = [dialect.read_message(message) for message in dialect.history(request)]
    parts = [
        (part.call_id, as_value(part.text)) if isinstance(part, ToolResult) else (message.role, part)
        for message in messages
        for part in message.parts
    ]
    return request["model"], dialect.system(request), parts


@pytest.fixture
def check(run, served, store, monkeypatch):
    def check(command, variables, *, has_tools=True):
        turns = [call("delay", region="UTR"), call("booker", request="Book one."), say("Booked."), say("It is late.")]

        def answer(request):
            turn = turns.pop(0)
            return (
                Raw(DIALECTS["openai"].write_stream(spell("openai", turn, "gpt-4o"))) if request.get("stream") else turn
            )

        with (model := Provider(answer)).listening() as url:
            places = {"MODEL_URL": url, "OTEL_EXPORTER_OTLP_ENDPOINT": served().url}
            for name, value in (places | {"GOOGLE_API_KEY": "none", "NO_GCE_CHECK": "true"} | variables).items():
                monkeypatch.setenv(name, value)
            run(*command)

        runs = {found.name: found for found in store.load_all()}
        desk, booker = runs.pop("desk"), runs.pop("booker")
        steps = [*desk.steps[:2], *booker.steps, *desk.steps[2:]]
        assert runs == {}
        assert (booker.parent_id, booker.tags["started_by"]) == (desk.run_id, "call 2.1 (booker)")
        assert [str(made.call) for made in desk.tool_calls] == ['delay(region="UTR")', 'booker(request="Book one.")']
        assert all(made.result for made in desk.tool_calls)
        assert (desk.text, booker.text) == ("It is late.", "Booked.")
        for step, sent in zip(steps, model.requests, strict=True):
            assert held(step.dialect, step.request) == held(step.dialect, sent)
            assert step.dialect.tools(step.request) == (step.dialect.tools(sent) if has_tools else [])
            assert (step.usage.input, step.usage.output) == (100, 10)

    return check


@pytest.mark.parametrize(
    ("program", "variables"),
    [
        ("on_adk", {CAPTURE: "true"}),
        ("on_adk", {CAPTURE: "SPAN_ONLY", OPT_IN: LATEST}),
        ("on_strands", {}),
        ("on_strands", {OPT_IN: f"{LATEST},gen_ai_tool_definitions"}),
        ("on_openai", {CAPTURE: "true"}),
        ("on_openai", {CAPTURE: "event_only", OPT_IN: LATEST}),
        ("on_genai", {}),
    ],
)
def test_a_python_framework(program, variables, python, check):
    check([python, PROGRAMS / f"{program}.py"], variables, has_tools=program != "on_openai")


@pytest.mark.skipif(not shutil.which("npm"), reason="Node.js is not installed")
@pytest.mark.parametrize(
    ("packages", "variables"),
    [
        (["ai@6", "@ai-sdk/openai@3"], {}),
        (["ai@7", "@ai-sdk/openai@4", "@ai-sdk/otel@1"], {"INTEGRATION": "OpenTelemetry"}),
    ],
)
def test_the_vercel_ai_sdk(packages, variables, run, check):
    shutil.copy(PROGRAMS / "on_vercel.mjs", ".")
    Path("package.json").write_text("{}")
    run("npm", "install", "--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts", *packages, *NODE_OTEL)

    check(["node", "on_vercel.mjs"], variables)
