"""The adapters on the real SDKs, also where a release has moved what they hook."""

import json
import sys

import pytest
import shop
from providers import MODELS, Provider, Raw, Turn, ask, http_library, say, spell

from runback import replay, tracer
from runback.tracer.sdks.clients import connect
from runback.wire.dialects import DIALECTS
from runback.wire.errors import RunbackError


class Newer:
    """An SDK's HTTP client as a later release could have it: it sends, but is none that Runback knows."""

    def __init__(self, http):
        self._http = http

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._http, name)


def moved_client(provider):
    client = provider.client("anthropic")
    client._client = Newer(client._client)
    return client


def test_a_client_that_cannot_be_hooked_is_reported_once_and_still_works(caplog, store):
    provider = Provider(say("One."), say("Two."))
    first, second = moved_client(provider), moved_client(provider)

    assert tracer.record(first) is first
    assert tracer.record(second) is second
    assert ask(first).content[0].text == "One."
    assert tracer.Agent(second, model=MODELS["anthropic"]).run("Hello").text == "Two."

    [logged] = [record.getMessage() for record in caplog.records if record.name == "runback"]
    assert "calls are not recorded" in logged
    assert "anthropic" in logged


def test_a_replay_that_could_not_be_recorded_sends_nothing():
    run_id, _ = shop.recorded()
    provider = Provider(say("Late."))

    with pytest.raises(RunbackError, match=r"Nothing can be sent: .* anthropic \d"):
        replay.replay(run_id, client=moved_client(provider))

    assert provider.requests == []


def test_an_agent_says_so_if_its_client_cannot_send(caplog):
    client = Provider().client("cohere")
    del client._client_wrapper

    assert tracer.record(client) is client
    with pytest.raises(RunbackError, match=r"Nothing can be sent: .* cohere \d"):
        tracer.Agent(client, model=MODELS["cohere"])


def test_what_is_no_client_is_a_type_error():
    client = Provider().client("anthropic")

    for given in (None, "anthropic", type(client), client.messages, Provider().client("cohere").v2):
        with pytest.raises(TypeError, match="Expected an Anthropic, Cohere or OpenAI client"):
            tracer.record(given)
        with pytest.raises(TypeError, match="Expected an Anthropic, Cohere or OpenAI client"):
            tracer.Agent(given, model="m")


def test_exec_runs_a_program_whose_http_library_cannot_be_hooked(cli, tmp_path):
    (tmp_path / "httpx.py").write_text("class Client: ...\nclass AsyncClient: ...\n")
    (tmp_path / "program.py").write_text(
        "import contextlib\nwith open('errors', 'w') as errors, contextlib.redirect_stderr(errors):\n"
        "    import httpx\nraise SystemExit(7)\n"
    )

    cli("exec", "--", sys.executable, "program.py", status=7)

    assert (tmp_path / "errors").read_text().count("calls are not recorded") == 1


def test_a_second_credential_in_the_environment_never_goes_to_another_server(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token-for-the-usual-server")
    provider = Provider(say("Hi."))

    ask(connect("anthropic", "http://127.0.0.1:8", http_client=provider.http(http_library("anthropic"))))

    assert "token-for-the-usual-server" not in str(provider.headers)


def anthropic_reads(client):
    with client.messages.stream(model="m", max_tokens=1, messages=[]) as stream:
        text, call = stream.get_final_message().content
    return text.text, call.input


def openai_reads(client):
    with client.chat.completions.stream(model="m", messages=[]) as stream:
        message = stream.get_final_completion().choices[0].message
    return message.content, json.loads(message.tool_calls[0].function.arguments)


def responses_reads(client):
    with client.responses.stream(model="m", input="Hello") as stream:
        events = list(stream)
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    return text, json.loads(events[-1].response.output[-1].arguments)


def cohere_reads(client):
    events = {event.type: event for event in client.chat_stream(model="m", messages=[])}
    arguments = events["tool-call-delta"].delta.message.tool_calls.function.arguments
    return events["tool-plan-delta"].delta.message.tool_plan, json.loads(arguments)


def cohere_v1_reads(client):
    events = {event.event_type: event for event in client.chat_stream(message="Hello")}
    return events["text-generation"].text, events["stream-end"].response.tool_calls[0].parameters


READERS = {
    "anthropic": anthropic_reads,
    "cohere": cohere_reads,
    "cohere-v1": cohere_v1_reads,
    "openai": openai_reads,
    "openai-responses": responses_reads,
}


@pytest.mark.parametrize("api", READERS)
def test_an_sdks_own_streaming_methods_read_a_stream_that_was_written_from_a_reply(api):
    stream = DIALECTS[api].write_stream(spell(api, Turn("Looking.", [("find", {"city": "York"})]), "m"))

    text, arguments = READERS[api](Provider(Raw(stream)).client(api))

    assert text == "Looking."
    assert arguments == {"city": "York"}
