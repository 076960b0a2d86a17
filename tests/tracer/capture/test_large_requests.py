"""An async program's large requests and replies, which are recorded in a thread."""

import asyncio
import json
import random
import threading

import pytest
from providers import MODELS, Provider, ask, call, say

from runback import tracer
from runback.tracer.masking import windows
from runback.tracer.masking.people import People
from runback.tracer.masking.redactor import Redactor, mask_secrets

SECRET = "9f86d081884c7d65" + "9a2feaa0c55ad015"
FILLER = "Nothing here is private. " * 8000


def client_for(*script):
    return tracer.record(Provider(*script).client("anthropic", asynchronous=True))


class Gate:
    """A redact function that holds up a long text until the test lets it through."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, text):
        if len(text) >= len(FILLER):
            self.reached.set()
            assert self.opened.wait(20)
        return text


def test_a_large_request_is_masked_and_on_disk_before_it_is_sent(store):
    on_disk = []

    def answer(_):
        on_disk.extend(path.read_bytes() for path in store.folder.glob("journals/*.journal"))
        return say("Noted.")

    async def agent():
        async with tracer.run():
            await ask(client_for(answer), f"{FILLER}api_key: {SECRET}")

    asyncio.run(agent())

    assert f"{FILLER}api_key: [masked]".encode() in b"".join(on_disk)
    assert store.load("last").status == "ok"


def test_a_runs_other_calls_go_on_while_a_large_request_is_masked(store):
    gate = Gate()
    tracer.configure(redact_store=gate)

    async def agent():
        client = client_for(say("One."), say("Two."))
        async with tracer.run():
            large = asyncio.create_task(ask(client, FILLER))
            await asyncio.to_thread(gate.reached.wait, 20)
            await ask(client, "Small")
            gate.opened.set()
            await large

    asyncio.run(agent())

    assert [step.request["messages"][0]["content"] for step in store.load("last").steps] == ["Small", FILLER]


def test_a_call_that_is_cancelled_while_it_is_being_recorded_still_ends(store, spans):
    gate = Gate()
    tracer.configure(redact_store=gate)

    async def agent():
        async with tracer.run():
            await ask(client_for(), FILLER)

    async def cancel():
        task = asyncio.create_task(agent())
        await asyncio.to_thread(gate.reached.wait, 20)
        task.cancel()
        threading.Timer(0.05, gate.opened.set).start()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())

    assert store.sql("SELECT failure, steps FROM runs") == [{"failure": "cancelled", "steps": 1}]
    assert [span.attributes["error.type"] for span in spans("chat")] == ["CancelledError"]


def test_an_uncaught_exception_fails_the_run_of_a_large_call_outside_a_block(store, python):
    program = """
import asyncio
from providers import Provider, ask, say
from runback import tracer

async def main():
    await ask(tracer.record(Provider(say("Hi.")).client("anthropic", asynchronous=True)), "word " * 50_000)
    raise KeyError

asyncio.run(main())
"""
    python(program, status=1)

    assert store.load("last").failure == "exception"


def test_a_large_stream_is_recorded_whole(store):
    async def agent():
        async with tracer.run():
            async for _ in await ask(client_for(say(f"{FILLER}api_key: {SECRET}")), stream=True):
                pass

    asyncio.run(agent())

    assert store.load("last").text == f"{FILLER}api_key: [masked]"


@pytest.mark.parametrize("spell", [json.dumps, repr])
def test_people_are_learnt_from_a_large_result(spell, spans):
    rows = [{"note": "nothing", "count": number} for number in range(9000)]
    result = spell({"rows": [*rows, {"customer": {"first_name": "Zebulon"}}, *rows]})
    client = Provider(call("find"), call("find", note="Tell Zebulon."), say("Done.")).client("anthropic", True)
    find = tracer.Tool(lambda **_: result, name="find", schema={"type": "object"})

    asyncio.run(tracer.Agent(client, model=MODELS["anthropic"], tools=[find]).arun("Help me."))

    assert spans("execute_tool")[-1].attributes["gen_ai.tool.call.arguments"] == '{"note":"Tell [name]."}'


@pytest.mark.parametrize(
    "line",
    [
        f"api_key: {SECRET}",
        f"Bearer {SECRET}",
        f"Bearer {SECRET * 300}",
        f"postgres://app:{SECRET}@db/orders",
        f'{{"name": "DB_PASSWORD", "value": "{SECRET}"}}',
    ],
)
def test_a_secret_is_masked_wherever_a_window_ends(line):
    for before in range(windows.WINDOW - 60, windows.WINDOW + 2):
        text = f"{' ' * before}{line}\n"

        assert mask_secrets(text) == " " * before + mask_secrets(f"{line}\n")
        assert SECRET.encode() not in Redactor().piece(json.dumps(text).encode())


def test_a_person_is_learnt_wherever_a_window_ends():
    chance = random.Random(0)
    for before in range(windows.WINDOW - 30, windows.WINDOW + 2):
        people = People()
        people.see_result(f"{'.' * before} first_name: Zebulon{chance.choice(',;}')} age: 3")

        assert people.mask_text("Zebulon, Zeb") == "[name], Zeb"
