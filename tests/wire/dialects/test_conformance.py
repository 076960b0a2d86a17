"""What every dialect promises. It runs on all that are registered, and on a toy that has nothing but a registry line."""

import json
from itertools import count

import httpx
import pytest
import shop
from hypothesis import given
from hypothesis import strategies as st
from providers import APIS, URL, Turn, http_library, sdk_client, spell
from toy_dialect import Toy

from runback import replay, tracer
from runback.tracer.capture import entry
from runback.tracer.endpoints import find_endpoint
from runback.tracer.masking.redactor import Redactor
from runback.tracer.sdks.clients import Sender
from runback.wire.changes import Changes
from runback.wire.definitions import read_definitions
from runback.wire.dialects import DIALECTS, dialect_spelled_by, whole_body
from runback.wire.dialects.streams.aws_frames import CONTENT_TYPE as FRAMES
from runback.wire.messages import Message, Text, ToolCall, ToolResult, ToolSpec
from runback.wire.paths import value_at, with_value
from runback.wire.reply import Reply, Usage
from runback.wire.rules import problems
from runback.wire.translate import Translator

TOY = Toy()
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FIND = ToolSpec("find", "Finds a depot.", SCHEMA)
KEY = "sk-ant-api03-" + "aB3x" * 12
FIELDS = "role content type text message tool_calls function choices output usage id name input delta index error"
WORDS = st.sampled_from(["user", "assistant", "tool", "text", "tool_use", "message"])
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS.split()), inner, max_size=5),
    max_leaves=12,
)
TEXTS = st.text(st.sampled_from('aé🚚"{}\n\u2028 :'), max_size=8).map("data: {}".format)


@pytest.fixture(autouse=True)
def registered_toy(monkeypatch):
    monkeypatch.setitem(DIALECTS, TOY.api, TOY)
    find_endpoint.cache_clear()
    yield
    find_endpoint.cache_clear()


@pytest.fixture(params=[*DIALECTS.values(), TOY], ids=lambda dialect: dialect.api)
def dialect(request):
    return request.param


def readable(dialect, response):
    return dialect.readable_response(response, FRAMES) if isinstance(response, bytes) else response


def reply_of(dialect, response):
    return dialect.read_reply(whole_body(dialect, response))


def reply_body(dialect, *parts):
    message = Message("assistant", parts)
    echo = dialect.write_message(message)
    stop = "calls" if message.calls else "answer"
    return dialect.write_reply(echo, Reply(message, echo, stop, None, Usage(100, 10), id="r1", model="m"))


def conversation(dialect):
    """A request with a prompt, a tool, a token limit and one answered call."""
    asked = Message("assistant", (Text("Looking."), ToolCall("c1", "find", {"city": "York"})))
    turn = dialect.write_message(asked)
    [call] = Message.joined(map(dialect.read_message, turn)).calls
    history = dialect.write_text("Where?") + turn + dialect.write_answers([(call, ToolResult.of(call.id, "North."))])
    body = dialect.with_system(dialect.with_history({"model": "m"}, history), "Be brief.")
    body = dialect.with_tools(body, [dialect.write_tool(FIND, Changes())])
    return with_value(body, dialect.parameters["max_tokens"][0], 77)


def meaning(dialect, body):
    messages = [dialect.read_message(raw) for raw in dialect.history(body)]
    return {
        "model": body["model"],
        "system": dialect.system_prompt(body),
        "tools": dialect.tools(body),
        "limit": value_at(body, dialect.parameters["max_tokens"][0]),
        "asked": [message.text for message in messages if message.role == "user" and message.text],
        "calls": [str(call) for message in messages for call in message.calls],
        "results": [result.text for message in messages for result in message.results],
    }


class Server:
    """Asks for the shop's order, and answers once it has the result."""

    def __init__(self, dialect, answer="It is late."):
        self.dialect, self.answer, self.ids = dialect, answer, count()
        self.paths, self.requests = [], []

    def client(self):
        api = self.dialect.api if self.dialect.api in APIS else self.dialect.provider
        library = http_library(api)

        def handle(request):
            body = json.loads(request.content)
            self.paths.append(request.url.path)
            self.requests.append(body)
            reply = self.reply_to(body)
            if body.get("stream") or find_endpoint(str(request.url)).streams:
                content_type, stream = self.dialect.stream_response(self.dialect.write_stream(reply))
                return library.Response(200, headers={"content-type": content_type}, content=stream)
            return library.Response(200, json=reply)

        return sdk_client(api, library.Client(transport=library.MockTransport(handle)))

    def reply_to(self, body):
        if self.dialect.read_message(self.dialect.history(body)[-1]).results:
            return reply_body(self.dialect, Text(self.answer))
        return reply_body(self.dialect, ToolCall(f"c{next(self.ids)}", "refund", {"order_id": "A-1"}))

    def run_agent(self):
        agent = tracer.Agent(self.client(), api=self.dialect.api, model="m1", system="Be brief.", tools=shop.TOOLS)
        return agent.run("Refund it.")


@given(ANY_JSON)
def test_reading_never_raises_whatever_the_shape(value):
    for dialect in DIALECTS.values():
        assert dialect.read_message(value).role in ("system", "user", "assistant", "tool")
        for response in (value, f"data: {json.dumps(value)}\n\n"):
            reply = reply_of(dialect, response)
            assert reply is None or reply.message.role == "assistant"


@pytest.mark.parametrize("api", APIS)
def test_a_reply_that_was_spelled_without_the_dialect_reads_alike_on_every_api(api):
    reply = reply_of(DIALECTS[api], spell(api, Turn("First this.", [("find", {"q": "é"})]), "m"))

    assert reply.stop == "calls"
    assert reply.message.plan == "First this."
    assert [str(call) for call in reply.message.calls] == ['find(q="é")']
    assert reply.usage.input == 100
    assert reply.usage.output == 10


def test_a_successful_response_with_only_an_error_is_the_providers_error(dialect):
    reply = dialect.read_reply({"error": {"message": "The upstream timed out.", "code": 504}})

    assert reply.stop == "provider_error"
    assert reply.detail == "The upstream timed out."


@pytest.mark.parametrize("streams", [False, True])
def test_a_url_that_a_dialect_builds_is_matched_by_it_and_loses_nothing(dialect, streams):
    path, sent = dialect.address({"model": "m1", "stream": streams})

    endpoint = find_endpoint(
        f"https://me:secret@gateway.example:8443/team{path}{'&' if '?' in path else '?'}key=secret"
    )

    assert endpoint.dialect is dialect
    assert endpoint.base_url == "https://gateway.example:8443/team"
    assert (endpoint.model or sent["model"]) == "m1"
    assert (endpoint.streams or bool(sent.get("stream"))) is streams


def test_a_request_that_a_dialect_writes_reads_back_and_is_acceptable(dialect):
    body = conversation(dialect)

    assert problems(dialect, body) == []
    assert meaning(dialect, body) == {
        "model": "m",
        "system": "Be brief.",
        "tools": [FIND],
        "limit": 77,
        "asked": ["Where?"],
        "calls": ['find(city="York")'],
        "results": ["North."],
    }


def test_a_request_means_the_same_on_every_other_api(dialect):
    body = conversation(dialect)

    for target in DIALECTS.values():
        changes = Changes()
        translated = Translator(dialect, target, changes).request(body, "m")

        assert meaning(target, translated) == meaning(dialect, body), target.api
        assert problems(target, translated) == [], target.api
        assert [change for change in changes if change.kind.startswith("dropped")] == [], target.api


def test_a_dialects_requests_and_tools_are_recognised_in_a_file(dialect):
    body = conversation(dialect)

    assert dialect_spelled_by(body, likely=DIALECTS["anthropic"]) is dialect
    assert [definition.spec for definition in read_definitions(body, "the file")] == [FIND]


def test_tools_can_be_changed_on_a_copy_and_leave_no_empty_list(dialect):
    body = conversation(dialect)

    copy = dialect.with_own_tools(body)
    [slot] = dialect.tool_slots(copy)
    slot.siblings.remove(slot.entry)

    assert dialect.tools(body) == [FIND]
    assert dialect.without_empty_tools(copy).keys().isdisjoint(dialect.tool_fields)


def test_masking_leaves_sealed_fields_alone(dialect):
    sealed = dict.fromkeys(dialect.sealed_fields, KEY)

    assert Redactor().value(sealed | {"text": KEY}) == sealed | {"text": "[masked]"}


@given(TEXTS, st.lists(TEXTS, max_size=3))
def test_a_reply_comes_back_from_the_stream_that_is_written_of_it(text, cities):
    calls = [ToolCall(f"c{number}", "find", {"city": city}) for number, city in enumerate(cities)]
    for dialect in DIALECTS.values():
        body = reply_body(dialect, Text(text), *calls)

        whole, streamed = dialect.read_reply(body), reply_of(dialect, dialect.write_stream(body))

        assert streamed.message == whole.message, dialect.api
        assert streamed.stop == whole.stop, dialect.api
        assert streamed.usage == whole.usage, dialect.api


@pytest.mark.parametrize("api", APIS)
def test_every_public_reply_comes_back_from_the_stream_that_is_written_of_it(api, cassettes):
    dialect = DIALECTS[api]
    responses = [
        each["response"] for exchanges in cassettes(api).values() for each in exchanges if each["status"] == 200
    ]
    bodies = [whole_body(dialect, readable(dialect, response)) for response in responses]

    assert len(bodies) > 30
    for body in bodies:
        whole, streamed = dialect.read_reply(body), reply_of(dialect, dialect.write_stream(body))
        assert streamed.message == whole.message
        assert streamed.stop == whole.stop


def test_a_call_is_recorded_from_its_url_headers_and_body_alone(dialect, store):
    path, sent = dialect.address(conversation(dialect))
    kept = dict.fromkeys(dialect.kept_headers, "2027")
    headers = [(name.title().encode(), value.encode()) for name, value in (kept | {"cookie": "crumb"}).items()]

    with tracer.run() as run:
        exchange = entry.begin("POST", URL + path, headers, json.dumps(sent).encode())
        exchange.respond(200, "application/json")
        exchange.chunks.append(json.dumps(reply_body(dialect, Text("Up north."))).encode())
        exchange.finish()

    [step] = store.load(run.id).steps
    assert step.request == sent
    assert step.whole_request() == conversation(dialect)
    assert step.sent.headers == kept
    assert step.reply.message.text == "Up north."


def test_playback_serves_a_stream_whose_events_were_not_kept(dialect, store):
    server = Server(dialect, answer=f"Use {KEY}.")
    body = conversation(dialect) | {"stream": True}
    with tracer.run() as run:
        Sender(server.client(), dialect.api).send(body, {})
    assert isinstance(store.load(run.id).steps[0].attempts[-1].response, dict)

    path, sent = dialect.address(body)
    with replay.playback(run.id), httpx.Client() as client:
        response = client.post(URL + path, json=sent)

    assert response.headers["content-type"] == "text/event-stream"
    assert reply_of(dialect, response.text).message.text == "Use [masked]."


def test_a_run_is_recorded_stored_shown_edited_and_translated(dialect, store, cli):
    server = Server(dialect)
    run_id = server.run_agent().run_id
    other = DIALECTS["openai" if dialect is TOY else "toy"]
    edits = {"describe": {"refund.order_id": "Such as A-1."}, "system": "Be kind.", "from_step": 1}

    steps = store.sql("SELECT api, model, input_tokens FROM steps")
    shown = cli("show", run_id).stdout
    replayed = replay.replay(run_id, client=server.client(), model="m2", **edits)
    translated = replay.as_request(run_id, other.api, drop_tool=["refund"]).request

    assert [step["api"] for step in steps] == [dialect.api] * 2
    assert [step["input_tokens"] for step in steps] == [100] * 2
    assert store.load(run_id).steps[0].requested_model == "m1"
    assert 'refund(order_id="A-1")' in shown
    assert "It is late." in shown

    sent = server.requests[2]
    [refund] = (tool for tool in dialect.tools(sent) if tool.name == "refund")
    assert store.load(replayed.run_id).steps[-1].reply.message.text == "It is late."
    assert (find_endpoint(URL + server.paths[2]).model or sent["model"]) == "m2"
    assert dialect.system_prompt(sent) == "Be kind."
    assert refund.schema["properties"]["order_id"]["description"] == "Such as A-1."

    assert {tool.name for tool in other.tools(translated)} == {tool.name for tool in dialect.tools(sent)} - {"refund"}
    assert other.system_prompt(translated) == "Be brief."


def test_text_can_be_added_to_a_system_prompt(dialect):
    run_id = Server(dialect).run_agent().run_id

    request = replay.as_request(run_id, system_append="Be kind.").request

    assert dialect.system_prompt(request) == "Be brief.\n\nBe kind."


def test_a_request_in_a_file_is_imported_as_its_own_api(dialect, store, cli, tmp_path):
    (tmp_path / "request.json").write_text(json.dumps(conversation(dialect)))

    cli("import", "request.json")

    step = store.load("last").steps[0]
    assert step.api == dialect.api
    assert dialect.tools(step.request) == [FIND]
    assert [str(made.call) for made in step.calls] == ['find(city="York")']
