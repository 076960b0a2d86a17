import asyncio
import base64
import gzip
import inspect
import json
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest
from providers import URL, Provider, Raw, anthropic_events, ask, call, error, http_library, say, sdk_client, spell

from runback import replay, tracer

HTTP = http_library("anthropic")


def recorded_client(*script, **options):
    return tracer.record(Provider(*script).client("anthropic", **options))


def converse(client, topic, turns=3):
    messages = []
    for turn in range(turns):
        messages.append({"role": "user", "content": f"{topic} {turn}"})
        messages.append({"role": "assistant", "content": ask(client, messages=messages).content})
        yield


def test_recording_twice_and_through_copies_records_once(store):
    client = tracer.record(recorded_client(lambda _: say("Hi.")))

    with tracer.run("support", conversation=7, tags={"user": "u1"}):
        ask(tracer.record(client.with_options(timeout=3)))

    assert store.sql("SELECT name, conversation_id, tags, steps, status FROM runs") == [
        {"name": "support", "conversation_id": "7", "tags": {"user": "u1"}, "steps": 1, "status": "ok"}
    ]


def test_other_endpoints_pass_through_unrecorded(store):
    client = recorded_client(Raw({"input_tokens": 7}), Raw({"sid": 1}))

    assert client.messages.count_tokens(model="m", messages=[{"role": "user", "content": "Hi"}]).input_tokens == 7
    client._client.post(f"{URL}/v1/messages", json={"to": "+31600000000", "text": "an SMS"})

    assert store.select() == []


@pytest.mark.parametrize("scoped", [True, False])
def test_retries_are_attempts_of_one_step_with_their_error_bodies(scoped, store):
    client = recorded_client(error(429, "slow down"), error(500), say("Hi."), max_retries=2)

    (tracer.run()(ask) if scoped else ask)(client)

    wire = replay.as_wire("last")
    assert [(row["step"], row["status"]) for row in wire] == [(1, 429), (1, 500), (1, 200)]
    assert wire[0]["response"]["error"]["message"] == "slow down"
    assert store.sql("SELECT status, input_tokens FROM runs") == [
        {"status": "ok" if scoped else "unknown", "input_tokens": 100}
    ]


def test_a_connection_error_reaches_the_caller_and_the_store(store):
    def refuse(request):
        raise HTTP.ConnectError("no route")

    client = tracer.record(sdk_client("anthropic", HTTP.Client(transport=HTTP.MockTransport(refuse))))
    with pytest.raises(anthropic.APIConnectionError), tracer.run():
        ask(client)

    run = store.load("last")
    assert (run.failure, run.steps[0].error) == ("provider_error", "ConnectError: no route")


def test_a_compressed_response_is_stored_decoded(store):
    body = gzip.compress(json.dumps(spell("anthropic", say("Zipped."), "m")).encode())
    client = recorded_client(Raw(body, headers={"content-encoding": "gzip", "content-type": "application/json"}))

    assert ask(client).content[0].text == store.load("last").text == "Zipped."


def test_half_a_surrogate_pair_survives(store):
    client = recorded_client(say("cut \ud83d"))

    assert ask(client).content[0].text == store.load("last").text == "cut \ud83d"


def test_an_exception_fails_the_run_and_goes_on_unchanged(store):
    raised = ValueError("bad")
    with pytest.raises(ValueError) as caught, tracer.run():
        raise raised

    assert caught.value is raised
    assert (store.load("last").failure, store.load("last").detail) == ("exception", "ValueError: bad")


def test_a_run_can_be_failed_after_its_block(store):
    with tracer.run() as run:
        pass
    run.fail("wrong order")

    assert (store.load(run.id).status, store.load(run.id).detail) == ("failed", "wrong order")


def test_a_nested_run_counts_apart(store):
    client = recorded_client(lambda _: say("Hi."))

    with tracer.run("outer", conversation="c") as outer:
        ask(client)
        with tracer.run("inner"):
            ask(client), ask(client, "More")

    assert store.sql("SELECT name, parent_id, steps, conversation_id FROM runs ORDER BY name") == [
        {"name": "inner", "parent_id": outer.id, "steps": 2, "conversation_id": "c"},
        {"name": "outer", "parent_id": None, "steps": 1, "conversation_id": "c"},
    ]


def test_concurrent_runs_in_threads_and_tasks_keep_their_own_calls(store):
    provider = Provider(lambda _: say("Hi."))
    client, async_client = (tracer.record(provider.client("anthropic", kind)) for kind in (False, True))

    @tracer.run()
    def in_thread(n):
        list(converse(client, f"thread {n}"))

    @tracer.run()
    async def in_task(n):
        for _ in range(3):
            await ask(async_client, f"task {n}")
            await asyncio.sleep(0)

    async def tasks():
        await asyncio.gather(*map(in_task, range(8)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(in_thread, range(8)))
    asyncio.run(tasks())

    openings = [[step.request["messages"][0]["content"] for step in run.steps] for run in store.load_all()]
    assert [(len(texts), len(set(texts))) for texts in openings] == [(3, 1)] * 16


def test_bind_carries_a_run_into_a_thread_and_a_generator_keeps_its_own(store):
    client = recorded_client(lambda _: say("Hi."))
    with tracer.run("bound") as run, ThreadPoolExecutor(2) as pool:
        list(pool.map(run.bind(ask), [client] * 2))
    for _ in tracer.run("generator")(converse)(client, "inside"):
        with tracer.run("consumer"):
            pass

    assert store.sql("SELECT name, sum(steps)::INT n, count(parent_id) nested FROM runs GROUP BY 1 ORDER BY 1") == [
        {"name": "bound", "n": 2, "nested": 0},
        {"name": "consumer", "n": 0, "nested": 0},
        {"name": "generator", "n": 3, "nested": 0},
    ]


def test_interleaved_calls_outside_any_scope_join_their_own_conversations(store):
    client = recorded_client(lambda _: say("OK."))

    list(zip(converse(client, "first"), converse(client, "second"), converse(client, "second"), strict=True))

    assert [(run.status, len(run.steps), len(run.branch())) for run in store.load_all()] == [("unknown", 3, 3)] * 3


def test_a_side_call_is_a_branch_and_the_longest_is_the_transcript(store):
    client = recorded_client(lambda body: say(f"Reply to {body['messages'][-1]['content']}"))

    with tracer.run():
        for _ in converse(client, "main"):
            ask(client, "Give this chat a title")

    run = store.load("last")
    assert [step.number for step in run.branch()] == [1, 3, 5]
    assert (run.text, [step.number for step in run.branch(4)]) == ("Reply to main 2", [4])


def test_a_paused_last_reply_leaves_the_run_unfinished(store):
    with tracer.run():
        ask(recorded_client(say("Half", finish="pause_turn")))

    assert store.load("last").failure == "unfinished"


def test_tool_runner_threads_give_a_whole_replayable_run(store):
    @anthropic.beta_tool
    def lookup(order: str) -> str:
        """Look up an order."""
        return "late"

    provider = Provider(call("lookup", order="A"), call("lookup", order="B"), say("Both late."))
    client = tracer.record(provider.client("anthropic"))
    if "thread" not in inspect.signature(client.beta.messages.create).parameters:
        pytest.skip("this release of anthropic has no threads")
    with tracer.run():
        question = [{"role": "user", "content": "Late?"}]
        client.beta.messages.tool_runner(
            model="claude-sonnet-5-6", max_tokens=99, system="Be brief.", tools=[lookup], messages=question
        ).until_done()

    assert "previous_message_id" in provider.requests[2]["thread"]
    request = replay.dry_run("last", from_step=3).request
    assert "thread" not in request
    assert (request["system"], request["tools"], len(request["messages"])) == (
        "Be brief.",
        provider.requests[0]["tools"],
        5,
    )
    assert [made.result.text for made in store.load("last").tool_calls] == ["late", "late"]


def test_previous_response_id_is_spelled_out_across_runs_or_refused(store):
    client = tracer.record(Provider(say("One."), say("Two."), say("Three."), say("?")).client("openai-responses"))
    previous = {}
    for text in ("a", "b", "c"):
        with tracer.run():
            previous = {"previous_response_id": client.responses.create(model="gpt-4o", input=text, **previous).id}

    request = replay.dry_run("last").request
    assert "previous_response_id" not in request
    assert [item["content"] for item in request["input"] if item["role"] == "user"] == ["a", "b", "c"]

    client.responses.create(model="gpt-4o", input="d", previous_response_id="resp_elsewhere")
    with pytest.raises(Exception, match="resp_elsewhere, whose history the provider holds"):
        replay.dry_run("last")


def aws_frame(event):
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    pairs = ((b":event-type", b"chunk"), (b":message-type", b"event"))
    headers = b"".join(
        bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value for name, value in pairs
    )
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("cloud", ["bedrock", "vertex"])
def test_cloud_clients_are_recorded_with_their_model_and_replayed(cloud, stream, store, files_holding):
    def reply(_):
        if not (stream and cloud == "bedrock"):
            return say("From the cloud.")
        frames = b"".join(map(aws_frame, anthropic_events(spell("anthropic", say("From the cloud."), "m"))))
        return Raw(frames, headers={"content-type": "application/vnd.amazon.eventstream"})

    provider = Provider(reply)
    shared = {"base_url": URL, "http_client": provider.http(HTTP)}
    if cloud == "bedrock":
        model = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
        client = anthropic.AnthropicBedrock(
            aws_access_key="a", aws_secret_key="cloud-secret", aws_region="us-east-1", **shared
        )
    else:
        model = "claude-sonnet-4-5@20250929"
        client = anthropic.AnthropicVertex(access_token="cloud-secret", region="us-east5", project_id="p", **shared)

    with tracer.run():
        list(
            tracer.record(client).messages.create(
                model=model, max_tokens=9, stream=stream, messages=[{"role": "user", "content": "Hi"}]
            )
        )

    run = store.load("last")
    assert (run.text, run.steps[0].model, run.steps[0].request) == ("From the cloud.", model, provider.requests[0])
    assert replay.replay(run, client=client, expect_text="cloud").outcome == "passed"
    assert provider.requests[1] == provider.requests[0]
    assert files_holding("cloud-secret") == []


def test_importing_the_tracer_loads_nothing_heavy(python):
    heavy = {"duckdb", "pandas", "anthropic", "cohere", "pydantic", "httpx"}

    done = python(f"import sys, runback.tracer; print(*{heavy} & set(sys.modules))")

    assert done.stdout.strip() == ""


def test_a_decorated_generator_still_handles_what_is_thrown_into_it(store):
    @tracer.run()
    def forgiving():
        try:
            yield 1
        except ValueError:
            yield 2

    generator = forgiving()

    assert (next(generator), generator.throw(ValueError()), list(generator)) == (1, 2, [])
    assert store.load("last").failure is None
