"""Calls that leave a run's own thread or outlive its block join that run, and never another."""

import asyncio
import contextlib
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


def test_a_run_opened_inside_a_streaming_body_keeps_its_calls(client, store):
    async def chunks():
        with tracer.run("inner"):
            yield ask(client, "one").content[0].text
            yield ask(client, "two").content[0].text

    endpoint = tracer.run("outer")(lambda _request: StreamingResponse(chunks()))
    TestClient(Starlette(routes=[Route("/", endpoint)])).get("/")

    assert questions(store) == {"outer": [], "inner": ["one", "two"]}


@pytest.mark.parametrize(("next_run", "kept"), [(False, ["late"]), (True, [])])
def test_a_task_that_outlives_its_run_stays_with_it_only_until_another_begins(next_run, kept, client, store):
    jobs = queue.Queue()
    with ThreadPoolExecutor(1) as pool:
        with tracer.run("first"):
            task = pool.submit(lambda: ask(client, jobs.get()))
        with tracer.run("second") if next_run else contextlib.nullcontext():
            jobs.put("late")
            task.result()

    assert questions(store)["first"] == kept


def test_a_process_pools_worker_does_not_stay_with_the_run_that_forked_it(python, store):
    python("""
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from runback import tracer

def work(name):
    with tracer.run(name):
        pass

with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    for name in ("first", "second"):
        with tracer.run(name):
            pool.submit(work, f"for {name}").result()
""")

    runs = {run.name: run for run in store.load_all()}
    assert runs["for first"].parent_id == runs["first"].run_id
    assert runs["for second"].parent_id is None
