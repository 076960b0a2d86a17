"""Reruns of programs that send with each real SDK."""

import os
import sys
from pathlib import Path

import pytest
from providers import APIS, MODELS, Provider, call, say

from runback import replay

pytestmark = pytest.mark.skipif(not os.environ.get("RUNBACK_TEST_SLOW"), reason="RUNBACK_TEST_SLOW is not set")

AGENT = """
import sys
from runback import tracer
from runback.tracer.sdks.clients import connect

def refund(order_id: str) -> dict:
    open("refunds.txt", "a").write(order_id)
    if order_id == "A-0":
        raise KeyError(order_id)
    return {"refunded": order_id}

api, model = sys.argv[1:]
print(tracer.Agent(connect(api), api=api, model=model, tools=[refund]).run("Refund A-1.").text)
"""

# The runner leaves its history to the provider, and sends only what is new.
THREADED = """
import asyncio, anthropic

async def main():
    tools = [anthropic.beta_async_tool(look)]
    options = {"model": "claude-sonnet-4-6", "max_tokens": 100, "tools": tools, "stream": True}
    runner = anthropic.AsyncAnthropic().beta.messages.tool_runner(messages=[{"role": "user", "content": "Hi."}], **options)
    print((await runner.until_done()).content[0].text)

async def look(region: str) -> str:
    '''Looks.'''
    return open("delay.txt").read()

asyncio.run(main())
"""


@pytest.fixture
def model(monkeypatch):
    with (provider := Provider()).listening() as url:
        for name in ("ANTHROPIC_BASE_URL", "CO_API_URL", "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL"):
            monkeypatch.setenv(name, url)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        for name in ("ANTHROPIC_API_KEY", "CO_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"):
            monkeypatch.setenv(name, "test-key")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-key")
        yield provider


@pytest.mark.parametrize("api", APIS)
def test_an_agent_goes_live_at_an_edited_result_and_runs_no_tool_again(api, model, run):
    command = [sys.executable, "-c", AGENT, api, MODELS[api]]
    model.script = [call("refund", order_id="A-0"), call("refund", order_id="A-1"), say("Done.")]
    run(*command)
    model.script = [say("It failed.")]
    result = replay.replay("last", command=command, result={"2.1": "No money."})
    assert result.live_from == 3
    assert result.output == "It failed.\n"
    assert "No money." in str(model.requests[-1])
    assert Path("refunds.txt").read_text() == "A-0A-1"


def test_history_that_the_provider_held_is_written_out_for_the_live_model(model, cli):
    command = [sys.executable, "-c", THREADED]
    Path("delay.txt").write_text("3 days")
    model.script = [call("look", region="UTR"), say("3 days.")]
    cli("exec", "--", *command)
    assert model.requests[1]["thread"]["previous_message_id"]

    Path("delay.txt").write_text("4 days")
    model.script = [call("look", region="AMS"), say("4 days.")]
    result = replay.replay("last", command=command)
    assert result.live_from == 2
    assert result.output == "4 days.\n"
    assert [len(request["messages"]) for request in model.requests[2:]] == [3, 5]
    assert not any("thread" in request for request in model.requests[2:])
    assert all(request["tools"] for request in model.requests[2:])
