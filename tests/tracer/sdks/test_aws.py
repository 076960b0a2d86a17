"""boto3's and aiobotocore's own methods, against a server on loopback."""

import asyncio
import sys
import threading
from http.server import BaseHTTPRequestHandler

import pytest
import shop
from providers import MODELS, Provider, Raw, aws_session, bedrock_client, call, on_loopback, say, spell

from runback import replay, tracer
from runback.tracer.sdks import SDKS
from runback.wire.dialects import DIALECTS
from runback.wire.errors import RunbackError

boto3 = pytest.importorskip("boto3")
BEDROCK, MODEL = DIALECTS["bedrock"], MODELS["bedrock"]
ASKED = {"modelId": MODEL, "messages": [{"role": "user", "content": [{"text": "Late?"}]}]}


def frames(turn):
    """One for each event."""
    events = BEDROCK.write_stream(spell("bedrock", turn, MODEL)).split("\n\n")[:-1]
    return [BEDROCK.stream_response(event)[1] for event in events]


def streamed(turn):
    return Raw(b"".join(frames(turn)))


def refusal(status, kind):
    return Raw({"message": "Not now."}, status, {"x-amzn-errortype": kind})


def text_of(events):
    return "".join(event.get("contentBlockDelta", {}).get("delta", {}).get("text", "") for event in events)


def test_calls_streams_and_refusals_are_recorded_and_played_back_without_credentials(store, spans):
    def program(client):
        said = client.converse(**ASKED, inferenceConfig={"maxTokens": 9})["output"]["message"]["content"]
        streamed_text = text_of(client.converse_stream(**ASKED)["stream"])
        with pytest.raises(client.exceptions.ThrottlingException, match="Not now"):
            client.converse(**ASKED)
        return said[0]["text"], streamed_text

    provider = Provider(say("A"), streamed(say("B")), refusal(429, "ThrottlingException"))
    with provider.listening() as url:
        with tracer.run() as run:
            assert program(tracer.record(bedrock_client(url=url))) == ("A", "B")
        keyless = bedrock_client(url=url, max_retries=3)
        keyless._request_signer._credentials = None
        with replay.playback(run.id):
            assert program(keyless) == ("A", "B")

    first, second, third = store.load(run.id).steps
    attributes = spans("chat")[0].attributes
    assert first.cost_usd == second.cost_usd == pytest.approx(100 * 0.8e-6 + 10 * 3.2e-6)
    assert third.error == "HTTP 429: Not now."
    assert len(provider.requests) == 3
    assert attributes["gen_ai.provider.name"] == "aws.bedrock"
    assert attributes["gen_ai.request.max_tokens"] == 9


def test_a_request_that_playback_lacks_is_a_miss_and_is_not_sent():
    run_id, _ = shop.recorded(say("No."), api="bedrock")

    with (provider := Provider()).listening() as url, pytest.raises(replay.PlaybackMiss), replay.playback(run_id):
        bedrock_client(url=url).converse(**ASKED)

    assert provider.requests == []


def test_a_stream_is_not_held_back_and_counts_whole_if_it_is_left_at_its_stop(store):
    was_read = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.send_header("content-type", "application/vnd.amazon.eventstream")
            self.send_header("transfer-encoding", "chunked")
            self.send_header("connection", "close")
            self.end_headers()
            for frame in (*frames(say("Yes.")), b""):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(frame), frame))
                if b"Yes." in frame and not was_read.wait(10):
                    return

    with on_loopback(Handler) as url:
        stream = tracer.record(bedrock_client(url=url)).converse_stream(**ASKED)["stream"]
        for event in stream:
            if "contentBlockDelta" in event:
                was_read.set()
            if "messageStop" in event:
                break

        [step] = store.load("last").steps
    assert step.reply.stop == "answer"
    assert step.usage.output == 10


def test_a_retry_is_another_attempt_at_the_same_step(store, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    provider = Provider(refusal(503, "ServiceUnavailableException"), say("Yes."))

    tracer.record(provider.client("bedrock", max_retries=1)).converse(**ASKED)

    [step] = store.load("last").steps
    assert [attempt.status for attempt in step.attempts] == [503, 200]


def test_an_agent_leaves_the_clients_own_calls_as_they_are(store):
    provider = Provider(say("One."), say("Two."))
    client = provider.client("bedrock")

    tracer.Agent(client, model=MODEL).run("Hello")
    client.converse(**ASKED)

    assert provider.requests[1]["messages"] == ASKED["messages"]
    assert len(list(store.load_all())) == 1


def test_a_client_of_another_service_is_refused():
    with pytest.raises(TypeError, match="bedrock-runtime"):
        tracer.record(aws_session().client("sts"))


def test_exec_records_a_call_once_and_loads_no_other_sdk(cli, store, tmp_path, monkeypatch):
    (tmp_path / "program.py").write_text(
        "import sys, boto3\n"
        "from runback import tracer\n"
        "make = lambda: boto3.client('bedrock-runtime', 'us-east-1', aws_access_key_id='k', aws_secret_access_key='s')\n"
        f"make().converse(**{ASKED})\n"
        f"list(tracer.record(make()).converse_stream(**{ASKED})['stream'])\n"
        "assert not {'google.genai', 'httpx', 'aiohttp'} & sys.modules.keys()\n"
    )

    with Provider(say("A"), streamed(say("B"))).listening() as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        cli("exec", "--", sys.executable, "program.py")

    assert sorted(step.reply.message.text for run in store.load_all() for step in run.steps) == ["A", "B"]


@pytest.mark.parametrize(
    ("url", "is_amazons"),
    [
        ("https://bedrock-runtime.eu-west-1.amazonaws.com", True),
        ("http://bedrock-runtime.eu-west-1.amazonaws.com", False),
        ("https://bedrock-runtime.s3.amazonaws.com", False),
        ("https://bedrock-runtime.s3-eu-west-1.amazonaws.com", False),
        ("https://bedrock-runtime.eu-west-1.amazonaws.com.example", False),
    ],
)
def test_only_bedrocks_own_hosts_count_as_its(url, is_amazons, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")

    assert (SDKS["aws"].service_at(url) is not None) is is_amazons


def test_a_replay_says_what_it_lacks():
    run_id, _ = shop.recorded(say("No."), api="bedrock")

    with pytest.raises(RunbackError, match="no AWS credentials"):
        replay.replay(run_id)


def test_aiobotocore_is_recorded_played_back_and_drives_an_agent(store):
    session = pytest.importorskip("aiobotocore.session").get_session()
    session.set_credentials("test-key", "test-secret")

    async def program(url):
        async with session.create_client("bedrock-runtime", "us-east-1", endpoint_url=url) as client:
            stream = (await tracer.record(client).converse_stream(**ASKED))["stream"]
            streamed_text = text_of([event async for event in stream])
            result = await tracer.Agent(client, model=MODEL, tools=shop.TOOLS).arun("Late?")
            return streamed_text, result.text

    provider = Provider(streamed(say("A")), call("get_customer", order_id="A-1204"), say("B"))
    with provider.listening() as url:
        assert asyncio.run(program(url)) == ("A", "B")
        with replay.playback(list(store.load_all())):
            assert asyncio.run(program(url)) == ("A", "B")

    assert len(provider.requests) == 3
