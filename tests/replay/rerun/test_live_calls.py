"""Where a program's live calls go, and with whose key."""

import json
import os
import sys

import pytest
import team
from providers import Provider, say

from runback import replay
from runback.tracer.endpoints import find_endpoint, url_for_model
from runback.tracer.sdks import SDKS
from runback.wire.errors import RunbackError


def posting(url, *requests):
    """A program that sends these requests."""
    script = f'for body; do curl -sS "{url}" -H "x-api-key: the-programs-key" -d "$body"; done'
    return {"command": ["sh", "-c", script, "sh", *map(json.dumps, requests)], "proxy": True}


@pytest.mark.parametrize(
    ("url", "old", "new", "written"),
    [
        ("https://a.test/v1beta/models/{}:generateContent?alt=sse", "flash", "flash-lite", "flash-lite"),
        ("https://flash.test/flash/v1/models/{}:generateContent", "flash", "models/pro", "pro"),
        ("https://a.test/model/{}/invoke", "anthropic.claude-v1:0", "arn:aws:x/y", "arn:aws:x%2Fy"),
        ("https://a.test/model/{}/invoke", "arn:aws%3ax%2Fy", "anthropic.claude", "anthropic.claude"),
        ("https://a.test/publishers/anthropic/models/{}:rawPredict", "claude@1", "claude@2", "claude@2"),
    ],
)
def test_another_model_changes_only_its_own_place_in_the_url(url, old, new, written):
    sent_to = url.format(old)
    assert url_for_model(sent_to, find_endpoint(sent_to).model, new) == url.format(written)


def test_a_server_that_is_given_for_one_agents_model_gets_no_call_of_another_provider(desk, store):
    run = store.load(team.recorded())
    desk.will_say(say("From triage."))
    program = posting("$ANTHROPIC_BASE_URL/v1/messages", run.steps[0].request, run.steps[2].request)
    with (other := Provider(say("From billing."))).listening() as url:
        result = replay.replay(run, from_step=1, agent=2, model="openai:gpt-4o", base_url=f"{url}/v1", **program)
    assert result.outcome == "finished"
    assert [headers["x-api-key"] for headers in desk.model.headers] == ["the-programs-key"]
    assert [request["model"] for request in other.requests] == ["gpt-4o"]


def test_converse_goes_where_the_program_sent_it_and_not_where_it_was_recorded(store, monkeypatch):
    pytest.importorskip("boto3")
    run = store.load(team.recorded(say("Hi."), api="bedrock"))
    with (model := Provider(say("Hello."))).listening() as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", url)
        monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "dummy")
        program = posting("$AWS_ENDPOINT_URL_BEDROCK_RUNTIME/model/nova/converse", run.steps[0].request)
        result = replay.replay(run, from_step=1, **program)
    assert result.outcome == "finished"
    assert len(model.requests) == 1


def test_a_vendor_that_the_proxy_only_assumed_gets_no_other_servers_key(desk, store, monkeypatch):
    run = store.load(desk.record(say("Hi.")))
    desk.will_say(say("Hello."))
    vendor = SDKS["anthropic"].service._replace(vendor_url=os.environ["ANTHROPIC_BASE_URL"])  # it is on loopback
    monkeypatch.setattr(SDKS["anthropic"], "service", vendor)
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    result = replay.replay(run, from_step=1, **posting("$ANTHROPIC_BASE_URL/v1/messages", run.steps[0].request))
    assert result.outcome == "error"
    assert "Export ANTHROPIC_BASE_URL" in result.detail
    assert desk.model.requests == []


def test_a_call_to_a_local_model_does_not_go_to_the_networks_proxy(desk, store, monkeypatch):
    run = store.load(desk.record(say("Hi.")))
    desk.will_say(say("Hello."))
    with Provider(say("From the network's proxy.")).listening() as url:
        monkeypatch.setenv("http_proxy", url)
        monkeypatch.setenv("no_proxy", "elsewhere.test")
        result = replay.replay(run, from_step=1, **posting("$ANTHROPIC_BASE_URL/v1/messages", run.steps[0].request))
    assert result.run.text == "Hello."


def test_a_key_that_only_the_program_has_is_masked_in_its_output(desk, store, files_holding):
    run, key = store.load(desk.record(say("Hi."))), "q7Lw92Xv0bTn4Rk8ZsYd"
    script = f'curl -sS "$ANTHROPIC_BASE_URL/v1/messages" -H "x-api-key: {key}" -d "$0"; echo " with {key}"; exit 1'
    result = replay.replay(run, command=["sh", "-c", script, json.dumps(run.steps[0].request)], proxy=True)
    assert result.live_from is None
    assert " with " in result.output
    assert key not in result.output
    assert files_holding(key) == []


@pytest.mark.parametrize("edit", [{"describe": {"refund": "Pays."}}, {"system_replace": {"Refund freely": "Do not"}}])
def test_an_edit_for_an_agent_that_lacks_its_target_is_refused(edit):
    with pytest.raises(RunbackError, match=r"(?i)refund"):
        replay.replay(team.recorded(), command=[sys.executable, "-c", ""], agent=1, **edit)
