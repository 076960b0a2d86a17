"""Calls that leave a run's own thread or outlive its block join that run, and never another."""

import asyncio
import contextvars
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
from providers import Provider, Raw, ask, call, say, spell
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from runback import tracer


@pytest.fixture
def client():
    return tracer.record(Provider(lambda _: say("Hi.")).client("anthropic"))


def questions(store):
    return {run.name: sorted(step.request["messages"][0]["content"] for step in run.steps) for run in store.load_all()}


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ThreadPool])
def test_a_shared_pools_tasks_belong_to_the_run_that_submitted_them(kind, client, store):
    with kind(1) as pool:
        for name in ("first", "second"):
            with tracer.run(name):
                list(pool.map(lambda text: ask(client, text), [f"{name} a", f"{name} b"]))
        list(pool.map(lambda text: ask(client, text), ["outside"]))

    found = questions(store)
    assert found.pop("first") == ["first a", "first b"]
    assert found.pop("second") == ["second a", "second b"]
    assert list(found.values()) == [["outside"]]


def test_an_event_loops_executor_keeps_the_run(client, store):
    async def handle():
        async with tracer.run("async"):
            await asyncio.get_running_loop().run_in_executor(None, ask, client)

    asyncio.run(handle())

    assert questions(store) == {"async": ["Hello"]}


def test_a_task_still_starts_without_the_programs_own_context():
    tenant = contextvars.ContextVar("tenant", default=None)
    tenant.set("a")

    with tracer.run(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(tenant.get).result() is None


def test_a_worker_thread_does_not_belong_to_the_run_that_happened_to_start_it(client, store):
    jobs = queue.Queue()
    with tracer.run("starter"):
        worker = threading.Thread(target=lambda: ask(client, jobs.get()))
        worker.start()
        jobs.put("someone else's job")
        worker.join()

    assert questions(store)["starter"] == []


def answering(client, reply):
    result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": "found"}
    history = [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
    return ask(client, messages=[{"role": "user", "content": "Hello"}, *history])


def test_a_call_that_answers_a_runs_tool_calls_joins_it_from_anywhere(store):
    client = tracer.record(Provider(call("find"), say("Found.")).client("anthropic"))
    with tracer.run("support"):
        reply = ask(client)

    answering(client, reply)

    [run] = store.load_all()
    assert (run.name, run.status, run.text) == ("support", "ok", "Found.")


def test_a_call_that_could_answer_two_runs_joins_neither(store):
    same = Raw(spell("anthropic", call("find"), "claude-sonnet-4-6"))
    client = tracer.record(Provider(same, same, say("Found.")).client("anthropic"))
    replies = [tracer.run(name)(ask)(client) for name in ("first", "second")]

    answering(client, replies[0])

    assert [len(run.steps) for run in store.load_all()] == [1, 1, 1]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("breaks", [False, True])
def test_a_streaming_response_belongs_to_the_run_that_made_it(is_async, breaks, client, store):
    def chunks():
        yield ask(client).content[0].text
        if breaks:
            raise KeyError("depot")

    async def async_chunks():
        for chunk in chunks():
            yield chunk

    def endpoint(_request):
        with tracer.run("chat"):
            return StreamingResponse(async_chunks() if is_async else chunks())

    TestClient(Starlette(routes=[Route("/", endpoint)]), raise_server_exceptions=False).get("/")

    [run] = store.load_all()
    assert (run.name, run.text) == ("chat", "Hi.")
    assert run.failure == ("exception" if breaks else None)
