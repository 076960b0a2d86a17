"""Where a replay is sent, and with which key."""

import json
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import openai
import pytest
import shop
from providers import APIS, MODELS, error, on_loopback, say, spell

from runback import replay, tracer
from runback.wire.errors import RunbackError

PRIVATE = {
    "ANTHROPIC_API_KEY": "private-1",
    "ANTHROPIC_AUTH_TOKEN": "private-2",
    "ANTHROPIC_CUSTOM_HEADERS": "X-Team: private-3",
    "CO_API_KEY": "private-4",
    "COHERE_API_KEY": "private-5",
    "OPENAI_API_KEY": "private-6",
    "OPENAI_ADMIN_KEY": "private-7",
    "OPENAI_ORG_ID": "private-8",
    "OPENAI_PROJECT_ID": "private-9",
    "OPENAI_CUSTOM_HEADERS": "X-Team: private-10\nAuthorization: Bearer private-11",
    "AZURE_OPENAI_API_KEY": "private-12",
    "AZURE_OPENAI_AD_TOKEN": "private-13",
    "GOOGLE_API_KEY": "private-14",
    "AWS_ACCESS_KEY_ID": "private-15",
    "AWS_SECRET_ACCESS_KEY": "private-16",
    "AWS_SESSION_TOKEN": "private-17",
}
ENDINGS = {
    "/messages": "anthropic",
    "/v2/chat": "cohere",
    "/v1/chat": "cohere-v1",
    "/completions": "openai",
    "/responses": "openai-responses",
    ":generateContent": "gemini",
    "/converse": "bedrock",
}


def server():
    """Answers any API, and keeps each request's path and headers."""
    seen = SimpleNamespace(paths=[], headers=[], status=200)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            seen.paths.append(self.path)
            seen.headers.append({name.lower(): value for name, value in self.headers.items()})
            [api] = [api for ending, api in ENDINGS.items() if self.path.partition("?")[0].endswith(ending)]
            reply = spell(api, say("Yes."), body.get("model", "m")) if seen.status == 200 else error(seen.status).body
            content = json.dumps(reply).encode()
            self.send_response(seen.status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", len(content))
            self.end_headers()
            self.wfile.write(content)

    with on_loopback(Handler) as seen.url:
        yield seen


other = pytest.fixture(server, name="other")


@pytest.fixture
def home(monkeypatch):
    """The server that the environment names, and has its keys for."""
    for seen in server():
        for name, value in PRIVATE.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", seen.url)
        for name in ("CO_API_URL", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "AWS_ENDPOINT_URL"):
            monkeypatch.setenv(name, seen.url)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{seen.url}/v1")
        yield seen


def recorded(api="anthropic"):
    return shop.recorded(say("No."), api=api)[0]


@pytest.mark.parametrize("api", APIS)
def test_another_origin_gets_nothing_from_the_environment(api, home, other, cli):
    helper = f"{api}:{MODELS[api]}"

    cli("replay", recorded(api), "--base-url", other.url, "--judge", f"{helper}=Is it polite?")

    assert len(other.headers) == 2
    assert "private" not in str(other.headers)
    assert home.paths == []


@pytest.mark.parametrize(
    ("api", "key"),
    [
        ("anthropic", "private-1"),
        ("cohere", "private-4"),
        ("openai", "private-8"),
        ("gemini", "private-14"),
        ("bedrock", "private-15"),
    ],
)
def test_the_environments_origin_gets_its_credentials_under_any_path(api, key, home):
    replay.replay(recorded(api), base_url=f"{home.url}/team")

    assert key in str(home.headers)


@pytest.mark.parametrize("api", ["anthropic", "cohere", "openai", "gemini", "bedrock"])
def test_another_origin_gets_the_key_that_is_named_for_it(api, home, other, cli, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "for-the-gateway")

    cli("replay", recorded(api), "--base-url", other.url, "--key-env", "GATEWAY_KEY")

    assert "for-the-gateway" in str(other.headers)
    assert "private" not in str(other.headers)


def test_a_judge_on_another_api_does_not_get_the_named_key(home, other, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "for-the-gateway")

    replay.replay(recorded(), base_url=other.url, key_env="GATEWAY_KEY", judge="cohere:command-a-03-2025=Polite?")

    assert home.headers[0]["authorization"] == "Bearer private-4"


def test_each_arm_gets_only_its_own_key(home, other, cli, monkeypatch):
    monkeypatch.setenv("EDIT_KEY", "for-the-edit")
    monkeypatch.setenv("CONTROL_KEY", "for-the-control")
    command = ["compare", recorded(), "--expect-text", "Yes", "--trials", 1, "--fresh"]
    command += ["--base-url", home.url, "--key-env", "EDIT_KEY", "--control-base-url", other.url]

    cli(*command)
    shown = cli(*command, "--control-key-env", "CONTROL_KEY").stdout

    def keys_sent_to(server):  # older SDKs use the first header
        return [one.get("x-api-key") or one["authorization"].removeprefix("Bearer ") for one in server.headers]

    assert keys_sent_to(other) == ["none", "for-the-control"]
    assert keys_sent_to(home) == ["for-the-edit"] * 2
    assert "different servers" in shown


@pytest.mark.parametrize("command", ["replay", "compare", "demo"])
def test_a_401_says_that_no_key_was_sent_and_how_to_send_one(command, home, other, cli):
    other.status = 401
    arguments = ["--model", "anthropic:m"] if command == "demo" else [recorded(), "--expect-text", "Yes"]

    done = cli(command, *arguments, "--base-url", other.url, status=2 if command == "demo" else 1)

    assert "--key-env" in done.stdout + done.stderr
    assert "private" not in str(other.headers)


def test_a_key_given_in_place_of_its_variable_is_not_repeated(other):
    run_id = recorded()

    with pytest.raises(RunbackError, match="MISSING_KEY: that environment variable is not set"):
        replay.replay(run_id, base_url=other.url, key_env="MISSING_KEY")
    with pytest.raises(RunbackError, match="not a key") as refused:
        replay.replay(run_id, base_url=other.url, key_env="gsk_abc123")

    assert "abc123" not in str(refused.value)


def test_a_bare_model_name_does_not_move_a_run(home):
    run_id = recorded()

    with pytest.raises(RunbackError, match="was recorded against"):
        replay.replay(run_id, model="claude-haiku-4-5")
    assert home.paths == []

    assert replay.replay(run_id, model="anthropic:claude-haiku-4-5").outcome == "finished"


def recorded_on_azure(resource, api="openai", **options):
    client = openai.AzureOpenAI(azure_endpoint=resource.url, api_key="k", api_version="2024-10-21", **options)
    run_id = tracer.Agent(client, api=api, model="gpt-4o").run("Hello").run_id
    resource.headers.clear()
    return run_id


@pytest.mark.parametrize(
    ("api", "options"), [("openai", {}), ("openai", {"azure_deployment": "live"}), ("openai-responses", {})]
)
def test_an_azure_run_replays_as_it_was_sent_with_azures_key(api, options, home, other, monkeypatch):
    run_id = recorded_on_azure(other, api, **options)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{other.url}/")
    monkeypatch.delenv("OPENAI_CUSTOM_HEADERS")

    replay.replay(run_id)

    assert other.paths[1] == other.paths[0]
    assert other.headers[0]["api-key"] == "private-12"
    assert "private-6" not in str(other.headers)
    assert home.paths == []


def test_on_azure_a_bare_name_is_another_deployment(other, monkeypatch):
    run_id = recorded_on_azure(other, azure_deployment="live")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", other.url)
    monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", "token")

    replay.replay(run_id, model="small", judge="large=Is it polite?")

    assert other.paths[1:] == [
        f"/openai/deployments/{name}/chat/completions?api-version=2024-10-21" for name in ("small", "large")
    ]
    assert other.headers[0]["authorization"] == "Bearer token"


def test_an_azure_resource_that_the_environment_does_not_name_gets_only_a_named_key(home, other, monkeypatch):
    run_id = recorded_on_azure(other)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", home.url)
    monkeypatch.setenv("RESOURCE_KEY", "for-the-resource")

    with pytest.raises(RunbackError, match="AZURE_OPENAI_ENDPOINT"):
        replay.replay(run_id)
    replay.replay(run_id, base_url=other.url, key_env="RESOURCE_KEY")

    assert other.paths[1] == other.paths[0]
    assert other.headers[0]["api-key"] == "for-the-resource"
    assert "private" not in str(other.headers)
