"""google-genai's own methods, through each library that it sends with, against a server on loopback."""

import asyncio

import pytest
import shop
from providers import MODELS, Provider, Raw, Turn, call, gemini_client, say, spell

from runback import replay, tracer
from runback.tracer.sdks import SDKS
from runback.wire.dialects import DIALECTS
from runback.wire.errors import RunbackError

genai = pytest.importorskip("google.genai")
MODEL = MODELS["gemini"]
PROJECT = "/v1beta1/projects/shop/locations/europe-west4"


def streamed(turn):
    return Raw(DIALECTS["gemini"].write_stream(spell("gemini", turn, MODEL)))


def refusal(status, message):
    return Raw({"error": {"code": status, "message": message, "status": "NO"}}, status)


def credentials():
    from google.oauth2.credentials import Credentials

    return Credentials("test-token")


def vertex_client(url):
    return gemini_client(url=url, vertexai=True, project="shop", location="europe-west4", credentials=credentials())


@pytest.fixture(params=["httpx", "aiohttp"])
def async_library(request, monkeypatch):
    """The SDK takes aiohttp wherever that is installed."""
    pytest.importorskip(request.param)
    monkeypatch.setattr(genai._api_client, "has_aiohttp", request.param == "aiohttp")


def test_the_sdks_own_tool_loop_is_one_run_with_spans_tokens_and_a_price(store, spans):
    with Provider(*shop.usual_turns()).listening() as url:
        client = tracer.record(gemini_client(url=url))
        tools = [getattr(tool, "__wrapped__", tool) for tool in shop.TOOLS]
        chat = client.chats.create(model=MODEL, config={"tools": tools, "temperature": 0.5})
        assert chat.send_message(shop.QUESTION).text == "The delay is 3 days."

    [run] = store.load_all()
    attributes = spans("chat")[0].attributes
    assert [made.name for made in run.tool_calls if made.result] == ["get_customer", "warehouse_status"]
    assert run.steps[0].cost_usd == pytest.approx(100 * 0.3e-6 + 10 * 2.5e-6)
    assert attributes["gen_ai.provider.name"] == "gcp.gemini"
    assert attributes["gen_ai.request.model"] == MODEL
    assert attributes["gen_ai.request.temperature"] == 0.5
    assert len(spans("execute_tool")) == 2


def test_async_calls_streams_and_refusals_are_recorded_and_played_back(async_library, store):
    async def program(client):
        said = [(await client.aio.models.generate_content(model=MODEL, contents="One")).text]
        said += [
            event.text async for event in await client.aio.models.generate_content_stream(model=MODEL, contents="2")
        ]
        with pytest.raises(genai.errors.ClientError, match="Too long"):
            await client.aio.models.generate_content(model=MODEL, contents="Three")
        await client.aio.aclose()
        return said

    provider = Provider(say("A"), streamed(say("B")), refusal(400, "Too long."))
    with provider.listening() as url:
        with tracer.run() as run:
            assert asyncio.run(program(tracer.record(gemini_client(url=url)))) == ["A", "B"]
        with replay.playback(run.id):
            assert asyncio.run(program(gemini_client(url=url))) == ["A", "B"]

    first, second, third = store.load(run.id).steps
    assert (first.reply.message.text, second.reply.message.text) == ("A", "B")
    assert third.error == "HTTP 400: Too long."
    assert len(provider.requests) == 3


def test_an_async_agent_records_its_own_calls_and_no_others(async_library, store):
    async def program(client):
        result = await tracer.Agent(client, model=MODEL, tools=shop.TOOLS).arun(shop.QUESTION)
        await client.models.generate_content(model=MODEL, contents="Apart")
        await client.aclose()
        return result.text

    with Provider(*shop.usual_turns(), say("Apart.")).listening() as url:
        assert asyncio.run(program(gemini_client(url=url).aio)) == "The delay is 3 days."

    assert [len(run.steps) for run in store.load_all()] == [3]


def test_a_replay_keeps_the_recorded_version_of_the_api():
    client = tracer.record(Provider(say("No.")).client("gemini"))
    client.models.generate_content(model=MODEL, contents="Late?", config={"http_options": {"api_version": "v1alpha"}})

    with (provider := Provider(say("Yes."))).listening() as url:
        replay.replay("last", base_url=url)

    assert provider.paths == [f"/v1alpha/models/{MODEL}:generateContent"]


def test_a_run_on_vertex_replays_where_the_environment_says_and_its_token_goes_nowhere_else(monkeypatch, spans):
    monkeypatch.setattr("google.auth.default", lambda **_: (credentials(), "shop"))
    home, other = Provider(lambda body: say("Yes.")), Provider(say("Yes."))
    with home.listening() as url, other.listening() as other_url:
        run_id = tracer.Agent(vertex_client(url), model=MODEL).run("Late?").run_id
        with pytest.raises(RunbackError, match=f"recorded against {url}{PROJECT},"):
            replay.replay(run_id)
        where = {"GOOGLE_CLOUD_PROJECT": "shop", "GOOGLE_CLOUD_LOCATION": "europe-west4", "GOOGLE_VERTEX_BASE_URL": url}
        for name, value in (where | {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_API_KEY": "test-key"}).items():
            monkeypatch.setenv(name, value)

        replay.replay(run_id)
        replay.replay(run_id, base_url=other_url + PROJECT)

    assert home.paths + other.paths == [f"{PROJECT}/publishers/google/models/{MODEL}:generateContent"] * 3
    assert home.headers[1]["Authorization"] == "Bearer test-token"
    assert "test-" not in str(other.headers)
    assert spans("chat")[0].attributes["gen_ai.provider.name"] == "gcp.vertex_ai"


@pytest.mark.parametrize(
    ("url", "is_googles"),
    [
        (f"https://europe-west4-aiplatform.googleapis.com{PROJECT}", True),
        (f"http://aiplatform.googleapis.com{PROJECT}", False),
        (f"https://aiplatform.googleapis.com.example{PROJECT}", False),
        (f"https://storage.googleapis.com{PROJECT}", False),
    ],
)
def test_only_vertexs_own_hosts_count_as_its(url, is_googles, monkeypatch):
    monkeypatch.delenv("GOOGLE_VERTEX_BASE_URL")

    assert (SDKS["google"].service_at(url) is not None) is is_googles


def test_playback_of_a_vertex_run_asks_for_no_token():
    with Provider(call("find", city="York")).listening() as url, tracer.run() as run:
        client = tracer.record(vertex_client(url))
        client.models.generate_content(model=MODEL, contents="Where?")
    client._api_client._credentials.token = None  # so that it would have to be refreshed

    with replay.playback(run.id):
        reply = client.models.generate_content(model=MODEL, contents="Where?")

    assert reply.function_calls[0].args == {"city": "York"}


def test_a_refusal_in_a_replay_names_the_field_to_remove(cli):
    run_id, _ = shop.recorded(Turn("No."), api="gemini", top_k=900)

    with Provider(refusal(400, "Unable to submit request because it has a topK value of 900.")).listening() as url:
        said = cli("replay", run_id, "--base-url", url, status=1)

    assert "HTTP 400" in said.stdout + said.stderr
    assert "--set generationConfig.topK=null" in said.stdout + said.stderr


def test_a_models_name_cannot_change_the_path():
    path, _ = DIALECTS["gemini"].address({"model": "models/../../files?key=x#"})

    assert path == "/v1beta/models/..%2F..%2Ffiles%3Fkey%3Dx%23:generateContent"
