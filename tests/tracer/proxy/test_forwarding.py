"""What passes through the recording proxy, between a client and an upstream on loopback."""

import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import httpx2
import pytest
from providers import Provider, Raw, anthropic_events, error, on_loopback, say, spell, sse

QUESTION = {"model": "claude-sonnet-4-6", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
STREAMED = QUESTION | {"stream": True}
EVENTS = [sse(event).encode() for event in anthropic_events(spell("anthropic", say("Hello there."), "m"))]
FIRST_WORD = b"".join(EVENTS[:3])


def upstream(answer):
    """A server that gives `answer` each request's handler, with the body read."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle_any(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            self.close_connection = True
            answer(self)

        def begin_stream(self):
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
            )

        def chunk(self, data):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

        do_GET = do_POST = do_DELETE = handle_any

    return on_loopback(Handler)


def test_a_call_is_recorded_under_its_upstream_and_no_credential_is_stored(through, http, store, files_holding):
    provider = Provider(Raw(spell("anthropic", say("Hi."), "m"), headers={"set-cookie": "id=cookie-value"}))
    base = through(provider.listening())
    headers = {"x-api-key": "dummy-key-value", "authorization": "Bearer dummy-token-value", "anthropic-beta": "b1"}

    response = httpx2.post(f"{base}/v1/messages?key=query-value", json=QUESTION, headers=headers, trust_env=False)

    assert response.headers["set-cookie"] == "id=cookie-value"
    assert headers.items() <= provider.headers[0].items()
    run = store.load("last")
    assert (run.text, run.steps[0].request) == ("Hi.", QUESTION)
    assert run.steps[0].sent.url == f"http://{provider.headers[0]['host']}"
    for secret in ("dummy-key-value", "dummy-token-value", "query-value", "cookie-value", base.split("/")[3]):
        assert files_holding(secret) == []


@pytest.mark.parametrize(
    ("api", "path", "body"),
    [
        ("openai", "/v1/chat/completions", QUESTION),
        ("openai-responses", "/v1/responses", {"model": "m", "input": "Hello"}),
        ("cohere", "/v2/chat", QUESTION),
        ("gemini", "/v1beta/models/m:generateContent", {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}),
        ("bedrock", "/model/a%3A0/converse", {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}),
    ],
)
def test_each_api_is_recorded(api, path, body, through, http, store):
    http.post(through(Provider(say("Hi.")).listening()) + path, json=body)

    run = store.load("last")
    assert (run.steps[0].dialect.api, run.text) == (api, "Hi.")


def test_the_runs_of_a_claude_code_session_are_one_conversation(through, http, store):
    url = through(Provider(say("A title"), say("Hi.")).listening()) + "/v1/messages"

    for _ in range(2):
        http.post(url, json=QUESTION, headers={"X-Claude-Code-Session-Id": "s1"})

    assert [run.conversation_id for run in store.load_all()] == ["s1", "s1"]


def test_each_event_is_handed_on_before_the_next_is_sent(through, http, store):
    was_read = threading.Semaphore(0)

    def in_step(handler):
        handler.begin_stream()
        for event in EVENTS:
            handler.chunk(event)
            assert was_read.acquire(timeout=30)
        handler.chunk(b"")

    read = []
    with http.stream("POST", through(upstream(in_step)) + "/v1/messages", json=STREAMED) as response:
        for chunk in response.iter_raw():
            read.append(chunk)
            was_read.release()

    assert read == EVENTS
    assert store.load("last").text == "Hello there."


def test_an_error_passes_unchanged_and_the_retry_is_the_same_step(through, http, store):
    url = through(Provider(error(429, "slow down"), say("Hi.")).listening()) + "/v1/messages"

    refused = http.post(url, json=QUESTION)
    http.post(url, json=QUESTION)

    assert (refused.status_code, refused.headers["retry-after-ms"]) == (429, "1")
    assert refused.json() == error(429, "slow down").body
    assert [[attempt.status for attempt in step.attempts] for step in store.load("last").steps] == [[429, 200]]


@pytest.mark.parametrize(
    ("method", "body"), [("GET", b""), ("DELETE", b""), ("POST", bytes(range(256)) * 4096)], ids=len
)
def test_an_unknown_path_passes_unchanged_and_unrecorded(method, body, through, http, store):
    seen = []

    def echo(handler):
        seen.append((handler.command, handler.path, handler.headers["accept-encoding"]))
        handler.wfile.write(b"HTTP/1.1 418 X\r\nx-a: 1\r\nx-a: 2\r\n\r\n" + handler.body)

    path = "/v1/files/a%2Fb:c?q=%20&q=2"
    response = http.request(method, through(upstream(echo)) + path, content=body, headers={"accept-encoding": "br"})

    assert seen == [(method, path, "br")]
    assert (response.status_code, response.headers.get_list("x-a"), response.content) == (418, ["1", "2"], body)
    assert store.select() == []


def test_compressed_bodies_pass_as_they_are_and_are_stored_readable(through, http, store):
    sent, reply = gzip.compress(json.dumps(QUESTION).encode()), json.dumps(spell("anthropic", say("Hi."), "m"))
    seen = []

    def zipped(handler):
        seen.append((handler.body, handler.headers["accept-encoding"]))
        handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\n" + gzip.compress(reply.encode()))

    headers = {"content-encoding": "gzip", "accept-encoding": "br, gzip"}
    response = http.post(through(upstream(zipped)) + "/v1/messages", content=sent, headers=headers)

    assert seen == [(sent, "gzip")]
    assert (response.headers["content-encoding"], response.text) == ("gzip", reply)
    run = store.load("last")
    assert (run.steps[0].request, run.text) == (QUESTION, "Hi.")


def test_an_offer_of_http2_is_not_passed_on_and_loses_no_body(through, http):
    provider = Provider(say("Hi."))
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAEAAEAA"}

    http.post(through(provider.listening()) + "/v1/messages", json=QUESTION, headers=offer)

    assert provider.requests == [QUESTION]
    assert offer.keys().isdisjoint(provider.headers[0])


def test_a_redirect_within_the_upstream_keeps_the_key(through, http):
    provider = Provider(Raw({}, 307, {"location": "/eu/v1/messages"}), say("Hi."))
    url = through(provider.listening()) + "/v1/messages"

    response = http.post(url, json=QUESTION, headers={"authorization": "Bearer dummy"}, follow_redirects=True)

    assert response.status_code == 200
    assert provider.headers[1]["authorization"] == "Bearer dummy"


@pytest.mark.parametrize("has_begun", [True, False])
def test_a_hang_up_reaches_the_upstream_and_what_came_is_kept(has_begun, through, http, store):
    was_asked, was_left = threading.Event(), threading.Event()

    def slow(handler):
        if has_begun:
            handler.begin_stream()
            handler.chunk(FIRST_WORD)
        was_asked.set()
        handler.rfile.read(1)
        was_left.set()

    url, body = httpx2.URL(through(upstream(slow)) + "/v1/messages"), json.dumps(STREAMED).encode()
    with socket.create_connection((url.host, url.port), timeout=30) as client, client.makefile("rb") as reply:
        client.sendall(b"POST %s HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%s" % (url.raw_path, len(body), body))
        assert was_asked.wait(30)
        while has_begun and b"Hello" not in reply.readline():
            pass

    assert was_left.wait(30)
    step = store.load("last").steps[0]
    assert step.reply.message.text == "Hello" if has_begun else step.error.startswith("HungUp")
    assert http.post(through(Provider(say("Hi.")).listening()) + "/v1/messages", json=QUESTION).is_success


def test_a_call_that_follows_a_stream_left_at_its_last_event_joins_its_run(through, http, store):
    def unended(handler):
        handler.begin_stream()
        handler.chunk(b"".join(EVENTS))
        handler.rfile.read(1)

    url, messages = through(upstream(unended)) + "/v1/messages", QUESTION["messages"]
    for _ in range(10):
        with http.stream("POST", url, json=STREAMED | {"messages": messages}) as response:
            assert any("message_stop" in line for line in response.iter_lines())
        messages = [*messages, {"role": "assistant", "content": "Hello there."}, {"role": "user", "content": "More"}]

    assert [len(run.steps) for run in store.load_all()] == [10]


def test_a_stream_that_breaks_off_does_so_for_the_program_too(through, http, store):
    def broken(handler):
        handler.begin_stream()
        handler.chunk(FIRST_WORD)

    with pytest.raises(httpx2.RemoteProtocolError):
        http.post(through(upstream(broken)) + "/v1/messages", json=STREAMED)

    assert store.load("last").failure == "provider_error"


def test_an_upstream_that_is_down_gives_a_502_that_says_so(through, http, store):
    @contextmanager
    def not_listening():
        with socket.socket() as bound:
            bound.bind(("127.0.0.1", 0))
            yield f"http://127.0.0.1:{bound.getsockname()[1]}"

    response = http.post(through(not_listening()) + "/v1/messages", json=QUESTION)

    assert response.status_code == 502
    assert "no answer from 127.0.0.1: ConnectionRefusedError" in response.json()["error"]["message"]
    assert store.load("last").failure == "provider_error"


def test_a_failure_of_recording_never_fails_the_call(through, http, store, caplog):
    store.folder.write_text("a file, where the store's folder should be")
    seen = []

    def accept(handler):
        seen.append(handler.body)
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nfine")

    url, bodies = through(upstream(accept)) + "/v1/messages", [json.dumps(QUESTION).encode(), b'{"messages": [1, ']

    assert [http.post(url, content=body).text for body in bodies] == ["fine", "fine"]
    assert seen == bodies
    assert "records are being dropped" in caplog.text


def test_calls_at_once_are_not_queued_and_do_not_mix(through, http, store):
    together = threading.Barrier(5, timeout=30)

    def echo(body):
        together.wait()
        return say(body["messages"][0]["content"])

    url = through(Provider(echo).listening()) + "/v1/messages"
    questions = [QUESTION | {"messages": [{"role": "user", "content": str(n)}]} for n in range(5)]
    with ThreadPoolExecutor(5) as pool:
        answers = list(pool.map(lambda question: http.post(url, json=question).json(), questions))

    assert [answer["content"][0]["text"] for answer in answers] == list("01234")
    assert sorted(run.messages[0]["content"] for run in store.load_all()) == list("01234")


def test_a_websocket_passes_through(through):
    client = pytest.importorskip("websockets.sync.client")
    server = pytest.importorskip("websockets.sync.server")

    def echo(connection):
        for message in connection:
            connection.send(f"{connection.request.path} {connection.request.headers['authorization']} {message}")

    @contextmanager
    def listening():
        with server.serve(echo, "127.0.0.1", 0) as echoing:
            threading.Thread(target=echoing.serve_forever, daemon=True).start()
            yield f"http://127.0.0.1:{echoing.socket.getsockname()[1]}"

    url = through(listening()).replace("http", "ws", 1) + "/realtime?model=m"
    with client.connect(url, additional_headers={"authorization": "dummy"}, proxy=None) as connection:
        connection.send("Hello")

        assert connection.recv(30) == "/realtime?model=m dummy Hello"
